//! Random walks.

use crate::device::Call;
use crate::graph::edges::EdgeSource;
use crate::graph::host::of_type;
use crate::graph::options::{Fanout, Sampling};
use crate::graph::schema::Schema;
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
    let (nodes, starts) = (source.nodes(), call.input(starts)?);
    let dictionary = nodes.dictionary(call, first_node_type(nodes.schema(), steps)?)?;
    let (to_paths, to_lengths) = (paths.span_mut(call)?, lengths.span_mut(call)?);
    let (mut walkers, mut first) =
        (Walkers::new(call, dictionary, starts, width, to_paths, to_lengths)?, 0);
    for same in steps.chunk_by(|a, b| a == b) {
        let request = |step| sampling.request(step, same[0], Fanout::Count(1));
        let ([_, neighbors], run) = (nodes.ends(call, same[0])?, first..first + same.len());
        first = run.end;
        if let Some(edges) = source.view(call, request(0))? {
            walkers.run(call, (edges, neighbors), request(0), run)?;
            continue;
        }
        for step in run {
            // A call for each step, so that a long walk's temporaries do not pile up.
            let own = &Call::new(stream);
            walkers.step(
                own,
                source.prepare(own, request(step), walkers.frontier(), None)?,
                neighbors,
                step,
            )?;
        }
    }
    Ok(Walks { paths, lengths })
}

/// The type of the nodes that these steps start from. Fails unless each starts where the last ended.
fn first_node_type(schema: &Schema, steps: &[usize]) -> Result<usize> {
    let types = steps.iter().map(|&step| of_type(schema.edge_types(), step));
    let types: Vec<_> = types.collect::<Result<_>>()?;
    if let Some(pair) = types.windows(2).find(|pair| pair[0].neighbor_type != pair[1].node_type) {
        let reason = format!(
            "`{}` does not start at the node type where `{}` ends",
            pair[1].name, pair[0].name
        );
        return Err(Error::invalid("steps", reason));
    }
    Ok(types.first().map_or(0, |first| first.node_type))
}
