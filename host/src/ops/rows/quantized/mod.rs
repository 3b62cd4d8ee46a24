//! Writing and reading rows that are stored for serving.
