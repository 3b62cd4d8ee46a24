//! Finds the rows of each bag and sums them, in one launch.
//!
//! A warp's task is some consecutive bags of one slot, or one piece of a [long](super::bags::LONG)
//! bag. It goes through them in *windows* of up to [`TERMS`](super::sum::TERMS) positions: it finds a window's rows,
//! lists them in its scratch, and [adds them up](super::sum). A bag of several windows is the sum of
//! theirs in their order, whichever warps did them.

mod launches;
mod rows;
mod sums;
mod task;
mod windows;

pub use launches::{PoolAdmitted, PoolRows, PoolServed};
pub use task::{Pooling, most_tasks, plan_tasks};
