//! The arguments of a workload's steps on a device, and the calls that take them.

use anyhow::Result;
use rayon::prelude::*;
use warpstore::embedding::{Bags, Element, Keys, Pulled, Push, Table};
use warpstore::{Buffer, Stream, f16};

use super::batch::Batch;
use super::workload::{Pooling, Workload};
use crate::workload::tiled;

/// The steps of a workload, with rows pulled as `T`.
pub struct Training<T> {
    pub workload: Workload,
    pub output: Buffer<T>,
    /// What the gradients repeat, as the table reads it.
    pub gradient_pattern: Vec<f32>,
    gradients: Gradients,
    batches: Vec<Arguments>,
}

enum Gradients {
    Full(Buffer<f32>),
    Half(Buffer<f16>),
}

/// A batch, and its copy on the device.
struct Arguments {
    host: Batch,
    keys: Buffer<u64>,
    offsets: Buffer<u32>,
    weights: Option<Buffer<f32>>,
}

impl Arguments {
    fn new(stream: &Stream, host: Batch) -> Result<Self> {
        let weights = host.weights.as_ref().map(|weights| Buffer::from_slice(stream, weights));
        Ok(Self {
            keys: Buffer::from_slice(stream, &host.keys)?,
            offsets: Buffer::from_slice(stream, &host.offsets)?,
            weights: weights.transpose()?,
            host,
        })
    }
}

impl<T: Element> Training<T> {
    pub fn new(stream: &Stream, workload: Workload) -> Result<Self> {
        let (len, mut pattern) = (workload.output_len(), workload.gradient_pattern());
        let gradients = if workload.has_half_gradients {
            let halves = Vec::from_iter(pattern.iter().copied().map(f16::from_f32));
            pattern = halves.iter().map(|half| half.to_f32()).collect();
            Gradients::Half(tiled(stream, len, &halves)?)
        } else {
            Gradients::Full(tiled(stream, len, &pattern)?)
        };
        let batches = (0..workload.batches).into_par_iter().map(|at| Batch::new(&workload, at));
        let batches = batches.collect::<Vec<_>>().into_iter();
        Ok(Self {
            output: Buffer::zeroed(stream, len)?,
            gradient_pattern: pattern,
            gradients,
            batches: batches.map(|batch| Arguments::new(stream, batch)).collect::<Result<_>>()?,
            workload,
        })
    }

    pub fn batch(&self, batch: usize) -> &Batch {
        &self.batches[batch].host
    }

    pub fn pull(
        &mut self,
        table: &mut Table,
        stream: &Stream,
        batch: usize,
    ) -> warpstore::Result<Pulled> {
        let Arguments { host, keys, offsets, weights } = &self.batches[batch];
        let keys = if self.workload.has_host_keys {
            Keys::new(&host.keys, &host.lengths)
        } else {
            Keys::new(keys, &host.lengths)
        };
        let bags = match self.workload.pooling {
            None => return table.pull(stream, keys, &mut self.output),
            Some(Pooling::Mean) => Bags::mean(offsets),
            Some(Pooling::Sum | Pooling::Weighted) => Bags::sum(offsets),
        };
        let bags = weights.as_ref().map_or(bags, |weights| bags.weighted(weights));
        table.pull_pooled(stream, keys, bags.as_matrix(), &mut self.output)
    }

    pub fn prefetch(
        &self,
        table: &mut Table,
        stream: &Stream,
        batch: usize,
    ) -> warpstore::Result<()> {
        let Arguments { host, keys, .. } = &self.batches[batch];
        table.prefetch(stream, Keys::new(keys, &host.lengths))
    }

    pub fn push(
        &self,
        table: &mut Table,
        stream: &Stream,
        pulled: Pulled,
    ) -> warpstore::Result<()> {
        let push = match &self.gradients {
            Gradients::Full(gradients) => Push::new().pulled(pulled, gradients),
            Gradients::Half(gradients) => Push::new().pulled(pulled, gradients),
        };
        table.apply(stream, push.merge(self.workload.merge).batch_size(self.workload.samples))
    }

    pub fn step(
        &mut self,
        table: &mut Table,
        stream: &Stream,
        batch: usize,
    ) -> warpstore::Result<()> {
        let pulled = self.pull(table, stream, batch)?;
        self.push(table, stream, pulled)
    }

    /// The bytes that a step must move: its keys, output and gradients, and for each distinct key
    /// a sector of the index and the row, which is read twice and written once.
    pub fn bytes(&self) -> usize {
        let (config, batch) = (&self.workload.config, self.batch(0));
        let stored = if config.precision == f32::PRECISION { 4 } else { 2 };
        let gradient = match self.gradients {
            Gradients::Full(_) => size_of::<f32>(),
            Gradients::Half(_) => size_of::<f16>(),
        };
        let slots = batch.lengths.iter().enumerate();
        let widths = slots.flat_map(|(slot, &len)| std::iter::repeat_n(config.width(slot), len));
        let mut rows = Vec::from_iter(batch.keys.iter().copied().zip(widths));
        rows.par_sort_unstable();
        rows.dedup();
        let rows = rows.iter().map(|(_, width)| 32 + 3 * (width * stored).next_multiple_of(32));
        size_of_val(&batch.keys[..])
            + self.output.len() * (size_of::<T>() + gradient)
            + rows.sum::<usize>()
    }
}
