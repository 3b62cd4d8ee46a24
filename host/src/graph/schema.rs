//! The node types and edge types of a graph.

use std::collections::HashSet;
use std::sync::Arc;

use super::text_ids::TextIds;
use crate::{Error, Result};

/// A graph's node types and edge types, each in the order of their numbers.
///
/// ```
/// use warpstore::graph::{EdgeList, HostGraph};
///
/// let graph = HostGraph::new(&EdgeList::from_pairs([(7, 8)]))?;
/// let schema = graph.schema();
/// assert_eq!(schema.node_types()[0].name, "node");
/// assert_eq!(schema.edge_types()[schema.edge_type("edge")?].neighbor_type, 0);
/// # Ok::<(), warpstore::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    node_types: Vec<NodeType>,
    edge_types: Vec<EdgeType>,
}

/// A kind of node. Each has ids of its own, so user 7 is not item 7.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NodeType {
    /// Its name.
    pub name: String,
    /// The text of each node, if the ids are the numbers of texts.
    pub texts: Option<Arc<TextIds>>,
}

/// A kind of edge, which gives nodes of one type neighbours of the same type or of another.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EdgeType {
    /// Its name.
    pub name: String,
    /// The number of its nodes' type.
    pub node_type: usize,
    /// The number of its neighbours' type.
    pub neighbor_type: usize,
}

impl Schema {
    /// Fails unless there is a node type, the names are distinct, and the edge types join node
    /// types that exist.
    pub(crate) fn new(node_types: Vec<NodeType>, edge_types: Vec<EdgeType>) -> Result<Self> {
        if node_types.is_empty() {
            return Err(Error::invalid("graph", "it has no node type"));
        }
        ensure_distinct("node type", node_types.iter().map(|own| &own.name))?;
        ensure_distinct("edge type", edge_types.iter().map(|own| &own.name))?;
        for own in &edge_types {
            entry("node type", &node_types, own.node_type.max(own.neighbor_type))?;
        }
        Ok(Self { node_types, edge_types })
    }

    /// The same types, for a graph that has no nodes.
    pub(crate) fn without_texts(&self) -> Self {
        let mut schema = self.clone();
        schema
            .node_types
            .iter_mut()
            .flat_map(|own| &mut own.texts)
            .for_each(|texts| *texts = Arc::default());
        schema
    }

    /// The node types.
    pub fn node_types(&self) -> &[NodeType] {
        &self.node_types
    }

    /// The edge types.
    pub fn edge_types(&self) -> &[EdgeType] {
        &self.edge_types
    }

    /// The number of the node type with this name.
    pub fn node_type(&self, name: &str) -> Result<usize> {
        position("node type", self.node_types.iter().map(|own| &own.name), name)
    }

    /// The number of the edge type with this name.
    pub fn edge_type(&self, name: &str) -> Result<usize> {
        position("edge type", self.edge_types.iter().map(|own| &own.name), name)
    }
}

impl NodeType {
    /// The one node type of an untyped graph.
    pub(crate) fn untyped() -> Self {
        Self { name: "node".to_owned(), texts: None }
    }
}

/// One type's entry in a list that has one for each type.
pub(crate) fn entry<'a, T>(what: &'static str, list: &'a [T], number: usize) -> Result<&'a T> {
    let reason = || format!("it is {number}, but the graph has {}", list.len());
    list.get(number).ok_or_else(|| Error::invalid(what, reason()))
}

fn position<'a>(
    what: &'static str,
    names: impl Iterator<Item = &'a String> + Clone,
    name: &str,
) -> Result<usize> {
    names.clone().position(|other| other == name).ok_or_else(|| {
        let names = Vec::from_iter(names.map(|name| format!("`{name}`")));
        let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        Error::invalid(what, format!("the graph has no `{name}`; it has {names}"))
    })
}

fn ensure_distinct<'a>(
    what: &'static str,
    mut names: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let mut seen = HashSet::new();
    let twice = names.find(|&name| !seen.insert(name));
    twice.map_or(Ok(()), |name| Err(Error::invalid(what, format!("`{name}` is given twice"))))
}
