//! What the examples share: seeded dense layers, a loss and a generated graph.

#![allow(dead_code, reason = "each example uses a part")]

use candle_core::{Device, Result, Tensor, Var};
use candle_nn::Linear;
use fastrand::Rng;

/// Makes dense layers from a seed, which candle's own CPU generator does not take.
pub struct Layers {
    device: Device,
    rng: Rng,
    /// The variables of the layers so far, for an optimizer.
    pub variables: Vec<Var>,
}

impl Layers {
    pub fn new(device: &Device) -> Self {
        Self::with_seed(device, 0)
    }

    pub fn with_seed(device: &Device, seed: u64) -> Self {
        Self { device: device.clone(), rng: Rng::with_seed(seed), variables: Vec::new() }
    }

    pub fn linear(&mut self, inputs: usize, outputs: usize) -> Result<Linear> {
        let bound = (inputs as f32).sqrt().recip();
        let values = (0..inputs * outputs).map(|_| (2.0 * self.rng.f32() - 1.0) * bound).collect();
        let weight = Var::from_vec(values, (outputs, inputs), &self.device)?;
        let bias = Var::from_vec(vec![0.0_f32; outputs], outputs, &self.device)?;
        let layer = Linear::new(weight.as_tensor().clone(), Some(bias.as_tensor().clone()));
        self.variables.extend([weight, bias]);
        Ok(layer)
    }
}

/// `ln(1 + e^x)`, without overflow: the log loss of the logit `x` for the label 0.
pub fn softplus(x: &Tensor) -> Result<Tensor> {
    x.relu()? + (x.abs()?.neg()?.exp()? + 1.0)?.log()?
}

/// Edges among the nodes `0..nodes`, each listed once. Nine in ten join nodes of one community,
/// which is a node's id modulo `communities`.
pub fn community_edges(nodes: u64, communities: u64, rng: &mut Rng) -> Vec<(u64, u64)> {
    let mut edges = std::collections::BTreeSet::new();
    for node in (0..nodes).cycle().take(5 * nodes as usize) {
        let other = match rng.u8(..10) {
            0 => rng.u64(..nodes),
            _ => rng.u64(..nodes / communities) * communities + node % communities,
        };
        edges.insert((node.min(other), node.max(other)));
    }
    edges.into_iter().collect()
}

/// Each edge in both directions.
pub fn undirected(edges: &[(u64, u64)]) -> warpstore::graph::EdgeList {
    warpstore::graph::EdgeList::from_pairs(edges.iter().flat_map(|&(a, b)| [(a, b), (b, a)]))
}

/// The lines of an edge list.
pub fn read_pairs(path: &str) -> anyhow::Result<Vec<(u64, u64)>> {
    let edges = warpstore::data::read_edges(&[path], &Default::default())?;
    Ok(edges.nodes.into_iter().zip(edges.neighbors).collect())
}

/// The number in the environment variable `SEED`, or 0.
pub fn seed() -> anyhow::Result<u64> {
    let parse = |text: String| anyhow::Context::context(text.parse(), "SEED is not a number");
    std::env::var("SEED").map_or(Ok(0), parse)
}
