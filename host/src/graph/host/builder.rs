//! Declaring a graph's node types and edge types, and building it.

use std::sync::Arc;

use super::by_time::sort_by_time;
use super::graph::{HostGraph, HostNodes};
use super::listed::Listed;
use super::source::Source;
use crate::graph::schema::{EdgeType, NodeType, Schema};
use crate::graph::text_ids::TextIds;
use crate::ops::numbering::Numbering;
use crate::ops::sample::{EdgeColumns, HostEdges};
use crate::ops::sequence::generated;
use crate::{Error, Result};

/// Builds a [`HostGraph`] with node types or times. Node types and edge types are each numbered
/// from 0, in the order in which they are declared.
///
/// Every end of an edge is a node. Those that are not declared follow the declared ones, in the
/// order of first appearance. Ids that are only neighbours in [`Csr`](super::Csr) arrays or in
/// shards come last.
///
/// ```
/// use warpstore::graph::{EdgeList, EdgeSet, HostGraph};
///
/// let buys = EdgeList::from_pairs([(7, 7), (8, 3), (7, 3)]);
/// let graph = HostGraph::builder()
///     .nodes("user", &[9])
///     .nodes("item", &[])
///     .edges(EdgeSet::new("buys", "user", "item", &buys).times(&[30, 20, 10]).with_reverse("sold"))
///     .build()?;
/// assert_eq!((graph.nodes_of(0)?, graph.nodes_of(1)?), (&[9, 7, 8][..], &[7, 3][..]));
/// assert_eq!(graph.to_csr(graph.edge_type("sold")?)?.neighbors, [7, 7, 8]);
/// assert_eq!(graph.times(1)?, Some(&[30, 10, 20][..]));
/// # Ok::<(), warpstore::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GraphBuilder<'a> {
    nodes: Vec<(NodeType, &'a [u64])>,
    edges: Vec<EdgeSet<'a>>,
}

/// The edges of one type, for a [`GraphBuilder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct EdgeSet<'a> {
    name: String,
    /// The types of the nodes and of the neighbours.
    types: [String; 2],
    source: Source<'a>,
    times: Option<&'a [i64]>,
    reverse: Option<String>,
}

/// What becomes of an id that occurs only as a neighbour in compressed rows or shards.
#[derive(PartialEq)]
enum OnlyNeighbor {
    IsNode,
    IsNoNode,
}

impl HostGraph {
    /// A graph with one edge type, whose number is 0 and whose name is `edge`.
    pub fn new<'a>(edges: impl Into<Source<'a>>) -> Result<Self> {
        Self::with_edge_types(&[("edge", edges.into())])
    }

    /// A graph with an edge type for each name and source. The types are numbered from 0. Its one
    /// node type is named `node`.
    pub fn with_edge_types(sources: &[(&str, Source<'_>)]) -> Result<Self> {
        let node = NodeType::untyped();
        let set = |&(name, source)| EdgeSet::new(name, &node.name, &node.name, source);
        let edges = sources.iter().map(set).collect();
        GraphBuilder { nodes: vec![(node, &[])], edges }.build_with(OnlyNeighbor::IsNoNode)
    }

    /// Starts a graph with node types, times or nodes without edges.
    pub fn builder<'a>() -> GraphBuilder<'a> {
        GraphBuilder::default()
    }
}

impl<'a> EdgeSet<'a> {
    /// The edge type `name`, which gives nodes of `node_type` neighbours of `neighbor_type`.
    pub fn new(
        name: &str,
        node_type: &str,
        neighbor_type: &str,
        edges: impl Into<Source<'a>>,
    ) -> Self {
        let types = [node_type, neighbor_type].map(str::to_owned);
        Self { name: name.to_owned(), types, source: edges.into(), times: None, reverse: None }
    }

    /// Gives each edge a time, in the order of the source's neighbours, shard after shard. A node's
    /// edges are then stored in ascending time, and those of one time in the order given.
    pub fn times(self, times: &'a [i64]) -> Self {
        Self { times: Some(times), ..self }
    }

    /// Adds the next edge type, `name`, which has each edge the other way round, with the same
    /// weight, id and time.
    pub fn with_reverse(self, name: &str) -> Self {
        Self { reverse: Some(name.to_owned()), ..self }
    }
}

impl<'a> GraphBuilder<'a> {
    /// Declares the next node type. The distinct `ids` are its first nodes, even without edges.
    /// There may be none.
    pub fn nodes(mut self, name: &str, ids: &'a [u64]) -> Self {
        self.nodes.push((NodeType { name: name.to_owned(), texts: None }, ids));
        self
    }

    /// Declares the next node type, whose nodes are the numbers of `texts`. An edge with any other
    /// id at such an end is an error.
    pub fn text_nodes(mut self, name: &str, texts: impl Into<Arc<TextIds>>) -> Self {
        self.nodes.push((NodeType { name: name.to_owned(), texts: Some(texts.into()) }, &[]));
        self
    }

    /// Declares the next edge type, and after it the reverse if it has one.
    pub fn edges(mut self, edges: EdgeSet<'a>) -> Self {
        self.edges.push(edges);
        self
    }

    /// Checks and builds the graph, with the threads of the current rayon pool.
    pub fn build(self) -> Result<HostGraph> {
        self.build_with(OnlyNeighbor::IsNode)
    }

    fn build_with(self, only_neighbor: OnlyNeighbor) -> Result<HostGraph> {
        let _span = tracing::info_span!("build_graph", edge_types = self.edges.len()).entered();
        let (schema, types) = self.schema()?;
        let mut numberings = self.nodes.iter().map(declared).collect::<Result<Vec<_>>>()?;
        let listed = (self.edges.iter().zip(types))
            .map(|(set, types)| Listed::new(set.source, set.times, types, &mut numberings))
            .collect::<Result<Vec<_>>>()?;
        let listed_nodes = numberings[0].ids().len();
        let mut columns = Vec::new();
        for (set, listed) in self.edges.iter().zip(listed) {
            columns.push(listed.lay_out(&mut numberings)?);
            columns.extend(set.reverse.as_ref().map(|_| listed.lay_out_reverse(&numberings)));
        }
        let nodes = schema.node_types().iter().zip(numberings).map(finish_nodes);
        let mut nodes = nodes.collect::<Result<Vec<_>>>()?;
        let edges = schema.edge_types().iter().zip(columns);
        let edges = edges.map(|(own, columns)| finish_edges(own, columns, &nodes));
        let edges = edges.collect::<Result<_>>()?;
        if only_neighbor == OnlyNeighbor::IsNoNode {
            nodes[0].len = listed_nodes;
        }
        Ok(HostGraph::from_parts(schema, nodes, edges))
    }

    /// The schema, and the two node types of each edge set.
    fn schema(&self) -> Result<(Schema, Vec<[usize; 2]>)> {
        let node_types = Vec::from_iter(self.nodes.iter().map(|(own, _)| own.clone()));
        let (known, mut edge_types) = (Schema::new(node_types.clone(), Vec::new())?, Vec::new());
        let types = self.edges.iter().map(|EdgeSet { name, types, reverse, .. }| {
            let (from, to) = (known.node_type(&types[0])?, known.node_type(&types[1])?);
            edge_types.push(EdgeType { name: name.clone(), node_type: from, neighbor_type: to });
            let reversed = |name| EdgeType { name, node_type: to, neighbor_type: from };
            edge_types.extend(reverse.clone().map(reversed));
            Ok([from, to])
        });
        let types = types.collect::<Result<_>>()?;
        Ok((Schema::new(node_types, edge_types)?, types))
    }
}

fn declared((node_type, ids): &(NodeType, &[u64])) -> Result<Numbering> {
    let mut numbering = Numbering::of_distinct("node list", ids)?;
    let texts = node_type.texts.as_ref().map_or(0, |texts| texts.len());
    numbering.add(&generated(texts, |id| id as u64)).map(|()| numbering)
}

fn finish_nodes(
    (NodeType { name, texts }, numbering): (&NodeType, Numbering),
) -> Result<HostNodes> {
    let len = numbering.ids().len();
    let named = texts.as_ref().map_or(len, |texts| texts.len());
    if let Some(id) = numbering.ids().get(named) {
        let reason = format!("they have node {id} of type `{name}`, which has {named} texts");
        return Err(Error::invalid("edges", reason));
    }
    Ok(HostNodes { dictionary: numbering.into(), len })
}

fn finish_edges(
    own: &EdgeType,
    mut columns: EdgeColumns,
    nodes: &[HostNodes],
) -> Result<HostEdges> {
    let (vertices, targets) = (nodes[own.node_type].len, nodes[own.neighbor_type].len);
    columns.offsets.resize(vertices + 1, columns.neighbors.len() as u64);
    sort_by_time(&mut columns);
    HostEdges::new(vertices, targets, columns)
}
