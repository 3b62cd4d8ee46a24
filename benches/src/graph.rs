//! Relabelling, and three-hop mini-batches from a graph with the size and skew of ogbn-products.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use warpstore::graph::{Csr, GraphTable, Hop, HostGraph, Method, MiniBatch, Sampling, relabel};
use warpstore::{Buffer, Stream};

use crate::harness::{BATCHES, Row, Suite};
use crate::workload::{batches, bits, generate, splitmix64, uniform, unit};

const NODES: usize = 2_449_029;
const EDGES: usize = 123_718_280;
const FANOUTS: [u32; 3] = [15, 10, 5];
/// The nodes of a batch.
const SIZES: [usize; 2] = [1024, 8192];

pub fn reindex(suite: &mut Suite) -> Result<()> {
    let stream = suite.stream();
    for bits_of_n in [18, 22] {
        let (name, waiting) =
            (format!("reindex/{bits_of_n}"), format!("reindex/{bits_of_n}-and-wait"));
        if !suite.wants_any([&name, &waiting]) {
            continue;
        }
        let len = suite.size(1 << bits_of_n, 1 << (bits_of_n - 2));
        let ids = batches(&stream, len, |batch, at| splitmix64(uniform(bits(batch, at), len / 2)))?;
        suite.time_part(Row::new(name), |batch, timer| {
            timer.time(|| Ok(relabel(&stream, &ids[batch])?)).map(drop)
        })?;
        let call = |batch: usize| Ok(relabel(&stream, &ids[batch])?.into_parts(&stream)?);
        suite.time_part(Row::new(waiting), |batch, timer| timer.time(|| call(batch)).map(drop))?;

        let (nodes, index) = call(0)?;
        let (nodes, mut labels) = (nodes.to_vec(&stream)?, HashMap::new());
        for (id, label) in ids[0].to_vec(&stream)?.into_iter().zip(index.to_vec(&stream)?) {
            let next = labels.len() as u64;
            ensure!(*labels.entry(id).or_insert(next) == label, "id {id} has the wrong label");
            ensure!(nodes[label as usize] == id, "label {label} has the wrong id");
        }
        ensure!(nodes.len() == labels.len(), "the number of nodes is wrong");
    }
    Ok(())
}

pub fn sample(suite: &mut Suite) -> Result<()> {
    let (nodes, edges) = (suite.size(NODES, NODES / 50), suite.size(EDGES, EDGES / 50));
    let plain =
        Workload { name: "sample", nodes, edges, scattered: false, method: Method::Uniform };
    let workloads = [
        plain,
        Workload { name: "sample-scattered", scattered: true, ..plain },
        Workload { name: "sample-weighted", method: Method::Weighted, ..plain },
        Workload { name: "sample-tenfold", nodes: 10 * nodes, edges: 10 * edges, ..plain },
    ];
    workloads.into_iter().try_for_each(|workload| workload.run(suite))
}

#[derive(Clone, Copy)]
struct Workload {
    name: &'static str,
    nodes: usize,
    edges: usize,
    scattered: bool,
    method: Method,
}

impl Workload {
    fn id(self, node: u64) -> u64 {
        if self.scattered { splitmix64(node) } else { node }
    }

    fn offset(self, node: u64) -> u64 {
        (self.edges as f64 * (node as f64 / self.nodes as f64).sqrt()) as u64
    }

    fn neighbor(self, edge: u64) -> u64 {
        self.id((self.nodes as f64 * unit(splitmix64(edge)).powi(2)) as u64)
    }

    fn run(self, suite: &mut Suite) -> Result<()> {
        let name = |size: usize| format!("{}/{size}", self.name);
        if !suite.wants_any(SIZES.map(name)) {
            return Ok(());
        }
        let (stream, hops) = (suite.stream(), FANOUTS.map(Hop::new));
        let (table, seconds) = self.build(&stream)?;
        for size in SIZES {
            if !suite.wants(&name(size)) {
                continue;
            }
            let nodes: Vec<_> = (0..BATCHES as u64)
                .map(|batch| self.batch(&stream, batch, size))
                .collect::<Result<_>>()?;
            let mut seed = 0;
            let mut call = |batch: usize| {
                seed += 1;
                Ok(table.mini_batch(
                    &stream,
                    &nodes[batch],
                    &hops,
                    Sampling::new(seed).method(self.method),
                )?)
            };
            let row = Row::new(name(size));
            suite.time_part(row, |batch, timer| timer.time(|| call(batch)).map(drop))?;
            let edges = self.check(&stream, &call(0)?)?;
            suite.figure(&name(size), edges as f64 / 1e6, "million edges");
        }
        suite.figure(&format!("{}/build", self.name), seconds, "s");
        suite.figure(&format!("{}/memory", self.name), table.bytes() as f64 / 1e9, "GB");
        let limit = 9 * self.edges + 48 * self.nodes;
        ensure!(
            self.method == Method::Weighted || table.bytes() <= limit,
            "the table takes too much memory"
        );
        Ok(())
    }

    /// The table, and the seconds that it took from the finished arrays.
    fn build(self, stream: &Stream) -> Result<(GraphTable, f64)> {
        let weight = |edge| 1.0 - unit(bits(1, edge)) as f32 * 0.99;
        let csr = Csr {
            nodes: self.scattered.then(|| generate(self.nodes, |node| self.id(node))),
            offsets: generate(self.nodes + 1, |node| self.offset(node)),
            neighbors: generate(self.edges, |edge| self.neighbor(edge)),
            weights: (self.method == Method::Weighted).then(|| generate(self.edges, weight)),
            edge_ids: None,
        };
        let start = Instant::now();
        let graph = HostGraph::new(&csr)?;
        let table = GraphTable::new(stream, &graph)?;
        stream.synchronize()?;
        Ok((table, start.elapsed().as_secs_f64()))
    }

    fn batch(self, stream: &Stream, batch: u64, size: usize) -> Result<Buffer<u64>> {
        let mut seen = HashSet::new();
        let nodes = (0..).map(|at| self.id(uniform(bits(batch, at), self.nodes)));
        let nodes: Vec<u64> = nodes.filter(|&id| seen.insert(id)).take(size).collect();
        Ok(Buffer::from_slice(stream, &nodes)?)
    }

    /// Checks the labels' order, every node's count, and that a share of the edges are real.
    /// Returns the number of edges.
    fn check(self, stream: &Stream, batch: &MiniBatch) -> Result<usize> {
        let ids = batch.nodes.to_vec(stream)?;
        let mut sorted = ids.clone();
        sorted.par_sort_unstable();
        ensure!(sorted.windows(2).all(|pair| pair[0] < pair[1]), "a node has two labels");
        let scattered = (0..if self.scattered { self.nodes as u64 } else { 0 })
            .map(|node| (self.id(node), node));
        let node_of: HashMap<u64, u64> = scattered.collect();
        let edges_of = |label: usize| {
            let node = node_of.get(&ids[label]).copied().unwrap_or(ids[label]);
            self.offset(node)..self.offset(node + 1)
        };
        let mut total = 0;
        for (block, fanout) in batch.blocks.iter().zip(FANOUTS) {
            let (src, dst) =
                (block.edges[0].src.to_vec(stream)?, block.edges[0].dst.to_vec(stream)?);
            let labelled = src.iter().try_fold(block.dst_nodes as u32, |next, &label| {
                (label <= next).then_some(next + u32::from(label == next))
            });
            ensure!(labelled == Some(block.src_nodes as u32), "the labels are out of order");
            let counts =
                (0..block.dst_nodes).map(|label| edges_of(label).count().min(fanout as usize));
            let rows =
                (0..).zip(counts).flat_map(|(label, count)| std::iter::repeat_n(label, count));
            ensure!(rows.eq(dst.iter().copied()), "a node has the wrong number of neighbours");
            let is_real = |(&src, &dst): (&u32, &u32)| {
                edges_of(dst as usize).any(|edge| self.neighbor(edge) == ids[src as usize])
            };
            ensure!(
                src.par_iter().zip(&dst).step_by(17).all(is_real),
                "an edge is not in the graph"
            );
            total += src.len();
        }
        Ok(total)
    }
}
