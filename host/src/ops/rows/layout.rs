//! How the positions of a batch divide into slots, and where each slot's rows lie in an output.

use std::ops::Deref;
use std::sync::Arc;

use bytemuck::Zeroable;
use warpstore_kernels::embedding::batch::{Mode, Slot, TILE};
use warpstore_kernels::embedding::pooling::{most_tasks, plan_tasks};
use warpstore_kernels::embedding::sum::TERMS;
use warpstore_kernels::sort::Segments;

use crate::error::{ensure_at_most, ensure_len};
use crate::{Error, MAX_BATCH, Result};

/// The kernels keep a slot's number in 24 bits.
const MAX_SLOTS_IN_BATCH: usize = 1 << 24;
/// A small batch has small pooling tasks, so that it has about this many to fill a GPU with.
const FEWEST_TASKS: u32 = 2048;

/// The columns of a pulled row for each key space of a table, and the pool that has its rows.
#[derive(Clone, Default)]
pub struct Widths(Arc<(Vec<u32>, Vec<usize>)>);

impl Widths {
    /// From the columns and the pool of each key space.
    pub fn new(spaces: impl Iterator<Item = (u32, usize)>) -> Self {
        Self(Arc::new(spaces.unzip()))
    }

    pub fn pool_of(&self, space: usize) -> usize {
        self.0.1[space]
    }
}

impl Deref for Widths {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.0.0
    }
}

impl PartialEq for Widths {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

/// What the slots of a batch give.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SlotMode {
    /// A row for each position.
    #[default]
    Positions,
    /// A row for each distinct key.
    Distinct,
    /// What each slot's own mode says. The pooled slots come first in the output, and then the sequences.
    Bags(Bagging),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Bagging {
    /// Bags in each slot that is not left out.
    pub samples: usize,
    pub is_weighted: bool,
    /// Whether the pooled slots lie side by side in one matrix.
    pub is_matrix: bool,
    /// Present if the bags tell the slots' lengths. They need not use all keys, nor all of the output.
    pub bounds: Option<Bounds>,
}

/// What the slots of a batch have at most.
#[derive(Clone, Copy, PartialEq)]
pub struct Bounds {
    pub positions: usize,
    /// Of the output.
    pub elements: usize,
    /// Whether only the device can read the bags.
    pub is_open: bool,
    /// Whether the bags must use every position after all.
    pub has_all_keys: bool,
}

/// A slot that is to be laid out.
#[derive(Clone, Copy)]
pub struct SlotPlan {
    pub space: usize,
    /// Zero if it is not known.
    pub len: usize,
    /// It is a sequence unless the batch has bags.
    pub mode: Mode,
}

impl From<(usize, usize)> for SlotPlan {
    fn from((space, len): (usize, usize)) -> Self {
        Self { space, len, mode: Mode::SEQUENCE }
    }
}

/// The slots of a batch, on the host.
#[derive(Default)]
pub struct Layout {
    widths: Widths,
    mode: SlotMode,
    slots: Vec<Slot>,
    /// Whether the slots here lack their positions, which only those on the device have.
    is_open: bool,
    len: u32,
    tiles: u32,
    tasks: u32,
    bags: u32,
    elements: usize,
}

impl Layout {
    /// Lays out slots, which may be given as (key space, length). After an error it has none.
    pub fn plan(
        &mut self,
        widths: &Widths,
        slots: impl Iterator<Item = impl Into<SlotPlan>>,
        mode: SlotMode,
    ) -> Result<()> {
        let mut list = std::mem::take(&mut self.slots);
        list.clear();
        let mut planned = Self { widths: widths.clone(), mode, slots: list, ..Self::default() };
        *self = Self::default();
        for slot in slots {
            planned.add(slot.into())?;
        }
        planned.place_lines()?;
        if let Some(bagging) = planned.bagging() {
            bagging.bounds.map_or(Ok(()), |bounds| planned.bound(bounds))?;
            planned.count_tasks();
        }
        *self = planned;
        Ok(())
    }

    fn add(&mut self, SlotPlan { space, len, mode }: SlotPlan) -> Result<()> {
        ensure_at_most("the number of slots in a batch", self.slots.len() + 1, MAX_SLOTS_IN_BATCH)?;
        ensure_at_most("the number of keys", len.saturating_add(self.len()), MAX_BATCH)?;
        let width = *self.widths.get(space).ok_or_else(|| {
            let reason = format!("{space} is not among the table's {}", self.widths.len());
            Error::invalid("key space", reason)
        })?;
        assert!(
            mode == Mode::SEQUENCE || self.bagging().is_some() && (mode.is_pooled() || len == 0)
        );
        let bags = self.bagging().filter(|_| mode != Mode::LEFT_OUT).map_or(0, |own| own.samples);
        ensure_at_most("the number of bags", bags.saturating_add(self.bags()), MAX_BATCH)?;
        assert!(!mode.is_pooled() || bags > 0 || len == 0, "keys without a bag");
        let (len, bags) = (len as u32, bags as u32);
        self.slots.push(Slot {
            start: self.len,
            len,
            stride: width,
            lines: if mode.is_pooled() { bags } else { len },
            space: space as u32,
            mode,
            first_tile: self.tiles,
            first_bag: self.bags,
            offered: len,
            ..Slot::zeroed()
        });
        self.len += len;
        self.tiles += len.div_ceil(TILE);
        self.bags += bags;
        Ok(())
    }

    /// Gives each slot its part of the output.
    fn place_lines(&mut self) -> Result<()> {
        let is_matrix = self.bagging().is_some_and(|bagging| bagging.is_matrix);
        let pooled = self.slots.iter().filter(|slot| slot.mode.is_pooled());
        let all_columns: usize = pooled.map(|slot| slot.stride as usize).sum();
        ensure_at_most("the sum of the widths", all_columns, u32::MAX as usize / 4)?;
        let samples = self.bagging().map_or(0, |bagging| bagging.samples);
        let mut columns = 0;
        self.elements = samples * all_columns;
        for slot in &mut self.slots {
            let width = slot.stride as usize;
            if !slot.mode.is_pooled() {
                slot.offset = self.elements as u64;
                self.elements += slot.lines as usize * width;
                continue;
            }
            slot.offset = if is_matrix { columns } else { samples * columns } as u64;
            slot.stride = if is_matrix { all_columns } else { width } as u32;
            columns += width;
        }
        Ok(())
    }

    /// Checks the bounds, and leaves the slots' lengths to the device if only that knows them.
    fn bound(&mut self, Bounds { positions, elements, is_open, .. }: Bounds) -> Result<()> {
        assert!(self.len() <= if is_open { 0 } else { positions } && (self.bags > 0 || !is_open));
        ensure_at_most("the number of keys", positions, MAX_BATCH)?;
        if elements < self.elements || !self.has(Mode::SEQUENCE) {
            ensure_len("the output", elements, self.elements)?;
        }
        self.elements = elements;
        if !is_open {
            return Ok(());
        }
        // All keys may be new, and all may be of any one pool.
        let mut pools = Vec::new();
        for slot in self.slots.iter_mut().filter(|slot| slot.mode != Mode::LEFT_OUT) {
            let pool = self.widths.pool_of(slot.space as usize);
            if let Err(at) = pools.binary_search(&pool) {
                pools.insert(at, pool);
                slot.offered = positions as u32;
            }
        }
        (self.is_open, self.len) = (true, positions as u32);
        self.tiles = Segments::tiles(self.slots.len() as u32, self.len, TILE);
        Ok(())
    }

    fn count_tasks(&mut self) {
        let grain = self.grain();
        if self.is_open {
            let lines = self.bags() + if self.has(Mode::SEQUENCE) { self.len() } else { 0 };
            self.tasks = most_tasks((self.slots.len(), self.len(), lines), self.widest(), grain);
            return;
        }
        for slot in &mut self.slots {
            plan_tasks(slot, self.widths[slot.space as usize], grain);
            slot.tasks.first = self.tasks;
            self.tasks += slot.tasks.count;
        }
    }

    /// Takes the slots that the device has laid out.
    pub(super) fn close(&mut self, slots: Vec<Slot>) {
        assert!(self.is_open && slots.len() == self.slots.len());
        self.len = slots.last().map_or(0, |last| last.start + last.len);
        (self.slots, self.is_open) = (slots, false);
    }

    pub fn widths(&self) -> &Widths {
        &self.widths
    }

    pub fn mode(&self) -> SlotMode {
        self.mode
    }

    pub fn bagging(&self) -> Option<Bagging> {
        if let SlotMode::Bags(bagging) = self.mode { Some(bagging) } else { None }
    }

    /// Whether only the device knows the slots' lengths.
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// The slots. In an open layout they have no positions.
    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// The key space and the length of each slot.
    ///
    /// # Panics
    /// If the layout is open.
    pub fn lengths(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        assert!(!self.is_open, "only the device knows the lengths");
        self.slots.iter().map(|slot| (slot.space as usize, slot.len as usize))
    }

    /// Key spaces, with numbers that add up to the most new keys that each pool can get.
    pub fn offers(&self) -> impl Iterator<Item = (usize, usize)> {
        self.slots.iter().map(|slot| (slot.space as usize, slot.offered as usize))
    }

    /// The slots that may have keys, with their numbers.
    pub fn used(&self) -> impl Iterator<Item = (usize, &Slot)> {
        let may_have_keys =
            |slot: &Slot| if self.is_open { slot.mode != Mode::LEFT_OUT } else { slot.len > 0 };
        self.slots.iter().enumerate().filter(move |(_, slot)| may_have_keys(slot))
    }

    /// The number of positions, or in an open layout the most that there can be.
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// The keys that the caller gave, of which the last may be in no slot.
    pub fn given_len(&self) -> usize {
        self.bounds().map_or(self.len(), |bounds| bounds.positions)
    }

    /// See [`Bagging::bounds`].
    pub fn bounds(&self) -> Option<Bounds> {
        self.bagging()?.bounds
    }

    /// The bags of all slots.
    pub fn bags(&self) -> usize {
        self.bags as usize
    }

    /// Elements in the output, and in its gradient.
    pub fn elements(&self) -> usize {
        self.elements
    }

    /// Whether the end of the output may be in no slot.
    pub fn may_leave_output(&self) -> bool {
        self.bounds().is_some() && self.has(Mode::SEQUENCE)
    }

    pub(in crate::ops) fn has(&self, mode: Mode) -> bool {
        self.slots.iter().any(|slot| slot.mode == mode)
    }

    /// The columns of the widest slot.
    pub(in crate::ops) fn widest(&self) -> u32 {
        let present = self.slots.iter().filter(|slot| slot.mode != Mode::LEFT_OUT);
        present.map(|slot| self.widths[slot.space as usize]).max().unwrap_or(0)
    }

    /// The most quads that the rows of all positions have together.
    pub(in crate::ops) fn quads(&self) -> usize {
        if self.is_open {
            return self.len() * self.widest().div_ceil(4) as usize;
        }
        self.lengths().map(|(space, len)| len * self.widths[space].div_ceil(4) as usize).sum()
    }

    pub(in crate::ops) fn tiles(&self) -> u32 {
        self.tiles
    }

    /// GPU threads for a kernel that takes the tiles.
    pub(in crate::ops) fn threads(&self) -> usize {
        self.tiles as usize * TILE as usize
    }

    /// The most pooling tasks that the slots have.
    pub(super) fn tasks(&self) -> u32 {
        self.tasks
    }

    /// Whether the host knows that some slots have much longer bags than others.
    pub(super) fn has_unlike_bags(&self) -> bool {
        let sizes = self.slots.iter().filter(|slot| slot.len > 0).map(|slot| slot.bag_size.max(1));
        sizes.clone().max().unwrap_or(0) / 8 >= sizes.min().unwrap_or(1)
    }

    /// The positions that a pooling task should have.
    pub(super) fn grain(&self) -> u32 {
        grain(self.given_len().max(self.bags()))
    }
}

/// The positions that a pooling task should have, in a batch of so many positions or bags.
pub(in crate::ops) fn grain(size: usize) -> u32 {
    (size as u32 / FEWEST_TASKS).next_power_of_two().clamp(32, TERMS)
}
