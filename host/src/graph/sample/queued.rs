//! A batch whose work is queued, and whose sizes only the device knows yet.

use bytemuck::Pod;

use super::results::{TypedBatch, TypedBlock, TypedEdges};
use crate::{Buffer, Result, Stream};

/// Its buffers are as long as their bounds.
pub(super) struct Queued<T> {
    pub nodes: Buffer<T>,
    pub cutoffs: Option<Buffer<i64>>,
    pub index: Vec<Buffer<u32>>,
    /// Whether each node type has seeds.
    pub has_seeds: Vec<bool>,
    /// For each hop and edge type.
    pub samples: Vec<Vec<Sample<T>>>,
    /// The number of distinct seeds of each type that has any. Then, for each drawn sample, that of its
    /// edges and the new number of nodes of its neighbours' type.
    pub counts: Buffer<u32>,
}

pub(super) struct Sample<T> {
    pub edges: TypedEdges<T>,
    /// False if the bounds allow no edge, so that nothing was launched or counted.
    pub is_drawn: bool,
}

impl<T: Pod> Queued<T> {
    /// Waits for the counts, and cuts each buffer to its own.
    pub fn wait(self, stream: &Stream) -> Result<TypedBatch<T>> {
        let Self { mut nodes, mut cutoffs, index, has_seeds, samples, counts } = self;
        let mut counts = counts.to_vec(stream)?.into_iter();
        let mut next_count = || counts.next().expect("each was written") as usize;
        let mut so_far =
            Vec::from_iter(has_seeds.iter().map(|&has| if has { next_count() } else { 0 }));
        let mut blocks = Vec::new();
        for samples in samples {
            let (dst_nodes, mut all) = (so_far.clone(), Vec::new());
            for Sample { mut edges, is_drawn } in samples {
                if is_drawn {
                    let len = next_count();
                    edges.src.truncate(len);
                    edges.dst.truncate(len);
                    edges.edge_ids.iter_mut().for_each(|ids| ids.truncate(len));
                    edges.times.iter_mut().for_each(|times| times.truncate(len));
                    so_far[edges.src_type] = next_count();
                }
                all.push(edges);
            }
            blocks.push(TypedBlock { dst_nodes, src_nodes: so_far.clone(), edges: all });
        }
        nodes.truncate(so_far.iter().sum());
        cutoffs.iter_mut().for_each(|cutoffs| cutoffs.truncate(nodes.len()));
        Ok(TypedBatch { nodes, node_counts: so_far, cutoffs, index, blocks })
    }
}
