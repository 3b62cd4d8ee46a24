//! Features of which every node has equally many.

use std::fmt;

use bytemuck::Pod;

use crate::device::Call;
use crate::error::{ensure_at_most, ensure_len};
use crate::graph::nodes::begin;
use crate::ops::dictionary::{DeviceDictionary, DictionaryView, HostDictionary};
use crate::ops::gather::Matrix;
use crate::ops::limits::batch_len;
use crate::{Buffer, Device, Error, Input, Output, Placement, Result, Stream};

/// A matrix with a row of features or labels for each node. Row `i` belongs to the node with id
/// `i`, unless the ids [are given](DenseFeatures::with_ids). Any other id has a row of zeros.
///
/// Several threads may gather from it at once, each on its own stream.
/// [`MatrixFile`](crate::data::MatrixFile) loads one from a file.
///
/// ```
/// use warpstore::graph::DenseFeatures;
/// use warpstore::{Device, Placement};
///
/// let stream = Device::auto()?.stream()?;
/// let features = DenseFeatures::new(&stream, &[0.5_f32, 1.5, 2.5, 3.5], 2, Placement::Device)?;
/// let rows = features.gather(&stream, &[1, 70, 0])?;
/// assert_eq!(rows.to_vec(&stream)?, [2.5, 3.5, 0.0, 0.0, 0.5, 1.5]);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub struct DenseFeatures<T> {
    /// Absent if the ids are the rows' numbers.
    dictionary: Option<DeviceDictionary>,
    values: Buffer<T>,
    width: usize,
}

impl<T: Pod> DenseFeatures<T> {
    /// A copy of `values`, which are rows of `width`, one after another.
    pub fn new(stream: &Stream, values: &[T], width: usize, placement: Placement) -> Result<Self> {
        let rows = whole_rows(values.len(), width)?;
        Self::with_values(stream, rows, width, |_| Buffer::placed(stream, values, placement))
    }

    /// Rows of zeros, for [`write_rows`](DenseFeatures::write_rows) to fill.
    pub fn zeroed(
        stream: &Stream,
        rows: usize,
        width: usize,
        placement: Placement,
    ) -> Result<Self> {
        Self::with_values(stream, rows, width, |len| Buffer::placed_zeros(stream, len, placement))
    }

    fn with_values(
        stream: &Stream,
        rows: usize,
        width: usize,
        values: impl FnOnce(usize) -> Result<Buffer<T>>,
    ) -> Result<Self> {
        let _span = tracing::info_span!("load_feature", nodes = rows).entered();
        stream.refuse_capture("loading a feature")?;
        batch_len("the number of nodes", rows)?;
        if batch_len("the bytes of a node's row", width.saturating_mul(size_of::<T>()))? == 0 {
            return Err(Error::invalid("width", "a row must have at least one value"));
        }
        Ok(Self { dictionary: None, values: values(rows * width)?, width })
    }

    /// Gives row `i` to the node `ids[i]`. There is an id for each row, and they are distinct.
    pub fn with_ids(self, stream: &Stream, ids: &[u64]) -> Result<Self> {
        self.device().ensure_same(stream.device())?;
        ensure_len("the list of ids", ids.len(), self.rows())?;
        let dictionary = HostDictionary::of_distinct("feature", ids)?;
        Ok(Self { dictionary: Some(DeviceDictionary::new(stream, &dictionary)?), ..self })
    }

    /// Overwrites whole rows, from row number `first` on.
    pub fn write_rows<'a>(
        &mut self,
        stream: &Stream,
        first: usize,
        values: impl Into<Input<'a, T>>,
    ) -> Result<()> {
        let values = values.into();
        let end = first.saturating_add(whole_rows(values.len(), self.width)?);
        ensure_at_most("the end of the rows", end, self.rows())?;
        stream.refuse_capture("loading a feature")?;
        self.values.slice_mut(first * self.width..end * self.width)?.copy_from(stream, values)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.values.len() / self.width
    }

    /// The values in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The device whose streams can gather.
    pub fn device(&self) -> &Device {
        self.values.device()
    }

    /// The device memory held. Rows that are placed on the host do not count.
    pub fn bytes(&self) -> usize {
        self.values.device_bytes() + self.dictionary.as_ref().map_or(0, DeviceDictionary::bytes)
    }

    /// The rows of `nodes`, one after another. It does not wait.
    pub fn gather<'a>(
        &self,
        stream: &Stream,
        nodes: impl Into<Input<'a, u64>>,
    ) -> Result<Buffer<T>> {
        let (nodes, call) = (nodes.into(), begin(stream)?);
        let mut rows = Buffer::uninit(stream, self.result_len(nodes)?)?;
        self.write(call, nodes, (&mut rows).into()).map(|()| rows)
    }

    /// As [`gather`](DenseFeatures::gather), into `rows`. It waits only if that is a host slice.
    pub fn gather_into<'a>(
        &self,
        stream: &Stream,
        nodes: impl Into<Input<'a, u64>>,
        rows: impl Into<Output<'a, T>>,
    ) -> Result<()> {
        let (nodes, rows) = (nodes.into(), rows.into());
        ensure_len("the output", rows.len(), self.result_len(nodes)?)?;
        self.write(begin(stream)?, nodes, rows)
    }

    fn result_len(&self, nodes: Input<u64>) -> Result<usize> {
        batch_len("the number of nodes", nodes.len()).map(|_| nodes.len() * self.width)
    }

    fn write<'a>(&self, call: Call<'a>, nodes: Input<u64>, rows: Output<'a, T>) -> Result<()> {
        let _span = tracing::debug_span!("gather_feature", nodes = nodes.len()).entered();
        let dictionary = match &self.dictionary {
            Some(own) => own.view(&call)?,
            None => DictionaryView::dense(self.rows())?,
        };
        let matrix = Matrix { dictionary, values: self.values.span(&call)?, width: self.width };
        matrix.gather(&call, call.input(nodes)?, self.width, call.output(rows)?)?;
        call.finish().map(drop)
    }
}

/// The rows that `len` values fill.
fn whole_rows(len: usize, width: usize) -> Result<usize> {
    if !len.is_multiple_of(width) {
        return Err(Error::invalid("width", format!("{len} values are not whole rows of {width}")));
    }
    Ok(len / width.max(1))
}

impl<T> fmt::Debug for DenseFeatures<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DenseFeatures(rows of {} in {:?})", self.width, self.values)
    }
}
