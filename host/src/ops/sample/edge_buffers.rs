//! The arrays of some rows of an edge type, in one place that a device can read.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use bytemuck::Pod;

use super::derived::{neighbor_totals, running_totals, sort_rows};
use super::host_edges::EdgeColumns;
use crate::device::lock;
use crate::{Buffer, Placement, Result, Stream};

pub(super) struct EdgeBuffers {
    /// Always on the device.
    pub offsets: Buffer<u64>,
    pub neighbors: Buffer<u32>,
    pub weights: Option<Buffer<f32>>,
    pub sums: Option<Buffer<u64>>,
    pub edge_ids: Option<Buffer<u64>>,
    pub times: Option<Buffer<i64>>,
    sorted: Lazy<Buffer<u32>>,
    neighbor_sums: Lazy<Buffer<u64>>,
    placement: Placement,
}

/// A value that is made by the first call that needs it and does not fail.
pub(super) struct Lazy<T> {
    value: OnceLock<T>,
    making: Mutex<()>,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), making: Mutex::new(()) }
    }
}

impl<T> Lazy<T> {
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    pub fn get_or_make(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        let _making = lock(&self.making);
        match self.value.get() {
            Some(value) => Ok(value),
            None => make().map(|value| self.value.get_or_init(|| value)),
        }
    }
}

impl EdgeBuffers {
    /// Copies a range of valid edges that starts and ends with a row. The other rows are empty.
    pub fn new(
        stream: &Stream,
        columns: &EdgeColumns,
        edges: Range<usize>,
        placement: Placement,
    ) -> Result<Self> {
        fn copy<T: Pod>(
            (stream, edges, placement): &(&Stream, Range<usize>, Placement),
            values: &Option<Vec<T>>,
        ) -> Result<Option<Buffer<T>>> {
            let place = |all: &Vec<T>| Buffer::placed(stream, &all[edges.clone()], *placement);
            values.as_ref().map(place).transpose()
        }
        let (start, end, to) =
            (edges.start as u64, edges.end as u64, &(stream, edges.clone(), placement));
        let offsets =
            Vec::from_iter(columns.offsets.iter().map(|&own| own.clamp(start, end) - start));
        let sums = (columns.weights.as_ref()).map(|all| {
            Buffer::placed(stream, &running_totals(&offsets, &all[edges.clone()]), placement)
        });
        Ok(Self {
            offsets: Buffer::from_slice(stream, &offsets)?,
            neighbors: Buffer::placed(stream, &columns.neighbors[edges], placement)?,
            weights: copy(to, &columns.weights)?,
            sums: sums.transpose()?,
            edge_ids: copy(to, &columns.edge_ids)?,
            times: copy(to, &columns.times)?,
            sorted: Lazy::default(),
            neighbor_sums: Lazy::default(),
            placement,
        })
    }

    /// What one edge of these columns takes, before any negative samples.
    pub fn bytes_for_an_edge(columns: &EdgeColumns) -> usize {
        let optional = [
            (columns.weights.is_some(), 12),
            (columns.edge_ids.is_some(), 8),
            (columns.times.is_some(), 8),
        ];
        4 + optional.iter().map(|&(is_given, bytes)| usize::from(is_given) * bytes).sum::<usize>()
    }

    /// Each row's distinct neighbours in ascending order. The first call sorts them on the host.
    pub fn sorted(&self, stream: &Stream) -> Result<&Buffer<u32>> {
        self.sorted.get_or_make(|| {
            let _span =
                tracing::info_span!("sort_neighbors", edges = self.neighbors.len()).entered();
            let mut neighbors = self.neighbors.to_vec(stream)?;
            sort_rows(&self.offsets.to_vec(stream)?, &mut neighbors);
            Buffer::placed(stream, &neighbors, self.placement)
        })
    }

    /// The running totals of the sorted neighbours' weights. Every call must pass the same `totals` of
    /// those weights.
    pub fn neighbor_sums(&self, stream: &Stream, totals: &Buffer<u64>) -> Result<&Buffer<u64>> {
        self.neighbor_sums.get_or_make(|| {
            let (offsets, sorted) =
                (self.offsets.to_vec(stream)?, self.sorted(stream)?.to_vec(stream)?);
            Buffer::placed(
                stream,
                &neighbor_totals(&offsets, &sorted, &totals.to_vec(stream)?),
                self.placement,
            )
        })
    }

    pub fn to_host(&self, stream: &Stream) -> Result<EdgeColumns> {
        Ok(EdgeColumns {
            offsets: self.offsets.to_vec(stream)?,
            neighbors: self.neighbors.to_vec(stream)?,
            weights: self.weights.as_ref().map(|all| all.to_vec(stream)).transpose()?,
            edge_ids: self.edge_ids.as_ref().map(|all| all.to_vec(stream)).transpose()?,
            times: self.times.as_ref().map(|all| all.to_vec(stream)).transpose()?,
        })
    }

    pub fn device_bytes(&self) -> usize {
        let optional = [
            self.weights.as_ref().map(Buffer::device_bytes),
            self.sums.as_ref().map(Buffer::device_bytes),
            self.edge_ids.as_ref().map(Buffer::device_bytes),
            self.times.as_ref().map(Buffer::device_bytes),
            self.sorted.get().map(Buffer::device_bytes),
            self.neighbor_sums.get().map(Buffer::device_bytes),
        ];
        self.offsets.device_bytes()
            + self.neighbors.device_bytes()
            + optional.iter().flatten().sum::<usize>()
    }
}
