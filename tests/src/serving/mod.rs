//! Serving tables, and the saves that they follow.
