//! Means of the neighbours' rows over the outermost hop of a mini-batch, and their gradients.

use anyhow::{Result, ensure};
use warpstore::Buffer;
use warpstore::aggregate::Aggregator;
use warpstore::aggregate::Reduction::Mean;
use warpstore::graph::{GraphTable, Hop, HostGraph, Sampling};

use super::products::{FANOUTS, Products};
use crate::harness::{Row, Suite};

const SEEDS: usize = 1024;
const WIDTH: usize = 128;

pub fn run(suite: &mut Suite) -> Result<()> {
    let names = ["forward", "backward", "new-block"].map(|part| format!("aggregate/{part}"));
    if !suite.wants_any(&names) {
        return Ok(());
    }
    let (stream, graph) = (suite.stream(), Products::new(suite));
    let table = GraphTable::new(&stream, &HostGraph::new(&graph.csr(false))?)?;
    let seeds = graph.seeds(&stream, 0, suite.size(SEEDS, 64))?;
    let batch = table.mini_batch(&stream, &seeds, &FANOUTS.map(Hop::new), Sampling::new(0))?;
    let block = &batch.blocks[FANOUTS.len() - 1];
    let (edges, len) = (Aggregator::of_block(&stream, block, 0)?, block.edges[0].src.len());

    let values = Vec::from_iter((0..block.src_nodes * WIDTH).map(|at| (at / WIDTH % 7) as f32));
    let (rows, mut back) =
        (Buffer::from_slice(&stream, &values)?, Buffer::zeroed(&stream, values.len())?);
    let mut means = Buffer::zeroed(&stream, block.dst_nodes * WIDTH)?;
    let row = |name: &str, written: usize| Row::new(name).bytes(4 * WIDTH * (len + written));
    suite.time(row(&names[0], block.dst_nodes), |_| {
        Ok(edges.forward(&stream, Mean, WIDTH, &rows, &mut means)?)
    })?;
    suite.time(row(&names[1], block.src_nodes), |_| {
        Ok(edges.backward(&stream, Mean, WIDTH, &means, &mut back)?)
    })?;
    // All that a training step does for a block: it groups the edges both ways, and pools twice.
    let mut whole = || {
        let edges = Aggregator::of_block(&stream, block, 0)?;
        edges.forward(&stream, Mean, WIDTH, &rows, &mut means)?;
        anyhow::Ok(edges.backward(&stream, Mean, WIDTH, &means, &mut back)?)
    };
    suite.time(Row::new(&names[2]), |_| whole())?;
    whole()?;
    suite.figure("aggregate", len as f64 / 1e6, "million edges");

    // The backward pass is the transpose of the forward one, so `means . means = rows . back`.
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(a * b)).sum::<f64>();
    let (means, back) = (means.to_vec(&stream)?, back.to_vec(&stream)?);
    let (squares, products) = (dot(&means, &means), dot(&values, &back));
    ensure!((squares - products).abs() < 1e-5 * squares, "the gradients are not the means'");
    Ok(())
}
