//! Puts a graph's edges on its shards, from the whole graph or from the part that each rank has.

use bytemuck::{cast_slice, pod_read_unaligned};

use super::edges::Shards;
use crate::cluster::exchange::Router;
use crate::cluster::shards::{Cluster, owner};
use crate::graph::{HostGraph, HostNodes};
use crate::ops::dictionary::HostDictionary;
use crate::ops::numbering::Numbering;
use crate::ops::sample::{DeviceEdges, EdgeBounds, HostEdges, OnDevice};
use crate::ops::sequence::stored;
use crate::{Error, Result, Stream};

/// The shards of this process, from a graph that every rank has whole. Each keeps up to `edge_bytes` of
/// its edges on its device.
pub(super) fn cut_whole(
    cluster: &Cluster,
    router: &mut Router,
    graph: &HostGraph,
    edge_bytes: usize,
) -> Result<Shards> {
    let types = 0..graph.edges().len();
    let bounds = Vec::from_iter(graph.edges().iter().map(HostEdges::bounds));
    let degrees = Vec::from_iter(types.clone().map(|edge_type| graph.in_degrees(edge_type)));
    let cut = |(shard, stream)| {
        let own = types.clone().map(|edge_type| {
            graph.edges_of_part(edge_type, |id| owner(0, id, cluster.shard_count()) == shard)
        });
        place(stream, graph, &own.collect::<Result<Vec<_>>>()?, (&bounds, &degrees), edge_bytes)
    };
    let edges = cluster.own_shards().zip(cluster.owners()).map(cut).collect::<Result<_>>()?;
    let fingerprint = if cluster.ranks() > 1 { graph.fingerprint() } else { 0 };
    let subject = router.new_subject("its graph", &format!("{fingerprint:016x}"))?;
    Ok(Shards { cluster: cluster.clone(), subject, bounds, edges })
}

/// The shard of this rank, from its own edges. Also returns the nodes of the whole graph.
pub(super) fn join_parts(
    cluster: &Cluster,
    router: &mut Router,
    part: &HostGraph,
    edge_bytes: usize,
) -> Result<(Shards, Vec<HostNodes>)> {
    ensure_own(cluster, part)?;
    let subject = router.new_subject("the types of its graph", &describe(part))?;
    let sets = part.node_sets().iter().map(|own| unite(router, own)).collect::<Result<_>>()?;
    let (graph, mut bounds, mut degrees) = (part.renumbered(sets)?, Vec::new(), Vec::new());
    for (edge_type, own) in graph.edges().iter().enumerate() {
        let all = router.gather("bounds", &own.bounds())?;
        bounds.push(all.into_iter().reduce(EdgeBounds::join).expect("there is a rank"));
        let mut sums = vec![0; graph.negative_nodes(edge_type).len];
        for theirs in router.gather_bytes("degrees", cast_slice(&graph.in_degrees(edge_type)))? {
            sums.iter_mut().zip(words(&theirs)).for_each(|(sum, degree)| *sum += degree);
        }
        degrees.push(sums);
    }
    let edges =
        vec![place(&cluster.owners()[0], &graph, graph.edges(), (&bounds, &degrees), edge_bytes)?];
    // A rank that has failed since the last step tells the others here.
    router.ensure_same("its progress", "loaded")?;
    Ok((Shards { cluster: cluster.clone(), subject, bounds, edges }, graph.into_parts().1))
}

/// Copies a shard's `own` edges of each type of a graph, which has these bounds and in-degrees in all.
fn place(
    stream: &Stream,
    graph: &HostGraph,
    own: &[HostEdges],
    (bounds, degrees): (&[EdgeBounds], &[Vec<u64>]),
    edge_bytes: usize,
) -> Result<Vec<DeviceEdges>> {
    let on_device = OnDevice::within(own, edge_bytes);
    let copy = |edge_type| {
        let edges =
            DeviceEdges::new(stream, &own[edge_type], graph.negative_nodes(edge_type), on_device)?;
        edges.into_part_of(stream, bounds[edge_type], &degrees[edge_type])
    };
    (0..own.len()).map(copy).collect()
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
