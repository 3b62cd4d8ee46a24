//! Gathers the features of random nodes of the `sample` graph.

use anyhow::{Result, ensure};
use bytemuck::Pod;
use warpstore::graph::{DenseFeatures, FeatureTable, NodeFeature};
use warpstore::{Buffer, Placement, f16};

use crate::graph::NODES;
use crate::harness::{Row, Suite};
use crate::workload::{batches, bits, generate, splitmix64, uniform};

/// The nodes of a batch.
const BATCH: usize = 1 << 18;

pub fn run(suite: &mut Suite) -> Result<()> {
    let half = |at| f16::from_bits(splitmix64(at) as u16 >> 2);
    dense(suite, "gather", 100, Placement::Device, float)?;
    dense(suite, "gather-host", 100, Placement::Host, float)?;
    dense(suite, "gather-half", 100, Placement::Device, half)?;
    // Rows that are no multiple of 16 bytes.
    dense(suite, "gather", 602, Placement::Device, float)?;
    dense(suite, "gather", 101, Placement::Device, float)?;
    dense(suite, "gather-half", 101, Placement::Device, half)?;
    table(suite, 100)
}

fn float(at: u64) -> f32 {
    splitmix64(at) as f32
}

fn dense<T: Pod + Send + PartialEq>(
    suite: &mut Suite,
    name: &str,
    width: usize,
    placement: Placement,
    value: impl Fn(u64) -> T + Sync,
) -> Result<()> {
    let (name, stream) = (format!("{name}/{width}"), suite.stream());
    if !suite.wants(&name) {
        return Ok(());
    }
    let values = generate(nodes(suite) * width, value);
    let features = DenseFeatures::new(&stream, &values, width, placement)?;
    time(suite, name, &values, |ids, rows| features.gather_into(&stream, ids, rows))
}

fn table(suite: &mut Suite, width: usize) -> Result<()> {
    let (name, stream, nodes) = (format!("gather-table/{width}"), suite.stream(), nodes(suite));
    if !suite.wants(&name) {
        return Ok(());
    }
    let feature = NodeFeature {
        nodes: generate(nodes, |node| node),
        offsets: generate(nodes + 1, |node| node * width as u64),
        values: generate(nodes * width, float),
    };
    let table = FeatureTable::new(&stream, &feature)?;
    time(suite, name, &feature.values, |ids, rows| {
        table.gather_dense(&stream, ids, width as u32, rows)
    })
}

fn nodes(suite: &Suite) -> usize {
    suite.size(NODES, NODES / 50)
}

/// Times `gather` from a table of these `values`, and checks one whole result.
fn time<T: Pod + PartialEq>(
    suite: &mut Suite,
    name: String,
    values: &[T],
    gather: impl Fn(&Buffer<u64>, &mut Buffer<T>) -> warpstore::Result<()>,
) -> Result<()> {
    let (stream, nodes, len) = (suite.stream(), nodes(suite), suite.size(BATCH, BATCH / 16));
    let width = values.len() / nodes;
    let ids = batches(&stream, len, |batch, at| uniform(bits(batch, at), nodes))?;
    let mut rows = Buffer::zeroed(&stream, len * width)?;
    let row = Row::new(name).bytes(2 * len * width * size_of::<T>());
    suite.time(row, |batch| Ok(gather(&ids[batch], &mut rows)?))?;

    gather(&ids[1], &mut rows)?;
    let expected =
        ids[1].to_vec(&stream)?.into_iter().map(|id| &values[id as usize * width..][..width]);
    ensure!(rows.to_vec(&stream)?.chunks(width).eq(expected), "a row is wrong");
    Ok(())
}
