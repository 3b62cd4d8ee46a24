//! Sampled blocks as tensors.

use candle_core::{DType, Tensor};
use warpstore::aggregate::{Aggregator, Reduction};
use warpstore::graph;

use crate::aggregate::aggregate;
use crate::{Bridge, Error, Result, memory};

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
    bridge: Bridge,
}

impl Block {
    /// Copies the edges of one type, within the device.
    pub fn new(bridge: &Bridge, block: &graph::Block, edge_type: usize) -> Result<Self> {
        let edges = edges_of(&block.edges, edge_type)?;
        Ok(Self {
            src: bridge.tensor(&edges.src)?,
            dst: bridge.tensor(&edges.dst)?,
            src_nodes: block.src_nodes,
            dst_nodes: block.dst_nodes,
            bridge: bridge.clone(),
        })
    }

    /// As [`new`](Block::new), for a hop with node types. The sources are the batch's nodes of the
    /// edge type's neighbour type, and the destinations those of its node type.
    pub fn typed(bridge: &Bridge, block: &graph::TypedBlock, edge_type: usize) -> Result<Self> {
        let edges = edges_of(&block.edges, edge_type)?;
        let nodes = |counts: &[usize], found| {
            counts.get(found).copied().ok_or(Error::NodeType { found, count: counts.len() })
        };
        Ok(Self {
            src: bridge.tensor(&edges.src)?,
            dst: bridge.tensor(&edges.dst)?,
            src_nodes: nodes(&block.src_nodes, edges.src_type)?,
            dst_nodes: nodes(&block.dst_nodes, edges.dst_type)?,
            bridge: bridge.clone(),
        })
    }

    /// For each destination, the sum of its neighbours' rows of `features`.
    ///
    /// Rows of `f32`, `bf16` or `f16` are added up in `f32` by warpstore's kernels. Both the result and
    /// the gradient have the same bits on every run. Other types take candle's slower `index_add`.
    ///
    /// It takes the edges that the fields hold now, and waits to check that they are in range.
    pub fn sum(&self, features: &Tensor) -> Result<Tensor> {
        self.reduce(Reduction::Sum, features)
    }

    /// Likewise the mean of its neighbours' rows, or zeros if it has none.
    pub fn mean(&self, features: &Tensor) -> Result<Tensor> {
        self.reduce(Reduction::Mean, features)
    }

    fn reduce(&self, reduction: Reduction, features: &Tensor) -> Result<Tensor> {
        let (rows, width) = features.dims2()?;
        if rows < self.src_nodes {
            return Err(Error::TooFewRows { expected: self.src_nodes, found: rows });
        }
        let (edges, dtype) = (self.aggregator()?, features.dtype());
        if matches!(dtype, DType::F32 | DType::BF16) {
            return aggregate(&self.bridge, edges, reduction, features);
        }
        if dtype == DType::F16 {
            // The kernels stop at the largest `f16`, but a loss scaler looks for infinities.
            let features = features.to_dtype(DType::F32)?;
            return Ok(aggregate(&self.bridge, edges, reduction, &features)?.to_dtype(dtype)?);
        }
        let mut sums = Tensor::zeros((self.dst_nodes, width), dtype, features.device())?;
        if self.src.elem_count() > 0 {
            let messages = features.contiguous()?.index_select(&self.src, 0)?;
            sums = sums.index_add(&self.dst, &messages, 0)?;
        }
        if reduction == Reduction::Sum {
            return Ok(sums);
        }
        let ones = Tensor::ones((rows, 1), DType::F32, features.device())?;
        let degrees = aggregate(&self.bridge, edges, Reduction::Sum, &ones)?;
        Ok(sums.broadcast_div(&degrees.maximum(1.0)?.to_dtype(dtype)?)?)
    }

    /// candle does not tell whether a tensor has changed in place, so this is never kept.
    fn aggregator(&self) -> Result<Aggregator> {
        let Self { bridge, src_nodes, dst_nodes, .. } = self;
        let (src, dst) = (self.indices(&self.src)?, self.indices(&self.dst)?);
        memory::read(bridge.device(), bridge.stream(), &[&src, &dst], |ends| {
            Ok(Aggregator::new(bridge.stream(), (ends[0], *src_nodes), (ends[1], *dst_nodes))?)
        })
    }

    /// `ends` as `u32`. An index that does not fit stays out of range.
    fn indices(&self, ends: &Tensor) -> Result<Tensor> {
        ends.dims1()?;
        match ends.dtype() {
            DType::U8 | DType::U32 => Ok(ends.to_dtype(DType::U32)?),
            DType::I64 => {
                let narrow = |index: i64| u32::try_from(index).unwrap_or(u32::MAX);
                self.bridge.tensor(&Vec::from_iter(ends.to_vec1()?.into_iter().map(narrow)))
            }
            found => Err(Error::DType { expected: DType::U32, found }),
        }
    }
}

fn edges_of<E>(edges: &[E], edge_type: usize) -> Result<&E> {
    edges.get(edge_type).ok_or(Error::EdgeType { found: edge_type, count: edges.len() })
}
