//! Chooses the rows that an eviction erases.
