//! Features of which each node has its own number.

use crate::error::{ensure_at_most, ensure_len};
use crate::graph::id::Value;
use crate::graph::nodes::begin;
use crate::graph::options::{Fanout, Sampling};
use crate::graph::sample::draw_all;
use crate::ops::dictionary::{DeviceDictionary, HostDictionary};
use crate::ops::gather::Matrix;
use crate::ops::limits::matrix_len;
use crate::ops::ragged::RaggedRows;
use crate::ops::sample::{EdgeView, Frontier, HopPlan};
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
    rows: RaggedRows<T>,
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
        let rows = RaggedRows::new(stream, nodes.len(), offsets, values)?;
        let dictionary = HostDictionary::of_distinct("feature", nodes)?;
        Ok(Self { dictionary: DeviceDictionary::new(stream, &dictionary)?, rows })
    }

    /// The most values that one node has.
    pub fn width(&self) -> usize {
        self.rows.width()
    }

    /// The values of each of `nodes`, without padding. Waits once, for the size of the result.
    pub fn gather<'a>(
        &self,
        stream: &Stream,
        nodes: impl Into<Input<'a, u64>>,
    ) -> Result<FeatureRows<T>> {
        let (nodes, call) = (nodes.into(), &begin(stream)?);
        let _span = tracing::debug_span!("gather_feature", nodes = nodes.len()).entered();
        let (offsets, values) = self.rows.spans(call)?;
        let frontier = Frontier::locate(call, self.dictionary.view(call)?, nodes)?;
        // A node's values are taken as all its neighbours would be.
        let (edges, request) =
            (EdgeView::unchecked(offsets, values)?, Sampling::new(0).request(0, 0, Fanout::All));
        let plan = HopPlan::new(edges, request, frontier)?;
        let found = draw_all(call, plan, None)?;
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
        let (nodes, rows, call) = (nodes.into(), rows.into(), begin(stream)?);
        let _span = tracing::debug_span!("gather_feature", nodes = nodes.len()).entered();
        ensure_at_most("the feature's longest row", self.width(), width as usize)?;
        ensure_len("the output", rows.len(), matrix_len(nodes.len(), width)?)?;
        let (dictionary, nodes) = (self.dictionary.view(&call)?, call.input(nodes)?);
        let (_, values) = self.rows.spans(&call)?;
        let has_equal_rows = values.len() == dictionary.len() * self.width();
        if has_equal_rows {
            let matrix = Matrix { dictionary, values, width: self.width() };
            matrix.gather(&call, nodes, width as usize, call.output(rows)?)?;
        } else {
            let vertices = dictionary.locate(&call, nodes)?;
            self.rows.pad(&call, vertices.as_span(), width, call.output(rows)?)?;
        }
        call.finish().map(drop)
    }
}
