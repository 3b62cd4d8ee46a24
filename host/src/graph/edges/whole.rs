//! Degrees and negative samples, which are worked out where all the edges are.

use crate::device::{Call, Span};
use crate::graph::host::{HostGraph, of_type};
use crate::graph::neighbors::Neighbors;
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::matrix_len;
use crate::ops::sample::{self, EdgeView, HopRequest};
use crate::{Buffer, Device, Input, Result};

pub trait WholeGraph {
    fn degrees(&self, call: &Call, edge_type: usize, ids: Input<u64>) -> Result<Buffer<u32>>;

    /// A row of the request's fan-out for each id.
    fn negatives(&self, call: &Call, request: HopRequest, ids: Input<u64>) -> Result<Neighbors>;
}

/// Works on the CPU, and copies the result to the call's device.
impl WholeGraph for HostGraph {
    fn degrees(&self, call: &Call, edge_type: usize, ids: Input<u64>) -> Result<Buffer<u32>> {
        let (edges, stream) = (of_type(self.edges(), edge_type)?, Device::cpu().stream()?);
        let (cpu, ids) = (&Call::new(&stream), ids.to_vec(call.stream())?);
        let graph = (self.node_sets()[0].dictionary.view(cpu)?, edges.view(cpu)?);
        Buffer::from_slice(call.stream(), &degrees(cpu, graph, cpu.input(&ids)?)?.to_vec(&stream)?)
    }

    fn negatives(&self, call: &Call, request: HopRequest, ids: Input<u64>) -> Result<Neighbors> {
        let (edges, stream) = (of_type(self.edges(), request.edge_type)?, Device::cpu().stream()?);
        let (cpu, ids) = (&Call::new(&stream), ids.to_vec(call.stream())?);
        let graph = (self.node_sets()[0].dictionary.view(cpu)?, edges.view(cpu)?);
        let found = negatives(cpu, graph, self.nodes().len(), request, cpu.input(&ids)?)?;
        Ok(Neighbors {
            neighbors: Buffer::from_slice(call.stream(), &found.neighbors.to_vec(&stream)?)?,
            counts: Buffer::from_slice(call.stream(), &found.counts.to_vec(&stream)?)?,
            edge_ids: None,
        })
    }
}

pub fn degrees(
    call: &Call,
    graph: (DictionaryView, EdgeView),
    ids: Span<u64>,
) -> Result<Buffer<u32>> {
    let mut degrees = Buffer::uninit(call.stream(), ids.len())?;
    sample::degrees(call, graph, ids, degrees.span_mut(call)?)?;
    Ok(degrees)
}

/// Draws from the first `nodes` vertices.
pub fn negatives(
    call: &Call,
    graph: (DictionaryView, EdgeView),
    nodes: usize,
    request: HopRequest,
    ids: Span<u64>,
) -> Result<Neighbors> {
    let mut neighbors = Buffer::zeroed(call.stream(), matrix_len(ids.len(), request.fanout)?)?;
    let mut counts = Buffer::uninit(call.stream(), ids.len())?;
    let (samples, to_counts) = (neighbors.span_mut(call)?, counts.span_mut(call)?);
    sample::negatives(call, graph, nodes, request, ids, samples, to_counts)?;
    Ok(Neighbors { neighbors, counts, edge_ids: None })
}
