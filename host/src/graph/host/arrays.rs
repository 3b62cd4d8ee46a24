//! A host graph as the arrays that a checkpoint holds.

use std::borrow::Cow;

use super::graph::HostGraph;
use crate::Result;
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::dictionary::HostDictionary;
use crate::ops::sample::HostEdges;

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
            offsets: edges.offsets().into(),
            neighbors: edges.neighbors().into(),
            weights: edges.weights().map(Cow::Borrowed),
            edge_ids: edges.edge_ids().map(Cow::Borrowed),
        });
        let (ids, nodes) = (self.dictionary().ids().into(), self.nodes().len());
        GraphArrays { ids, nodes, edges: edges.collect() }
    }

    /// Fails unless the arrays are those of a graph.
    pub(crate) fn from_arrays(GraphArrays { ids, nodes, edges }: GraphArrays<'_>) -> Result<Self> {
        ensure_at_most("the number of nodes", nodes, ids.len())?;
        let dictionary = HostDictionary::of_distinct("graph", &ids)?;
        let check = |EdgeArrays { name, offsets, neighbors, weights, edge_ids }| {
            let (weights, edge_ids) = (weights.map(Cow::into_owned), edge_ids.map(Cow::into_owned));
            let edges =
                HostEdges::new(ids.len(), offsets.into(), neighbors.into(), weights, edge_ids)?;
            let of_nodes = edges.offsets()[nodes] as usize;
            ensure_len("the list of the nodes' edges", of_nodes, edges.neighbors().len())?;
            Ok((name.to_owned(), edges))
        };
        let (type_names, edges) = edges.into_iter().map(check).collect::<Result<_>>()?;
        Ok(Self::from_parts(dictionary, nodes, type_names, edges))
    }
}
