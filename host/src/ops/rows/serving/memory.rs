//! The memory of a version, most of which it shares with the versions before and after it.
//!
//! Readers reach it past the ordering of buffers. So it is freed only when no version has it.

use std::ops::Range;
use std::sync::Arc;

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::index::{BUCKET, Index};
use warpstore_kernels::embedding::row::{Row, Shape};
use warpstore_kernels::embedding::serving::{MAX_ROWS, Place, Served, segment_rows};

use crate::device::Call;
use crate::error::ensure_at_most;
use crate::{Buffer, Result, Stream};

/// The index slots that a launch takes at a time, so that it has the device only briefly.
pub const STEP_SLOTS: usize = 1 << 20;

/// An index and the pools that it points into.
#[derive(Clone)]
pub struct Memory {
    pub index: Arc<IndexSlots>,
    pub pools: Vec<Segments>,
    pub served: Served,
    /// The keys that the version sees.
    pub len: usize,
}

pub struct IndexSlots {
    pub view: Index,
    _slots: Buffer<[u64; 2]>,
}

/// The rows of one pool.
#[derive(Clone)]
pub struct Segments {
    pub shape: Shape,
    row_bytes: usize,
    list: Vec<(Ptr<u8>, Arc<Buffer<u8>>)>,
    /// The rows that have memory.
    pub capacity: usize,
    /// Those that have ever been handed out.
    pub used: usize,
}

impl Memory {
    /// Without keys.
    pub fn new(
        stream: &Stream,
        shapes: impl Iterator<Item = Shape>,
        served: Served,
    ) -> Result<Self> {
        let pool = |shape| {
            let row_bytes = served.codes.value_bytes(shape) as usize;
            Segments { shape, row_bytes, list: Vec::new(), capacity: 0, used: 0 }
        };
        let index = IndexSlots::vacant(stream, 0)?;
        Ok(Self { index, pools: shapes.map(pool).collect(), served, len: 0 })
    }

    /// Frees what no other version has, bit by bit. A GPU gives freed memory back during the next wait
    /// of any thread, so this one waits at once.
    pub fn release(&mut self, stream: &Stream) -> Result<()> {
        let segments = self.pools.iter_mut().flat_map(|pool| pool.list.drain(..));
        segments.filter_map(|(_, segment)| Arc::into_inner(segment)).try_for_each(|segment| {
            drop(segment);
            stream.synchronize()
        })
    }
}

impl IndexSlots {
    /// An index for this many keys, which fill it to 0.4.
    pub fn vacant(stream: &Stream, keys: usize) -> Result<Arc<Self>> {
        let len = (keys.saturating_mul(5) / 2)
            .clamp(64, usize::MAX / 32)
            .next_multiple_of(BUCKET as usize);
        let (call, mut slots) = (&Call::new(stream), Buffer::<[u64; 2]>::uninit(stream, len)?);
        let view = Index { words: slots.span_mut(call)?.ptr().cast(), len: len as u64 };
        for range in steps(view) {
            call.fill(slots.span_mut(call)?.slice(range), 0xff)?;
            stream.synchronize()?;
        }
        Ok(Arc::new(Self { view, _slots: slots }))
    }

    /// The most slots that may be other than vacant.
    pub fn capacity(&self) -> usize {
        self.view.len as usize / 5 * 3
    }
}

/// The slots of an index, [some](STEP_SLOTS) at a time.
pub fn steps(index: Index) -> impl Iterator<Item = Range<usize>> {
    let len = index.len as usize;
    (0..len).step_by(STEP_SLOTS).map(move |start| start..len.min(start + STEP_SLOTS))
}

impl Segments {
    /// This many rows that have never been used.
    pub fn take_new(
        &mut self,
        stream: &Stream,
        count: usize,
    ) -> Result<impl Iterator<Item = Row> + use<>> {
        let rows = self.used..self.used + count;
        ensure_at_most("the number of rows of one dim", rows.end, MAX_ROWS as usize)?;
        while self.capacity < rows.end {
            let added = segment_rows(self.list.len());
            let segment = Buffer::uninit(stream, added * self.row_bytes)?;
            self.list.push((segment.as_ptr(stream)?, Arc::new(segment)));
            self.capacity += added;
        }
        self.used = rows.end;
        Ok(rows.map(|row| Row(row as u32)))
    }

    /// # Panics
    /// Unless the row has memory.
    pub fn values(&self, row: Row) -> Ptr<u8> {
        let Place { segment, row } = Place::of(row);
        self.list[segment as usize].0.at(row as usize * self.row_bytes)
    }

    /// Where each segment starts.
    pub fn starts(&self) -> impl ExactSizeIterator<Item = Ptr<u8>> {
        self.list.iter().map(|&(start, _)| start)
    }

    pub fn bytes(&self) -> usize {
        self.capacity * self.row_bytes
    }
}
