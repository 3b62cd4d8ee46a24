//! The graph, which is a pure function of its size, and the timing of batches from it.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::Result;
use warpstore::graph::Csr;
use warpstore::{Buffer, Stream};

use crate::harness::{BATCHES, Row, Suite};
use crate::workload::{bits, generate, splitmix64, uniform, unit};

pub const NODES: usize = 2_449_029;
const EDGES: usize = 123_718_280;
pub const FANOUTS: [u32; 3] = [15, 10, 5];
/// The seeds of a batch.
pub const SIZES: [usize; 3] = [64, 1024, 8192];

#[derive(Clone, Copy)]
pub struct Products {
    pub nodes: usize,
    pub edges: usize,
    /// Whether the ids are hashes of the nodes' numbers.
    pub scattered: bool,
}

impl Products {
    pub fn new(suite: &Suite) -> Self {
        Self {
            nodes: suite.size(NODES, NODES / 50),
            edges: suite.size(EDGES, EDGES / 50),
            scattered: false,
        }
    }

    pub fn id(self, node: u64) -> u64 {
        if self.scattered { splitmix64(node) } else { node }
    }

    pub fn edges_of(self, node: u64) -> Range<u64> {
        let offset =
            |node: u64| (self.edges as f64 * (node as f64 / self.nodes as f64).sqrt()) as u64;
        offset(node)..offset(node + 1)
    }

    /// The node that has this edge.
    pub fn node_of(self, edge: u64) -> u64 {
        let guess = (self.nodes as f64 * (edge as f64 / self.edges as f64).powi(2)) as u64;
        (guess.saturating_sub(1)..)
            .find(|&node| edge < self.edges_of(node).end)
            .expect("the offsets ascend")
    }

    /// The id of an edge's neighbour.
    pub fn neighbor(self, edge: u64) -> u64 {
        self.id((self.nodes as f64 * unit(splitmix64(edge)).powi(2)) as u64)
    }

    /// Whether an id is a neighbour of a node.
    pub fn joins(self, node: u64, neighbor: u64) -> bool {
        self.edges_of(node).any(|edge| self.neighbor(edge) == neighbor)
    }

    pub fn csr(self, has_weights: bool) -> Csr {
        let weight = |edge| 1.0 - unit(bits(1, edge)) as f32 * 0.99;
        Csr {
            nodes: self.scattered.then(|| generate(self.nodes, |node| self.id(node))),
            offsets: generate(self.nodes + 1, |node| self.edges_of(node).start),
            neighbors: generate(self.edges, |edge| self.neighbor(edge)),
            weights: has_weights.then(|| generate(self.edges, weight)),
            edge_ids: None,
        }
    }

    /// Distinct uniform nodes.
    pub fn seeds(self, stream: &Stream, batch: u64, size: usize) -> Result<Buffer<u64>> {
        let mut seen = HashSet::new();
        let nodes = (0..).map(|at| self.id(uniform(bits(batch, at), self.nodes)));
        let nodes: Vec<u64> = nodes.filter(|&id| seen.insert(id)).take(size).collect();
        Ok(Buffer::from_slice(stream, &nodes)?)
    }
}

/// A row `name/SIZE` for each of the [`SIZES`]. `seeds` makes the input of a batch of that size, `sample`
/// gets it and a new random seed, and `check` returns the number of edges in a result that is right.
pub fn time_batches<Seeds, Batch>(
    suite: &mut Suite,
    name: &str,
    seeds: impl Fn(u64, usize) -> Result<Seeds>,
    sample: impl Fn(&Seeds, u64) -> Result<Batch>,
    check: impl Fn(&Seeds, &Batch) -> Result<usize>,
) -> Result<()> {
    for (size, name) in SIZES.map(|size| (size, format!("{name}/{size}"))) {
        if !suite.wants(&name) {
            continue;
        }
        let inputs: Vec<_> =
            (0..BATCHES as u64).map(|batch| seeds(batch, size)).collect::<Result<_>>()?;
        let mut seed = 0;
        suite.time_part(Row::new(&name), |batch, timer| {
            seed += 1;
            timer.time(|| sample(&inputs[batch], seed)).map(drop)
        })?;
        let edges = check(&inputs[0], &sample(&inputs[0], 0)?)?;
        suite.figure(&name, edges as f64 / 1e6, "million edges");
    }
    Ok(())
}
