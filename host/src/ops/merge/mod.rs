//! The push: lists the gradients, groups them by row, adds them up and runs the optimizer.

mod apply;
mod entries;
mod merger;

pub use entries::Gradients;
pub use merger::{Merge, Merger};
