//! A host graph as the arrays that a checkpoint holds.

use std::borrow::Cow;

use super::graph::{HostGraph, HostNodes};
use crate::Result;
use crate::error::{ensure_at_most, ensure_len};
use crate::graph::schema::{EdgeType, NodeType, Schema};
use crate::ops::dictionary::HostDictionary;
use crate::ops::sample::{EdgeColumns, HostEdges};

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
        let edges = self.edge_types().zip(self.edges()).map(|(name, edges)| EdgeArrays {
            name,
            offsets: edges.columns().offsets[..].into(),
            neighbors: edges.columns().neighbors[..].into(),
            weights: edges.columns().weights.as_deref().map(Cow::Borrowed),
            edge_ids: edges.columns().edge_ids.as_deref().map(Cow::Borrowed),
        });
        let (ids, nodes) = (self.node_sets()[0].dictionary.ids().into(), self.nodes().len());
        GraphArrays { ids, nodes, edges: edges.collect() }
    }

    /// Fails unless the arrays are those of a graph.
    pub(crate) fn from_arrays(GraphArrays { ids, nodes, edges }: GraphArrays<'_>) -> Result<Self> {
        ensure_at_most("the number of nodes", nodes, ids.len())?;
        let dictionary = HostDictionary::of_distinct("graph", &ids)?;
        let check = |EdgeArrays { name, offsets, neighbors, weights, edge_ids }| {
            let (weights, edge_ids) = (weights.map(Cow::into_owned), edge_ids.map(Cow::into_owned));
            let (offsets, neighbors) = (offsets.into(), neighbors.into());
            let columns = EdgeColumns { offsets, neighbors, weights, edge_ids, times: None };
            let edges = HostEdges::new(ids.len(), ids.len(), columns)?;
            let of_nodes = edges.columns().offsets[nodes] as usize;
            ensure_len("the list of the nodes' edges", of_nodes, edges.columns().neighbors.len())?;
            Ok((EdgeType { name: name.to_owned(), node_type: 0, neighbor_type: 0 }, edges))
        };
        let (edge_types, edges) = edges.into_iter().map(check).collect::<Result<_>>()?;
        let schema = Schema::new(vec![NodeType::untyped()], edge_types)?;
        Ok(Self::from_parts(schema, vec![HostNodes { dictionary, len: nodes }], edges))
    }
}
