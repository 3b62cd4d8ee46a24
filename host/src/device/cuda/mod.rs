//! The CUDA back end, on the driver API that `cust` exposes.

#[macro_use]
mod driver;

mod early;
mod event;
mod gpu;
mod graph;
mod mapping;
mod module;
pub mod peer;
mod pinned;
mod pool;
mod properties;
mod queue;

pub use event::Event;
pub use gpu::{Entered, Gpu, is_present};
pub use graph::{Capture, Graph};
pub use mapping::Mapping;
pub use pinned::Pinned;
pub use queue::Queue;
