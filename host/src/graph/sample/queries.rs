//! What a table answers without a hop: negative samples, degrees and its node list.

use crate::graph::edges::StoredEdges;
use crate::graph::neighbors::Neighbors;
use crate::graph::options::Sampling;
use crate::{Buffer, Input, Result, Stream};

pub fn sample_negatives(
    source: &dyn StoredEdges,
    stream: &Stream,
    edge_type: usize,
    nodes: Input<u64>,
    count: u32,
    seed: u64,
) -> Result<Neighbors> {
    let _span = tracing::debug_span!("sample_negatives", count).entered();
    // A hop that no call reaches, so that one seed serves a batch and its negatives.
    let request = Sampling::new(seed).request(usize::MAX, edge_type, count.into());
    source.whole().negatives(&source.nodes().begin(stream)?, request, nodes)
}

pub fn degrees(
    source: &dyn StoredEdges,
    stream: &Stream,
    edge_type: usize,
    nodes: Input<u64>,
) -> Result<Buffer<u32>> {
    source.whole().degrees(&source.nodes().begin(stream)?, edge_type, nodes)
}

pub fn node_list(
    source: &dyn StoredEdges,
    stream: &Stream,
    start: usize,
    size: usize,
) -> Result<Buffer<u64>> {
    source.nodes().begin(stream)?;
    Buffer::joined(stream, &[source.nodes().list(start, size)?])
}
