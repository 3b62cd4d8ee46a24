//! Random walks.

use crate::device::Call;
use crate::graph::edges::EdgeSource;
use crate::graph::options::{Fanout, Sampling};
use crate::ops::limits::{batch_len, matrix_len};
use crate::ops::sample::Walkers;
use crate::{Buffer, Error, Input, Result, Stream};

/// Random walks, on the device.
#[derive(Debug)]
pub struct Walks {
    /// For each walk, a row of its start and then a node for each step, filled up with zeros.
    pub paths: Buffer<u64>,
    /// The nodes in each walk. One that reaches a node without neighbours ends there.
    pub lengths: Buffer<u32>,
}

pub fn random_walks(
    source: &dyn EdgeSource,
    stream: &Stream,
    starts: Input<u64>,
    steps: &[usize],
    sampling: Sampling,
) -> Result<Walks> {
    let _span = tracing::debug_span!("random_walks", walks = starts.len()).entered();
    let call = &source.nodes().begin(stream)?;
    if sampling.wants_edge_ids() {
        return Err(Error::invalid("sampling", "random walks return no edge ids"));
    }
    let width = batch_len("the length of a walk", steps.len() + 1)?;
    let mut paths = Buffer::uninit(stream, matrix_len(starts.len(), width)?)?;
    let mut lengths = Buffer::uninit(stream, starts.len())?;
    let (dictionary, starts) = (source.nodes().dictionary(call)?, call.input(starts)?);
    let (to_paths, to_lengths) = (paths.span_mut(call)?, lengths.span_mut(call)?);
    let mut walkers = Walkers::new(call, dictionary, starts, width, to_paths, to_lengths)?;
    for (hop, &edge_type) in steps.iter().enumerate() {
        // A call for each step, so that a long walk's temporaries do not pile up.
        let (step, request) =
            (&Call::new(stream), sampling.request(hop, edge_type, Fanout::Count(1)));
        walkers.step(step, source.prepare(step, request, walkers.frontier())?)?;
    }
    Ok(Walks { paths, lengths })
}
