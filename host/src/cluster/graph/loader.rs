//! Loaders on a sharded graph.

use super::table::ShardedGraph;
use crate::graph::{
    Hop, LinkBatch, LinkSeeds, LoaderGraph, Sampler, Sampling, Schema, Seeds, TypedBatch,
};
use crate::{Result, Stream};

impl LoaderGraph for ShardedGraph {}

impl Sampler for ShardedGraph {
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

    fn rank(&self) -> Option<usize> {
        (self.cluster().ranks() > 1).then(|| self.cluster().rank())
    }

    fn any(&self, vote: bool) -> Result<bool> {
        self.rank().map_or(Ok(vote), |_| self.cluster().any(vote))
    }

    fn abandon(&self, reason: &str) {
        if self.rank().is_some() {
            self.cluster().abandon(reason);
        }
    }
}
