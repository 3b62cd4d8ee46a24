//! What a table answers without drawing: degrees and its node list.

use crate::graph::edges::EdgeSource;
use crate::graph::options::{Fanout, Sampling};
use crate::ops::sample::Frontier;
use crate::{Buffer, Input, Result, Stream};

pub fn degrees(
    source: &dyn EdgeSource,
    stream: &Stream,
    edge_type: usize,
    nodes: Input<u64>,
) -> Result<Buffer<u32>> {
    let call = &source.nodes().begin(stream)?;
    let [dictionary, _] = source.nodes().ends(call, edge_type)?;
    let frontier = Frontier::locate(call, dictionary, nodes)?;
    let (mut degrees, request) =
        (Buffer::uninit(stream, nodes.len())?, Sampling::new(0).request(0, edge_type, Fanout::All));
    source.count(call, request, frontier, degrees.span_mut(call)?.cast())?;
    Ok(degrees)
}

pub fn node_list(
    source: &dyn EdgeSource,
    stream: &Stream,
    start: usize,
    size: usize,
) -> Result<Buffer<u64>> {
    source.nodes().begin(stream)?;
    Buffer::joined(stream, &[source.nodes().list(start, size)?])
}
