//! Vectors in and out of the command, and its daily loop.
