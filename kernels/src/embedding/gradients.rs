//! Where the gradients of a push are.
//!
//! A push works on *entries*: the positions of all its pulls, ordered by key space, then by pull,
//! then by position. The entries of one space form a *group*, which has the form of a [`Slot`]. When
//! there is one pull and no two of its slots share a space, entries are positions and groups are
//! slots. Otherwise [`join`](super::join) lists them.

use bytemuck::{Pod, Zeroable};

use super::bags::{Bags, SlotBags};
use super::batch::{Batch, Slot};
use super::row::{Numbers, Quad, Row, quad};
use super::table::TableView;
use crate::{Kernel, Ptr, Steps, Warp, entry};

/// Where an entry's gradient is.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Source {
    /// The gradient row.
    pub gradient: Ptr<u8>,
    /// What pooling multiplied the row by.
    pub scale: f32,
    /// The position in its pull.
    pub position: u32,
}

/// The entries of a push.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entries {
    /// The groups.
    pub groups: Ptr<Slot>,
    /// A row for each entry.
    pub rows: Ptr<Row>,
    /// A key for each entry.
    pub keys: Ptr<u64>,
    /// A slot for each entry. Null if entries are positions.
    pub slots: Ptr<u32>,
    /// A source for each entry. Null if entries are positions.
    pub sources: Ptr<Source>,
    /// The gradients, laid out as the groups say. If they start at null, the sources say where they are.
    pub gradients: Numbers,
    /// The groups' bags.
    pub bags: Bags,
    /// The table's number of slots.
    pub slot_count: u32,
}

/// The gradients of one group.
pub struct GroupGradients {
    sources: Ptr<Source>,
    first: Ptr<u8>,
    /// Bytes from one line to the next.
    stride: u64,
    bags: SlotBags,
}

impl Entries {
    /// The gradients of group number `index`.
    #[inline(always)]
    pub unsafe fn of_group(&self, index: u32) -> GroupGradients {
        // SAFETY: the caller's group exists.
        let (group, gradients) = (unsafe { self.groups.read(index) }, self.gradients);
        GroupGradients {
            sources: if gradients.start.is_null() { self.sources } else { Ptr::NULL },
            first: gradients.skip(group.offset).start,
            stride: u64::from(group.stride) * u64::from(gradients.format.bytes()),
            // SAFETY: the bags are those of the groups.
            bags: unsafe { self.bags.of_slot(index, &group) },
        }
    }

    /// The position of an entry in its pull.
    #[inline(always)]
    pub unsafe fn position(&self, entry: u32) -> u32 {
        // SAFETY: the caller's entry exists.
        if self.sources.is_null() { entry } else { unsafe { self.sources.read(entry).position } }
    }
}

impl GroupGradients {
    /// Whether any scale may differ from one.
    #[inline(always)]
    pub fn is_scaled(&self) -> bool {
        !self.sources.is_null() || self.bags.is_scaled()
    }

    /// The gradient row and the scale of some entries that have a real row. Their loads overlap.
    #[inline(always)]
    pub unsafe fn find<const N: usize>(&self, entries: [Option<u32>; N]) -> [(Ptr<u8>, f32); N] {
        let mut found = [(Ptr::NULL, 1.0); N];
        // SAFETY: the caller's entries are in the group, and with a real row each has a source or a bag.
        unsafe {
            if !self.sources.is_null() {
                for (found, entry) in found.iter_mut().zip(entries) {
                    if let Some(entry) = entry {
                        let source: Source = self.sources.at(entry).load16();
                        *found = (source.gradient, source.scale);
                    }
                }
                return found;
            }
            let lines = self.bags.lines(entries);
            for ((found, entry), line) in found.iter_mut().zip(entries).zip(lines) {
                if let Some(entry) = entry {
                    *found = (
                        self.first.at(u64::from(line) * self.stride),
                        self.bags.scale(entry, line),
                    );
                }
            }
        }
        found
    }
}

/// Finds the gradient of each position's weight.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WeightGradients {
    /// The table.
    pub table: TableView,
    /// The pull's slots.
    pub batch: Batch,
    /// The pull's positions.
    pub pull: Entries,
    /// Receives a gradient for each position.
    pub to: Ptr<f32>,
}

impl Kernel for WeightGradients {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { table, pull, .. } = *self;
        // SAFETY: the host's wrapper sizes each array as its field says, and the rows are real.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let (space, gradients) =
                        (table.spaces.read(tile.slot.space), pull.of_group(tile.slot_index));
                    let (shape, team) = (space.shape, warp.team(space.shape.team_shift()));
                    for first in tile.rounds::<W>() {
                        let position = first + warp.lane();
                        let row = if position < tile.end {
                            pull.rows.read(position)
                        } else {
                            Row::MISSING
                        };
                        let [(gradient, _)] = gradients.find([row.exists().then_some(position)]);
                        for lane in Steps::new(team.index(), W::LANES, team.count()) {
                            let row = Row(warp.shuffle(row.0, lane));
                            let start =
                                Ptr::new(warp.shuffle64(gradient.address() as u64, lane) as usize);
                            let mut dot = 0.0;
                            for at in
                                Quad::share(team, if row.exists() { shape.width() } else { 0 })
                            {
                                let values =
                                    shape.columns(table.arrays(space.pool).values(shape, row), at);
                                let gradient = Numbers { start, ..pull.gradients }.load(at);
                                let is_counter = |i| at.first + (i as u32) < pull.bags.counters;
                                dot += at.sum(quad(|i| {
                                    if is_counter(i) { 0.0 } else { values[i] * gradient[i] }
                                }));
                            }
                            let dot = team.sum(dot);
                            if team.lane() == 0 && first + lane < tile.end {
                                self.to.write(first + lane, dot);
                            }
                        }
                    }
                },
            );
        }
    }
}

entry!(join: embedding_weight_gradients => WeightGradients);
