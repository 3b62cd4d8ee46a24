//! Puts a graph's edges on its shards, from the whole graph or from the part that each rank has.

use bytemuck::{cast_slice, pod_read_unaligned};

use super::edges::Shards;
use crate::cluster::exchange::Router;
use crate::cluster::shards::{Cluster, owner};
use crate::graph::{HostGraph, HostNodes};
use crate::ops::dictionary::HostDictionary;
use crate::ops::numbering::Numbering;
use crate::ops::sample::{DeviceEdges, EdgeBounds, OnDevice};
use crate::ops::sequence::stored;
use crate::{Error, Result};

/// The shards of this process, from a graph that every rank has whole.
pub(super) fn cut_whole(
    cluster: &Cluster,
    router: &mut Router,
    graph: &HostGraph,
) -> Result<Shards> {
    let (count, mut edges) =
        (cluster.shard_count(), Vec::from_iter(cluster.own_shards().map(|_| Vec::new())));
    let bounds = Vec::from_iter(graph.edges().iter().map(|edges| edges.bounds()));
    for (edge_type, &whole) in bounds.iter().enumerate() {
        let (candidates, degrees) = (graph.negative_nodes(edge_type), graph.in_degrees(edge_type));
        for ((shard, stream), edges) in cluster.own_shards().zip(cluster.owners()).zip(&mut edges) {
            let own = graph.edges_of_part(edge_type, |id| owner(0, id, count) == shard)?;
            let own = DeviceEdges::new(stream, &own, candidates, OnDevice::All)?;
            edges.push(own.into_part_of(stream, whole, &degrees)?);
        }
    }
    let fingerprint = if cluster.ranks() > 1 { graph.fingerprint() } else { 0 };
    let subject = router.new_subject("its graph", &format!("{fingerprint:016x}"))?;
    Ok(Shards { cluster: cluster.clone(), subject, bounds, edges })
}

/// The shard of this rank, from its own edges. Also returns the nodes of the whole graph.
pub(super) fn join_parts(
    cluster: &Cluster,
    router: &mut Router,
    part: &HostGraph,
) -> Result<(Shards, Vec<HostNodes>)> {
    ensure_own(cluster, part)?;
    let subject = router.new_subject("the types of its graph", &describe(part))?;
    let sets = part.node_sets().iter().map(|own| unite(router, own)).collect::<Result<_>>()?;
    let (graph, stream) = (part.renumbered(sets)?, &cluster.owners()[0]);
    let (mut bounds, mut edges) = (Vec::new(), Vec::new());
    for (edge_type, own) in graph.edges().iter().enumerate() {
        let all = router.gather("bounds", &own.bounds())?;
        let whole = all.into_iter().reduce(EdgeBounds::join).expect("there is a rank");
        let mut degrees = graph.in_degrees(edge_type);
        let all = router.gather_bytes("degrees", cast_slice(&degrees))?;
        degrees.fill(0);
        for theirs in &all {
            degrees.iter_mut().zip(words(theirs)).for_each(|(sum, degree)| *sum += degree);
        }
        let own = DeviceEdges::new(stream, own, graph.negative_nodes(edge_type), OnDevice::All)?;
        edges.push(own.into_part_of(stream, whole, &degrees)?);
        bounds.push(whole);
    }
    // A rank that has failed since the last step tells the others here.
    router.ensure_same("its progress", "loaded")?;
    Ok((
        Shards { cluster: cluster.clone(), subject, bounds, edges: vec![edges] },
        graph.into_parts().1,
    ))
}

/// Fails if a node of another rank has edges in this part.
fn ensure_own(cluster: &Cluster, part: &HostGraph) -> Result<()> {
    for ((edge_type, edges), name) in part.edges().iter().enumerate().zip(part.edge_types()) {
        let rows = part.row_ids(edge_type).iter().enumerate();
        let with_edges = rows.filter(|&(row, _)| !edges.columns().row(row).is_empty());
        let mut owners = with_edges.map(|(_, &id)| (id, owner(0, id, cluster.ranks())));
        if let Some((id, rank)) = owners.find(|&(_, rank)| rank != cluster.rank()) {
            let reason = format!(
                "node {id} has `{name}` edges on rank {}, but rank {rank} owns it",
                cluster.rank()
            );
            return Err(Error::invalid("part of the graph", reason));
        }
    }
    Ok(())
}

/// All that the parts of one graph have in common.
fn describe(part: &HostGraph) -> String {
    let node_types = part.schema().node_types().iter().map(|own| {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for text in own.texts.iter().flat_map(|texts| texts.texts()) {
            hasher.update(&text.len().to_le_bytes());
            hasher.update(text.as_bytes());
        }
        format!("{} (texts {:016x})", own.name, hasher.digest())
    });
    let edge_types = part.schema().edge_types().iter().zip(part.edges()).map(|(own, edges)| {
        let EdgeBounds { has_weights, has_edge_ids, has_times, .. } = edges.bounds();
        format!("{own:?} (weights {has_weights}, edge ids {has_edge_ids}, times {has_times})")
    });
    Vec::from_iter(node_types.chain(edge_types)).join("; ")
}

/// The nodes of all ranks in their order, and then the ids that they have only as neighbours.
fn unite(router: &mut Router, own: &HostNodes) -> Result<HostNodes> {
    let (nodes, others) = own.dictionary.ids().split_at(own.len);
    let mut numbering = Numbering::default();
    let mut add = |ids: &[u64]| {
        for theirs in router.gather_bytes("nodes", cast_slice(ids))? {
            numbering.add(&stored(&Vec::from_iter(words(&theirs))))?;
        }
        Ok::<_, Error>(numbering.ids().len())
    };
    let len = add(nodes)?;
    add(others)?;
    Ok(HostNodes { dictionary: HostDictionary::from(numbering), len })
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.chunks_exact(8).map(pod_read_unaligned)
}
