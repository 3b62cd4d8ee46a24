//! Sampled blocks as tensors.

use std::sync::Arc;

use burn::tensor::{DType, Int, Tensor};
use warpstore::aggregate::{Aggregator, Reduction};
use warpstore::{Buffer, graph};

use crate::element::with_row_type;
use crate::{Bridge, Error, Result, backward};

/// The edges of one type in one hop of a [`MiniBatch`](graph::MiniBatch) or a
/// [`TypedBatch`](graph::TypedBatch).
///
/// ```
/// use warpstore::graph::{EdgeList, GraphTable, Hop, HostGraph, Sampling};
/// use warpstore_burn::{Block, Bridge};
///
/// let bridge = Bridge::auto()?;
/// let edges = EdgeList::from_pairs([(10, 20), (10, 30)]);
/// let graph = GraphTable::new(bridge.stream(), &HostGraph::new(&edges)?)?;
/// let batch = graph.mini_batch(bridge.stream(), &[10], &[Hop::new(5)], Sampling::new(0))?;
/// let block = Block::new(&bridge, &batch.blocks[0], 0)?;
/// // A row for each of the batch's nodes: 10, 20 and 30.
/// let features = bridge.tensor(&[9.0_f32, 1.0, 2.0])?.reshape([3, 1]);
/// assert_eq!(block.mean(features)?.into_scalar::<f32>(), 1.5);
/// # Ok::<(), warpstore_burn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Block {
    src: Tensor<1, Int>,
    dst: Tensor<1, Int>,
    bridge: Bridge,
    aggregator: Arc<Aggregator>,
}

impl Block {
    /// Copies the edges of one type, within the device, and checks that they are in range.
    pub fn new(bridge: &Bridge, block: &graph::Block, edge_type: usize) -> Result<Self> {
        let aggregator = Aggregator::of_block(bridge.stream(), block, edge_type)?;
        let edges = &block.edges[edge_type];
        Self::from_parts(bridge, aggregator, &edges.src, &edges.dst)
    }

    /// As [`new`](Block::new), for a hop with node types. The sources are the batch's nodes of the
    /// edge type's neighbour type, and the destinations those of its node type.
    pub fn typed(bridge: &Bridge, block: &graph::TypedBlock, edge_type: usize) -> Result<Self> {
        let aggregator = Aggregator::of_typed_block(bridge.stream(), block, edge_type)?;
        let edges = &block.edges[edge_type];
        Self::from_parts(bridge, aggregator, &edges.src, &edges.dst)
    }

    /// Any edges, in any order. Each end is given as an index for each edge, and the number of nodes.
    /// An index that is out of range is an error. Indices that are not `u32` pass through the host.
    pub fn from_edges(
        bridge: &Bridge,
        (src, src_nodes): (Tensor<1, Int>, usize),
        (dst, dst_nodes): (Tensor<1, Int>, usize),
    ) -> Result<Self> {
        let (src, dst) = (indices(bridge, src)?, indices(bridge, dst)?);
        let aggregator = Aggregator::new(bridge.stream(), (&src, src_nodes), (&dst, dst_nodes))?;
        Self::from_parts(bridge, aggregator, &src, &dst)
    }

    /// For each edge, the index of the sampled neighbour, as `u32`.
    pub fn src(&self) -> Tensor<1, Int> {
        self.src.clone()
    }

    /// For each edge, the index of the node that it was sampled for. In a sampled block these ascend.
    pub fn dst(&self) -> Tensor<1, Int> {
        self.dst.clone()
    }

    /// The hop reads this many of the batch's first nodes.
    pub fn src_nodes(&self) -> usize {
        self.aggregator.src_nodes()
    }

    /// It has results for this many of them.
    pub fn dst_nodes(&self) -> usize {
        self.aggregator.dst_nodes()
    }

    /// For each destination, the sum of its neighbours' rows of `features`, which are `f32`, `bf16`
    /// or `f16`. It is added up in `f32`, and has a gradient.
    pub fn sum(&self, features: Tensor<2>) -> Result<Tensor<2>> {
        self.reduce(Reduction::Sum, features)
    }

    /// As [`sum`](Block::sum), for the mean. A destination without neighbours gets zeros.
    pub fn mean(&self, features: Tensor<2>) -> Result<Tensor<2>> {
        self.reduce(Reduction::Mean, features)
    }

    fn from_parts(
        bridge: &Bridge,
        aggregator: Aggregator,
        src: &Buffer<u32>,
        dst: &Buffer<u32>,
    ) -> Result<Self> {
        aggregator.check(bridge.stream())?;
        Ok(Self {
            src: bridge.tensor(src)?,
            dst: bridge.tensor(dst)?,
            bridge: bridge.clone(),
            aggregator: Arc::new(aggregator),
        })
    }

    fn reduce(&self, reduction: Reduction, features: Tensor<2>) -> Result<Tensor<2>> {
        if features.dtype() == DType::F16 {
            // The kernels stop at the largest `f16`, but a loss scaler looks for infinities.
            return Ok(self.reduce(reduction, features.cast(DType::F32))?.cast(DType::F16));
        }
        let (bridge, edges) = (self.bridge.clone(), self.aggregator.clone());
        let [rows, width] = features.dims();
        if rows < edges.src_nodes() {
            return Err(Error::TooFewRows { expected: edges.src_nodes(), found: rows });
        }
        with_row_type!(features.dtype(), Row => {
            let shape = [edges.dst_nodes(), width];
            let output = bridge.map::<Row, Row, 2>(features.clone(), shape, |stream, input, output| {
                edges.forward::<Row>(stream, reduction, width, input, output)
            })?;
            Ok(backward::record(features, output, move |gradient| {
                bridge.map::<Row, Row, 2>(gradient, [rows, width], |stream, input, output| {
                    edges.backward::<Row>(stream, reduction, width, input, output)
                })
            }))
        })
    }
}

/// `ends` as `u32`. An index that does not fit stays out of range.
fn indices(bridge: &Bridge, ends: Tensor<1, Int>) -> Result<Buffer<u32>> {
    if ends.dims() == [0] {
        return Ok(Buffer::zeroed(bridge.stream(), 0)?);
    }
    if ends.dtype() == DType::U32 {
        return bridge.buffer(ends);
    }
    // Every type of integer converts to `f64`, exactly within the range of `u32`. The cast saturates.
    let narrow = |index: f64| if index < 0.0 { u32::MAX } else { index as u32 };
    let ends = ends.try_into_data().map_err(|error| Error::Burn(error.into()))?;
    Ok(Buffer::from_slice(bridge.stream(), &Vec::from_iter(ends.iter().map(narrow)))?)
}
