//! Takes callers' requests to the shards that own them, and the replies back.
//!
//! Nothing here knows of keys or nodes. An exchange moves [messages](super::message): by copies
//! within a process, and by a transport among ranks.

#![allow(unsafe_code)]

mod arrays;
mod local;
mod ranks;
mod router;
pub mod transport;

pub use arrays::Traffic;
pub use local::Paths;
pub use ranks::Ranks;
pub use router::{Router, Topology};
