//! Writes and reads rows that are stored for serving.
