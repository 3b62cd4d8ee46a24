//! Three-hop mini-batches.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use warpstore::Stream;
use warpstore::graph::{GraphTable, Hop, HostGraph, Method, MiniBatch, Sampling};

use super::products::{FANOUTS, Products, SIZES, time_batches};
use crate::harness::Suite;

pub fn run(suite: &mut Suite) -> Result<()> {
    let graph = Products::new(suite);
    let plain = Workload { name: "sample", graph, method: Method::Uniform, half_on_host: false };
    let workloads = [
        plain,
        Workload {
            name: "sample-scattered",
            graph: Products { scattered: true, ..graph },
            ..plain
        },
        Workload { name: "sample-weighted", method: Method::Weighted, ..plain },
        Workload { name: "sample-half-on-host", half_on_host: true, ..plain },
        Workload {
            name: "sample-tenfold",
            graph: Products { nodes: 10 * graph.nodes, edges: 10 * graph.edges, ..graph },
            ..plain
        },
    ];
    workloads.into_iter().try_for_each(|workload| workload.run(suite))
}

#[derive(Clone, Copy)]
struct Workload {
    name: &'static str,
    graph: Products,
    method: Method,
    /// Whether every second node's edges lie in host memory.
    half_on_host: bool,
}

impl Workload {
    fn run(self, suite: &mut Suite) -> Result<()> {
        if !suite.wants_any(SIZES.map(|size| format!("{}/{size}", self.name))) {
            return Ok(());
        }
        let (stream, hops) = (suite.stream(), FANOUTS.map(Hop::new));
        let (table, seconds) = self.build(&stream)?;
        time_batches(
            suite,
            self.name,
            |batch, size| self.graph.seeds(&stream, batch, size),
            |nodes, seed| {
                Ok(table.mini_batch(
                    &stream,
                    nodes,
                    &hops,
                    Sampling::new(seed).method(self.method),
                )?)
            },
            |_, batch| check(self.graph, &stream, batch),
        )?;
        suite.figure(&format!("{}/build", self.name), seconds, "s");
        suite.figure(&format!("{}/memory", self.name), table.bytes() as f64 / 1e9, "GB");
        let limit = 9 * self.graph.edges + 48 * self.graph.nodes;
        ensure!(
            self.method == Method::Weighted || table.bytes() <= limit,
            "the table takes too much memory"
        );
        Ok(())
    }

    /// The table, and the seconds that it took from the finished arrays.
    fn build(self, stream: &Stream) -> Result<(GraphTable, f64)> {
        let (csr, start) = (self.graph.csr(self.method == Method::Weighted), Instant::now());
        let graph = Arc::new(HostGraph::new(&csr)?);
        let table = if self.half_on_host {
            let chosen = Vec::from_iter(graph.nodes().iter().copied().step_by(2));
            GraphTable::partial(stream, graph.clone(), &chosen)?
        } else {
            GraphTable::new(stream, &graph)?
        };
        stream.synchronize()?;
        Ok((table, start.elapsed().as_secs_f64()))
    }
}

/// Checks the labels' order, every node's count, and that a share of the edges are real.
/// Returns the number of edges.
fn check(graph: Products, stream: &Stream, batch: &MiniBatch) -> Result<usize> {
    let ids = batch.nodes.to_vec(stream)?;
    let mut sorted = ids.clone();
    sorted.par_sort_unstable();
    ensure!(sorted.windows(2).all(|pair| pair[0] < pair[1]), "a node has two labels");
    let scattered = (0..if graph.scattered { graph.nodes as u64 } else { 0 })
        .map(|node| (graph.id(node), node));
    let node_of: HashMap<u64, u64> = scattered.collect();
    let edges_of = |label: usize| {
        let node = node_of.get(&ids[label]).copied().unwrap_or(ids[label]);
        graph.edges_of(node)
    };
    let mut total = 0;
    for (block, fanout) in batch.blocks.iter().zip(FANOUTS) {
        let (src, dst) = (block.edges[0].src.to_vec(stream)?, block.edges[0].dst.to_vec(stream)?);
        let labelled = src.iter().try_fold(block.dst_nodes as u32, |next, &label| {
            (label <= next).then_some(next + u32::from(label == next))
        });
        ensure!(labelled == Some(block.src_nodes as u32), "the labels are out of order");
        let counts = (0..block.dst_nodes).map(|label| edges_of(label).count().min(fanout as usize));
        let rows = (0..).zip(counts).flat_map(|(label, count)| std::iter::repeat_n(label, count));
        ensure!(rows.eq(dst.iter().copied()), "a node has the wrong number of neighbours");
        let is_real = |(&src, &dst): (&u32, &u32)| {
            edges_of(dst as usize).any(|edge| graph.neighbor(edge) == ids[src as usize])
        };
        ensure!(src.par_iter().zip(&dst).step_by(17).all(is_real), "an edge is not in the graph");
        total += src.len();
    }
    Ok(total)
}
