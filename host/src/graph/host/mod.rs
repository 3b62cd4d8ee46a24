//! A whole graph in host memory: its sources, how it is built, and its arrays.

mod arrays;
mod builder;
mod by_time;
mod graph;
mod group;
mod listed;
mod part;
mod rows;
mod source;

pub(crate) use arrays::NodeArrays;
pub use builder::{EdgeSet, GraphBuilder};
pub use graph::HostGraph;
pub(crate) use graph::{HostNodes, of_type};
pub use source::{Csr, EdgeList, Shard, ShardNode, Source};
