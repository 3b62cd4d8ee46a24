//! The step on the CPU, beside the same work done on one thread with the standard hash map.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use rayon::ThreadPoolBuilder;
use warpstore::Device;

use super::batch::Batch;
use super::resident::initial_value;
use super::training::Training;
use super::workload::{RATE, Workload};
use crate::harness::{BATCHES, Row, Suite};

const DIM: usize = 16;
const BASELINE: &str = "cpu-step/hash-map";
/// Rows, and their threads. Zero is one for each core.
const POOLS: [(&str, usize); 2] = [("cpu-step/2-threads", 2), ("cpu-step/all-cores", 0)];

pub fn run(suite: &mut Suite) -> Result<()> {
    if !suite.wants_any([BASELINE, POOLS[0].0, POOLS[1].0]) {
        return Ok(());
    }
    let (stream, workload) = (Device::cpu().stream()?, Workload::criteo(DIM).shrunk());
    let mut baseline = Baseline::new(&workload);
    let (mut table, mut training) =
        (workload.table(&stream)?, Training::<f32>::new(&stream, workload)?);

    // The second pull shows what the first push did.
    for batch in [0, 1] {
        baseline.step(batch);
        training.step(&mut table, &stream, batch)?;
    }
    let mut pairs = training.output.to_vec(&stream)?.into_iter().zip(&baseline.output);
    ensure!(pairs.all(|(ours, theirs)| (ours - theirs).abs() < 1e-4), "the two steps differ");

    let slow = suite.time_on(&stream, Row::new(BASELINE), |batch, timer| {
        timer.time(|| {
            baseline.step(batch);
            Ok(())
        })
    })?;
    for (name, threads) in POOLS {
        let pool = ThreadPoolBuilder::new().num_threads(threads).build()?;
        let time = suite.time_on(&stream, Row::new(name), |batch, timer| {
            timer.time(|| Ok(pool.install(|| training.step(&mut table, &stream, batch))?))
        })?;
        if let Some((slow, time)) = slow.zip(time) {
            let threads = pool.current_num_threads();
            suite.figure(
                name,
                slow / time,
                &format!("times as fast as {BASELINE}, on {threads} threads"),
            );
        }
    }
    Ok(())
}

/// Row-wise Adagrad as one would write it without a library. It allocates nothing in a step.
struct Baseline {
    /// A row is its weights, and then the sum of its mean squared gradients.
    rows: HashMap<u64, Vec<f32>>,
    keys: Vec<Vec<u64>>,
    gradients: Vec<f32>,
    output: Vec<f32>,
    /// Where each distinct key of a batch has its sum in `merged`.
    places: HashMap<u64, usize>,
    merged: Vec<[f32; DIM]>,
}

impl Baseline {
    fn new(workload: &Workload) -> Self {
        let ranks = workload.counts.iter().flat_map(|&count| 0..count as u64);
        let row = |rank| (0..DIM).map(|column| initial_value(rank, column)).chain([0.0]).collect();
        let len = workload.output_len();
        Self {
            rows: (0..).map(workload.key).zip(ranks.map(row)).collect(),
            keys: (0..BATCHES).map(|batch| Batch::new(workload, batch).keys).collect(),
            gradients: workload.gradient_pattern().into_iter().cycle().take(len).collect(),
            output: vec![0.0; len],
            places: HashMap::new(),
            merged: Vec::new(),
        }
    }

    fn step(&mut self, batch: usize) {
        let keys = &self.keys[batch];
        for (key, output) in keys.iter().zip(self.output.chunks_exact_mut(DIM)) {
            output.copy_from_slice(&self.rows[key][..DIM]);
        }
        for (&key, gradient) in keys.iter().zip(self.gradients.chunks_exact(DIM)) {
            let place = *self.places.entry(key).or_insert_with(|| {
                self.merged.push([0.0; DIM]);
                self.merged.len() - 1
            });
            self.merged[place].iter_mut().zip(gradient).for_each(|(sum, term)| *sum += term);
        }
        for (key, place) in self.places.drain() {
            let (row, gradient) = (self.rows.get_mut(&key).expect("resident"), self.merged[place]);
            row[DIM] += gradient.iter().map(|g| g * g).sum::<f32>() / DIM as f32;
            let scale = RATE / (row[DIM].sqrt() + 1e-8);
            row.iter_mut().zip(gradient).for_each(|(weight, g)| *weight -= scale * g);
        }
        self.merged.clear();
    }
}
