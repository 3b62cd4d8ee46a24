//! The numbering of a graph's node ids, on the host and on a device.
//!
//! Kernels trust that every occupied cell holds the index of an id.

use std::marker::PhantomData;

use bytemuck::Zeroable;
use warpstore_kernels::first::{FirstSet, VACANT};
use warpstore_kernels::graph::NO_SET;
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::dictionary::{Dictionary, Locate};

use super::limits::batch_len;
use super::numbering::{Numbering, probes};
use crate::device::{Call, Span, SpanMut};
use crate::{Buffer, Result, Stream};

/// The id of each vertex, and the vertex of each id.
#[derive(Clone, Default)]
pub struct HostDictionary {
    ids: Vec<u64>,
    /// A [`FirstSet`] that is at most half full. Empty if every id is its own vertex.
    cells: Vec<u32>,
}

/// A copy of a [`HostDictionary`] in a device's memory.
pub struct DeviceDictionary {
    ids: Buffer<u64>,
    cells: Buffer<u32>,
}

/// A dictionary as the kernels of one call see it.
#[derive(Clone, Copy)]
pub struct DictionaryView<'a>(Dictionary, PhantomData<Span<'a, u64>>);

impl From<Numbering> for HostDictionary {
    fn from(numbering: Numbering) -> Self {
        let (ids, cells) = numbering.finish();
        Self { ids, cells }
    }
}

impl HostDictionary {
    /// The dictionary of `ids`, which must be distinct.
    pub fn of_distinct(what: &'static str, ids: &[u64]) -> Result<Self> {
        Numbering::of_distinct(what, ids).map(Self::from)
    }

    /// The id of each vertex.
    pub fn ids(&self) -> &[u64] {
        &self.ids
    }

    /// The vertex of `id`.
    #[inline]
    pub fn find(&self, id: u64) -> Option<u32> {
        if self.cells.is_empty() {
            return (id < self.ids.len() as u64).then_some(id as u32);
        }
        let held = probes(id, self.cells.len()).map(|cell| self.cells[cell]);
        held.take_while(|&vertex| vertex != VACANT).find(|&vertex| self.ids[vertex as usize] == id)
    }
}

impl DeviceDictionary {
    pub fn new(stream: &Stream, host: &HostDictionary) -> Result<Self> {
        let ids = Buffer::from_slice(stream, &host.ids)?;
        Ok(Self { ids, cells: Buffer::from_slice(stream, &host.cells)? })
    }

    pub fn to_host(&self, stream: &Stream) -> Result<HostDictionary> {
        Ok(HostDictionary { ids: self.ids.to_vec(stream)?, cells: self.cells.to_vec(stream)? })
    }

    /// The id of each vertex.
    pub fn ids(&self) -> &Buffer<u64> {
        &self.ids
    }

    pub fn view<'a>(&'a self, call: &'a Call) -> Result<DictionaryView<'a>> {
        Ok(DictionaryView::new(self.ids.span(call)?, self.cells.span(call)?))
    }

    pub fn bytes(&self) -> usize {
        8 * self.ids.len() + 4 * self.cells.len()
    }
}

impl<'a> DictionaryView<'a> {
    /// The ids `0..len`, each of which is its own vertex.
    pub fn dense(len: usize) -> Result<Self> {
        Ok(Self(Dictionary::dense(batch_len("the number of nodes", len)?), PhantomData))
    }

    fn new(ids: Span<'a, u64>, cells: Span<'a, u32>) -> Self {
        let mut dictionary = Dictionary::dense(ids.len() as u32);
        if !cells.is_empty() {
            dictionary.ids = Column::of(ids.ptr());
            dictionary.set = FirstSet { cells: cells.ptr(), len: cells.len() as u32 };
        }
        Self(dictionary, PhantomData)
    }

    /// The number of vertices.
    pub fn len(self) -> usize {
        self.0.len as usize
    }

    /// The vertex of each id. That of an unknown one is past all others.
    pub fn locate<'c>(self, call: &'c Call, ids: Span<u64>) -> Result<SpanMut<'c, u32>> {
        let len = batch_len("the number of nodes", ids.len())?;
        let mut vertices = call.temporary(ids.len())?;
        let kernel = Locate {
            dictionary: self.0,
            ids: Column::of(ids.ptr()),
            vertices: vertices.ptr(),
            unknown_ids: NO_SET,
            marks: Zeroable::zeroed(),
            len,
        };
        // SAFETY: both spans have `len` elements, and a `Numbering` filled the cells.
        unsafe { call.stream().launch(kernel, ids.len())? };
        Ok(vertices)
    }

    pub(super) fn raw(self) -> Dictionary {
        self.0
    }
}
