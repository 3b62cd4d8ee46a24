//! Node embeddings from random walks and negative samples, after DeepWalk (Perozzi et al. 2014).
//! Sampled ids go from the graph table to the embedding table without leaving the device.
//! A tenth of the edges is held out, and scored against random pairs of nodes.
//!
//! `node_embeddings [EDGES]` reads a list that has each undirected edge once, or generates one.

mod common;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use warpstore::embedding::{Initializer, Optimizer, TableConfig};
use warpstore::graph::{GraphTable, HostGraph, Sampling};
use warpstore::models::Metrics;
use warpstore_candle::{Bridge, Embedding};

use common::softplus;

const DIM: usize = 16;
const STEPS: usize = 4;
const NEGATIVES: usize = 4;
const BATCH: usize = 1024;
const EPOCHS: usize = 12;

fn main() -> Result<()> {
    let mut rng = Rng::with_seed(0);
    let mut edges = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => common::community_edges(4000, 40, &mut rng),
        [file] => common::read_pairs(file)?,
        _ => bail!("usage: node_embeddings [EDGES]"),
    };
    edges.retain(|(a, b)| a != b);
    ensure!(edges.len() >= 10, "the graph has fewer than 10 edges");
    rng.shuffle(&mut edges);
    let (held_out, training) = edges.split_at(edges.len() / 10);
    let host = HostGraph::new(&common::undirected(training))?;
    let mut nodes = host.nodes().to_vec();
    let mut any_node = || nodes[rng.usize(..nodes.len())];
    let random_pairs: Vec<_> = held_out.iter().map(|_| (any_node(), any_node())).collect();

    let bridge = Bridge::auto()?;
    let stream = bridge.stream();
    println!("Training on {}.", stream.device().name());
    let graph = GraphTable::new(stream, &host)?;
    let mut config = TableConfig::plain([DIM], Optimizer::rowwise_adagrad(), 0.3);
    config.spaces[0].initializer = Some(Initializer::Uniform { low: -0.1, high: 0.1 });
    let mut embedding = Embedding::new(&bridge, config)?;

    for epoch in 1..=EPOCHS {
        rng.shuffle(&mut nodes);
        for starts in nodes.chunks(BATCH) {
            let walks =
                graph.random_walks(stream, starts, &[0; STEPS], Sampling::new(rng.u64(..)))?;
            let negatives =
                graph.sample_negatives(stream, 0, starts, NEGATIVES as u32, rng.u64(..))?;
            // Two forward calls and one step: a node that is in both is updated once.
            let paths = embedding.forward(&walks.paths)?.reshape(((), 1 + STEPS, DIM))?;
            let negatives =
                embedding.forward(&negatives.neighbors)?.reshape(((), NEGATIVES, DIM))?;
            let start = paths.narrow(1, 0, 1)?;
            let near = paths.narrow(1, 1, STEPS)?.broadcast_mul(&start)?.sum(2)?;
            let far = negatives.broadcast_mul(&start)?.sum(2)?;
            let loss = (softplus(&near.neg()?)?.mean_all()? + softplus(&far)?.mean_all()?)?;
            embedding.step(&loss.backward()?)?;
        }
        embedding.table().check(stream)?;

        let mut metrics = Metrics::new(stream)?;
        for (pairs, label) in [(held_out, 1.0), (&random_pairs, 0.0)] {
            let (a, b): (Vec<u64>, Vec<u64>) = pairs.iter().copied().unzip();
            let logits = (embedding.lookup(&a)? * embedding.lookup(&b)?)?.sum(1)?;
            metrics.add(stream, &bridge.buffer(&logits)?, &vec![label; pairs.len()])?;
        }
        let auc = metrics.scores(stream)?.auc.context("no pairs were scored")?;
        println!("epoch {epoch}: held-out AUC {auc:.4}");
    }
    Ok(())
}
