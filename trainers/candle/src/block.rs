//! Sampled blocks as tensors.

use candle_core::Tensor;
use warpstore::graph;

use crate::{Bridge, Error, Result};

/// The edges of one type in one hop of a [`MiniBatch`](graph::MiniBatch) or a
/// [`TypedBatch`](graph::TypedBatch).
///
/// ```
/// use warpstore::graph::{EdgeList, GraphTable, Hop, HostGraph, Sampling};
/// use warpstore_candle::{Block, Bridge};
///
/// let bridge = Bridge::auto()?;
/// let edges = EdgeList::from_pairs([(10, 20), (10, 30)]);
/// let graph = GraphTable::new(bridge.stream(), &HostGraph::new(&edges)?)?;
/// let batch = graph.mini_batch(bridge.stream(), &[10], &[Hop::new(5)], Sampling::new(0))?;
/// let block = Block::new(&bridge, &batch.blocks[0], 0)?;
/// // A row for each of the batch's nodes: 10, 20 and 30.
/// let features = bridge.tensor(&[9.0_f32, 1.0, 2.0])?.reshape((3, 1))?;
/// assert_eq!(block.mean(&features)?.to_vec2::<f32>()?, [[1.5]]);
/// # Ok::<(), warpstore_candle::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Block {
    /// For each edge, the index of the sampled neighbour, as `u32`.
    pub src: Tensor,
    /// For each edge, the index of the node that it was sampled for. These ascend.
    pub dst: Tensor,
    /// The hop reads the batch's first `src_nodes` nodes.
    pub src_nodes: usize,
    /// It has results for the first `dst_nodes` of them.
    pub dst_nodes: usize,
}

impl Block {
    /// Copies the edges of one type, within the device.
    pub fn new(bridge: &Bridge, block: &graph::Block, edge_type: usize) -> Result<Self> {
        let edges = of_type(&block.edges, edge_type)?;
        Ok(Self {
            src: bridge.tensor(&edges.src)?,
            dst: bridge.tensor(&edges.dst)?,
            src_nodes: block.src_nodes,
            dst_nodes: block.dst_nodes,
        })
    }

    /// As [`new`](Block::new), for a hop with node types. The sources are the batch's nodes of the
    /// edge type's neighbour type, and the destinations those of its node type.
    pub fn typed(bridge: &Bridge, block: &graph::TypedBlock, edge_type: usize) -> Result<Self> {
        let edges = of_type(&block.edges, edge_type)?;
        Ok(Self {
            src: bridge.tensor(&edges.src)?,
            dst: bridge.tensor(&edges.dst)?,
            src_nodes: block.src_nodes[edges.src_type],
            dst_nodes: block.dst_nodes[edges.dst_type],
        })
    }

    /// For each destination, the sum of its neighbours' rows of `features`.
    pub fn sum(&self, features: &Tensor) -> Result<Tensor> {
        let (rows, width) = features.dims2()?;
        // On a GPU, candle meets an index that is out of range by ending the context.
        if rows < self.src_nodes {
            return Err(Error::TooFewRows { expected: self.src_nodes, found: rows });
        }
        let zeros = Tensor::zeros((self.dst_nodes, width), features.dtype(), features.device())?;
        if self.src.elem_count() == 0 {
            return Ok(zeros);
        }
        let messages = features.contiguous()?.index_select(&self.src, 0)?;
        Ok(zeros.index_add(&self.dst, &messages, 0)?)
    }

    /// For each destination, the mean of its neighbours' rows, or zeros if it has none.
    pub fn mean(&self, features: &Tensor) -> Result<Tensor> {
        let sums = self.sum(features)?;
        // Counted in `f32`, because a 16-bit sum of ones stalls at 256 or 2,048.
        let ones = Tensor::ones((self.src_nodes, 1), candle_core::DType::F32, features.device())?;
        let degrees = self.sum(&ones)?.maximum(1.0)?.to_dtype(sums.dtype())?;
        Ok(sums.broadcast_div(&degrees)?)
    }
}

fn of_type<E>(edges: &[E], edge_type: usize) -> Result<&E> {
    edges.get(edge_type).ok_or(Error::EdgeType { found: edge_type, count: edges.len() })
}
