//! Sampling from a graph.
//!
//! A *vertex* is a node's number in a [dictionary](super::dictionary), and the vertices that a hop
//! samples for are its *rows*. Edges, a request and a frontier make a [`HopPlan`]. Counting lays its
//! sample out, which is then drawn into arrays, into a mini-batch or into walks.

mod batch;
mod cpu;
mod edges;
mod exclude;
mod frontier;
mod hop;
mod host_edges;
mod marks;
mod negatives;
mod request;
mod shards;
mod walk;

pub use batch::{BatchLabels, BatchLimits, EdgeSpans, Then};
pub use cpu::sample_missing_on_cpu;
pub use edges::{DeviceEdges, EdgeView};
pub use exclude::ExcludedEdges;
pub use frontier::Frontier;
pub use hop::HopPlan;
pub use host_edges::{EdgeColumns, HostEdges};
pub use marks::MarkTable;
pub use negatives::{degrees, negatives};
pub use request::{EdgeBounds, HopRequest};
pub use shards::{ShardArrays, ShardPart, sample_on_trusted_shards, serve_trusted_caller};
pub use walk::Walkers;
