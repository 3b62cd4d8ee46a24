//! A graph whose edges are spread over shards.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use super::exchange::Router;
use super::message::{Payload, Received, Request, Subject};
use super::shards::{Cluster, owner};
use crate::device::{Call, lock};
use crate::graph::edges::{EdgeSource, ResidentEdges, StoredEdges, WholeGraph};
use crate::graph::nodes::Nodes;
use crate::graph::{
    Excluded, Fanout, Hop, HostGraph, KHop, MiniBatch, Neighbors, Sampling, Walks, of_type, sample,
};
use crate::ops::sample::{
    DeviceEdges, EdgeBounds, Frontier, HopPlan, HopRequest, ShardArrays, ShardPart,
    sample_on_trusted_shards, serve_trusted_caller,
};
use crate::{Buffer, Input, Result, Stream};

/// A [`GraphTable`](crate::graph::GraphTable) in which each node's edges are on the node's
/// [`owner`]. Its samples are those of the unsharded table, and each hop waits for the device twice.
///
/// Among ranks every rank passes the whole graph, and the calls are collective: their arguments may
/// differ, but not their graph. The table keeps the host's graph, for degrees and negative samples.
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
    /// Absent with one shard, which needs none.
    graph: Option<Arc<HostGraph>>,
    /// What each caller samples from, once it has made a call.
    callers: Mutex<Vec<Option<Arc<dyn StoredEdges>>>>,
}

struct Shards {
    cluster: Cluster,
    subject: Subject,
    /// For each shard of this process, its nodes' edges of each type.
    edges: Vec<Vec<DeviceEdges>>,
}

/// A caller's end of the graph, which asks the shards for every edge.
struct ShardedEdges {
    /// Every node, and no edge.
    on_device: ResidentEdges,
    shards: Arc<Shards>,
    graph: Arc<HostGraph>,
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
    /// Copies each node's edges to its owner.
    pub fn new(cluster: &Cluster, graph: Arc<HostGraph>) -> Result<Self> {
        let (count, streams) = (cluster.shard_count(), cluster.owners());
        let mut callers: Vec<Option<Arc<dyn StoredEdges>>> = vec![None; streams.len()];
        let (edges, subject) = cluster.call(|router| {
            if count == 1 {
                callers[0] = Some(Arc::new(ResidentEdges::new(&streams[0], &graph)?));
                return Ok((Vec::new(), Subject::CLUSTER));
            }
            let load = |(shard, stream)| {
                let owns = |&id: &u64| u8::from(owner(0, id, count) == shard);
                graph.copy_part(
                    stream,
                    &Vec::from_iter(graph.node_sets()[0].dictionary.ids().iter().map(owns)),
                )
            };
            let edges = cluster.own_shards().zip(streams).map(load).collect::<Result<_>>()?;
            let fingerprint = if cluster.ranks() > 1 { graph.fingerprint() } else { 0 };
            Ok((edges, router.new_subject("its graph", &format!("{fingerprint:016x}"))?))
        })?;
        let shards = Arc::new(Shards { cluster: cluster.clone(), subject, edges });
        Ok(Self { shards, graph: (count > 1).then_some(graph), callers: Mutex::new(callers) })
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
            let (call, parts) = (&Call::new(stream), vec![ShardPart::default(); cluster.ranks()]);
            let nothing = || ShardArrays::empty(call);
            while self.shards.exchange(&mut router, stream, None, nothing()?, &parts)? {}
            Ok(result)
        });
        router.end(result)
    }

    fn edges(&self, stream: &Stream) -> Result<Arc<dyn StoredEdges>> {
        let edges = &mut lock(&self.callers)[self.cluster().caller(stream)?];
        if let (None, Some(graph)) = (&edges, &self.graph) {
            let none =
                || graph.copy_part(stream, &vec![0; graph.node_sets()[0].dictionary.ids().len()]);
            let on_device = ResidentEdges::load(stream, graph, None, none)?;
            let (shards, graph) = (self.shards.clone(), graph.clone());
            *edges = Some(Arc::new(ShardedEdges { on_device, shards, graph }));
        }
        Ok(edges.clone().expect("a single shard's caller has its edges from the start"))
    }
}

impl EdgeSource for ShardedEdges {
    fn nodes(&self) -> &Nodes {
        self.on_device.nodes()
    }

    fn bounds(&self) -> &[EdgeBounds] {
        self.on_device.bounds()
    }

    fn prepare<'a>(
        &'a self,
        call: &'a Call,
        request: HopRequest,
        frontier: Frontier<'a>,
    ) -> Result<HopPlan<'a>> {
        let plan = self.on_device.prepare(call, request, frontier)?;
        let (cluster, dictionary) = (&self.shards.cluster, self.nodes().dictionary(call)?);
        sample_on_trusted_shards(call, plan, dictionary, cluster.shard_count(), |arrays, parts| {
            let router = &mut self.shards.router();
            self.shards.exchange(router, call.stream(), Some(request), arrays, parts).map(drop)
        })
    }
}

impl StoredEdges for ShardedEdges {
    fn whole(&self) -> &dyn WholeGraph {
        &*self.graph
    }

    fn bytes(&self) -> usize {
        self.on_device.bytes()
    }
}

impl Shards {
    fn router(&self) -> MutexGuard<'_, Router> {
        self.cluster.router_for(self.subject)
    }

    /// Has each shard serve its part of `arrays`. Returns whether any caller, of any rank, had a
    /// request.
    fn exchange(
        &self,
        router: &mut Router,
        stream: &Stream,
        request: Option<HopRequest>,
        ShardArrays { vertices, positions, counts, neighbors, edge_ids }: ShardArrays,
        parts: &[ShardPart],
    ) -> Result<bool> {
        let rows = |wanted| parts.iter().map(move |part| if wanted { part.rows } else { 0 });
        let edges = |wanted| parts.iter().map(move |part| if wanted { part.edges } else { 0 });
        let (wants_counts, wants_ids) = (!counts.is_empty(), !edge_ids.is_empty());
        let own = Request {
            stream,
            caller: self.cluster.caller(stream)?,
            notes: vec![bytemuck::cast_slice(request.as_slice()).to_vec(); parts.len()],
            inputs: [vertices, positions].map(|all| Payload::input(all, rows(true))).into(),
            outputs: vec![
                Payload::output(counts, rows(wants_counts)),
                Payload::output(neighbors, edges(true)),
                Payload::output(edge_ids, edges(wants_ids)),
            ],
        };
        let mut was_asked = false;
        router.exchange("sample", vec![own], |received, _| {
            was_asked = received.iter().flat_map(|got| &got.notes).any(|note| !note.is_empty());
            self.edges.iter().zip(received).try_for_each(|(edges, got)| serve(edges, got))
        })?;
        Ok(was_asked)
    }
}

/// One shard's side of an exchange.
fn serve(
    edges: &[DeviceEdges],
    Received { stream, notes, inputs, mut outputs }: Received,
) -> Result<()> {
    let [counts, neighbors, edge_ids] = &mut outputs[..] else {
        unreachable!("a request has these")
    };
    for (caller, note) in notes.iter().enumerate() {
        let Ok(&[request]) = bytemuck::try_cast_slice::<_, HopRequest>(note) else { continue };
        let arrays = ShardArrays {
            vertices: inputs[0].part(caller),
            positions: inputs[1].part(caller),
            counts: counts.part_mut(caller),
            neighbors: neighbors.part_mut(caller),
            edge_ids: edge_ids.part_mut(caller),
        };
        let (call, edges) = (&Call::new(stream), of_type(edges, request.edge_type)?);
        serve_trusted_caller(call, edges.view(call)?, request, arrays)?;
    }
    Ok(())
}

impl fmt::Debug for ShardedGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShardedGraph({:?})", self.cluster())
    }
}
