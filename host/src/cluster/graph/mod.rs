//! A graph whose edges are spread over shards.

mod edges;
mod parts;
mod table;

pub use table::ShardedGraph;
