//! Sampled blocks as tensors.

use std::sync::Arc;

use candle_core::{DType, Tensor, TensorId};
use warpstore::aggregate::{Aggregator, Reduction};
use warpstore::{Buffer, graph};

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
    aggregator: Arc<Aggregator>,
    /// The tensors that have the aggregator's edges.
    ends: [TensorId; 2],
}

impl Block {
    /// Copies the edges of one type, within the device.
    pub fn new(bridge: &Bridge, block: &graph::Block, edge_type: usize) -> Result<Self> {
        let edges = of_type(&block.edges, edge_type)?;
        Self::with(
            bridge,
            [&edges.src, &edges.dst],
            Aggregator::of_block(bridge.stream(), block, edge_type)?,
        )
    }

    /// As [`new`](Block::new), for a hop with node types. The sources are the batch's nodes of the
    /// edge type's neighbour type, and the destinations those of its node type.
    pub fn typed(bridge: &Bridge, block: &graph::TypedBlock, edge_type: usize) -> Result<Self> {
        let edges = of_type(&block.edges, edge_type)?;
        let aggregator = Aggregator::of_typed_block(bridge.stream(), block, edge_type)?;
        Self::with(bridge, [&edges.src, &edges.dst], aggregator)
    }

    fn with(
        bridge: &Bridge,
        [src, dst]: [&Buffer<u32>; 2],
        aggregator: Aggregator,
    ) -> Result<Self> {
        // A sampler's edges are in range, so a GPU is not waited for.
        if bridge.device().is_cpu() {
            aggregator.check(bridge.stream())?;
        }
        let (src, dst) = (bridge.tensor(src)?, bridge.tensor(dst)?);
        Ok(Self {
            ends: [src.id(), dst.id()],
            src,
            dst,
            src_nodes: aggregator.src_nodes(),
            dst_nodes: aggregator.dst_nodes(),
            bridge: bridge.clone(),
            aggregator: Arc::new(aggregator),
        })
    }

    /// For each destination, the sum of its neighbours' rows of `features`.
    ///
    /// Rows of `f32`, `bf16` or `f16` are added up in `f32` by warpstore's kernels. Both the result and
    /// the gradient have the same bits on every run. Other types take candle's slower `index_add`.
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
        if matches!(dtype, DType::F32 | DType::BF16 | DType::F16) {
            return aggregate(&self.bridge, edges, reduction, features);
        }
        let mut sums = Tensor::zeros((self.dst_nodes, width), dtype, features.device())?;
        if self.src.elem_count() > 0 {
            let messages = features.contiguous()?.index_select(&self.src, 0)?;
            sums = sums.index_add(&self.dst, &messages, 0)?;
        }
        if reduction == Reduction::Sum {
            return Ok(sums);
        }
        let degrees = self.sum(&Tensor::ones((rows, 1), DType::F32, features.device())?)?;
        Ok(sums.broadcast_div(&degrees.maximum(1.0)?.to_dtype(dtype)?)?)
    }

    /// The edges that the public fields hold now.
    fn aggregator(&self) -> Result<Arc<Aggregator>> {
        let Self { bridge, aggregator, src, dst, src_nodes, dst_nodes, ends } = self;
        let nodes = [aggregator.src_nodes(), aggregator.dst_nodes()];
        if *ends == [src.id(), dst.id()] && nodes == [*src_nodes, *dst_nodes] {
            return Ok(aggregator.clone());
        }
        let (src, dst) = (src.to_dtype(DType::U32)?, dst.to_dtype(DType::U32)?);
        memory::read(bridge.device(), bridge.stream(), &[&src, &dst], |ends| {
            Ok(Aggregator::new(bridge.stream(), (ends[0], *src_nodes), (ends[1], *dst_nodes))?
                .into())
        })
    }
}

fn of_type<E>(edges: &[E], edge_type: usize) -> Result<&E> {
    edges.get(edge_type).ok_or(Error::EdgeType { found: edge_type, count: edges.len() })
}
