//! The rows of a read-only table, which an update changes beside their readers.
//!
//! A reader takes the current [`Version`], and nothing that it can reach changes while it or the work
//! that it queued lasts. A [`Draft`] makes the next version on a stream of its own, in short steps.
//! Only the draft ever waits: for the readers of the version that it has replaced.

mod draft;
mod memory;
mod read;
mod version;

pub use draft::{Draft, Written};
pub use version::{ServedRows, Version};
