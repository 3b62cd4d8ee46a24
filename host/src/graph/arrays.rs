//! A host graph as the arrays that a checkpoint holds.

use std::borrow::Cow;

use rayon::prelude::*;

use super::build::check_offsets;
use super::dictionary::HostDictionary;
use super::host::{EdgeType, HostEdges};
use super::{HostGraph, MAX_DEGREE};
use crate::error::{ensure_at_most, ensure_len};
use crate::{Error, Result};

pub(crate) struct GraphArrays<'a> {
    /// The id of each vertex.
    pub ids: Cow<'a, [u64]>,
    /// The vertices below this are nodes. The others occur only as neighbours.
    pub nodes: usize,
    pub edges: Vec<EdgeArrays<'a>>,
}

/// The edges of one type, by vertex.
pub(crate) struct EdgeArrays<'a> {
    pub name: &'a str,
    pub offsets: Cow<'a, [u64]>,
    pub neighbors: Cow<'a, [u32]>,
    pub weights: Option<Cow<'a, [f32]>>,
    pub edge_ids: Option<Cow<'a, [u64]>>,
}

impl HostGraph {
    pub(crate) fn arrays(&self) -> GraphArrays<'_> {
        let edges = self.types.iter().zip(&self.edges).map(|(edge_type, edges)| EdgeArrays {
            name: &edge_type.name,
            offsets: edges.offsets.as_slice().into(),
            neighbors: edges.neighbors.as_slice().into(),
            weights: edges.weights.as_deref().map(Cow::Borrowed),
            edge_ids: edges.edge_ids.as_deref().map(Cow::Borrowed),
        });
        GraphArrays { ids: self.dictionary.ids().into(), nodes: self.nodes, edges: edges.collect() }
    }

    /// Checks everything that the kernels rely on.
    pub(crate) fn from_arrays(GraphArrays { ids, nodes, edges }: GraphArrays<'_>) -> Result<Self> {
        ensure_at_most("the number of nodes", nodes, ids.len())?;
        let dictionary = HostDictionary::of_distinct("graph", &ids)?;
        let checked = edges.into_iter().map(|edges| edges.check(nodes, ids.len()));
        let (types, edges) = checked.collect::<Result<_>>()?;
        Ok(Self { dictionary, nodes, types, edges })
    }
}

impl EdgeArrays<'_> {
    fn check(self, nodes: usize, vertices: usize) -> Result<(EdgeType, HostEdges)> {
        let Self { name, offsets, neighbors, weights, edge_ids } = self;
        let (len, all_weights) = (neighbors.len(), weights.as_deref().unwrap_or_default());
        check_offsets(&offsets, vertices, len)?;
        ensure_len("the list of the nodes' edges", offsets[nodes] as usize, len)?;
        ensure_len("the list of weights", weights.as_ref().map_or(len, |all| all.len()), len)?;
        ensure_len("the list of edge ids", edge_ids.as_ref().map_or(len, |all| all.len()), len)?;
        let max_degree = offsets.par_windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
        ensure_at_most("a node's degree", max_degree as usize, MAX_DEGREE)?;
        if neighbors.par_iter().any(|&vertex| vertex as usize >= vertices) {
            return Err(Error::invalid("neighbours", "one is not in the list of ids"));
        }
        if all_weights.par_iter().any(|&weight| !(weight >= 0.0 && weight.is_finite())) {
            return Err(Error::invalid("weights", "one is negative or not finite"));
        }
        let edge_type = EdgeType {
            name: name.to_owned(),
            edges: len as u64,
            max_degree: max_degree as u32,
            has_weights: weights.is_some(),
            has_zero_weights: all_weights.contains(&0.0),
            has_edge_ids: edge_ids.is_some(),
        };
        let edges = HostEdges {
            offsets: offsets.into_owned(),
            neighbors: neighbors.into_owned(),
            weights: weights.map(Cow::into_owned),
            edge_ids: edge_ids.map(Cow::into_owned),
        };
        Ok((edge_type, edges))
    }
}
