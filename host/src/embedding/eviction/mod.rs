//! Choosing the rows that go, on request or at the memory limit.

#[path = "../export.rs"]
mod export;

pub use export::Export;
