//! A stable, segmented radix sort of 32-bit keys that also yields where each key came from.
//!
//! Long segments take one [`Histogram`] launch and one [`Scatter`] launch for each digit. When every
//! segment fits a block, [`SortShort`] does all digits in one launch.

mod long;
mod rank;
mod segments;
mod short;

pub use long::{Histogram, Scatter, TILE};
pub use rank::{BINS, DIGIT_BITS, digit};
pub use segments::{Pairs, Segment, Segments, Tile};
pub use short::SortShort;
