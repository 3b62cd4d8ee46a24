//! One batch of a loader, and gathering its rows.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use crate::device::{BufferList, OwnsBuffers};
use crate::graph::features::DenseFeatures;
use crate::graph::options::Sampling;
use crate::graph::sample::{LinkBatch, LinkIndex, TypedBatch, TypedEdges};
use crate::{Buffer, Error, Input, Result, Stream};

/// One batch of an [`Epoch`](super::Epoch). Its buffers are ready in the order of the stream that the
/// loader was made with.
pub struct Loaded<B> {
    /// The [`TypedBatch`] or the [`LinkBatch`].
    pub sample: B,
    /// For each of the batch's seeds or links, its position in the list that the loader was given.
    pub positions: Vec<usize>,
    /// What it was drawn with: the loader's options, and a random seed of its own.
    pub sampling: Sampling,
    pub(super) rows: Vec<(Gather, Box<dyn AnyRows>)>,
}

impl<B> Loaded<B> {
    /// A row of `features` for each of the batch's nodes of one type, in their order. The loader must
    /// have been told to [`gather`](super::Loader::gather) them.
    pub fn rows<T: Pod>(
        &self,
        node_type: usize,
        features: &DenseFeatures<T>,
    ) -> Result<&Buffer<T>> {
        let found = self.rows.iter().find(|(own, _)| {
            own.node_type == node_type && std::ptr::addr_eq(&*own.features, features)
        });
        found.and_then(|(_, rows)| (&**rows as &dyn Any).downcast_ref()).ok_or_else(|| {
            let reason = format!("the loader does not gather these for node type {node_type}");
            Error::invalid("features", reason)
        })
    }
}

impl<B: fmt::Debug> fmt::Debug for Loaded<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Loaded");
        fields.field("sample", &self.sample).field("positions", &self.positions);
        fields.finish_non_exhaustive()
    }
}

/// Features to gather for the nodes of one type.
#[derive(Clone)]
pub(super) struct Gather {
    pub node_type: usize,
    pub features: Arc<dyn AnyFeatures>,
}

impl Gather {
    pub fn run(&self, stream: &Stream, batch: &TypedBatch) -> Result<(Self, Box<dyn AnyRows>)> {
        Ok((self.clone(), self.features.rows_of(stream, batch.nodes_of(self.node_type)?)?))
    }
}

/// [`DenseFeatures`] of any element type.
pub(super) trait AnyFeatures: Send + Sync {
    fn rows_of(&self, stream: &Stream, nodes: Input<'_, u64>) -> Result<Box<dyn AnyRows>>;
}

impl<T: Pod + Send + Sync> AnyFeatures for DenseFeatures<T> {
    fn rows_of(&self, stream: &Stream, nodes: Input<'_, u64>) -> Result<Box<dyn AnyRows>> {
        Ok(Box::new(self.gather(stream, nodes)?))
    }
}

/// A [`Buffer`] of any element type.
pub(super) trait AnyRows: OwnsBuffers + Any + Send + Sync {}

impl<T: Pod + Send + Sync> AnyRows for Buffer<T> {}

/// What a loader samples.
pub trait Sample: OwnsBuffers + Send + 'static {
    fn neighborhood(&self) -> &TypedBatch;
}

impl Sample for TypedBatch {
    fn neighborhood(&self) -> &TypedBatch {
        self
    }
}

impl Sample for LinkBatch {
    fn neighborhood(&self) -> &TypedBatch {
        &self.batch
    }
}

impl<B: OwnsBuffers> OwnsBuffers for Loaded<B> {
    fn list_buffers(&mut self, list: &mut BufferList) {
        self.sample.list_buffers(list);
        self.rows.iter_mut().for_each(|(_, rows)| rows.list_buffers(list));
    }
}

impl OwnsBuffers for TypedBatch {
    fn list_buffers(&mut self, list: &mut BufferList) {
        let Self { nodes, node_counts: _, cutoffs, index, blocks } = self;
        nodes.list_buffers(list);
        cutoffs.iter_mut().for_each(|own| own.list_buffers(list));
        index.iter_mut().for_each(|own| own.list_buffers(list));
        for edges in blocks.iter_mut().flat_map(|block| &mut block.edges) {
            let TypedEdges { src_type: _, dst_type: _, src, dst, edge_ids, times } = edges;
            [src, dst].into_iter().for_each(|own| own.list_buffers(list));
            edge_ids.iter_mut().for_each(|own| own.list_buffers(list));
            times.iter_mut().for_each(|own| own.list_buffers(list));
        }
    }
}

impl OwnsBuffers for LinkBatch {
    fn list_buffers(&mut self, list: &mut BufferList) {
        let Self { batch, positives, negatives } = self;
        batch.list_buffers(list);
        for LinkIndex { nodes, neighbors } in [positives, negatives] {
            [nodes, neighbors].into_iter().for_each(|own| own.list_buffers(list));
        }
    }
}
