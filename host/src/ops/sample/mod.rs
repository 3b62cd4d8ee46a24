//! Sampling from a graph.
//!
//! A *vertex* is a node's number in the [dictionary](super::dictionary) of its type. The vertices that
//! a hop samples for are its *rows*, and those of the neighbours' type are its *targets*. Edges, a
//! request and a frontier make a [`HopPlan`]. Counting lays its sample out, which is then drawn into
//! arrays, into a mini-batch or into walks.

mod batch;
mod derived;
mod device_edges;
mod edge_buffers;
mod edge_spans;
mod edges;
mod exclude;
mod frontier;
mod hop;
mod host_edges;
mod marks;
mod request;
mod shards;
mod timed;
mod walk;

pub use batch::{BatchLabels, BatchLimits, SeedSpans, Then};
pub use derived::InDegrees;
pub use device_edges::{DeviceEdges, NegativeNodes, OnDevice};
pub use edge_spans::EdgeSpans;
pub use edges::EdgeView;
pub use exclude::{EdgeKeys, ExcludedEdges};
pub use frontier::Frontier;
pub use hop::HopPlan;
pub use host_edges::{EdgeColumns, HostEdges};
pub use marks::MarkTable;
pub use request::{EdgeBounds, HopRequest};
pub use shards::{RoutedRows, ShardArrays, ShardPart, ShardRows, serve_trusted_caller};
pub use walk::Walkers;
