//! The edges on the shards, and a caller's end of them.

use std::sync::{Arc, MutexGuard};

use crate::cluster::exchange::Router;
use crate::cluster::message::{Payload, Received, Request, Subject};
use crate::cluster::shards::Cluster;
use crate::device::{Call, SpanMut};
use crate::graph::edges::{EdgeSource, StoredEdges};
use crate::graph::nodes::Nodes;
use crate::graph::of_type;
use crate::ops::sample::{
    DeviceEdges, EdgeBounds, EdgeSpans, EdgeView, ExcludedEdges, Frontier, HopPlan, HopRequest,
    RoutedRows, ShardArrays, ShardPart, ShardRows, serve_trusted_caller,
};
use crate::{Result, Stream};

pub(super) struct Shards {
    pub cluster: Cluster,
    pub subject: Subject,
    /// Those of each type in the whole graph.
    pub bounds: Vec<EdgeBounds>,
    /// For each shard of this process, its nodes' edges of each type.
    pub edges: Vec<Vec<DeviceEdges>>,
}

/// A caller's end of the graph, which asks the shards for every edge.
pub(super) struct ShardedEdges {
    pub nodes: Nodes,
    pub shards: Arc<Shards>,
}

impl ShardedEdges {
    fn route<'a>(
        &'a self,
        call: &'a Call,
        request: HopRequest,
        frontier: Frontier<'a>,
        excluded: Option<&ExcludedEdges<'a>>,
    ) -> Result<RoutedRows<'a>> {
        let [dictionary, _] = self.nodes.ends(call, request.edge_type)?;
        self.shards.bounds[request.edge_type].check(request)?;
        RoutedRows::new(call, (frontier, dictionary), excluded, self.shards.cluster.shard_count())
    }

    fn asking(
        &self,
        stream: &Stream,
        request: HopRequest,
    ) -> impl FnMut(ShardArrays, &[ShardPart]) -> Result<()> {
        move |arrays, parts| {
            self.shards
                .exchange(&mut self.shards.router(), stream, Some(request), arrays, parts)
                .map(drop)
        }
    }
}

impl EdgeSource for ShardedEdges {
    fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    fn bounds(&self) -> &[EdgeBounds] {
        &self.shards.bounds
    }

    fn view<'a>(&'a self, _call: &'a Call, _request: HopRequest) -> Result<Option<EdgeView<'a>>> {
        Ok(None)
    }

    fn prepare<'a>(
        &'a self,
        call: &'a Call,
        request: HopRequest,
        frontier: Frontier<'a>,
        excluded: Option<&ExcludedEdges<'a>>,
    ) -> Result<HopPlan<'a>> {
        let (rows, [_, targets]) = (
            self.route(call, request, frontier, excluded)?,
            self.nodes.ends(call, request.edge_type)?,
        );
        rows.sample(
            call,
            self.asking(call.stream(), request),
            request,
            (self.bounds()[request.edge_type], targets.len()),
        )
    }

    fn count(
        &self,
        call: &Call,
        request: HopRequest,
        frontier: Frontier,
        counts: SpanMut<i32>,
    ) -> Result<()> {
        self.route(call, request, frontier, None)?.count(
            call,
            self.asking(call.stream(), request),
            counts,
        )
    }
}

impl StoredEdges for ShardedEdges {
    fn bytes(&self) -> usize {
        self.nodes.bytes()
    }
}

impl Shards {
    pub fn router(&self) -> MutexGuard<'_, Router> {
        self.cluster.router_for(self.subject)
    }

    /// Has each shard serve its part of `arrays`. Returns whether any caller, of any rank, had a
    /// request.
    pub fn exchange(
        &self,
        router: &mut Router,
        stream: &Stream,
        request: Option<HopRequest>,
        ShardArrays { rows, counts, edges }: ShardArrays,
        parts: &[ShardPart],
    ) -> Result<bool> {
        // An array that is not needed is empty, and so are its parts.
        let by_rows = |len: usize| parts.iter().map(move |part| part.rows.min(len));
        let by_edges = |len: usize| parts.iter().map(move |part| part.edges.min(len));
        let lengths = [counts.len(), edges.edge_ids.len(), edges.times.len()];
        let own = Request {
            stream,
            caller: self.cluster.caller(stream)?,
            notes: vec![bytemuck::cast_slice(request.as_slice()).to_vec(); parts.len()],
            inputs: vec![
                Payload::input(rows.vertices, by_rows(usize::MAX)),
                Payload::input(rows.positions, by_rows(usize::MAX)),
                Payload::input(rows.cutoffs, by_rows(rows.cutoffs.len())),
                Payload::input(
                    rows.excluded,
                    parts.iter().map(|_| rows.excluded.len() / parts.len()),
                ),
            ],
            outputs: vec![
                Payload::output(counts, by_rows(lengths[0])),
                Payload::output(edges.neighbors, by_edges(usize::MAX)),
                Payload::output(edges.edge_ids, by_edges(lengths[1])),
                Payload::output(edges.times, by_edges(lengths[2])),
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
    let [counts, neighbors, edge_ids, times] = &mut outputs[..] else {
        unreachable!("a request has these")
    };
    for (caller, note) in notes.iter().enumerate() {
        let Ok(&[request]) = bytemuck::try_cast_slice::<_, HopRequest>(note) else { continue };
        let arrays = ShardArrays {
            rows: ShardRows {
                vertices: inputs[0].part(caller),
                positions: inputs[1].part(caller),
                cutoffs: inputs[2].part(caller),
                excluded: inputs[3].part(caller),
            },
            counts: counts.part_mut(caller),
            edges: EdgeSpans {
                neighbors: neighbors.part_mut(caller),
                edge_ids: edge_ids.part_mut(caller),
                times: times.part_mut(caller),
            },
        };
        let (call, edges) = (&Call::new(stream), of_type(edges, request.edge_type)?);
        serve_trusted_caller(call, edges.view(call, request)?, request, arrays)?;
    }
    Ok(())
}
