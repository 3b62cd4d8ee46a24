//! Random walks.

use bytemuck::Zeroable;
use warpstore_kernels::Ptr;
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::rows::Sink;
use warpstore_kernels::graph::walk::Advance;

use super::dictionary::locate;
use super::draw::Request;
use super::neighbors::cells;
use super::work::{Work, batch_len, output};
use super::{Fanout, GraphTable, Sampling};
use crate::{Buffer, Error, Input, Result, Stream};

/// Random walks, on the device.
#[derive(Debug)]
pub struct Walks {
    /// For each walk, a row of its start and then a node for each step, filled up with zeros.
    pub paths: Buffer<u64>,
    /// The nodes in each walk. One that reaches a node without neighbours ends there.
    pub lengths: Buffer<u32>,
}

impl GraphTable {
    /// Walks from each of `starts`. Step `i` follows an edge of type `steps[i]`, so `&[0; 10]` is
    /// ten steps in a graph of one type. It does not wait, unless the table is partial.
    pub fn random_walks<'a>(
        &self,
        stream: &Stream,
        starts: impl Into<Input<'a, u64>>,
        steps: &[usize],
        sampling: Sampling,
    ) -> Result<Walks> {
        let (starts, dictionary) = (starts.into(), self.dictionary(stream)?);
        let _span = tracing::debug_span!("random_walks", walks = starts.len()).entered();
        if sampling.edge_ids {
            return Err(Error::invalid("sampling", "random walks return no edge ids"));
        }
        let (len, width) = (starts.len(), batch_len("the length of a walk", steps.len() + 1)?);
        let (paths, to_paths) = output(stream, cells(len, width)?)?;
        let (lengths, to_lengths) = output(stream, len)?;
        let (work, staged) = (&mut Work::new(stream)?, starts.stage(stream)?);
        let (sampled, total) = (Column::of(work.temporary::<u32>(len)?), work.temporary(1)?);
        // SAFETY: the views are for this stream, and a walker gets at most one edge a step.
        unsafe {
            let first = Advance {
                starts: Ptr::NULL,
                sampled: Column::of(staged.ptr),
                ids: dictionary.ids,
                walkers: locate(work, dictionary, starts)?,
                paths: to_paths,
                lengths: to_lengths,
                len: len as u32,
                step: 0,
                width,
            };
            stream.launch(first, len)?;
            let request = Request::new(Column::of(first.walkers), len, Fanout::Count(1), sampling);
            for (hop, &edge_type) in steps.iter().enumerate() {
                let (work, adjacent) = (&mut Work::new(stream)?, self.adjacent(stream, edge_type)?);
                let counted =
                    adjacent.count(work, Request { hop, ..request }, Column::IDENTITY, total)?;
                counted.draw(work, Sink { neighbors: sampled, ..Sink::zeroed() }, len)?;
                let (starts, step) = (counted.plan.starts, hop as u32 + 1);
                stream.launch(Advance { starts, sampled, step, ..first }, len)?;
            }
        }
        Ok(Walks { paths, lengths })
    }
}
