//! Loading a serving table, and keeping it up to date.

mod follower;
mod update;

pub use follower::Follower;
