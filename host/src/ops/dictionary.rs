//! The numbering of a graph's node ids, on the host and on a device.
//!
//! Kernels trust that every occupied cell holds the index of an id.

use std::marker::PhantomData;

use bytemuck::Zeroable;
use warpstore_kernels::first::{FirstSet, VACANT};
use warpstore_kernels::graph::NO_SET;
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::dictionary::{Dictionary, Locate};
use warpstore_kernels::hash::{reduce, splitmix64};

use super::limits::batch_len;
use crate::device::{Call, Span, SpanMut};
use crate::{Buffer, Error, Result, Stream};

/// Numbers ids in the order in which they are added.
#[derive(Clone, Default)]
pub struct HostDictionary {
    ids: Vec<u64>,
    /// A [`FirstSet`] that is at most half full. Empty while every id is its own vertex.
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

impl HostDictionary {
    /// The dictionary of `ids`, which must be distinct.
    pub fn of_distinct(what: &'static str, ids: &[u64]) -> Result<Self> {
        let mut dictionary = Self::default();
        for (at, &id) in ids.iter().enumerate() {
            if dictionary.add(id)? as usize != at {
                return Err(Error::invalid(what, format!("node {id} is listed twice")));
            }
        }
        Ok(dictionary)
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
        let cell = self.probe(id, |vertex| self.ids[vertex as usize] == id);
        Some(self.cells[cell]).filter(|&vertex| vertex != VACANT)
    }

    /// The vertex of `id`, which is the next one if the id is new.
    pub fn add(&mut self, id: u64) -> Result<u32> {
        if let Some(vertex) = self.find(id) {
            return Ok(vertex);
        }
        let vertex = batch_len("the number of nodes", self.ids.len() + 1)? - 1;
        self.ids.push(id);
        if self.cells.is_empty() && id == u64::from(vertex) {
            return Ok(vertex);
        }
        let mut first_missing = vertex;
        if self.cells.len() < 2 * self.ids.len() {
            (self.cells, first_missing) = (vec![VACANT; 4 * self.ids.len()], 0);
        }
        for missing in first_missing..=vertex {
            let cell = self.probe(self.ids[missing as usize], |_| false);
            self.cells[cell] = missing;
        }
        Ok(vertex)
    }

    /// The first cell that is vacant or `matches`, in the order in which kernels look for `id`.
    fn probe(&self, id: u64, matches: impl Fn(u32) -> bool) -> usize {
        let mut cell = reduce(splitmix64(id), self.cells.len() as u64) as usize;
        while self.cells[cell] != VACANT && !matches(self.cells[cell]) {
            cell = if cell + 1 == self.cells.len() { 0 } else { cell + 1 };
        }
        cell
    }

    /// For a call on the CPU. Any other would copy the dictionary.
    pub fn view<'a>(&'a self, call: &'a Call) -> Result<DictionaryView<'a>> {
        Ok(DictionaryView::new(call.input(&self.ids)?, call.input(&self.cells)?))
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
        // SAFETY: both spans have `len` elements, and `HostDictionary::add` filled the cells.
        unsafe { call.stream().launch(kernel, ids.len())? };
        Ok(vertices)
    }

    pub(super) fn raw(self) -> Dictionary {
        self.0
    }
}
