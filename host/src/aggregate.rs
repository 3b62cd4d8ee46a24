//! Sums and means of dense rows over a graph's edges, and their gradients. See [`Aggregator`].

use std::fmt;
use std::sync::OnceLock;

use crate::device::{Call, FaultLog};
use crate::embedding::Element;
use crate::error::ensure_len;
use crate::graph::nodes::begin;
use crate::graph::{Block, TypedBlock};
use crate::ops::aggregate::{EdgeBags, Ends, Rule};
use crate::{Error, Input, Output, Result, Stream};

/// What a destination gets of its neighbours' rows. Without neighbours it gets zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their sum over the number of the destination's edges.
    Mean,
}

/// Edges from source nodes to destination nodes, along which rows are added up: the step of a graph
/// network that gathers the neighbours.
///
/// It has its own copy of the edges, and serves any number of matrices. A row of a result depends only
/// on its node's edges and their order, so every run gives the same bits. Sums are worked out in `f32`.
///
/// ```
/// use warpstore::aggregate::{Aggregator, Reduction};
///
/// let stream = warpstore::Device::auto()?.stream()?;
/// // Destination 0 has the sources 1 and 2, and destination 1 has source 2.
/// let edges = Aggregator::new(&stream, (&[1, 2, 2], 3), (&[0, 0, 1], 2))?;
/// let (mut means, mut gradients) = ([0.0_f32; 2], [0.0_f32; 3]);
/// edges.forward(&stream, Reduction::Mean, 1, &[9.0, 1.0, 2.0], &mut means)?;
/// edges.backward(&stream, Reduction::Mean, 1, &[1.0, 1.0], &mut gradients)?;
/// assert_eq!((means, gradients), ([1.5, 2.0], [0.0, 0.5, 1.5]));
/// # Ok::<(), warpstore::Error>(())
/// ```
pub struct Aggregator {
    by_destination: EdgeBags,
    /// Made by the first backward pass, which a model's first layer may never have.
    by_source: OnceLock<EdgeBags>,
    faults: FaultLog,
}

impl Aggregator {
    /// Any edges, in any order. Each end is given as an index for each edge, and the number of nodes.
    /// It waits, and an index that is out of range is an error.
    pub fn new<'a>(
        stream: &Stream,
        (src, src_nodes): (impl Into<Input<'a, u32>>, usize),
        (dst, dst_nodes): (impl Into<Input<'a, u32>>, usize),
    ) -> Result<Self> {
        let edges = Self::group(stream, (src.into(), src_nodes), (dst.into(), dst_nodes))?;
        edges.check(stream).map(|()| edges)
    }

    /// The edges of one type in a sampled hop. It does not wait. If you have changed the block, call
    /// [`check`](Aggregator::check).
    pub fn of_block<T>(stream: &Stream, block: &Block<T>, edge_type: usize) -> Result<Self> {
        let edges = of_type(&block.edges, "edge type", edge_type)?;
        let (src, dst) = ((&edges.src).into(), (&edges.dst).into());
        Self::group(stream, (src, block.src_nodes), (dst, block.dst_nodes))
    }

    /// Likewise for a hop with node types. The sources are the batch's nodes of the edge type's
    /// neighbour type, and the destinations those of its node type.
    pub fn of_typed_block<T>(
        stream: &Stream,
        block: &TypedBlock<T>,
        edge_type: usize,
    ) -> Result<Self> {
        let edges = of_type(&block.edges, "edge type", edge_type)?;
        let src = ((&edges.src).into(), *of_type(&block.src_nodes, "node type", edges.src_type)?);
        let dst = ((&edges.dst).into(), *of_type(&block.dst_nodes, "node type", edges.dst_type)?);
        Self::group(stream, src, dst)
    }

    fn group(stream: &Stream, src: (Input<u32>, usize), dst: (Input<u32>, usize)) -> Result<Self> {
        let _span = tracing::debug_span!("group_edges", edges = src.0.len()).entered();
        let (call, faults) = (begin(stream)?, FaultLog::new(stream)?);
        let src = Ends { indices: call.input(src.0)?, nodes: src.1 };
        let dst = Ends { indices: call.input(dst.0)?, nodes: dst.1 };
        let by_destination = EdgeBags::new(&call, (dst, src), &faults)?;
        Ok(Self { by_destination, by_source: OnceLock::new(), faults })
    }

    /// Waits, and reports once the edges of a block that are out of range. With such
    /// edges the results have no meaning. A sampler never makes them.
    pub fn check(&self, stream: &Stream) -> Result<()> {
        self.faults.check(stream)
    }

    /// The number of sources.
    pub fn src_nodes(&self) -> usize {
        self.by_destination.others()
    }

    /// The number of destinations.
    pub fn dst_nodes(&self) -> usize {
        self.by_destination.owners()
    }

    /// Writes a row of `width` for each destination. `rows` starts with a row for each source, and may
    /// have more. It waits only if the output is a host slice.
    pub fn forward<'a, T: Element>(
        &self,
        stream: &Stream,
        reduction: Reduction,
        width: usize,
        rows: impl Into<Input<'a, T>>,
        output: impl Into<Output<'a, T>>,
    ) -> Result<()> {
        let _span = tracing::debug_span!("aggregate", edges = self.by_destination.len()).entered();
        let (rows, output) = (rows.into(), output.into());
        let used = self.source_elements("the input", rows.len(), width)?;
        ensure_len("the output", output.len(), self.dst_nodes().saturating_mul(width))?;
        let rule = if reduction == Reduction::Mean { Rule::Mean } else { Rule::Sum };
        let call = begin(stream)?;
        let (rows, output) = (call.input(rows)?.slice(0..used), call.output(output)?);
        self.by_destination.pool(&call, (rule, T::PRECISION.format(), width), rows, output)?;
        call.finish().map(drop)
    }

    /// Writes the gradient of the rows of a [`forward`](Aggregator::forward), given that of its output.
    /// Rows after those of the sources get zeros. It waits only if the output is a host slice.
    pub fn backward<'a, T: Element>(
        &self,
        stream: &Stream,
        reduction: Reduction,
        width: usize,
        gradients: impl Into<Input<'a, T>>,
        output: impl Into<Output<'a, T>>,
    ) -> Result<()> {
        let edges = self.by_destination.len();
        let _span = tracing::debug_span!("aggregate_backward", edges).entered();
        let (gradients, output) = (gradients.into(), output.into());
        ensure_len("the gradient", gradients.len(), self.dst_nodes().saturating_mul(width))?;
        let used = self.source_elements("the output", output.len(), width)?;
        let rule = if reduction == Reduction::Mean { Rule::Shares } else { Rule::Sum };
        let call = begin(stream)?;
        let (gradients, mut rest) = (call.input(gradients)?, call.output(output)?);
        let how = (rule, T::PRECISION.format(), width);
        self.by_source(&call)?.pool(&call, how, gradients, rest.take(used))?;
        call.fill(rest, 0)?;
        call.finish().map(drop)
    }

    fn by_source(&self, call: &Call) -> Result<&EdgeBags> {
        if let Some(bags) = self.by_source.get() {
            return Ok(bags);
        }
        let bags = self.by_destination.reversed(call)?;
        Ok(self.by_source.get_or_init(|| bags))
    }

    /// The elements that the sources' rows take of a matrix of `len`.
    fn source_elements(&self, what: &'static str, len: usize, width: usize) -> Result<usize> {
        if !len.is_multiple_of(width) {
            let reason = format!("{what} has {len} values, which are not whole rows of {width}");
            return Err(Error::invalid("width", reason));
        }
        let used = self.src_nodes().saturating_mul(width);
        ensure_len(what, len.min(used), used).map(|()| used)
    }
}

fn of_type<'a, T>(list: &'a [T], what: &'static str, number: usize) -> Result<&'a T> {
    let reason = || format!("it is {number}, but the block has {}", list.len());
    list.get(number).ok_or_else(|| Error::invalid(what, reason()))
}

impl fmt::Debug for Aggregator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (edges, src, dst) = (self.by_destination.len(), self.src_nodes(), self.dst_nodes());
        write!(f, "Aggregator({edges} edges from {src} nodes to {dst})")
    }
}
