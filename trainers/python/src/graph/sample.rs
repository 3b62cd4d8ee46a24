//! Copies a sampled batch into arrays or tensors.

use pyo3::prelude::*;
use warpstore::Buffer;
use warpstore::graph::{LinkBatch, TypedBatch};

use crate::array::{Element, Site};
use crate::error::Result;

type Array = Py<PyAny>;

/// A batch, in which each edge type's hops are joined.
#[pyclass(frozen, get_all, module = "warpstore._native")]
pub struct Sample {
    /// The ids, type after type.
    nodes: Array,
    cutoffs: Option<Array>,
    /// Before the first hop and after each, the number of nodes of each type.
    node_counts: Vec<Vec<usize>>,
    /// The place of each seed. For links, a row of nodes and one of neighbours, with the negatives last.
    index: Array,
    /// For each edge type, a row of neighbours and one of nodes.
    edges: Vec<Array>,
    edge_ids: Vec<Option<Array>>,
    times: Vec<Option<Array>>,
    /// For each edge type, the number of edges of each hop.
    edge_counts: Vec<Vec<usize>>,
}

impl Sample {
    pub fn of_nodes(py: Python<'_>, site: &Site, batch: &TypedBatch) -> Result<Self> {
        Self::new(py, site, batch, flat(py, site, &batch.index[0])?)
    }

    pub fn of_links(py: Python<'_>, site: &Site, links: &LinkBatch) -> Result<Self> {
        let LinkBatch { batch, positives, negatives, .. } = links;
        let ends = [&positives.nodes, &negatives.nodes, &positives.neighbors, &negatives.neighbors];
        let shape = [2, positives.nodes.len() + negatives.nodes.len()];
        Self::new(py, site, batch, joined(py, site, &shape, &ends)?)
    }

    fn new(py: Python<'_>, site: &Site, batch: &TypedBatch, index: Array) -> Result<Self> {
        let before_hops = batch.blocks.iter().map(|block| block.dst_nodes.clone());
        let mut sample = Self {
            nodes: flat(py, site, &batch.nodes)?,
            cutoffs: batch.cutoffs.as_ref().map(|all| flat(py, site, all)).transpose()?,
            node_counts: before_hops.chain([batch.node_counts.clone()]).collect(),
            index,
            edges: Vec::new(),
            edge_ids: Vec::new(),
            times: Vec::new(),
            edge_counts: Vec::new(),
        };
        for edge_type in 0..batch.blocks.first().map_or(0, |block| block.edges.len()) {
            let hops = || batch.blocks.iter().map(|block| &block.edges[edge_type]);
            let counts = Vec::from_iter(hops().map(|hop| hop.src.len()));
            let len = counts.iter().sum();
            let ends = Vec::from_iter(hops().map(|hop| &hop.src).chain(hops().map(|hop| &hop.dst)));
            sample.edges.push(joined(py, site, &[2, len], &ends)?);
            let ids: Option<Vec<_>> = hops().map(|hop| hop.edge_ids.as_ref()).collect();
            sample.edge_ids.push(ids.map(|all| joined(py, site, &[len], &all)).transpose()?);
            let times: Option<Vec<_>> = hops().map(|hop| hop.times.as_ref()).collect();
            sample.times.push(times.map(|all| joined(py, site, &[len], &all)).transpose()?);
            sample.edge_counts.push(counts);
        }
        Ok(sample)
    }
}

pub fn flat<T: Element>(py: Python<'_>, site: &Site, values: &Buffer<T>) -> Result<Array> {
    site.copy(py, &[values.len()], values.into())
}

fn joined<T: Element>(
    py: Python<'_>,
    site: &Site,
    shape: &[usize],
    parts: &[&Buffer<T>],
) -> Result<Array> {
    let (mut all, mut start) = (site.empty(py, shape)?, 0);
    py.detach(|| {
        parts.iter().try_for_each(|&part| {
            start += part.len();
            all.part(start - part.len()..start).copy_from(site.stream(), part)
        })
    })?;
    Ok(all.finish())
}
