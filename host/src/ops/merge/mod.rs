//! The push: lists the gradients, groups them by row, adds them up and runs the optimizer.

mod entries;
mod merger;
mod pieces;

pub use entries::Gradients;
pub use merger::{Merge, Merger};
