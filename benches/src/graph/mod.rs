//! Sampling from a graph with the size and skew of ogbn-products, building it, and relabelling.

pub mod aggregate;
pub mod batches;
pub mod build;
pub mod loader;
mod products;
pub mod queries;
pub mod reindex;
pub mod typed;

pub use products::NODES;
