//! Epochs of a loader with features, by themselves and beside a stand-in for training.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use warpstore::graph::{
    DenseFeatures, GraphTable, Hop, HostGraph, Loaded, NodeLoader, Sampling, Seeds, TypedBatch,
};
use warpstore::{Buffer, Placement};

use super::products::{FANOUTS, Products};
use crate::harness::{Row, Suite};
use crate::workload::{bits, generate, sample, splitmix64, uniform};

const SEEDS: usize = 1024;
const WIDTH: usize = 100;
/// What follows each batch: a name, a number of copies, and the share of the batch's features that each
/// reads. The large copies fill the device for about as long as loading does. The small ones do not fill it.
const STEPS: [(&str, usize, usize); 3] =
    [("alone", 0, 1), ("large-copies", 2, 1), ("small-copies", 128, 256)];
/// The loader as it is by default, the same work in sequence, and the steps without loading.
const WAYS: [&str; 3] = ["", "/no-prefetch", "/steps-only"];

/// Each row is a whole epoch, and its figure is the time for a batch.
pub fn run(suite: &mut Suite) -> Result<()> {
    let names = |step: &str| WAYS.map(|way| format!("loader/{step}{way}"));
    if !suite.wants_any(STEPS.iter().flat_map(|(step, ..)| names(step))) {
        return Ok(());
    }
    let (stream, graph, batches) = (suite.stream(), Products::new(suite), suite.size(128, 4));
    let table = Arc::new(GraphTable::new(&stream, &HostGraph::new(&graph.csr(false))?)?);
    let values = generate(graph.nodes * WIDTH, |at| splitmix64(at) as f32);
    let features = Arc::new(DenseFeatures::new(&stream, &values, WIDTH, Placement::Device)?);
    let ids = generate(batches * SEEDS, |at| uniform(bits(0, at), graph.nodes));
    let loader = |prefetches: bool| {
        let (seeds, hops) = (Seeds::new(0, &ids), FANOUTS.map(Hop::new));
        let loader = NodeLoader::new(&stream, &table, seeds, &hops, SEEDS, Sampling::new(0))?;
        if prefetches { loader } else { loader.without_prefetch() }.gather(0, &features)
    };
    let mut activations = Buffer::<f32>::zeroed(&stream, values.len())?;
    let mut time = |name: &str, epoch: &mut dyn FnMut(u64) -> warpstore::Result<()>| {
        if let Some(time) = suite.time(Row::new(name), |number| Ok(epoch(number as u64)?))? {
            suite.figure(name, time / batches as f64, "µs a batch");
        }
        anyhow::Ok(())
    };

    let batch = loader(true)?.epoch(0).last().context("the epoch is empty")??;
    for (name, copies, share) in STEPS {
        let mut step = |batch: &Loaded<TypedBatch>| {
            let rows = batch.rows(0, &features)?;
            let part = 0..rows.len() / share;
            let from = rows.slice(part.clone())?;
            (0..copies)
                .try_for_each(|_| activations.slice_mut(part.clone())?.copy_from(&stream, from))
        };
        let [overlapped, in_sequence, steps_only] = names(name);
        for (name, loader) in [(overlapped, loader(true)?), (in_sequence, loader(false)?)] {
            time(&name, &mut |number| loader.epoch(number).try_for_each(|batch| step(&batch?)))?;
        }
        if copies > 0 {
            time(&steps_only, &mut |_| (0..batches).try_for_each(|_| step(&batch)))?;
        }
    }

    let nodes = batch.sample.nodes.to_vec(&stream)?;
    let rows = batch.rows(0, &features)?.to_vec(&stream)?;
    let is_right =
        |at: usize| rows[at * WIDTH..][..WIDTH] == values[nodes[at] as usize * WIDTH..][..WIDTH];
    ensure!(sample(nodes.len()).all(is_right), "a node has the wrong features");
    Ok(())
}
