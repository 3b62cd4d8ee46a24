//! Loading a table for serving, and keeping it up to date.
