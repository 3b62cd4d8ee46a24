//! What a pull works out about its batch and keeps for the push.

use std::fmt;
use std::sync::{Arc, Mutex};

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::batch::{Batch, Slot, TILE};
use warpstore_kernels::embedding::distinct::{Elect, Leaders};
use warpstore_kernels::embedding::lookup::Lookup;
use warpstore_kernels::embedding::pooling::{self, bags_in_task};
use warpstore_kernels::embedding::row::{Format, Numbers, Row};
use warpstore_kernels::embedding::table as kernel;
use warpstore_kernels::first::FirstSet;

use super::{Keys, Table};
use crate::device::{CachedUpload, Scratch, lock};
use crate::error::{ensure_at_most, ensure_len};
use crate::primitives::Scanner;
use crate::{Error, MAX_BATCH, Result, Stream};

/// A batch whose rows have been found. Its push consumes it.
///
/// Any number may be live, and the table may grow or erase keys meanwhile. Dropping one without a
/// push is fine.
#[must_use = "a pull is followed by its push; `lookup` only reads"]
pub struct Pulled {
    pub(super) work: Workspace,
    pub(super) home: Arc<Spares>,
    /// The table's count of erases when the rows were found.
    pub(super) erasures: u64,
}

/// Workspaces that no batch is using. Its address also tells a table's batches from others.
pub(super) type Spares = Mutex<Vec<Workspace>>;

/// The memory of one batch.
#[derive(Default)]
pub(super) struct Workspace {
    pub layout: Layout,
    pub kind: Kind,
    slots: CachedUpload<Slot>,
    pub keys: Scratch<u64>,
    pub rows: Scratch<Row>,
    /// The offsets of a pooled pull, or the counts of a de-duplicated one.
    pub bounds: Scratch<u32>,
    pub weights: Scratch<f32>,
    pub scales: Scratch<f32>,
    pub election: Election,
    pub ranks: Scratch<u32>,
    pub scanner: Scanner,
    /// In a push, the first entry of each slot.
    pub starts: CachedUpload<u32>,
    pub route: Route,
}

/// In a sharded table, the distinct keys of a batch, by shard and then by slot.
#[derive(Default)]
pub(super) struct Route {
    pub keys: Scratch<u64>,
    /// Where each slot of each shard starts, and the total.
    pub starts: Vec<u32>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Kind {
    #[default]
    Positions,
    Distinct,
    Pooled {
        samples: u32,
        is_mean: bool,
        is_weighted: bool,
        is_matrix: bool,
    },
}

/// The slots of a batch, on the host.
#[derive(Default)]
pub(super) struct Layout {
    pub slots: Vec<Slot>,
    pub len: u32,
    pub tiles: u32,
    pub tasks: u32,
    /// Elements in the output, and in its gradient.
    pub elements: usize,
}

impl Layout {
    /// Lays out slots given as (key space, length), whose lengths add up to at most `MAX_BATCH`.
    pub fn plan(&mut self, table: &Table, slots: impl Iterator<Item = (usize, usize)>, kind: Kind) {
        self.slots.clear();
        (self.len, self.tiles, self.tasks, self.elements) = (0, 0, 0, 0);
        let mut columns = 0;
        for (space, len) in slots {
            let (shape, len) = (table.storage.shape(space), len as u32);
            let (rows, tasks, is_matrix) = match kind {
                Kind::Pooled { samples, is_matrix, .. } => {
                    (samples, samples.div_ceil(bags_in_task(shape, len, samples)), is_matrix)
                }
                Kind::Positions | Kind::Distinct => (len, 0, false),
            };
            self.slots.push(Slot {
                offset: if is_matrix { columns.into() } else { self.elements as u64 },
                stride: shape.width(),
                space: space as u32,
                start: self.len,
                len,
                first_tile: self.tiles,
                first_task: self.tasks,
            });
            self.len += len;
            self.tiles += len.div_ceil(TILE);
            self.tasks += tasks;
            self.elements += rows as usize * shape.width() as usize;
            columns += shape.width();
        }
        if let Kind::Pooled { is_matrix: true, .. } = kind {
            self.slots.iter_mut().for_each(|slot| slot.stride = columns);
        }
    }

    /// GPU threads for a kernel that takes the tiles.
    pub fn threads(&self) -> usize {
        self.tiles as usize * TILE as usize
    }

    /// The slots in device memory, by way of `mirror`.
    pub fn send(&self, stream: &Stream, mirror: &mut CachedUpload<Slot>) -> Result<Batch> {
        let slots = mirror.set(stream, &self.slots)?;
        Ok(Batch {
            slots,
            filled: Ptr::NULL,
            slot_count: self.slots.len() as u32,
            tiles: self.tiles,
            len: self.len,
        })
    }
}

impl Table {
    /// A workspace with the layout of `keys`, which are checked against the table's slots.
    pub(super) fn lay_out(&self, keys: &Keys<'_>, kind: Kind) -> Result<Pulled> {
        let (len, spaces) = (keys.values.len(), &self.config.slots);
        ensure_at_most("the number of keys", len, MAX_BATCH)?;
        let mut slots = spaces.len();
        if let Some(lengths) = keys.lengths {
            if keys.is_stacked {
                slots = lengths.len().max(1).next_multiple_of(slots);
                ensure_at_most("the number of callers times that of slots", slots, 1 << 24)?;
            }
            ensure_len("the list of slot lengths", lengths.len(), slots)?;
            ensure_len(
                "the list of keys",
                len,
                lengths.iter().copied().fold(0, usize::saturating_add),
            )?;
        } else if !len.is_multiple_of(spaces.len()) {
            return Err(Error::invalid(
                "keys",
                format!("{len} do not divide evenly among {} slots", spaces.len()),
            ));
        }
        let length = |slot: usize| keys.lengths.map_or(len / spaces.len(), |lengths| lengths[slot]);
        Ok(self.lay_out_slots(
            (0..slots).zip(spaces.iter().cycle()).map(|(slot, &space)| (space, length(slot))),
            kind,
        ))
    }

    /// A workspace for slots given as in [`Layout::plan`].
    pub(super) fn lay_out_slots(
        &self,
        slots: impl Iterator<Item = (usize, usize)>,
        kind: Kind,
    ) -> Pulled {
        let mut work = lock(&self.spares).pop().unwrap_or_default();
        work.layout.plan(self, slots, kind);
        work.kind = kind;
        Pulled { work, home: self.spares.clone(), erasures: self.erasures }
    }
}

impl Workspace {
    /// The slots, for kernels on `stream`.
    pub fn batch(&mut self, stream: &Stream) -> Result<Batch> {
        let mut batch = self.layout.send(stream, &mut self.slots)?;
        if self.kind == Kind::Distinct {
            batch.filled = self.bounds.get(stream, self.layout.slots.len())?;
        }
        Ok(batch)
    }

    /// The kept keys, for kernels on `stream`.
    pub fn keys(&mut self, stream: &Stream) -> Result<Ptr<u64>> {
        self.keys.get(stream, self.layout.len as usize)
    }

    /// The rows, for kernels on `stream`.
    pub fn rows(&mut self, stream: &Stream) -> Result<Ptr<Row>> {
        self.rows.get(stream, self.layout.len as usize)
    }

    /// The kept bags, for kernels on `stream`. They have no offsets unless the pull was pooled.
    pub fn bags(&mut self, stream: &Stream, counters: u32) -> Result<pooling::Bags> {
        let mut bags = pooling::Bags {
            offsets: Ptr::NULL,
            weights: Ptr::NULL,
            scales: Ptr::NULL,
            samples: 0,
            counters,
        };
        if let Kind::Pooled { samples, is_mean, is_weighted, .. } = self.kind {
            let count = self.layout.slots.len() * samples as usize;
            (bags.offsets, bags.samples) = (self.bounds.get(stream, count + 1)?, samples);
            if is_weighted {
                bags.weights = self.weights.get(stream, self.layout.len as usize)?;
            }
            if is_mean {
                bags.scales = self.scales.get(stream, count)?;
            }
        }
        Ok(bags)
    }

    /// A lookup of `keys` that has no outputs yet.
    pub fn lookup(
        &mut self,
        stream: &Stream,
        table: kernel::Table,
        keys: Ptr<u64>,
    ) -> Result<Lookup> {
        Ok(Lookup {
            table,
            batch: self.batch(stream)?,
            keys,
            kept_keys: Ptr::NULL,
            rows: Ptr::NULL,
            found: Ptr::NULL,
            output: Numbers { start: Ptr::NULL, format: Format::F32 },
            barred: Ptr::NULL,
        })
    }

    /// The device memory held.
    pub fn bytes(&self) -> usize {
        let words =
            self.bounds.bytes() + self.weights.bytes() + self.scales.bytes() + self.ranks.bytes();
        self.keys.bytes() + self.rows.bytes() + self.election.0.bytes() + words
    }
}

/// The scratch of an election among equal positions.
#[derive(Default)]
pub(super) struct Election(pub Scratch<u32>);

impl Election {
    /// Allocates for an election among `len` positions, in which the first leads.
    pub fn prepare(&mut self, stream: &Stream, len: u32) -> Result<Leaders> {
        let cells = self.0.get(stream, 3 * len as usize)?;
        Ok(Leaders { set: FirstSet { cells: cells.at(len), len: 2 * len }, cells, flip: 0 })
    }

    /// Holds the election.
    ///
    /// # Safety
    /// The kernel's contract must hold, but for the set being vacant.
    pub unsafe fn hold(stream: &Stream, elect: Elect) -> Result<()> {
        let set = elect.leaders.set;
        // SAFETY: the caller's contract.
        unsafe {
            stream.fill(set.cells, set.len as usize, 0xff)?;
            stream.launch(elect, elect.batch.tiles as usize * TILE as usize)
        }
    }
}

impl Pulled {
    /// The number of elements in the pull's output, and so in its gradient.
    pub fn gradient_len(&self) -> usize {
        self.work.layout.elements
    }
}

impl fmt::Debug for Pulled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pulled({} keys)", self.work.layout.len)
    }
}

impl Drop for Pulled {
    fn drop(&mut self) {
        lock(&self.home).push(std::mem::take(&mut self.work));
    }
}
