//! The batches of a workload, on the host.

use std::ops::Range;

use super::workload::{Pooling, Workload};
use crate::workload::{bits, generate, unit};

/// The keys of one step. Its bags are numbered through all slots.
pub struct Batch {
    pub keys: Vec<u64>,
    /// The number of keys in each slot.
    pub lengths: Vec<usize>,
    /// Where each bag starts, and where the last ends. An unpooled batch has a bag for each key.
    pub offsets: Vec<u32>,
    /// One for each key, if the bags are weighted.
    pub weights: Option<Vec<f32>>,
}

impl Batch {
    /// The workload's batch with this number.
    pub fn new(workload: &Workload, number: usize) -> Self {
        let (number, samples) = (number as u64, workload.samples);
        let bag_lengths = generate(workload.slots() * samples, |bag| {
            workload.lengths.draw(bits(!number, bag), bag as usize / samples)
        });
        let lengths = Vec::from_iter(bag_lengths.chunks(samples).map(|slot| slot.iter().sum()));
        let (starts, firsts) = (edges(&lengths), edges(&workload.counts));
        let keys = generate(starts[lengths.len()] as usize, |at| {
            let space = workload.config.slots[part_at(&starts, at as usize)];
            let rank = (workload.draw)(bits(number, at), workload.counts[space]);
            (workload.key)(u64::from(firsts[space]) + rank)
        });
        let weights = (workload.pooling == Some(Pooling::Weighted))
            .then(|| generate(keys.len(), |at| 0.5 + unit(bits(number, !at)) as f32));
        Self { keys, lengths, offsets: edges(&bag_lengths), weights }
    }

    /// The positions of a bag's keys.
    pub fn positions(&self, bag: usize) -> Range<usize> {
        self.offsets[bag] as usize..self.offsets[bag + 1] as usize
    }

    /// The bag that a position is in.
    pub fn bag_at(&self, position: usize) -> usize {
        part_at(&self.offsets, position)
    }
}

/// Where parts of these lengths start, and where the last ends.
fn edges(lengths: &[usize]) -> Vec<u32> {
    let ends = lengths.iter().scan(0, |end, &length| {
        *end += length as u32;
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}

fn part_at(edges: &[u32], position: usize) -> usize {
    edges.partition_point(|&edge| edge as usize <= position) - 1
}
