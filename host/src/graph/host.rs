//! The CPU table: a whole graph in host memory.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use warpstore_kernels::Ptr;
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::rows::Adjacency;

use super::build::{Listed, gather, offsets_of};
use super::dictionary::HostDictionary;
use super::draw::Adjacent;
use super::work::on_host;
use super::{Csr, Source};
use crate::{Error, Result};

/// A checked graph in host memory, from which [`GraphTable`](super::GraphTable)s are made.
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
    pub(super) dictionary: HostDictionary,
    /// The vertices below this are nodes. The others occur only as neighbours.
    pub(super) nodes: usize,
    pub(super) types: Vec<EdgeType>,
    pub(super) edges: Vec<HostEdges>,
}

/// What is known about all the edges of one type.
#[derive(Clone)]
pub(super) struct EdgeType {
    pub name: String,
    pub edges: u64,
    pub max_degree: u32,
    pub has_weights: bool,
    pub has_zero_weights: bool,
    pub has_edge_ids: bool,
}

/// The edges of one type, by vertex.
#[derive(Clone)]
pub(super) struct HostEdges {
    pub offsets: Vec<u64>,
    pub neighbors: Vec<u32>,
    pub weights: Option<Vec<f32>>,
    pub edge_ids: Option<Vec<u64>>,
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
        let (types, mut edges): (Vec<_>, Vec<HostEdges>) = (listed.into_iter().zip(sources))
            .map(|(listed, (name, _))| listed.lay_out(name, &mut dictionary))
            .collect::<Result<_>>()?;
        for edges in &mut edges {
            edges.offsets.resize(dictionary.ids().len() + 1, edges.neighbors.len() as u64);
        }
        Ok(Self { dictionary, nodes, types, edges })
    }

    /// The nodes, in the order in which the sources first name them.
    pub fn nodes(&self) -> &[u64] {
        &self.dictionary.ids()[..self.nodes]
    }

    /// Whether `id` is one of the [`nodes`](HostGraph::nodes).
    pub fn contains(&self, id: u64) -> bool {
        (self.dictionary.find(id) as usize) < self.nodes
    }

    /// The number of edges of all types.
    pub fn edge_count(&self) -> u64 {
        self.types.iter().map(|edge_type| edge_type.edges).sum()
    }

    /// The names of the edge types, in the order of their numbers.
    pub fn edge_types(&self) -> impl ExactSizeIterator<Item = &str> {
        self.types.iter().map(|edge_type| edge_type.name.as_str())
    }

    /// The number of the edge type with this name.
    pub fn edge_type(&self, name: &str) -> Result<usize> {
        (self.edge_types().position(|other| other == name))
            .ok_or_else(|| Error::invalid("edge type", format!("the graph has no `{name}`")))
    }

    /// One edge type as plain arrays, with a row for each of [`nodes`](HostGraph::nodes). Building
    /// from those of all types gives this graph again.
    pub fn to_csr(&self, edge_type: usize) -> Result<Csr> {
        EdgeType::get(&self.types, edge_type)?;
        let (edges, ids) = (&self.edges[edge_type], self.dictionary.ids());
        Ok(Csr {
            nodes: Some(self.nodes().to_vec()),
            offsets: edges.offsets[..=self.nodes].to_vec(),
            neighbors: edges.neighbors.par_iter().map(|&vertex| ids[vertex as usize]).collect(),
            weights: edges.weights.clone(),
            edge_ids: edges.edge_ids.clone(),
        })
    }

    /// An existing edge type, for kernels on the CPU while `self` is borrowed.
    pub(super) fn adjacent(&self, edge_type: usize) -> Adjacent<'static> {
        let HostEdges { offsets, neighbors, weights, edge_ids } = &self.edges[edge_type];
        let adjacency = Adjacency {
            offsets: Column::of(on_host(offsets)),
            neighbors: Column::of(on_host(neighbors)),
            edge_ids: Column::of(edge_ids.as_deref().map_or(Ptr::NULL, on_host)),
            weights: weights.as_deref().map_or(Ptr::NULL, on_host),
            edges: neighbors.len() as u64,
            vertices: offsets.len() as u64 - 1,
        };
        self.types[edge_type].adjacent(edge_type, adjacency)
    }
}

impl fmt::Debug for HostGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostGraph({} nodes, {} edges)", self.nodes, self.edge_count())
    }
}

impl EdgeType {
    pub fn get(types: &[Self], index: usize) -> Result<&Self> {
        types.get(index).ok_or_else(|| {
            Error::invalid("edge type", format!("it is {index}, but the graph has {}", types.len()))
        })
    }

    /// Describes `adjacency`, which holds some or all edges of this type.
    pub fn adjacent(&self, index: usize, adjacency: Adjacency) -> Adjacent<'static> {
        Adjacent {
            adjacency,
            edge_type: index,
            max_degree: self.max_degree,
            max_edges: self.edges,
            has_weights: self.has_weights,
            all_eligible: !self.has_zero_weights,
            has_edge_ids: self.has_edge_ids,
            faults: Zeroable::zeroed(),
            elsewhere: None,
        }
    }
}

impl HostEdges {
    /// The same vertices, of which only those that are `resident` keep their edges.
    pub fn cut(&self, resident: &[u8]) -> Self {
        let degrees = self.offsets.windows(2).map(|pair| pair[1] - pair[0]);
        let offsets = offsets_of(degrees.zip(resident).map(|(len, &keep)| len * u64::from(keep)));
        Self {
            neighbors: self.keep(&offsets, &self.neighbors),
            weights: self.weights.as_ref().map(|weights| self.keep(&offsets, weights)),
            edge_ids: self.edge_ids.as_ref().map(|edge_ids| self.keep(&offsets, edge_ids)),
            offsets,
        }
    }

    fn keep<T: Pod + Send + Sync>(&self, offsets: &[u64], values: &[T]) -> Vec<T> {
        gather(offsets, |vertex| &values[self.offsets[vertex] as usize..], |value| value)
    }
}
