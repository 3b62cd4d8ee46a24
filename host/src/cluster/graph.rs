//! A graph whose edges are spread over shards.

use std::fmt;
use std::sync::{Arc, Mutex};

use warpstore_kernels::Ptr;

use super::exchange::Router;
use super::message::{Payload, Request};
use super::{Cluster, owner};
use crate::device::lock;
use crate::device::{Span, SpanMut};
use crate::graph::shard::{Nodes, ShardEdges, Shards, Size};
use crate::graph::{
    Excluded, Fanout, GraphTable, Hop, HostGraph, KHop, MiniBatch, Neighbors, Sampling, Walks,
};
use crate::{Buffer, Input, Result, Stream};

/// A [`GraphTable`] in which each node's edges are on the node's [`owner`]. Its samples are those
/// of the unsharded table, and each hop waits for the device twice.
///
/// Among ranks every rank passes the whole graph, and the calls are collective, though their
/// arguments may differ. The table keeps the host's graph, for degrees and negative samples.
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
    owners: Arc<Owners>,
    /// Absent with one shard, which needs none.
    graph: Option<Arc<HostGraph>>,
    /// For each caller that has made a call, a table with the nodes and no edges.
    fronts: Mutex<Vec<Option<Arc<GraphTable>>>>,
}

struct Owners {
    cluster: Cluster,
    edges: Vec<ShardEdges>,
}

/// Methods that are those of the caller's table.
macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {$(
        #[doc = concat!("As [`GraphTable::", stringify!($name), "`].")]
        #[allow(clippy::extra_unused_lifetimes, reason = "most of the methods use it")]
        pub fn $name<'a>(&self, stream: &Stream, $($argument: $type),*) -> Result<$result> {
            self.with_front(stream, |front| front.$name(stream, $($argument),*))
        }
    )+};
}

impl ShardedGraph {
    /// Copies each node's edges to its owner.
    pub fn new(cluster: &Cluster, graph: Arc<HostGraph>) -> Result<Self> {
        let (shards, streams) = (cluster.shard_count(), cluster.owners());
        let mut fronts = vec![None; streams.len()];
        let edges = cluster.call(|router| {
            if shards == 1 {
                fronts[0] = Some(Arc::new(GraphTable::new(&streams[0], &graph)?));
                return Ok(Vec::new());
            }
            let load = |(shard, stream)| {
                ShardEdges::new(stream, &graph, |id| owner(0, id, shards) == shard)
            };
            let edges = cluster.own_shards().zip(streams).map(load).collect::<Result<_>>()?;
            if cluster.ranks() > 1 {
                router.ensure_same("its graph", &format!("{:016x}", graph.fingerprint()))?;
            }
            Ok(edges)
        })?;
        let owners = Arc::new(Owners { cluster: cluster.clone(), edges });
        Ok(Self { owners, graph: (shards > 1).then_some(graph), fronts: Mutex::new(fronts) })
    }

    /// The graph's cluster.
    pub fn cluster(&self) -> &Cluster {
        &self.owners.cluster
    }

    /// The device memory held beside each shard of this process.
    pub fn bytes(&self) -> Vec<usize> {
        let bytes = |(shard, front): (usize, &Option<Arc<GraphTable>>)| {
            let edges = self.owners.edges.get(shard).map_or(0, ShardEdges::bytes);
            edges + front.as_ref().map_or(0, |front| front.bytes())
        };
        lock(&self.fronts).iter().enumerate().map(bytes).collect()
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
            count: u32,
            seed: u64
        ) -> Neighbors;
        degrees(edge_type: usize, nodes: impl Into<Input<'a, u64>>) -> Buffer<u32>;
        sample_nodes(count: usize, seed: u64) -> Buffer<u64>;
        node_list(start: usize, size: usize) -> Buffer<u64>;
    }

    fn with_front<R>(
        &self,
        stream: &Stream,
        call: impl FnOnce(&GraphTable) -> Result<R>,
    ) -> Result<R> {
        let cluster = self.cluster();
        if cluster.ranks() == 1 {
            return call(&*self.front(stream)?);
        }
        cluster.router().begin();
        let result = self.front(stream).and_then(|front| call(&front));
        let mut router = cluster.router();
        // Ranks need different numbers of trips, so each serves the others until all are done.
        let result = result.and_then(|result| {
            while self.owners.serve_others(&mut router, stream)? {}
            Ok(result)
        });
        router.end(result)
    }

    fn front(&self, stream: &Stream) -> Result<Arc<GraphTable>> {
        let front = &mut lock(&self.fronts)[self.cluster().caller(stream)?];
        if let (None, Some(graph)) = (&front, &self.graph) {
            *front = Some(Arc::new(GraphTable::front(stream, graph.clone(), self.owners.clone())?));
        }
        Ok(front.clone().expect("a single shard has its table from the start"))
    }
}

impl Owners {
    /// A trip without nodes of our own. Returns whether some rank had any.
    fn serve_others(&self, router: &mut Router, stream: &Stream) -> Result<bool> {
        let nodes = Nodes {
            question: [0; 6],
            vertices: Ptr::NULL,
            positions: Ptr::NULL,
            counts: Ptr::NULL,
            neighbors: Ptr::NULL,
            edge_ids: Ptr::NULL,
        };
        // SAFETY: there are no bytes.
        unsafe { self.trip(router, stream, &nodes, &vec![Size::default(); self.count()], &[]) }
    }

    /// Returns whether some caller had a note.
    unsafe fn trip(
        &self,
        router: &mut Router,
        stream: &Stream,
        nodes: &Nodes,
        sizes: &[Size],
        note: &[u64],
    ) -> Result<bool> {
        let lengths = |of: fn(&Size) -> usize| sizes.iter().map(of);
        // SAFETY: TRANSITION: the arrays become real spans.
        let (inputs, outputs) = unsafe {
            let any = 1 << 40;
            let inputs = vec![
                Payload::input(Span::new(nodes.vertices, any), lengths(|size| size.nodes)),
                Payload::input(Span::new(nodes.positions, any), lengths(|size| size.nodes)),
            ];
            let outputs = vec![
                Payload::output(SpanMut::new(nodes.counts, any), lengths(|size| size.counts)),
                Payload::output(SpanMut::new(nodes.neighbors, any), lengths(|size| size.neighbors)),
                Payload::output(SpanMut::new(nodes.edge_ids, any), lengths(|size| size.edge_ids)),
            ];
            (inputs, outputs)
        };
        let (caller, notes) = (self.cluster.caller(stream)?, vec![note.to_vec(); sizes.len()]);
        let mut was_asked = false;
        let request = Request { stream, caller, notes, inputs, outputs };
        router.exchange("sample", vec![request], |received, _| {
            for (edges, mut got) in self.edges.iter().zip(received) {
                for (caller, note) in got.notes.iter().enumerate() {
                    let Ok(question) = note[..].try_into() else { continue };
                    let nodes = Nodes {
                        question,
                        vertices: got.inputs[0].part(caller).ptr(),
                        positions: got.inputs[1].part(caller).ptr(),
                        counts: got.outputs[0].part_mut(caller).ptr(),
                        neighbors: got.outputs[1].part_mut(caller).ptr(),
                        edge_ids: got.outputs[2].part_mut(caller).ptr(),
                    };
                    let words = |index: usize| got.outputs[index].sizes()[caller] / 4;
                    let (counts, neighbors, edge_ids) = (words(0), words(1), words(2) / 2);
                    let len = got.inputs[0].sizes()[caller] / 4;
                    let size = Size { nodes: len, counts, neighbors, edge_ids };
                    // SAFETY: these are the arrays and sizes that the caller asked with.
                    unsafe { edges.serve(got.stream, &nodes, size)? };
                    was_asked = true;
                }
            }
            Ok(())
        })?;
        Ok(was_asked)
    }
}

impl Shards for Owners {
    fn count(&self) -> usize {
        self.cluster.shard_count()
    }

    unsafe fn ask(&self, stream: &Stream, nodes: &Nodes, sizes: &[Size]) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.trip(&mut self.cluster.router(), stream, nodes, sizes, &nodes.question) }
            .map(drop)
    }
}

impl fmt::Debug for ShardedGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShardedGraph({:?})", self.cluster())
    }
}
