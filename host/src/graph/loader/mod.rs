//! Loaders: epochs of sampled batches with their features, made while the caller trains.

mod epoch;
mod graph;
mod loaded;
mod order;
mod prefetch;
mod seeds;
mod settings;

pub use epoch::Epoch;
pub use graph::{LoaderGraph, Sampler};
pub use loaded::Loaded;
pub use seeds::{LinkLoader, NodeLoader};
pub use settings::Loader;
