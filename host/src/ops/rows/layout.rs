//! How the positions of a batch divide into slots, and where each slot's rows lie in an output.

use std::sync::Arc;

use warpstore_kernels::embedding::batch::{Slot, TILE};
use warpstore_kernels::embedding::pooling::bags_in_task;

use crate::error::ensure_at_most;
use crate::{Error, MAX_BATCH, Result};

/// The kernels keep a slot's number in 24 bits.
const MAX_SLOTS_IN_BATCH: usize = 1 << 24;

/// The columns of a pulled row, for each key space of a table.
pub type Widths = Arc<[u32]>;

/// What the slots of a batch give.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SlotMode {
    /// A row for each position.
    #[default]
    Positions,
    /// A row for each distinct key.
    Distinct,
    /// A row for each bag.
    Pooled(Pooling),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Pooling {
    /// Bags in each slot.
    pub samples: usize,
    pub is_mean: bool,
    pub is_weighted: bool,
    /// Whether the slots lie side by side in one matrix.
    pub is_matrix: bool,
}

/// The slots of a batch, on the host.
#[derive(Default)]
pub struct Layout {
    widths: Widths,
    mode: SlotMode,
    slots: Vec<Slot>,
    len: u32,
    tiles: u32,
    tasks: u32,
    elements: usize,
}

impl Layout {
    /// Lays out slots given as (key space, length). After an error it has none.
    pub fn plan(
        &mut self,
        widths: &Widths,
        slots: impl Iterator<Item = (usize, usize)>,
        mode: SlotMode,
    ) -> Result<()> {
        let mut list = std::mem::take(&mut self.slots);
        list.clear();
        let mut planned = Self { widths: widths.clone(), mode, slots: list, ..Self::default() };
        *self = Self::default();
        let mut columns = 0;
        for (space, len) in slots {
            planned.add(space, len, &mut columns)?;
        }
        if let SlotMode::Pooled(Pooling { is_matrix: true, .. }) = mode {
            ensure_at_most("the sum of the widths", columns, u32::MAX as usize)?;
            planned.slots.iter_mut().for_each(|slot| slot.stride = columns as u32);
        }
        *self = planned;
        Ok(())
    }

    fn add(&mut self, space: usize, len: usize, columns: &mut usize) -> Result<()> {
        let count = self.slots.len() + 1;
        ensure_at_most("the number of slots in a batch", count, MAX_SLOTS_IN_BATCH)?;
        ensure_at_most("the number of keys", len.saturating_add(self.len()), MAX_BATCH)?;
        let width = *self.widths.get(space).ok_or_else(|| {
            let reason = format!("{space} is not among the table's {}", self.widths.len());
            Error::invalid("key space", reason)
        })?;
        let (rows, tasks, offset) = match self.mode {
            SlotMode::Pooled(Pooling { samples, is_matrix, .. }) => {
                ensure_at_most("the number of bags", samples.saturating_mul(count), MAX_BATCH)?;
                let tasks =
                    (samples as u32).div_ceil(bags_in_task(width, len as u32, samples as u32));
                (samples, tasks, if is_matrix { *columns } else { self.elements })
            }
            SlotMode::Positions | SlotMode::Distinct => (len, 0, self.elements),
        };
        self.slots.push(Slot {
            offset: offset as u64,
            stride: width,
            space: space as u32,
            start: self.len,
            len: len as u32,
            first_tile: self.tiles,
            first_task: self.tasks,
        });
        self.len += len as u32;
        self.tiles += (len as u32).div_ceil(TILE);
        self.tasks += tasks;
        self.elements += rows * width as usize;
        *columns += width as usize;
        Ok(())
    }

    pub fn widths(&self) -> &Widths {
        &self.widths
    }

    pub fn mode(&self) -> SlotMode {
        self.mode
    }

    pub fn pooling(&self) -> Option<Pooling> {
        if let SlotMode::Pooled(pooling) = self.mode { Some(pooling) } else { None }
    }

    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// The slots as [`plan`](Layout::plan) takes them.
    pub fn lengths(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        self.slots.iter().map(|slot| (slot.space as usize, slot.len as usize))
    }

    /// The number of positions.
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Elements in the output, and in its gradient.
    pub fn elements(&self) -> usize {
        self.elements
    }

    pub(in crate::ops) fn tiles(&self) -> u32 {
        self.tiles
    }

    /// GPU threads for a kernel that takes the tiles.
    pub(in crate::ops) fn threads(&self) -> usize {
        self.tiles as usize * TILE as usize
    }

    /// The pooling tasks of all slots.
    pub(super) fn tasks(&self) -> u32 {
        self.tasks
    }
}
