//! A whole graph in host memory: its sources, how it is built, and its arrays.

mod arrays;
mod build;
mod graph;
mod source;

pub(crate) use arrays::{EdgeArrays, GraphArrays};
pub use graph::HostGraph;
pub(crate) use graph::of_type;
pub use source::{Csr, EdgeList, Shard, ShardNode, Source};
