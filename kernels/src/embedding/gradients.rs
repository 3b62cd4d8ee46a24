//! Where the gradients of a push are.
//!
//! A push works on *entries*: the positions of all its pulls, ordered by key space, then by pull,
//! then by position. The entries of one space form a *group*, which has the form of a [`Slot`]. When
//! there is one pull and no two of its slots share a space, entries are positions and groups are
//! slots. Otherwise [`join`](super::join) lists them.

use bytemuck::{Pod, Zeroable};

use super::bags::{Bags, SlotBags};
use super::batch::{Batch, Slot, Tile};
use super::row::{Format, Numbers, Quad, Row, Shape, quad};
use super::table::{Arrays, TableView};
use crate::{Kernel, Ptr, Warp, entry};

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
    stride: u32,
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
            stride: group.stride * gradients.format.bytes(),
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

    /// The gradient row and the scale of an entry that has a real row.
    #[inline(always)]
    pub unsafe fn find(&self, entry: Option<u32>) -> (Ptr<u8>, f32) {
        // SAFETY: our caller has the same obligation.
        unsafe {
            self.find_four([entry.unwrap_or(0); 4], [entry.is_some(), false, false, false])[0]
        }
    }

    /// Likewise for those of four entries that `have` one. Their loads overlap.
    #[inline(always)]
    pub unsafe fn find_four(&self, entries: [u32; 4], have: [bool; 4]) -> [(Ptr<u8>, f32); 4] {
        const NONE: (Ptr<u8>, f32) = (Ptr::NULL, 1.0);
        // SAFETY: the caller's entries are in the group, and with a real row each has a source or a bag.
        unsafe {
            if !self.sources.is_null() {
                let found = |source: Source| (source.gradient, source.scale);
                return quad(|k| {
                    if have[k] { found(self.sources.at(entries[k]).load16()) } else { NONE }
                });
            }
            let (lines, mut scales) = (self.bags.lines(entries, have), [1.0; 4]);
            if self.bags.is_scaled() {
                scales =
                    quad(|k| if have[k] { self.bags.scale(entries[k], lines[k]) } else { 1.0 });
            }
            quad(|k| (self.first.at(u64::from(lines[k]) * u64::from(self.stride)), scales[k]))
        }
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
        let Self { table, batch, pull, to } = *self;
        // SAFETY: the host's wrapper sizes each array as its field says, and the rows are real.
        unsafe {
            batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let space = table.spaces.read(tile.slot.space);
                    let rows = (table.arrays(space.pool), space.shape);
                    weigh(warp, (tile, pull), rows, |_, row| row, to)
                },
            );
        }
    }
}

/// Where the copies of a slot's rows are.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CopiedSlot {
    /// The first element.
    pub start: u64,
    /// The columns of a row.
    pub width: u32,
    /// Keeps the struct free of padding.
    pub unused: u32,
}

/// As [`WeightGradients`], from a copy of each position's row.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CopiedWeightGradients {
    /// The copies.
    pub values: Ptr<f32>,
    /// Where those of each slot are.
    pub slots: Ptr<CopiedSlot>,
    /// The pull's slots.
    pub batch: Batch,
    /// The pull's positions, whose rows say only which of them count.
    pub pull: Entries,
    /// Receives a gradient for each position.
    pub to: Ptr<f32>,
}

impl Kernel for CopiedWeightGradients {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper sizes each array as its field says.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let CopiedSlot { start, width, .. } = self.slots.read(tile.slot_index);
                    let values = self.values.at(start).cast();
                    let arrays = Arrays { values, state: Ptr::NULL, free: Ptr::NULL };
                    let shape = Shape { head: 0, dim: width, format: Format::F32, state_words: 0 };
                    let copy_of = |position: u32, _| Row(position - tile.slot.start);
                    weigh(warp, (tile, self.pull), (arrays, shape), copy_of, self.to)
                },
            );
        }
    }
}

/// Writes the gradients of a tile's weights. A position that has a real row finds its values in
/// `arrays`, at `place(position, row)`. The whole warp calls it.
#[inline(always)]
unsafe fn weigh<W: Warp>(
    warp: W,
    (tile, pull): (&Tile, Entries),
    (arrays, shape): (Arrays, Shape),
    place: impl Fn(u32, Row) -> Row,
    to: Ptr<f32>,
) {
    // A weight's gradient is scaled as its row was, but for the weight itself.
    let unweighted = Entries { bags: Bags { weights: Ptr::NULL, ..pull.bags }, ..pull };
    // SAFETY: the caller's tile is of this pull, its places are in the arrays, and `to` has its positions.
    unsafe {
        let (gradients, team) =
            (unweighted.of_group(tile.slot_index), warp.team(shape.team_shift()));
        for first in tile.rounds::<W>() {
            let position = first + warp.lane();
            let row = if position < tile.end { pull.rows.read(position) } else { Row::MISSING };
            let row = if row.exists() { place(position, row) } else { row };
            let has_columns = row.exists() && shape.width() > 0;
            let (gradient, scale) = gradients.find(has_columns.then_some(position));
            for lane in team.turns() {
                let row = Row(warp.shuffle(row.0, lane));
                let start = Ptr::new(warp.shuffle64(gradient.address() as u64, lane) as usize);
                let mut dot = 0.0;
                for at in Quad::share(team, if row.exists() { shape.width() } else { 0 }) {
                    let values = shape.columns(arrays.values(shape, row), at);
                    let gradient = Numbers { start, ..pull.gradients }.load(at);
                    let is_counter = |i| at.first + (i as u32) < pull.bags.counters;
                    dot +=
                        at.sum(quad(|i| if is_counter(i) { 0.0 } else { values[i] * gradient[i] }));
                }
                let dot = team.sum(dot) * f32::from_bits(warp.shuffle(scale.to_bits(), lane));
                if team.lane() == 0 && first + lane < tile.end {
                    to.write(first + lane, dot);
                }
            }
        }
    }
}

entry!(join:
    embedding_weight_gradients => WeightGradients,
    embedding_copied_weight_gradients => CopiedWeightGradients,
);
