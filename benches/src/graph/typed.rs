//! Three-hop batches with node types, with cut-offs, and for links.

use anyhow::{Result, ensure};
use rayon::prelude::*;
use warpstore::graph::{
    EdgeSet, GraphTable, Hop, HostGraph, LinkSeeds, Method, Sampling, Seeds, TypedBatch,
};
use warpstore::{Buffer, Stream};

use super::products::{FANOUTS, Products, SIZES, time_batches};
use crate::harness::Suite;
use crate::workload::{bits, generate, uniform};

/// Edges have uniform times below this.
const END: usize = 1 << 40;

fn wants(suite: &Suite, name: &str) -> bool {
    suite.wants_any(SIZES.map(|size| format!("{name}/{size}")))
}

/// Two node types of half the size, each of which leads to the other.
pub fn run_typed(suite: &mut Suite) -> Result<()> {
    if !wants(suite, "sample-typed") {
        return Ok(());
    }
    let (stream, hops, whole) = (suite.stream(), FANOUTS.map(Hop::new), Products::new(suite));
    let half = Products { nodes: whole.nodes / 2, edges: whole.edges / 2, ..whole };
    let (csr, ids) = (half.csr(false), generate(half.nodes, |node| node));
    let graph = HostGraph::builder().nodes("a", &ids).nodes("b", &ids);
    let graph =
        graph.edges(EdgeSet::new("ab", "a", "b", &csr)).edges(EdgeSet::new("ba", "b", "a", &csr));
    let table = GraphTable::new(&stream, &graph.build()?)?;
    time_batches(
        suite,
        "sample-typed",
        |batch, size| half.seeds(&stream, batch, size),
        |ids, seed| {
            Ok(table.typed_batch(&stream, &[Seeds::new(0, ids)], &hops, Sampling::new(seed))?)
        },
        |_, batch| check(&stream, batch, |node, neighbor, _| half.joins(node, neighbor)),
    )
}

/// Each seed has a cut-off of its own, in the later half of the times.
pub fn run_temporal(suite: &mut Suite) -> Result<()> {
    let methods = [("sample-temporal", Method::Uniform), ("sample-latest", Method::Latest)];
    if !methods.iter().any(|(name, _)| wants(suite, name)) {
        return Ok(());
    }
    let (stream, hops, graph) = (suite.stream(), FANOUTS.map(Hop::new), Products::new(suite));
    let time = |edge| uniform(bits(2, edge), END) as i64;
    let (csr, times) = (graph.csr(false), generate(graph.edges, time));
    let host = HostGraph::builder()
        .nodes("node", &[])
        .edges(EdgeSet::new("edge", "node", "node", &csr).times(&times));
    let table = GraphTable::new(&stream, &host.build()?)?;
    let seeds = |batch, size| {
        let cutoffs =
            generate(size, |at| (END as u64 / 2 + uniform(bits(100 + batch, at), END / 2)) as i64);
        Ok((graph.seeds(&stream, batch, size)?, Buffer::from_slice(&stream, &cutoffs)?))
    };
    let is_early = |node, neighbor, cutoff| {
        graph.edges_of(node).any(|edge| graph.neighbor(edge) == neighbor && time(edge) < cutoff)
    };
    for (name, method) in methods {
        let sample = |(ids, cutoffs): &(Buffer<u64>, Buffer<i64>), seed| {
            let (seeds, sampling) =
                (Seeds::new(0, ids).before(cutoffs), Sampling::new(seed).method(method));
            Ok(table.typed_batch(&stream, &[seeds], &hops, sampling)?)
        };
        time_batches(suite, name, seeds, sample, |_, batch| check(&stream, batch, is_early))?;
    }
    Ok(())
}

/// Uniform edges with one negative each, so that a batch has about three times as many seeds as links.
pub fn run_links(suite: &mut Suite) -> Result<()> {
    if !wants(suite, "sample-links") {
        return Ok(());
    }
    let (stream, hops, graph) = (suite.stream(), FANOUTS.map(Hop::new), Products::new(suite));
    let table = GraphTable::new(&stream, &HostGraph::new(&graph.csr(false))?)?;
    let links = |batch, size| {
        let edges = generate(size, |at| uniform(bits(batch, at), graph.edges));
        let mut pairs =
            Vec::from_iter(edges.iter().map(|&edge| (graph.node_of(edge), graph.neighbor(edge))));
        let (nodes, neighbors): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        pairs.sort_unstable();
        Ok((Buffer::from_slice(&stream, &nodes)?, Buffer::from_slice(&stream, &neighbors)?, pairs))
    };
    time_batches(
        suite,
        "sample-links",
        links,
        |(nodes, neighbors, _), seed| {
            Ok(table.link_batch(
                &stream,
                LinkSeeds::new(0, nodes, neighbors),
                &hops,
                Sampling::new(seed),
            )?)
        },
        |(_, _, pairs), found| {
            ensure!(found.negatives.neighbors.len() == pairs.len(), "a link has no negative");
            check(&stream, &found.batch, |node, neighbor, _| {
                graph.joins(node, neighbor) && pairs.binary_search(&(node, neighbor)).is_err()
            })
        },
    )
}

/// Asks `is_right` about the node, the neighbour and the cut-off of a share of the edges. Returns the
/// number of edges.
fn check(
    stream: &Stream,
    batch: &TypedBatch,
    is_right: impl Fn(u64, u64, i64) -> bool + Sync,
) -> Result<usize> {
    let (ids, mut total) = (batch.nodes.to_vec(stream)?, 0);
    let cutoffs =
        batch.cutoffs.as_ref().map_or(Ok(vec![0; ids.len()]), |all| all.to_vec(stream))?;
    for edges in batch.blocks.iter().flat_map(|block| &block.edges) {
        let (sources, destinations) =
            (batch.range_of(edges.src_type)?, batch.range_of(edges.dst_type)?);
        let (src, dst) = (edges.src.to_vec(stream)?, edges.dst.to_vec(stream)?);
        let holds = |(&src, &dst): (&u32, &u32)| {
            let (src, dst) = (sources.start + src as usize, destinations.start + dst as usize);
            cutoffs[src] == cutoffs[dst] && is_right(ids[dst], ids[src], cutoffs[dst])
        };
        ensure!(
            src.par_iter().zip(&dst).step_by(17).all(holds),
            "an edge must not be in the batch"
        );
        total += src.len();
    }
    ensure!(total > 0, "the batch has no edges");
    Ok(total)
}
