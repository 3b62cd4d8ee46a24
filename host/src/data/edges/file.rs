//! What has been read from edge files.

use super::time::Time;
use crate::data::error::{Cause, DataError};
use crate::graph::{EdgeList, EdgeSet, HostGraph, TextIds};

/// The result of an [`EdgeReader`](super::EdgeReader).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EdgeFile {
    /// The edges, in the order of the files. An added reverse edge follows its own.
    pub edges: EdgeList,
    /// The time of each edge, if times were read.
    pub times: Option<Vec<i64>>,
    /// Whether the files have each time as a [`Time::Date`].
    pub has_dates: bool,
    /// What is known of the nodes. In a bipartite graph, these are the side of `edges.nodes`.
    pub nodes: FileNodes,
    /// The side of `edges.neighbors`, if the graph is bipartite.
    pub neighbors: Option<FileNodes>,
    /// The edges back from that side, if the graph is bipartite and undirected.
    pub reverse: Option<ReverseEdges>,
    /// If only a part was kept, a hash of the edges of all parts. Ranks that read the same files
    /// have the same hash.
    pub digest: Option<u64>,
}

/// The nodes that share one space of ids.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct FileNodes {
    /// `node` or, in a bipartite graph, `source` for the first column and `target` for the second.
    pub name: &'static str,
    /// The text of each id, if ids were read as text.
    pub texts: Option<TextIds>,
    /// A banner says that the ids from 1 to this are nodes, with or without edges. With text ids
    /// it is 0, since such nodes are among the texts.
    pub declared: u64,
}

/// The edges of an undirected bipartite graph that start at its second side.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ReverseEdges {
    /// The edges.
    pub edges: EdgeList,
    /// The time of each.
    pub times: Option<Vec<i64>>,
}

impl EdgeFile {
    /// Whether the two ends of an edge have separate ids.
    pub fn is_bipartite(&self) -> bool {
        self.neighbors.is_some()
    }

    /// The graph, with its times, texts and declared nodes. Node type 0 is that of `nodes`, and
    /// type 1 that of `neighbors`. The edge types are `edge` and, with `reverse` edges, `reverse`.
    pub fn into_graph(self) -> crate::Result<HostGraph> {
        let (near, far) = (self.nodes.name, self.neighbors.as_ref().unwrap_or(&self.nodes).name);
        let sides = Vec::from_iter([self.nodes].into_iter().chain(self.neighbors));
        let declared = Vec::from_iter(sides.iter().map(|side| Vec::from_iter(1..=side.declared)));
        let mut graph = HostGraph::builder();
        for (side, ids) in sides.into_iter().zip(&declared) {
            graph = match side.texts {
                Some(texts) => graph.text_nodes(side.name, texts),
                None => graph.nodes(side.name, ids),
            };
        }
        let forth = (EdgeSet::new("edge", near, far, &self.edges), &self.times);
        let back = self.reverse.iter();
        let back = back.map(|back| (EdgeSet::new("reverse", far, near, &back.edges), &back.times));
        for (edges, times) in [forth].into_iter().chain(back) {
            graph = graph.edges(if let Some(times) = times { edges.times(times) } else { edges });
        }
        graph.build()
    }

    /// `time` as a cut-off for these edges. A date cannot be compared with numbers of an unknown
    /// unit, so it is an error unless both are dates or both are numbers.
    pub fn cutoff(&self, time: Time) -> Result<i64, DataError> {
        match (time, self.has_dates) {
            (Time::Number(cutoff), false) | (Time::Date(cutoff), true) => Ok(cutoff),
            (_, false) => Err(Cause::CutoffKind { times: "numbers", expected: "a number" }.into()),
            (_, true) => Err(Cause::CutoffKind { times: "dates", expected: "a date" }.into()),
        }
    }
}
