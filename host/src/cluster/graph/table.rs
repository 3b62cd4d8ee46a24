//! The sharded graph as users see it.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::edges::{ShardedEdges, Shards};
use super::parts::{cut_whole, join_parts};
use crate::cluster::message::Subject;
use crate::cluster::shards::Cluster;
use crate::device::lock;
use crate::graph::edges::{ResidentEdges, StoredEdges};
use crate::graph::nodes::Nodes;
use crate::graph::{
    Excluded, Exclusion, Fanout, Hop, HostGraph, HostNodes, KHop, LinkBatch, LinkSeeds, MiniBatch,
    Negatives, Neighbors, Sampling, Schema, Seeds, TypedBatch, Walks, sample,
};
use crate::ops::sample::{DeviceEdges, OnDevice, ShardArrays, ShardPart, ShardRows};
use crate::{Buffer, Input, Result, Stream};

/// A [`GraphTable`](crate::graph::GraphTable) in which each node's edges are on the node's
/// [`owner`](crate::cluster::owner) in key space 0, whatever its type. Its samples are those of the
/// unsharded table, and each hop waits for the device twice.
///
/// Among ranks the calls are collective: their arguments may differ, but not their graph. The host
/// keeps the nodes, and no edge of another process.
///
/// ```
/// use std::sync::Arc;
/// use warpstore::Device;
/// use warpstore::cluster::{Cluster, ShardedGraph};
/// use warpstore::graph::{EdgeList, Hop, HostGraph, Sampling};
///
/// let graph = HostGraph::new(&EdgeList::from_pairs([(10, 20), (10, 30), (20, 40)]))?;
/// let cluster = Cluster::new(&vec![Device::auto()?; 2])?;
/// let (table, stream) = (ShardedGraph::new(&cluster, Arc::new(graph))?, &cluster.callers()[0]);
/// let batch = table.mini_batch(stream, &[10], &[Hop::new(15), Hop::new(10)], Sampling::new(1))?;
/// assert_eq!(batch.nodes.to_vec(stream)?, [10, 20, 30, 40]);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub struct ShardedGraph {
    shards: Arc<Shards>,
    schema: Schema,
    /// The nodes of each type. Empty with one shard, which needs none.
    nodes: Vec<HostNodes>,
    node_counts: Vec<usize>,
    /// What each caller samples from, once it has made a call.
    callers: Mutex<Vec<Option<Arc<dyn StoredEdges>>>>,
}

/// Methods that run the sampler's function of the same name on the caller's edges.
macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {$(
        #[doc = concat!("As [`GraphTable::", stringify!($name), "`](crate::graph::GraphTable::", stringify!($name), ").")]
        #[allow(clippy::extra_unused_lifetimes, reason = "most of the methods use it")]
        pub fn $name<'a>(&self, stream: &Stream, $($argument: $type),*) -> Result<$result> {
            self.call(stream, |edges| sample::$name(edges, stream, $($argument.into()),*))
        }
    )+};
}

impl ShardedGraph {
    /// Copies each node's edges to its owner. Among ranks, every rank passes the whole graph.
    pub fn new(cluster: &Cluster, graph: Arc<HostGraph>) -> Result<Self> {
        Self::of_whole(cluster, &graph, usize::MAX)
    }

    fn of_whole(cluster: &Cluster, graph: &HostGraph, edge_bytes: usize) -> Result<Self> {
        if cluster.shard_count() > 1 {
            let shards = cluster.call(|router| cut_whole(cluster, router, graph, edge_bytes))?;
            return Ok(Self::of_shards(shards, graph.schema(), graph.node_sets().to_vec()));
        }
        let on_device = OnDevice::within(graph.edges(), edge_bytes);
        let whole = cluster.call(|_| ResidentEdges::new(&cluster.owners()[0], graph, on_device))?;
        let (cluster, subject) = (cluster.clone(), Subject::CLUSTER);
        let none = Shards { cluster, subject, bounds: Vec::new(), edges: Vec::new() };
        let mut table = Self::of_shards(none, graph.schema(), Vec::new());
        table.node_counts.extend(graph.node_sets().iter().map(|nodes| nodes.len));
        lock(&table.callers)[0] = Some(Arc::new(whole));
        Ok(table)
    }

    /// Joins the parts that the ranks pass, so that none ever holds the whole graph. A rank's part has
    /// all the edges of the nodes that it owns, and no others. A single process passes the whole graph.
    ///
    /// The parts must have the same types, the same kinds of array and the same text ids. The graph's
    /// nodes are those of rank 0's part, then the further ones of rank 1's, and so on. Negative samples
    /// depend on that order, and other samples do not.
    pub fn from_parts(cluster: &Cluster, part: Arc<HostGraph>) -> Result<Self> {
        Self::limited(cluster, part, usize::MAX)
    }

    /// As [`from_parts`](ShardedGraph::from_parts), with up to `edge_bytes` of each shard's edges on its
    /// device, and the others in page-locked host memory.
    pub fn limited(cluster: &Cluster, part: Arc<HostGraph>, edge_bytes: usize) -> Result<Self> {
        if cluster.ranks() == 1 {
            return Self::of_whole(cluster, &part, edge_bytes);
        }
        let (shards, nodes) =
            cluster.call(|router| join_parts(cluster, router, &part, edge_bytes))?;
        Ok(Self::of_shards(shards, part.schema(), nodes))
    }

    fn of_shards(shards: Shards, schema: &Schema, nodes: Vec<HostNodes>) -> Self {
        let callers = Mutex::new(vec![None; shards.cluster.callers().len()]);
        let node_counts = nodes.iter().map(|nodes| nodes.len).collect();
        Self { shards: Arc::new(shards), schema: schema.clone(), nodes, node_counts, callers }
    }

    /// The number of nodes of each type, in the whole graph.
    pub fn node_counts(&self) -> &[usize] {
        &self.node_counts
    }

    /// The node types and edge types.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The graph's cluster.
    pub fn cluster(&self) -> &Cluster {
        &self.shards.cluster
    }

    /// The device memory held beside each shard of this process.
    pub fn bytes(&self) -> Vec<usize> {
        let bytes = |(shard, caller): (usize, &Option<Arc<dyn StoredEdges>>)| {
            let edges = self.shards.edges.get(shard).into_iter().flatten().map(DeviceEdges::bytes);
            edges.sum::<usize>() + caller.as_ref().map_or(0, |caller| caller.bytes())
        };
        lock(&self.callers).iter().enumerate().map(bytes).collect()
    }

    forward! {
        sample_neighbors(
            edge_type: usize,
            nodes: impl Into<Input<'a, u64>>,
            fanout: impl Into<Fanout>,
            sampling: Sampling
        ) -> Neighbors;
        sample_neighbors_padded(
            edge_type: usize,
            nodes: impl Into<Input<'a, u64>>,
            fanout: u32,
            sampling: Sampling
        ) -> Neighbors;
        mini_batch(nodes: impl Into<Input<'a, u64>>, hops: &[Hop], sampling: Sampling) -> MiniBatch;
        mini_batch_excluding(
            nodes: impl Into<Input<'a, u64>>,
            hops: &[Hop],
            excluded: &[Excluded<'_>],
            sampling: Sampling
        ) -> MiniBatch;
        typed_batch(seeds: &[Seeds<'_>], hops: &[Hop], sampling: Sampling) -> TypedBatch;
        typed_batch_excluding(
            seeds: &[Seeds<'_>],
            hops: &[Hop],
            excluded: &[Exclusion<'_>],
            sampling: Sampling
        ) -> TypedBatch;
        link_batch(links: LinkSeeds<'_>, hops: &[Hop], sampling: Sampling) -> LinkBatch;
        check_links(links: LinkSeeds<'_>) -> ();
        k_hop(
            edge_type: usize,
            nodes: impl Into<Input<'a, u64>>,
            fanouts: &[Fanout],
            sampling: Sampling
        ) -> KHop;
        random_walks(starts: impl Into<Input<'a, u64>>, steps: &[usize], sampling: Sampling) -> Walks;
        sample_negatives(
            edge_type: usize,
            nodes: impl Into<Input<'a, u64>>,
            negatives: impl Into<Negatives>,
            seed: u64
        ) -> Neighbors;
        degrees(edge_type: usize, nodes: impl Into<Input<'a, u64>>) -> Buffer<u32>;
        sample_nodes(count: usize, seed: u64) -> Buffer<u64>;
        node_list(start: usize, size: usize) -> Buffer<u64>;
    }

    /// Runs `work` on the caller's edges. Among ranks it is collective.
    fn call<R>(
        &self,
        stream: &Stream,
        work: impl FnOnce(&dyn StoredEdges) -> Result<R>,
    ) -> Result<R> {
        let cluster = self.cluster();
        if cluster.ranks() == 1 {
            return work(&*self.edges(stream)?);
        }
        cluster.router().begin();
        let result = self.edges(stream).and_then(|edges| work(&*edges));
        let mut router = self.shards.router();
        // Ranks need different numbers of exchanges, so each serves the others until all are done.
        let result = result.and_then(|result| {
            let parts = vec![ShardPart::default(); cluster.ranks()];
            let nothing = || ShardArrays::of(ShardRows::default());
            while self.shards.exchange(&mut router, stream, None, nothing(), &parts)? {}
            Ok(result)
        });
        router.end(result)
    }

    fn edges(&self, stream: &Stream) -> Result<Arc<dyn StoredEdges>> {
        let edges = &mut lock(&self.callers)[self.cluster().caller(stream)?];
        if edges.is_none() {
            let nodes = Nodes::new(stream, &self.schema, &self.nodes)?;
            *edges = Some(Arc::new(ShardedEdges { nodes, shards: self.shards.clone() }));
        }
        Ok(edges.clone().expect("a single shard's caller has its edges from the start"))
    }
}

impl fmt::Debug for ShardedGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShardedGraph({:?})", self.cluster())
    }
}
