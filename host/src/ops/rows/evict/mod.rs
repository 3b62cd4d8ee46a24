//! Choosing the rows that an eviction erases.
