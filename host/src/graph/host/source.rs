//! The forms in which a graph's edges are given.

/// Edges in any order: `neighbors[i]` is a neighbour of `nodes[i]`. Every endpoint becomes a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EdgeList {
    /// The node of each edge.
    pub nodes: Vec<u64>,
    /// Its neighbour.
    pub neighbors: Vec<u64>,
    /// Its weight, finite and not negative.
    pub weights: Option<Vec<f32>>,
    /// Its id, which sampling can return.
    pub edge_ids: Option<Vec<u64>>,
}

impl EdgeList {
    /// The edges `(node, neighbour)`, without weights or ids.
    pub fn from_pairs(pairs: impl IntoIterator<Item = (u64, u64)>) -> Self {
        let (nodes, neighbors) = pairs.into_iter().unzip();
        Self { nodes, neighbors, weights: None, edge_ids: None }
    }
}

/// Compressed rows: the neighbours of node number `i` are `neighbors[offsets[i]..offsets[i + 1]]`.
///
/// The arrays of a CSC matrix fit as they are, and make a node's in-neighbours its neighbours.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Csr {
    /// The distinct id of each node. Without these the ids count up from 0.
    pub nodes: Option<Vec<u64>>,
    /// An ascending offset for each node and one more, from 0 to the number of edges.
    pub offsets: Vec<u64>,
    /// The neighbour of each edge. It may be any id.
    pub neighbors: Vec<u64>,
    /// The weight of each edge, finite and not negative.
    pub weights: Option<Vec<f32>>,
    /// The id of each edge.
    pub edge_ids: Option<Vec<u64>>,
}

/// Part of a graph as Paddle's CPU tables hand it over. A node may be in any one shard.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shard {
    /// The nodes, in any order.
    pub nodes: Vec<ShardNode>,
    /// The neighbour of each edge. It may be any id.
    pub neighbors: Vec<u64>,
    /// The weight of each edge, finite and not negative.
    pub weights: Option<Vec<f32>>,
    /// The id of each edge.
    pub edge_ids: Option<Vec<u64>>,
}

/// A node of a [`Shard`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShardNode {
    /// Its id.
    pub id: u64,
    /// Its first edge in the shard's arrays.
    pub offset: u64,
    /// The number of its edges.
    pub degree: u64,
}

/// The edges of one type. A reference to any of the three forms converts to it.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// An edge list.
    List(&'a EdgeList),
    /// Compressed rows.
    Csr(&'a Csr),
    /// Shards, any of which may be empty.
    Shards(&'a [Shard]),
}

impl<'a> From<&'a EdgeList> for Source<'a> {
    fn from(list: &'a EdgeList) -> Self {
        Self::List(list)
    }
}

impl<'a> From<&'a Csr> for Source<'a> {
    fn from(csr: &'a Csr) -> Self {
        Self::Csr(csr)
    }
}

impl<'a> From<&'a [Shard]> for Source<'a> {
    fn from(shards: &'a [Shard]) -> Self {
        Self::Shards(shards)
    }
}
