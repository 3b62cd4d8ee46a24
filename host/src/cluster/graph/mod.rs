//! A graph whose edges are spread over shards.

mod edges;
mod loader;
mod parts;
mod table;

pub use table::ShardedGraph;
