//! Numbers ids in the order of their first appearance, with all threads of the host.
//!
//! Ids are added in rounds. Those of a round that have no vertex yet are its *candidates*, and are
//! numbered on from the last vertex. Each tries for its id's cell, where the lowest number stays.
//! The candidates that keep a cell become the next vertices.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;
use warpstore_kernels::first::VACANT;
use warpstore_kernels::hash::{reduce, splitmix64};

use super::limits::batch_len;
use super::sequence::{BLOCK, Sequence, converted, stored, stored_if};
use crate::device::{for_each_task, huge_vec, map_tasks};
use crate::{Error, Result};

/// The ids of one task.
const CHUNK: usize = 1 << 14;
/// A round has as many ids as there are vertices, and at least this many.
const MIN_ROUND: usize = 1 << 20;

/// The vertices do not depend on the threads. Which cell an id gets does.
#[derive(Default)]
pub struct Numbering {
    ids: Vec<u64>,
    max_id: u64,
    layout: Layout,
    /// Each is vacant or holds a vertex.
    cells: Vec<AtomicU32>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Layout {
    /// Every id is its own vertex, and there are no cells.
    #[default]
    Identity,
    /// An id is the index of its cell.
    Direct,
    /// The cells are at most half full, and are searched in the order of [`probes`].
    Hashed,
}

impl Numbering {
    /// The numbering of `ids`, which must be distinct.
    pub fn of_distinct(what: &'static str, ids: &[u64]) -> Result<Self> {
        let mut numbering = Self::default();
        numbering.add(&stored(ids))?;
        if numbering.ids.len() == ids.len() {
            return Ok(numbering);
        }
        let once = ids.iter().zip(&numbering.ids).take_while(|(given, kept)| given == kept).count();
        Err(Error::invalid(what, format!("node {} is listed twice", ids[once])))
    }

    /// The id of each vertex.
    pub fn ids(&self) -> &[u64] {
        &self.ids
    }

    /// The vertex of each of `ids`, or [`VACANT`] for one that has not been added.
    pub fn vertices(&self, ids: &impl Sequence<u64>) -> impl Sequence<u32> {
        converted(ids, |ids, vertices| self.find(ids, vertices))
    }

    /// The same, for reading several times. Only hashing costs more than the memory to keep them.
    pub fn vertices_to_reread(&self, ids: &impl Sequence<u64>) -> impl Sequence<u32> {
        stored_if(self.layout == Layout::Hashed, self.vertices(ids))
    }

    /// Gives the next vertices to those of `ids` that are new.
    pub fn add(&mut self, ids: &impl Sequence<u64>) -> Result<()> {
        let mut start = 0;
        while start < ids.len() {
            let end = ids.len().min(start + self.ids.len().max(MIN_ROUND));
            let candidates = map_tasks((start..end).step_by(CHUNK), |start| {
                let (mut unknown, mut vertices) = (Vec::new(), [0; BLOCK]);
                ids.for_each_block(start..end.min(start + CHUNK), |_, ids| {
                    let vertices = &mut vertices[..ids.len()];
                    self.find(ids, vertices);
                    let pairs = ids.iter().zip(vertices);
                    unknown.extend(pairs.filter(|pair| *pair.1 == VACANT).map(|pair| *pair.0));
                });
                (unknown.iter().copied().max(), unknown)
            });
            if let Some(max_id) = candidates.iter().filter_map(|chunk| chunk.0).max() {
                self.max_id = self.max_id.max(max_id);
                self.admit(Vec::from_iter(candidates.into_iter().map(|chunk| chunk.1)));
                batch_len("the number of nodes", self.ids.len())?;
            }
            start = end;
        }
        Ok(())
    }

    /// The ids, and two to four hashed cells for each unless every id is its own vertex.
    pub(super) fn finish(mut self) -> (Vec<u64>, Vec<u32>) {
        if count_up(&self.ids, 0) {
            self.cells = Vec::new();
        } else if self.layout != Layout::Hashed || self.cells.len() > 4 * self.ids.len() {
            self.lay_out(Layout::Hashed, 3 * self.ids.len());
        }
        self.ids.shrink_to_fit();
        (self.ids, self.cells.into_iter().map(AtomicU32::into_inner).collect())
    }

    fn find(&self, ids: &[u64], vertices: &mut [u32]) {
        let (known, cells) = (&self.ids[..], &self.cells[..]);
        let pairs = vertices.iter_mut().zip(ids);
        match self.layout {
            Layout::Identity => pairs.for_each(|(vertex, &id)| {
                *vertex = if id < known.len() as u64 { id as u32 } else { VACANT };
            }),
            Layout::Direct => pairs.for_each(|(vertex, &id)| {
                *vertex = cells.get(id as usize).map_or(VACANT, |cell| cell.load(Relaxed));
            }),
            Layout::Hashed => self.find_hashed(ids, vertices),
        }
    }

    /// Takes one probe for all ids that are still sought, and then the next. No branch depends on
    /// a load, so many loads are under way at once.
    fn find_hashed(&self, ids: &[u64], vertices: &mut [u32]) {
        let (known, cells) = (&self.ids[..], &self.cells[..]);
        let (mut sought, mut len) = ([(0, 0); BLOCK], ids.len());
        for (at, (sought, &id)) in sought.iter_mut().zip(ids).enumerate() {
            *sought = (at, home(id, cells.len()));
        }
        while len > 0 {
            sought[..len].iter().for_each(|&(at, cell)| vertices[at] = cells[cell].load(Relaxed));
            let mut is_other = [false; BLOCK];
            for (is_other, &(at, _)) in is_other.iter_mut().zip(&sought[..len]) {
                let held = known.get((vertices[at] as usize).min(known.len().saturating_sub(1)));
                *is_other = (vertices[at] != VACANT) & (held != Some(&ids[at]));
            }
            for index in 0..std::mem::take(&mut len) {
                sought[len] = (sought[index].0, after(sought[index].1, cells.len()));
                len += usize::from(is_other[index]);
            }
        }
    }

    /// Ends a round. `chunks` has the candidates of each task.
    fn admit(&mut self, chunks: Vec<Vec<u64>>) {
        let first = self.ids.len();
        let go_on = |(ids, start): (&Vec<u64>, usize)| count_up(ids, start);
        if self.layout == Layout::Identity && chunks.iter().zip(starts(first, &chunks)).all(go_on) {
            return self.append(&chunks);
        }
        self.reserve(first + chunks.iter().map(Vec::len).sum::<usize>());
        let id_of = |number: usize| match number.checked_sub(first) {
            Some(at) => chunks[at / CHUNK][at % CHUNK],
            None => self.ids[number],
        };
        let claims = map_tasks(chunks.iter().enumerate(), |(chunk, ids)| {
            let numbered = ids.iter().zip((first + chunk * CHUNK) as u32..);
            let claim = |(&id, number)| {
                Some((self.claim(id, number, |other| id_of(other as usize) == id)?, number))
            };
            Vec::from_iter(numbered.filter_map(claim))
        });
        let (cells, ids): (Vec<_>, Vec<_>) = map_tasks(claims.into_iter(), |claims| {
            let kept = claims.into_iter().filter(|(cell, number)| cell.load(Relaxed) == *number);
            kept.map(|(cell, number)| (cell, id_of(number as usize)))
                .unzip::<_, _, Vec<_>, Vec<_>>()
        })
        .into_iter()
        .unzip();
        for_each_task(cells.iter().zip(starts(first, &ids)), |(cells, start)| {
            cells.iter().zip(start as u32..).for_each(|(cell, vertex)| cell.store(vertex, Relaxed));
        });
        self.append(&ids);
    }

    fn append(&mut self, chunks: &[Vec<u64>]) {
        let len = self.ids.len() + chunks.iter().map(Vec::len).sum::<usize>();
        if len > self.ids.capacity() {
            let old = std::mem::replace(&mut self.ids, huge_vec(2 * len));
            self.ids.par_extend(old.par_iter().with_min_len(CHUNK));
        }
        chunks.iter().for_each(|ids| self.ids.extend(ids));
    }

    /// Makes room for this many ids, of which none is above `max_id`.
    fn reserve(&mut self, len: usize) {
        let has_room = match self.layout {
            Layout::Identity => false,
            Layout::Direct => self.max_id < self.cells.len() as u64,
            Layout::Hashed => 2 * len <= self.cells.len(),
        };
        match (has_room, self.max_id < 8 * len as u64) {
            (true, _) => {}
            (false, true) => self.lay_out(Layout::Direct, self.max_id as usize * 3 / 2 + 1),
            (false, false) => self.lay_out(Layout::Hashed, 4 * len),
        }
    }

    fn lay_out(&mut self, layout: Layout, cells: usize) {
        let vacant = (0..cells).into_par_iter().with_min_len(CHUNK).map(|_| AtomicU32::new(VACANT));
        self.cells = huge_vec(cells);
        self.cells.par_extend(vacant);
        self.layout = layout;
        for_each_task(self.ids.chunks(CHUNK).enumerate(), |(chunk, ids)| {
            for (&id, vertex) in ids.iter().zip((chunk * CHUNK) as u32..) {
                self.claim(id, vertex, |_| false);
            }
        });
    }

    /// Puts `number` in the cell of `id` and returns that cell, unless it has a lower number.
    /// `has_id` tells whether another number stands for the same id.
    fn claim(&self, id: u64, number: u32, has_id: impl Fn(u32) -> bool) -> Option<&AtomicU32> {
        // Reading first keeps the many candidates of a frequent id from writing to one cell.
        let takes = |cell: &&AtomicU32| match cell.load(Relaxed) {
            VACANT => (cell.compare_exchange(VACANT, number, Relaxed, Relaxed))
                .map_or_else(&has_id, |_| true),
            other => has_id(other),
        };
        let cell = match self.layout {
            Layout::Hashed => probes(id, self.cells.len()).map(|at| &self.cells[at]).find(takes)?,
            _ => &self.cells[id as usize],
        };
        let held = cell.load(Relaxed);
        (held == number || held > number && cell.fetch_min(number, Relaxed) > number)
            .then_some(cell)
    }
}

/// The cells in which kernels look for `id`, in order and without end.
pub(super) fn probes(id: u64, cells: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(home(id, cells)), move |&cell| Some(after(cell, cells)))
}

fn home(id: u64, cells: usize) -> usize {
    reduce(splitmix64(id), cells as u64) as usize
}

fn after(cell: usize, cells: usize) -> usize {
    if cell + 1 == cells { 0 } else { cell + 1 }
}

/// Whether the ids are `first`, `first + 1` and so on.
fn count_up(ids: &[u64], first: usize) -> bool {
    ids.iter().zip(first as u64..).all(|(&id, vertex)| id == vertex)
}

/// Where each chunk starts if they are joined from `first` on.
fn starts(mut first: usize, chunks: &[Vec<u64>]) -> impl ExactSizeIterator<Item = usize> {
    chunks.iter().map(move |chunk| {
        first += chunk.len();
        first - chunk.len()
    })
}
