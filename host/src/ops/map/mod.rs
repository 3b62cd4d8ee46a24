//! The hash map's kernels, as functions over its [`Entries`].
//!
//! They take their scratch as arguments, so that a map's operations share it. None can be captured:
//! a replay would not repeat the host's count of the keys, nor follow the slots when they grow.

mod add;
mod batch;
mod entries;
mod erase;
mod get;
mod insert;
mod regional;
mod shape;
mod update;
mod walk;

pub use add::Adder;
pub use entries::Entries;
pub use erase::erase;
pub use get::{get, get_rows};
pub use insert::{NewValues, insert};
pub use update::{Destination, assign};
pub use walk::{displacements, export};
