//! The push: lists the gradients, groups them by row, adds them up and runs the optimizer.

mod apply;
mod entries;
mod merger;
mod schedule;

pub use entries::Gradients;
pub use merger::{Merge, Merger};
pub use schedule::{set_factors, set_space_clocks};
