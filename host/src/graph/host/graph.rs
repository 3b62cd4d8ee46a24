//! A whole graph in host memory.

use std::fmt;

use bytemuck::cast_slice;
use rayon::prelude::*;

use super::build::{Listed, keep_rows};
use super::source::{Csr, Source};
use crate::ops::dictionary::HostDictionary;
use crate::ops::sample::{DeviceEdges, HostEdges};
use crate::{Error, Result, Stream};

/// A checked graph in host memory, from which [`GraphTable`](crate::graph::GraphTable)s are made.
///
/// Node ids are any `u64`s, in one space for all edge types. Repeated edges and self-loops are
/// kept, and a node's neighbours stay in the order given.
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
    dictionary: HostDictionary,
    /// The vertices below this are nodes. The others occur only as neighbours.
    nodes: usize,
    type_names: Vec<String>,
    edges: Vec<HostEdges>,
}

impl HostGraph {
    /// A graph with one edge type, whose number is 0 and whose name is `edge`.
    pub fn new<'a>(edges: impl Into<Source<'a>>) -> Result<Self> {
        Self::with_edge_types(&[("edge", edges.into())])
    }

    /// A graph with an edge type for each name and source. The types are numbered from 0.
    pub fn with_edge_types(sources: &[(&str, Source<'_>)]) -> Result<Self> {
        let _span = tracing::info_span!("build_graph", edge_types = sources.len()).entered();
        let mut names = std::collections::HashSet::new();
        if let Some((name, _)) = sources.iter().find(|(name, _)| !names.insert(name)) {
            return Err(Error::invalid("edge type", format!("`{name}` is given twice")));
        }
        let mut dictionary = HostDictionary::default();
        let listed = sources.iter().map(|&(_, source)| Listed::new(source, &mut dictionary));
        let listed: Vec<Listed> = listed.collect::<Result<_>>()?;
        let nodes = dictionary.ids().len();
        let laid_out = listed.into_iter().map(|listed| listed.lay_out(&mut dictionary));
        let laid_out: Vec<_> = laid_out.collect::<Result<_>>()?;
        let edges = laid_out.into_iter().map(|edges| edges.finish(dictionary.ids().len()));
        let edges = edges.collect::<Result<_>>()?;
        let type_names = sources.iter().map(|&(name, _)| name.to_owned()).collect();
        Ok(Self { dictionary, nodes, type_names, edges })
    }

    /// The first `nodes` vertices are nodes, and each edge type has all the dictionary's vertices.
    pub(crate) fn from_parts(
        dictionary: HostDictionary,
        nodes: usize,
        type_names: Vec<String>,
        edges: Vec<HostEdges>,
    ) -> Self {
        Self { dictionary, nodes, type_names, edges }
    }

    /// The nodes, in the order in which the sources first name them.
    pub fn nodes(&self) -> &[u64] {
        &self.dictionary.ids()[..self.nodes]
    }

    /// Whether `id` is one of the [`nodes`](HostGraph::nodes).
    pub fn contains(&self, id: u64) -> bool {
        self.dictionary.find(id).is_some_and(|vertex| (vertex as usize) < self.nodes)
    }

    /// The number of edges of all types.
    pub fn edge_count(&self) -> u64 {
        self.edges.iter().map(|edges| edges.neighbors().len() as u64).sum()
    }

    /// The names of the edge types, in the order of their numbers.
    pub fn edge_types(&self) -> impl ExactSizeIterator<Item = &str> {
        self.type_names.iter().map(String::as_str)
    }

    /// The number of the edge type with this name.
    pub fn edge_type(&self, name: &str) -> Result<usize> {
        (self.edge_types().position(|other| other == name))
            .ok_or_else(|| Error::invalid("edge type", format!("the graph has no `{name}`")))
    }

    /// One edge type as plain arrays, with a row for each of [`nodes`](HostGraph::nodes). Building
    /// from those of all types gives this graph again.
    pub fn to_csr(&self, edge_type: usize) -> Result<Csr> {
        let (edges, ids) = (of_type(&self.edges, edge_type)?, self.dictionary.ids());
        Ok(Csr {
            nodes: Some(self.nodes().to_vec()),
            offsets: edges.offsets()[..=self.nodes].to_vec(),
            neighbors: edges.neighbors().par_iter().map(|&vertex| ids[vertex as usize]).collect(),
            weights: edges.weights().map(<[_]>::to_vec),
            edge_ids: edges.edge_ids().map(<[_]>::to_vec),
        })
    }

    pub(crate) fn dictionary(&self) -> &HostDictionary {
        &self.dictionary
    }

    /// The edges of each type.
    pub(crate) fn edges(&self) -> &[HostEdges] {
        &self.edges
    }

    /// Copies to a device the edges of the vertices that are 1 in `keeps`. The others have none there.
    pub(crate) fn copy_part(&self, stream: &Stream, keeps: &[u8]) -> Result<Vec<DeviceEdges>> {
        self.edges.iter().map(|all| DeviceEdges::new(stream, &keep_rows(all, keeps)?)).collect()
    }

    /// A hash of the nodes and edges, by which processes tell that they have the same graph.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        hasher.update(&self.nodes.to_le_bytes());
        // With its length, an array cannot pass for parts of others.
        let mut add = |array: &[u8]| {
            hasher.update(&array.len().to_le_bytes());
            hasher.update(array);
        };
        add(cast_slice(self.dictionary.ids()));
        for edges in &self.edges {
            add(cast_slice(edges.offsets()));
            add(cast_slice(edges.neighbors()));
            add(cast_slice(edges.weights().unwrap_or_default()));
            add(cast_slice(edges.edge_ids().unwrap_or_default()));
        }
        hasher.digest()
    }
}

impl fmt::Debug for HostGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostGraph({} nodes, {} edges)", self.nodes, self.edge_count())
    }
}

/// One edge type's entry in a list that has one for each.
pub(crate) fn of_type<T>(list: &[T], edge_type: usize) -> Result<&T> {
    list.get(edge_type).ok_or_else(|| {
        Error::invalid("edge type", format!("it is {edge_type}, but the graph has {}", list.len()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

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
