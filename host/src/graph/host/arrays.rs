//! A host graph from the arrays that a checkpoint holds.

use super::graph::{HostGraph, HostNodes};
use crate::error::{ensure_at_most, ensure_len};
use crate::graph::schema::{EdgeType, NodeType, Schema};
use crate::ops::dictionary::HostDictionary;
use crate::ops::sample::{EdgeColumns, HostEdges};
use crate::{Error, Result};

/// The unchecked vertices of one node type.
pub(crate) struct NodeArrays {
    pub node_type: NodeType,
    /// The id of each vertex.
    pub ids: Vec<u64>,
    /// The vertices below this are nodes. The others occur only as neighbours.
    pub len: usize,
}

impl HostGraph {
    /// Fails unless the arrays are those of a graph.
    pub(crate) fn from_arrays(
        nodes: Vec<NodeArrays>,
        edges: Vec<(EdgeType, EdgeColumns)>,
    ) -> Result<Self> {
        let (node_types, nodes): (_, Vec<_>) =
            nodes.into_iter().map(NodeArrays::check).collect::<Result<_>>()?;
        let (edge_types, edges): (_, Vec<_>) = edges.into_iter().unzip();
        let schema = Schema::new(node_types, edge_types)?;
        let check = |(own, columns): (&EdgeType, EdgeColumns)| {
            let vertices = |node_type: usize| nodes[node_type].dictionary.ids().len();
            let edges =
                HostEdges::new(vertices(own.node_type), vertices(own.neighbor_type), columns)?;
            let EdgeColumns { offsets, neighbors, .. } = edges.columns();
            let of_nodes = offsets[nodes[own.node_type].len] as usize;
            ensure_len("the list of the nodes' edges", of_nodes, neighbors.len()).map(|()| edges)
        };
        let edges = schema.edge_types().iter().zip(edges).map(check).collect::<Result<_>>()?;
        Ok(Self::from_parts(schema, nodes, edges))
    }
}

impl NodeArrays {
    fn check(self) -> Result<(NodeType, HostNodes)> {
        let Self { node_type, ids, len } = self;
        ensure_at_most("the number of nodes", len, ids.len())?;
        if node_type.texts.as_ref().is_some_and(|all| !ids.iter().copied().eq(0..all.len() as u64))
        {
            let reason =
                format!("the ids of `{}` are not the numbers of its texts", node_type.name);
            return Err(Error::invalid("graph", reason));
        }
        Ok((node_type, HostNodes { dictionary: HostDictionary::of_distinct("graph", &ids)?, len }))
    }
}
