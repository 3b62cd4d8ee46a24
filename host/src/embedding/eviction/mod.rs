//! Choosing the rows that go, on request or at the memory limit.
