//! GPU-resident embedding tables and graph sampling for sparse learning, all in Rust.

// `device`, `ops`, `cluster::exchange` and `models::launch` allow it, and nothing else does.
#![deny(unsafe_code)]

pub mod aggregate;
pub mod checkpoint;
pub mod cluster;
pub mod data;
mod device;
pub mod embedding;
mod error;
pub mod graph;
pub mod map;
pub mod models;
mod ops;

pub use device::{Buffer, Device, Input, Output, PinnedBuffer, Placement, Stream};
pub use error::{Error, Fault, FaultKind, Result};
pub use half::{bf16, f16};
pub use warpstore_kernels::{Kernel, Ptr};

/// The most keys, ids or bags that one call takes.
pub const MAX_BATCH: usize = (1 << 30) - 1;

/// Runs the manual's examples as tests. Those of `candle.md` are tests of its own crate.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/cached-tables.md")]
    struct CachedTables;
    #[doc = include_str!("../../docs/changing-tables.md")]
    struct ChangingTables;
    #[doc = include_str!("../../docs/checkpoints.md")]
    struct Checkpoints;
    #[doc = include_str!("../../docs/click-logs.md")]
    struct ClickLogs;
    #[doc = include_str!("../../docs/daily-loop.md")]
    struct DailyLoop;
    #[doc = include_str!("../../docs/edge-files.md")]
    struct EdgeFiles;
    #[doc = include_str!("../../docs/embeddings.md")]
    struct Embeddings;
    #[doc = include_str!("../../docs/graph-loaders.md")]
    struct GraphLoaders;
    #[doc = include_str!("../../docs/graphs.md")]
    struct Graphs;
    #[doc = include_str!("../../docs/host-memory.md")]
    struct HostMemory;
    #[doc = include_str!("../../docs/kernels.md")]
    struct Kernels;
    #[doc = include_str!("../../docs/large-tables.md")]
    struct LargeTables;
    #[doc = include_str!("../../docs/link-prediction.md")]
    struct LinkPrediction;
    #[doc = include_str!("../../docs/map.md")]
    struct Map;
    #[doc = include_str!("../../docs/node-features.md")]
    struct NodeFeatures;
    #[doc = include_str!("../../docs/scaling.md")]
    struct Scaling;
    #[doc = include_str!("../../docs/serving.md")]
    struct Serving;
    #[doc = include_str!("../../docs/typed-graphs.md")]
    struct TypedGraphs;
}
