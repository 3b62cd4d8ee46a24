//! The read-only table of a server.
