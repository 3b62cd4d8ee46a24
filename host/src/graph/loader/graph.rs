//! What a loader needs of a graph.

use crate::graph::options::{Hop, Sampling};
use crate::graph::sample::{LinkBatch, TypedBatch};
use crate::graph::schema::Schema;
use crate::graph::seeds::{LinkSeeds, Seeds};
use crate::graph::table::GraphTable;
use crate::{Result, Stream};

/// A graph that a [`Loader`](super::Loader) can sample: a [`GraphTable`] or a
/// [`ShardedGraph`](crate::cluster::ShardedGraph). It is sealed.
pub trait LoaderGraph: Sampler {}

/// The methods of a [`LoaderGraph`]. The defaults are those of a single process.
pub trait Sampler: Send + Sync + 'static {
    fn types(&self) -> &Schema;

    fn draw_nodes(
        &self,
        stream: &Stream,
        seeds: Seeds<'_>,
        hops: &[Hop],
        sampling: Sampling,
    ) -> Result<TypedBatch>;

    fn draw_links(
        &self,
        stream: &Stream,
        links: LinkSeeds<'_>,
        hops: &[Hop],
        sampling: Sampling,
    ) -> Result<LinkBatch>;

    fn accept_links(&self, stream: &Stream, links: LinkSeeds<'_>) -> Result<()>;

    /// This process's rank, if there are several and the calls are therefore collective.
    fn rank(&self) -> Option<usize> {
        None
    }

    /// Whether any rank votes true.
    fn any(&self, vote: bool) -> Result<bool> {
        Ok(vote)
    }

    /// Makes the next call of the other ranks fail.
    fn abandon(&self, _reason: &str) {}
}

impl LoaderGraph for GraphTable {}

impl Sampler for GraphTable {
    fn types(&self) -> &Schema {
        self.schema()
    }

    fn draw_nodes(
        &self,
        stream: &Stream,
        seeds: Seeds<'_>,
        hops: &[Hop],
        sampling: Sampling,
    ) -> Result<TypedBatch> {
        self.typed_batch(stream, &[seeds], hops, sampling)
    }

    fn draw_links(
        &self,
        stream: &Stream,
        links: LinkSeeds<'_>,
        hops: &[Hop],
        sampling: Sampling,
    ) -> Result<LinkBatch> {
        self.link_batch(stream, links, hops, sampling)
    }

    fn accept_links(&self, stream: &Stream, links: LinkSeeds<'_>) -> Result<()> {
        self.check_links(stream, links)
    }
}
