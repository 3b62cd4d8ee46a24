//! A whole graph in host memory.

use std::fmt;

use bytemuck::cast_slice;
use rayon::prelude::*;

use super::source::Csr;
use crate::Result;
use crate::graph::schema::{Schema, entry};
use crate::ops::dictionary::HostDictionary;
use crate::ops::sample::HostEdges;

/// A checked graph in host memory, from which [`GraphTable`](crate::graph::GraphTable)s are made.
///
/// Node ids are any `u64`s. Each node type has its own, and a graph has one node type unless it
/// comes from a [`builder`](HostGraph::builder). Repeated edges and self-loops are kept, and a
/// node's neighbours stay in the order given unless the edges have times.
///
/// ```
/// use warpstore::graph::{EdgeList, HostGraph};
///
/// let buys = EdgeList::from_pairs([(7, 100), (8, 100), (7, 101)]);
/// let follows = EdgeList::from_pairs([(8, 7)]);
/// let graph = HostGraph::with_edge_types(&[("buys", (&buys).into()), ("follows", (&follows).into())])?;
/// assert_eq!(graph.nodes(), [7, 100, 8, 101]);
/// assert_eq!(graph.to_csr(graph.edge_type("buys")?)?.neighbors, [100, 101, 100]);
/// # Ok::<(), warpstore::Error>(())
/// ```
#[derive(Clone)]
pub struct HostGraph {
    schema: Schema,
    nodes: Vec<HostNodes>,
    edges: Vec<HostEdges>,
}

/// The vertices of one node type.
#[derive(Clone)]
pub(crate) struct HostNodes {
    pub dictionary: HostDictionary,
    /// The vertices below this are nodes. The others occur only as neighbours, which only untyped
    /// graphs have.
    pub len: usize,
}

impl HostGraph {
    /// There are nodes and edges for each type of the schema. Each edge type has the vertices of its
    /// node type, and those of its neighbour type as its targets.
    pub(crate) fn from_parts(schema: Schema, nodes: Vec<HostNodes>, edges: Vec<HostEdges>) -> Self {
        Self { schema, nodes, edges }
    }

    pub(crate) fn into_parts(self) -> (Schema, Vec<HostNodes>, Vec<HostEdges>) {
        (self.schema, self.nodes, self.edges)
    }

    /// The node types and edge types.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The nodes of node type 0, which are all nodes of an untyped graph.
    pub fn nodes(&self) -> &[u64] {
        self.nodes[0].ids()
    }

    /// The nodes of one type, in the order in which they were first named.
    pub fn nodes_of(&self, node_type: usize) -> Result<&[u64]> {
        entry("node type", &self.nodes, node_type).map(HostNodes::ids)
    }

    /// Whether `id` is a node of node type 0.
    pub fn contains(&self, id: u64) -> bool {
        self.contains_in(0, id)
    }

    /// Whether `id` is a node of this type. A type that does not exist has none.
    pub fn contains_in(&self, node_type: usize, id: u64) -> bool {
        self.nodes.get(node_type).is_some_and(|nodes| {
            nodes.dictionary.find(id).is_some_and(|vertex| (vertex as usize) < nodes.len)
        })
    }

    /// The number of edges of all types.
    pub fn edge_count(&self) -> u64 {
        self.edges.iter().map(|edges| edges.columns().neighbors.len() as u64).sum()
    }

    /// The names of the edge types, in the order of their numbers.
    pub fn edge_types(&self) -> impl ExactSizeIterator<Item = &str> {
        self.schema.edge_types().iter().map(|own| own.name.as_str())
    }

    /// The number of the edge type with this name.
    pub fn edge_type(&self, name: &str) -> Result<usize> {
        self.schema.edge_type(name)
    }

    /// One edge type as plain arrays, with a row for each node of its node type. Building from
    /// those of all types, and from their [`times`](HostGraph::times), gives the same edges again.
    pub fn to_csr(&self, edge_type: usize) -> Result<Csr> {
        let own = of_type(self.schema.edge_types(), edge_type)?;
        let (nodes, edges) = (&self.nodes[own.node_type], self.edges[edge_type].columns());
        let ids = self.nodes[own.neighbor_type].dictionary.ids();
        Ok(Csr {
            nodes: Some(nodes.ids().to_vec()),
            offsets: edges.offsets[..=nodes.len].to_vec(),
            neighbors: edges.neighbors.par_iter().map(|&vertex| ids[vertex as usize]).collect(),
            weights: edges.weights.clone(),
            edge_ids: edges.edge_ids.clone(),
        })
    }

    /// The time of each edge of one type, in the order of [`to_csr`](HostGraph::to_csr), if they
    /// have times.
    pub fn times(&self, edge_type: usize) -> Result<Option<&[i64]>> {
        Ok(of_type(&self.edges, edge_type)?.columns().times.as_deref())
    }

    /// The vertices of each node type.
    pub(crate) fn node_sets(&self) -> &[HostNodes] {
        &self.nodes
    }

    /// The edges of each type.
    pub(crate) fn edges(&self) -> &[HostEdges] {
        &self.edges
    }

    /// A hash of all that the graph holds, by which processes tell that they have the same graph.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        // With its length, an array cannot pass for parts of others, or for one that is absent.
        let mut add = |array: Option<&[u8]>| {
            hasher.update(&array.map_or(usize::MAX, <[u8]>::len).to_le_bytes());
            hasher.update(array.unwrap_or_default());
        };
        add(Some(cast_slice(&[self.nodes.len(), self.edges.len()])));
        for (own, nodes) in self.schema.node_types().iter().zip(&self.nodes) {
            add(Some(own.name.as_bytes()));
            add(Some(cast_slice(&[nodes.len, own.texts.is_some().into()])));
            add(Some(cast_slice(nodes.dictionary.ids())));
            let texts = own.texts.iter().flat_map(|texts| texts.texts());
            texts.for_each(|text| add(Some(text.as_bytes())));
        }
        for (own, edges) in self.schema.edge_types().iter().zip(&self.edges) {
            let edges = edges.columns();
            add(Some(own.name.as_bytes()));
            add(Some(cast_slice(&[own.node_type, own.neighbor_type])));
            add(Some(cast_slice(&edges.offsets)));
            add(Some(cast_slice(&edges.neighbors)));
            add(edges.weights.as_deref().map(cast_slice));
            add(edges.edge_ids.as_deref().map(cast_slice));
            add(edges.times.as_deref().map(cast_slice));
        }
        hasher.digest()
    }
}

impl HostNodes {
    /// The id of each node.
    fn ids(&self) -> &[u64] {
        &self.dictionary.ids()[..self.len]
    }
}

impl fmt::Debug for HostGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes: usize = self.nodes.iter().map(|nodes| nodes.len).sum();
        write!(f, "HostGraph({nodes} nodes, {} edges)", self.edge_count())
    }
}

/// One edge type's entry in a list that has one for each.
pub(crate) fn of_type<T>(list: &[T], edge_type: usize) -> Result<&T> {
    entry("edge type", list, edge_type)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Source;

    #[test]
    fn graphs_whose_arrays_join_to_the_same_bytes_have_different_fingerprints() {
        let fingerprint = |offsets: &[u64], neighbors: &[u64], types: usize| {
            let csr =
                Csr { offsets: offsets.into(), neighbors: neighbors.into(), ..Csr::default() };
            let sources = ["a", "b", "c"].map(|name| (name, Source::from(&csr)));
            HostGraph::with_edge_types(&sources[..types]).unwrap().fingerprint()
        };
        assert_ne!(fingerprint(&[0, 0], &[], 1), fingerprint(&[0], &[], 3));
        // Only in the first is the neighbour a node.
        assert_ne!(fingerprint(&[0, 1, 1], &[1], 1), fingerprint(&[0, 1], &[1], 1));
    }
}
