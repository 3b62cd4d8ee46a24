//! Which public types threads may send and share. It must not depend on the cargo features.
//!
//! This file is compiled with and without `cuda`, and a wrong trait fails the build.

use std::panic::{RefUnwindSafe, UnwindSafe};

use static_assertions::{assert_impl_all, assert_not_impl_any};
use warpstore::{Buffer, Device, Error, Fault, FaultKind, Input, Output, PinnedBuffer, Stream};
use warpstore::{embedding, map};

macro_rules! shared {
    ($($type:ty),+ $(,)?) => {$(static_assertions::assert_impl_all!($type: Send, Sync, Unpin);)+};
}

shared!(
    Device,
    Stream,
    Buffer<u64>,
    PinnedBuffer<u64>,
    warpstore::Placement,
    Input<'static, f32>,
    Output<'static, f32>,
    Error,
    Fault,
    FaultKind,
    warpstore::aggregate::Aggregator,
    embedding::KeptRows
);
// A trainer may catch a panic, such as one inside a capture, and go on with these.
assert_impl_all!(Device: UnwindSafe, RefUnwindSafe);
assert_impl_all!(Stream: UnwindSafe, RefUnwindSafe);
assert_impl_all!(Buffer<u64>: UnwindSafe, RefUnwindSafe);
assert_impl_all!(embedding::Table: UnwindSafe, RefUnwindSafe);
assert_impl_all!(embedding::Pulled: UnwindSafe, RefUnwindSafe);
assert_impl_all!(map::HashMap<u64, f32>: UnwindSafe, RefUnwindSafe);
// Each of these is the only handle to something.
assert_not_impl_any!(Buffer<u64>: Clone);
assert_not_impl_any!(embedding::Pulled: Clone);

mod of_checkpoint {
    use warpstore::checkpoint::*;
    shared!(
        Problem, Save, Contents, GraphInfo, LayerInfo, LayerKind, TableInfo, Checkpoint, Writer
    );
}

mod of_cluster {
    use warpstore::cluster::*;
    shared!(Traffic, Launch, NcclId, ShardedGraph, Links, Path, Cluster, Sharded, ShardedTable);
}

mod of_data {
    use warpstore::data::*;
    shared!(EdgeFile, EdgeReader, Time);
    shared!(Batch, Dataset, Direction, EdgeFormat, Cause, DataError, Holdout, FeatureKind);
    shared!(FeatureValues, NodeFormat, Nodes, ImportError, PaddleExport, PaddleTable, Column);
    shared!(Columns, Schema, KeyRules, Scales, Shuffled, Summary, SlotSummary, FileInfo<'static>);
    shared!(TextFormat, Delimiter, Quotes, DecimalMark, MatrixFile);
    static_assertions::assert_impl_all!(Batches: Send, Unpin);
    static_assertions::assert_not_impl_any!(Batches: Sync);
}

mod of_embedding {
    use warpstore::embedding::*;
    shared!(Accessor, Ctr, CtrOptimizer, CtrRule, Optimizer, Eviction, Serving, Shrink, Pulled);
    shared!(Initializer, Precision, SpaceConfig, TableConfig, Local, Rows, CapturedStep, Table);
    shared!(Bags<'static>, Distinct<'static, f32>, Keys<'static>, Push<'static>);
    shared!(Stats, HostTier, PassKeys, Merge);
}

mod of_graph {
    use warpstore::graph::*;
    shared!(
        Csc<'static, u32>,
        DenseFeatures<f32>,
        FeatureRows<f32>,
        FeatureTable<f32>,
        NodeFeature<f32>,
        HostGraph,
        GraphTable
    );
    shared!(Csr, EdgeList, Shard, ShardNode, Source<'static>, Neighbors<u64>);
    shared!(NodeLoader, LinkLoader, Loaded<LinkBatch>);
    static_assertions::assert_impl_all!(Epoch<TypedBatch>: Send, Unpin);
    shared!(Excluded<'static>, Fanout, Hop, Method, Sampling, Block, Edges, KHop, MiniBatch, Walks);
    shared!(
        BlockNodes<u64>,
        BlockRelation<u64>,
        Compacted<u64>,
        NeighborLists<'static, u64>,
        Reindexed<u64>
    );
    shared!(Relabelled<u64>, Relation<'static, u64>, Renumbered<u64>, ToBlock<u64>);
}

mod of_map {
    use warpstore::map::*;
    shared!(HashMap<u64, f32>, PooledMap<u64, f32>, Statistics);
}

mod of_models {
    use warpstore::models::*;
    shared!(Epoch, EpochError, FactorizationMachine, FmConfig, Prediction, Metrics, Scores);
    shared!(Coverage);
}
