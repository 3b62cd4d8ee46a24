//! The loaders for nodes and for links, and their copies of the seeds.

use std::sync::Arc;

use super::graph::{LoaderGraph, Sampler};
use super::settings::Loader;
use crate::error::ensure_len;
use crate::graph::options::{Hop, Sampling};
use crate::graph::sample::{LinkBatch, TypedBatch};
use crate::graph::schema::entry;
use crate::graph::seeds::{Exclude, LinkSeeds, Seeds};
use crate::{Input, Result, Stream};

/// A [`Loader`] whose seeds are nodes of one type.
///
/// ```
/// use std::sync::Arc;
/// use warpstore::Device;
/// use warpstore::graph::{EdgeList, GraphTable, Hop, HostGraph, NodeLoader, Sampling, Seeds};
///
/// let stream = Device::auto()?.stream()?;
/// let graph = HostGraph::new(&EdgeList::from_pairs([(10, 20), (10, 30), (20, 40)]))?;
/// let table = Arc::new(GraphTable::new(&stream, &graph)?);
/// let seeds = Seeds::new(0, &[10, 20, 30]);
/// let loader = NodeLoader::new(&stream, &table, seeds, &[Hop::new(5)], 2, Sampling::new(1))?;
/// let first = loader.in_order().epoch(0).next().unwrap()?;
/// assert_eq!(first.positions, [0, 1]);
/// assert_eq!(first.sample.nodes.to_vec(&stream)?, [10, 20, 30, 40]);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub type NodeLoader = Loader<TypedBatch>;

/// A [`Loader`] whose seeds are links of one edge type.
///
/// ```
/// use std::sync::Arc;
/// use warpstore::Device;
/// use warpstore::graph::{EdgeList, GraphTable, Hop, HostGraph, LinkLoader, LinkSeeds, Sampling};
///
/// let stream = Device::auto()?.stream()?;
/// let edges = EdgeList::from_pairs([(10, 20), (10, 30), (20, 40)]);
/// let table = Arc::new(GraphTable::new(&stream, &HostGraph::new(&edges)?)?);
/// let links = LinkSeeds::new(0, &edges.nodes, &edges.neighbors).negatives(4);
/// let loader = LinkLoader::new(&stream, &table, links, &[Hop::new(5)], 2, Sampling::new(1))?;
/// for batch in loader.epoch(0) {
///     let batch = batch?;
///     assert_eq!(batch.sample.negatives.neighbors.len(), 4 * batch.positions.len());
/// }
/// # Ok::<(), warpstore::Error>(())
/// ```
pub type LinkLoader = Loader<LinkBatch>;

impl NodeLoader {
    /// A loader of [`typed_batch`](crate::graph::GraphTable::typed_batch)es of `batch_size` of the
    /// seeds, for use on `stream`. It keeps a copy of the seeds in host memory.
    pub fn new(
        stream: &Stream,
        graph: &Arc<impl LoaderGraph>,
        seeds: Seeds<'_>,
        hops: &[Hop],
        batch_size: usize,
        sampling: Sampling,
    ) -> Result<Self> {
        let (Seeds { node_type, ids, cutoffs }, hops) = (seeds, hops.to_vec());
        entry("node type", graph.types().node_types(), node_type)?;
        let (len, ids) = (ids.len(), ids.to_vec(stream)?);
        ensure_len("the list of cut-offs", cutoffs.map_or(len, |all| all.len()), len)?;
        let cutoffs = cutoffs.map(|all| all.to_vec(stream)).transpose()?;
        let draw = move |graph: &dyn Sampler, stream: &Stream, positions: &[usize], sampling| {
            let ids = pick(&ids, positions);
            let cutoffs = cutoffs.as_ref().map(|all| pick(all, positions));
            let cutoffs = cutoffs.as_ref().map(Input::from);
            let seeds = Seeds { node_type, ids: (&ids).into(), cutoffs };
            graph.draw_nodes(stream, seeds, &hops, sampling)
        };
        Self::of_seeds(stream, graph.clone(), (len, Arc::new(draw)), batch_size, sampling)
    }
}

impl LinkLoader {
    /// A loader of [`link_batch`](crate::graph::GraphTable::link_batch)es of `batch_size` of the
    /// links, for use on `stream`. It [checks](crate::graph::GraphTable::check_links) the links, which
    /// among ranks is collective, and keeps a copy of them in host memory.
    pub fn new(
        stream: &Stream,
        graph: &Arc<impl LoaderGraph>,
        links: LinkSeeds<'_>,
        hops: &[Hop],
        batch_size: usize,
        sampling: Sampling,
    ) -> Result<Self> {
        let LinkSeeds { edge_type, nodes, neighbors, edge_ids, times, negatives, exclude } = links;
        graph.accept_links(stream, links)?;
        let (len, hops, exclude) = (nodes.len(), hops.to_vec(), OwnedExclude::new(exclude));
        let ends = [nodes.to_vec(stream)?, neighbors.to_vec(stream)?];
        let edge_ids = edge_ids.map(|all| all.to_vec(stream)).transpose()?;
        let times = times.map(|all| all.to_vec(stream)).transpose()?;
        let draw = move |graph: &dyn Sampler, stream: &Stream, positions: &[usize], sampling| {
            let [nodes, neighbors] = ends.each_ref().map(|all| pick(all, positions));
            let edge_ids = edge_ids.as_ref().map(|all| pick(all, positions));
            let times = times.as_ref().map(|all| pick(all, positions));
            let links = LinkSeeds {
                edge_ids: edge_ids.as_ref().map(Input::from),
                times: times.as_ref().map(Input::from),
                ..LinkSeeds::new(edge_type, &nodes, &neighbors)
            };
            let links = links.negatives(negatives).exclude(exclude.borrowed());
            graph.draw_links(stream, links, &hops, sampling)
        };
        Self::of_seeds(stream, graph.clone(), (len, Arc::new(draw)), batch_size, sampling)
    }
}

enum OwnedExclude {
    Plain(Exclude<'static>),
    ReversesIn(Vec<usize>),
}

impl OwnedExclude {
    fn new(exclude: Exclude<'_>) -> Self {
        match exclude {
            Exclude::LinksAndReverses => Self::Plain(Exclude::LinksAndReverses),
            Exclude::LinksAndReversesIn(types) => Self::ReversesIn(types.to_vec()),
            Exclude::Nothing => Self::Plain(Exclude::Nothing),
        }
    }

    fn borrowed(&self) -> Exclude<'_> {
        match self {
            Self::Plain(exclude) => *exclude,
            Self::ReversesIn(types) => Exclude::LinksAndReversesIn(types),
        }
    }
}

fn pick<T: Copy>(all: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&at| all[at]).collect()
}
