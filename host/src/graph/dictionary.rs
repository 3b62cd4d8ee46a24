//! The numbering of a graph's node ids, on the host and on a device.

use warpstore_kernels::Ptr;
use warpstore_kernels::first::{FirstSet, VACANT};
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::dictionary::{Dictionary, Locate};
use warpstore_kernels::graph::{NO_SET, NONE};
use warpstore_kernels::hash::splitmix64;

use super::MAX_NODES;
use super::work::{Work, batch_len, on_host};
use crate::error::ensure_at_most;
use crate::{Buffer, Error, Input, Result, Stream};

/// Numbers ids in the order in which they are added.
#[derive(Clone, Default)]
pub struct HostDictionary {
    ids: Vec<u64>,
    /// At most half full. Empty while every id is its own vertex.
    cells: Vec<u32>,
}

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

    /// The vertex of `id`, or [`NONE`].
    pub fn find(&self, id: u64) -> u32 {
        // SAFETY: the view is of this value's own arrays.
        unsafe { self.view().find(id) }
    }

    /// The vertex of `id`, which is the next one if the id is new.
    pub fn add(&mut self, id: u64) -> Result<u32> {
        let found = self.find(id);
        if found != NONE {
            return Ok(found);
        }
        ensure_at_most("the number of nodes", self.ids.len() + 1, MAX_NODES)?;
        let vertex = self.ids.len() as u32;
        self.ids.push(id);
        if self.cells.is_empty() && id == u64::from(vertex) {
            return Ok(vertex);
        }
        let mut unplaced = vertex;
        if self.cells.len() < 2 * self.ids.len() {
            (self.cells, unplaced) = (vec![VACANT; 4 * self.ids.len()], 0);
        }
        let set = FirstSet {
            cells: Ptr::from_raw(self.cells.as_mut_ptr()),
            len: self.cells.len() as u32,
        };
        for other in unplaced..=vertex {
            // SAFETY: the set is this value's own, and has room.
            unsafe { set.claim(splitmix64(self.ids[other as usize]), other, |_| false) };
        }
        Ok(vertex)
    }

    /// For kernels on the CPU, while `self` is borrowed.
    pub fn view(&self) -> Dictionary {
        view(on_host(&self.ids), self.ids.len(), on_host(&self.cells), self.cells.len())
    }
}

/// A copy of a [`HostDictionary`] in a device's memory.
pub struct DeviceDictionary {
    pub ids: Buffer<u64>,
    cells: Buffer<u32>,
}

impl DeviceDictionary {
    pub fn new(stream: &Stream, host: &HostDictionary) -> Result<Self> {
        Ok(Self {
            ids: Buffer::from_slice(stream, &host.ids)?,
            cells: Buffer::from_slice(stream, &host.cells)?,
        })
    }

    pub fn to_host(&self, stream: &Stream) -> Result<HostDictionary> {
        Ok(HostDictionary { ids: self.ids.to_vec(stream)?, cells: self.cells.to_vec(stream)? })
    }

    /// For kernels on `stream`, while `self` is borrowed.
    pub fn view(&self, stream: &Stream) -> Result<Dictionary> {
        Ok(view(self.ids.read(stream)?, self.ids.len(), self.cells.read(stream)?, self.cells.len()))
    }

    pub fn bytes(&self) -> usize {
        8 * self.ids.len() + 4 * self.cells.len()
    }
}

fn view(ids: Ptr<u64>, len: usize, cells: Ptr<u32>, cells_len: usize) -> Dictionary {
    if cells_len == 0 {
        return Dictionary::dense(len as u32);
    }
    Dictionary {
        ids: Column::of(ids),
        set: FirstSet { cells, len: cells_len as u32 },
        len: len as u32,
    }
}

/// The vertex of each of `nodes`, or [`NONE`].
///
/// # Safety
/// `dictionary` must be a view for the stream of `work`.
pub unsafe fn locate(
    work: &mut Work,
    dictionary: Dictionary,
    nodes: Input<u64>,
) -> Result<Ptr<u32>> {
    let len = batch_len("the number of nodes", nodes.len())?;
    let (ids, vertices) = (nodes.stage(work.stream)?, work.temporary(nodes.len())?);
    let (ids, marks) = (Column::of(ids.ptr), bytemuck::Zeroable::zeroed());
    let kernel = Locate { dictionary, ids, vertices, unknown_ids: NO_SET, marks, len };
    // SAFETY: both arrays have `len` elements.
    unsafe { work.stream.launch(kernel, nodes.len())? };
    Ok(vertices)
}
