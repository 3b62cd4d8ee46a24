//! Node features on a device.

use warpstore_kernels::graph::column::{Column, Pad};

use super::build::check_offsets;
use super::dictionary::{DeviceDictionary, HostDictionary, locate};
use super::draw::{Adjacent, Request};
use super::neighbors::cells;
use super::work::Work;
use super::{Fanout, MAX_DEGREE, Sampling, Value};
use crate::error::{ensure_at_most, ensure_len};
use crate::{Buffer, Input, Output, Result, Stream};

/// One feature on the host: node `nodes[i]` has `values[offsets[i]..offsets[i + 1]]`.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeFeature<T> {
    /// Distinct ids.
    pub nodes: Vec<u64>,
    /// An ascending offset for each node and one more, from 0 to the number of values.
    pub offsets: Vec<u64>,
    /// The values.
    pub values: Vec<T>,
}

impl<T> Default for NodeFeature<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), offsets: vec![0], values: Vec::new() }
    }
}

impl<T> NodeFeature<T> {
    /// Appends a node and its values.
    pub fn push(&mut self, node: u64, values: impl IntoIterator<Item = T>) {
        self.nodes.push(node);
        self.values.extend(values);
        self.offsets.push(self.values.len() as u64);
    }
}

/// One feature on a device. A node that it does not know has no values.
///
/// ```
/// use warpstore::Device;
/// use warpstore::graph::{FeatureTable, NodeFeature};
///
/// let mut feature = NodeFeature::default();
/// feature.push(70, [0.5_f32, 1.5]);
/// let stream = Device::auto()?.stream()?;
/// let mut rows = [9.0; 4];
/// FeatureTable::new(&stream, &feature)?.gather_dense(&stream, &[3, 70], 2, &mut rows)?;
/// assert_eq!(rows, [0.0, 0.0, 0.5, 1.5]);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub struct FeatureTable<T> {
    dictionary: DeviceDictionary,
    offsets: Buffer<u64>,
    values: Buffer<T>,
    width: usize,
}

/// The values of a call's nodes, on the device.
#[derive(Debug)]
pub struct FeatureRows<T> {
    /// The values, node after node.
    pub values: Buffer<T>,
    /// How many each node has.
    pub counts: Buffer<i32>,
}

impl<T: Value> FeatureTable<T> {
    /// Copies a feature to the stream's device.
    pub fn new(stream: &Stream, feature: &NodeFeature<T>) -> Result<Self> {
        let NodeFeature { nodes, offsets, values } = feature;
        let _span = tracing::info_span!("load_feature", nodes = nodes.len()).entered();
        stream.refuse_capture("loading a feature")?;
        check_offsets(offsets, nodes.len(), values.len())?;
        let width = offsets.windows(2).map(|pair| (pair[1] - pair[0]) as usize).max().unwrap_or(0);
        ensure_at_most("the number of a node's values", width, MAX_DEGREE)?;
        Ok(Self {
            dictionary: DeviceDictionary::new(
                stream,
                &HostDictionary::of_distinct("feature", nodes)?,
            )?,
            offsets: Buffer::from_slice(stream, offsets)?,
            values: Buffer::from_slice(stream, values)?,
            width,
        })
    }

    /// The most values that one node has.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The values of each of `nodes`, without padding. Waits once, for the size of the result.
    pub fn gather<'a>(
        &self,
        stream: &Stream,
        nodes: impl Into<Input<'a, u64>>,
    ) -> Result<FeatureRows<T>> {
        let (nodes, work) = (nodes.into(), &mut Work::new(stream)?);
        let _span = tracing::debug_span!("gather_feature", nodes = nodes.len()).entered();
        let (offsets, values) = self.view(stream)?;
        let rows = Adjacent::plain(offsets, values, self.offsets.len() - 1, self.values.len());
        // SAFETY: the views are for this stream, and there is a vertex for each node.
        let found = unsafe {
            let vertices = Column::of(locate(work, self.dictionary.view(stream)?, nodes)?);
            let request = Request::new(vertices, nodes.len(), Fanout::All, Sampling::new(0));
            rows.collect(work, request, Column::IDENTITY)?
        };
        Ok(FeatureRows { values: found.neighbors, counts: found.counts })
    }

    /// Writes a row of `width` values for each of `nodes`, filled up with zeros. `width` is at
    /// least the [table's](FeatureTable::width), so nothing is cut off.
    pub fn gather_dense<'a>(
        &self,
        stream: &Stream,
        nodes: impl Into<Input<'a, u64>>,
        width: u32,
        rows: impl Into<Output<'a, T>>,
    ) -> Result<()> {
        let (nodes, rows, work) = (nodes.into(), rows.into(), &mut Work::new(stream)?);
        let _span = tracing::debug_span!("gather_feature", nodes = nodes.len()).entered();
        ensure_at_most("the feature's longest row", self.width, width as usize)?;
        let len = cells(nodes.len(), width)?;
        ensure_len("the output", rows.len(), len)?;
        let ((offsets, values), rows) = (self.view(stream)?, rows.stage(stream)?);
        let (to, stored) = (Column::of(rows.ptr), self.offsets.len() as u32 - 1);
        // SAFETY: the views are for this stream, and the output has a row for each node.
        unsafe {
            let rows = Column::of(locate(work, self.dictionary.view(stream)?, nodes)?);
            stream
                .launch(Pad { offsets, values, rows, to, stored, width, cells: len as u32 }, len)?;
        }
        rows.finish(stream).map(drop)
    }

    fn view(&self, stream: &Stream) -> Result<(Column, Column)> {
        Ok((Column::of(self.offsets.read(stream)?), Column::of(self.values.read(stream)?)))
    }
}
