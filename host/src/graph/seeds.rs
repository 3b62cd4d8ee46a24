//! What a mini-batch starts from, and what it leaves out.

use super::options::Negatives;
use crate::Input;

/// Nodes of one type that a [`TypedBatch`](super::TypedBatch) starts from.
#[derive(Clone, Copy)]
pub struct Seeds<'a, T = u64> {
    pub(super) node_type: usize,
    pub(super) ids: Input<'a, T>,
    pub(super) cutoffs: Option<Input<'a, i64>>,
}

impl<'a, T> Seeds<'a, T> {
    /// These ids of the node type with this number. The nodes of an untyped graph have type 0.
    pub fn new(node_type: usize, ids: impl Into<Input<'a, T>>) -> Self {
        Self { node_type, ids: ids.into(), cutoffs: None }
    }

    /// Gives each seed a cut-off. At every hop, its neighbourhood has only edges that are strictly
    /// earlier, and edges of types without times. Either all of a batch's seeds have cut-offs, or none.
    pub fn before(self, cutoffs: impl Into<Input<'a, i64>>) -> Self {
        Self { cutoffs: Some(cutoffs.into()), ..self }
    }
}

/// Edges to leave out of a mini-batch, such as those whose existence is being predicted.
///
/// The batch is drawn as if no edge made `neighbors[i]` a neighbour of `nodes[i]`, so a node keeps
/// its full fan-out. The opposite direction must be listed too.
#[derive(Clone, Copy)]
pub struct Excluded<'a> {
    /// The edges' type.
    pub edge_type: usize,
    /// The node of each edge.
    pub nodes: Input<'a, u64>,
    /// Its neighbour.
    pub neighbors: Input<'a, u64>,
}

/// Edges to leave out of a [`TypedBatch`](super::TypedBatch), which is drawn as if the graph lacked
/// them. The opposite direction must be listed too.
#[derive(Clone, Copy)]
pub struct Exclusion<'a> {
    pub(super) edge_type: usize,
    pub(super) nodes: Input<'a, u64>,
    pub(super) neighbors: Option<Input<'a, u64>>,
    /// With neighbours too, those count only where no edge to them has the id.
    pub(super) edge_ids: Option<Input<'a, u64>>,
}

impl<'a> Exclusion<'a> {
    /// Every edge that makes `neighbors[i]` a neighbour of `nodes[i]`.
    pub fn pairs(
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
        neighbors: impl Into<Input<'a, u64>>,
    ) -> Self {
        Self { edge_type, nodes: nodes.into(), neighbors: Some(neighbors.into()), edge_ids: None }
    }

    /// The edge of `nodes[i]` that has the id `edge_ids[i]`. Edges parallel to it stay.
    pub fn edge_ids(
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
        edge_ids: impl Into<Input<'a, u64>>,
    ) -> Self {
        Self { edge_type, nodes: nodes.into(), neighbors: None, edge_ids: Some(edge_ids.into()) }
    }
}

impl<'a> From<Excluded<'a>> for Exclusion<'a> {
    fn from(Excluded { edge_type, nodes, neighbors }: Excluded<'a>) -> Self {
        Self::pairs(edge_type, nodes, neighbors)
    }
}

/// Edges whose existence is being predicted, which a [`LinkBatch`](super::LinkBatch) starts from.
#[derive(Clone, Copy)]
pub struct LinkSeeds<'a> {
    pub(super) edge_type: usize,
    pub(super) nodes: Input<'a, u64>,
    pub(super) neighbors: Input<'a, u64>,
    pub(super) edge_ids: Option<Input<'a, u64>>,
    pub(super) times: Option<Input<'a, i64>>,
    pub(super) negatives: Negatives,
    pub(super) exclude: Exclude<'a>,
}

/// The edges that a [`LinkBatch`](super::LinkBatch) leaves out of its blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exclude<'a> {
    /// The links and their reverses.
    ///
    /// The reverses are looked for in each edge type that holds exactly the edges of the links' type
    /// turned round, which an undirected type does itself. If there is none, they are looked for in
    /// each type that runs the other way and is not the exact reverse of some type. For links of a
    /// directed type, every undirected type counts too. An undirected type loses both directions.
    #[default]
    LinksAndReverses,
    /// The links, and their reverses in these edge types only.
    LinksAndReversesIn(&'a [usize]),
    /// No edge, as for links that are not in the graph.
    Nothing,
}

impl<'a> LinkSeeds<'a> {
    /// The links of this edge type that make `neighbors[i]` a neighbour of `nodes[i]`. They need not be
    /// in the graph. Each gets one uniform negative.
    pub fn new(
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
        neighbors: impl Into<Input<'a, u64>>,
    ) -> Self {
        Self {
            edge_type,
            nodes: nodes.into(),
            neighbors: neighbors.into(),
            edge_ids: None,
            times: None,
            negatives: 1.into(),
            exclude: Exclude::default(),
        }
    }

    /// Gives each link's edge id, so that only that edge is left out and those parallel to it stay. The
    /// same goes for a reverse type. Where no edge between the two nodes has that id, all are left out.
    pub fn edge_ids(self, edge_ids: impl Into<Input<'a, u64>>) -> Self {
        Self { edge_ids: Some(edge_ids.into()), ..self }
    }

    /// Gives each link's own time, which is the [cut-off](Seeds::before) of its two nodes and of its
    /// negatives. That hides the link from them, so nothing more is left out of edge types that have
    /// times, and earlier edges between the same nodes stay. A time after all those edges hides
    /// nothing, so [`check_links`](super::GraphTable::check_links) and a loader refuse it.
    pub fn at(self, times: impl Into<Input<'a, i64>>) -> Self {
        Self { times: Some(times.into()), ..self }
    }

    /// Sets the negatives of each link.
    pub fn negatives(self, negatives: impl Into<Negatives>) -> Self {
        Self { negatives: negatives.into(), ..self }
    }

    /// Chooses what is left out.
    pub fn exclude(self, exclude: Exclude<'a>) -> Self {
        Self { exclude, ..self }
    }
}
