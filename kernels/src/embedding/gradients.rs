//! Lists the gradients of a push.
//!
//! A push works on *entries*: the positions of all its pulls, ordered by key space, then by pull,
//! then by position. The entries of one space form a [`Group`]. When there is one pull, it is not
//! pooled and no two slots share a space, entries are positions and no list is needed.

use bytemuck::{Pod, Zeroable};

use super::batch::Batch;
use super::pooling::Bags;
use super::row::{Numbers, Quad, Row, quad};
use super::table::TableView;
use crate::{Kernel, Ptr, Steps, Warp, entry};

/// The entries of one key space.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Group {
    /// Where its gradient rows start, in elements, if they lie one after another.
    pub offset: u64,
    /// Its first entry.
    pub start: u32,
    /// The key space.
    pub space: u32,
    /// Where its pool's list of whole runs starts.
    pub whole_base: u32,
    /// Where its pool's list of pieces of long runs starts.
    pub split_base: u32,
}

/// Where an entry's gradient is.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Source {
    /// The gradient row.
    pub gradient: Ptr<f32>,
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
    pub groups: Ptr<Group>,
    /// A row for each entry.
    pub rows: Ptr<Row>,
    /// A key for each entry.
    pub keys: Ptr<u64>,
    /// A slot for each entry. Null if entries are positions, when groups are slots.
    pub slots: Ptr<u32>,
    /// A source for each entry. Null if entries are positions.
    pub sources: Ptr<Source>,
    /// The gradient rows at the groups' offsets. If null, the sources say where they are.
    pub dense: Ptr<f32>,
    /// The table's number of slots.
    pub slot_count: u32,
}

impl Entries {
    /// The gradient row of an entry of `group`, and its scale.
    #[inline(always)]
    pub unsafe fn gradient(&self, group: &Group, width: u32, entry: u32) -> (Ptr<f32>, f32) {
        if self.dense.is_null() {
            // SAFETY: the caller's entry exists, and without dense gradients each entry has a source.
            unsafe { self.source(entry) }
        } else {
            (self.dense_rows(group, width)(entry), 1.0)
        }
    }

    /// The gradient row of an entry and its scale, if there are sources.
    #[inline(always)]
    pub unsafe fn source(&self, entry: u32) -> (Ptr<f32>, f32) {
        // SAFETY: the caller's entry exists.
        let source: Source = unsafe { self.sources.at(entry).load16() };
        (source.gradient, source.scale)
    }

    /// The gradient row of each entry of `group`, if they are dense.
    #[inline(always)]
    pub fn dense_rows(&self, group: &Group, width: u32) -> impl Fn(u32) -> Ptr<f32> + use<> {
        let origin =
            self.dense.at(group.offset.wrapping_sub(u64::from(group.start) * u64::from(width)));
        move |entry| origin.cast::<u8>().at(u64::from(entry) * u64::from(4 * width)).cast()
    }

    /// The position of an entry in its pull.
    #[inline(always)]
    pub unsafe fn position(&self, entry: u32) -> u32 {
        // SAFETY: the caller's entry exists.
        if self.sources.is_null() { entry } else { unsafe { self.sources.read(entry).position } }
    }
}

/// Lists the positions of one pull among the entries, and finds the gradients of its weights.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListGradients {
    /// The table.
    pub table: TableView,
    /// The pull's slots.
    pub batch: Batch,
    /// The pull's bags.
    pub bags: Bags,
    /// The pull's rows.
    pub rows: Ptr<Row>,
    /// The pull's keys.
    pub keys: Ptr<u64>,
    /// The gradients, laid out as the pull's output.
    pub gradients: Ptr<f32>,
    /// Null, or receives the gradient of each position's weight.
    pub weight_gradients: Ptr<f32>,
    /// The first entry of each slot.
    pub starts: Ptr<u32>,
    /// Receives the entries.
    pub entries: Entries,
}

impl Kernel for ListGradients {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { table, bags, entries, .. } = *self;
        // SAFETY: the host's wrapper sizes each array as its field says; `sample_of` returns only
        // samples that exist.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    for first in tile.rounds::<W>() {
                        let (slot, position) = (&tile.slot, first + warp.lane());
                        let (mut row, mut output_row, mut scale) =
                            (Row::MISSING, position - slot.start, 1.0);
                        if position < tile.end {
                            row = self.rows.read(position);
                            if !bags.offsets.is_null() {
                                let sample = bags.sample_of(tile.slot_index, slot, position);
                                (row, output_row) =
                                    sample.map_or((Row::MISSING, 0), |sample| (row, sample));
                            }
                            let entry = self.starts.read(tile.slot_index) + (position - slot.start);
                            entries.rows.write(entry, row);
                            if row.exists() {
                                if !bags.weights.is_null() {
                                    scale = bags.weights.read(position);
                                }
                                if !bags.scales.is_null() {
                                    scale *= bags
                                        .scales
                                        .read(tile.slot_index * bags.samples + output_row);
                                }
                                let gradient = self.gradients.at(slot.offset_of(output_row));
                                entries.sources.at(entry).store16(Source {
                                    gradient,
                                    scale,
                                    position,
                                });
                                entries.keys.write(entry, self.keys.read(position));
                                entries.slots.write(entry, tile.slot_index);
                            }
                        }
                        if self.weight_gradients.is_null() {
                            continue;
                        }

                        let space = table.spaces.read(slot.space);
                        let (shape, team) = (space.shape, warp.team(space.shape.team_shift()));
                        for lane in Steps::new(team.index(), W::LANES, team.count()) {
                            let (row, output_row) =
                                (Row(warp.shuffle(row.0, lane)), warp.shuffle(output_row, lane));
                            let mut dot = 0.0;
                            for at in
                                Quad::share(team, if row.exists() { shape.width() } else { 0 })
                            {
                                let values =
                                    shape.columns(table.arrays(space.pool).values(shape, row), at);
                                let gradient =
                                    Numbers::from(self.gradients.at(slot.offset_of(output_row)))
                                        .load(at);
                                dot += at.sum(quad(|i| {
                                    if at.first + (i as u32) < bags.counters {
                                        0.0
                                    } else {
                                        values[i] * gradient[i]
                                    }
                                }));
                            }
                            let dot = team.sum(dot);
                            if team.lane() == 0 && first + lane < tile.end {
                                self.weight_gradients.write(first + lane, dot);
                            }
                        }
                    }
                },
            );
        }
    }
}

entry!(merge: embedding_list_gradients => ListGradients);
