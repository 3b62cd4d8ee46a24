//! Choosing the rows that go, on request or at the memory limit.

#[path = "../export.rs"]
mod export;
mod rounds;
mod settings;

pub use export::Export;
pub(super) use rounds::{Choice, erase_rows};
