//! What every accessor provides, and what an update is given.

use super::weights::{Held, Weights};
use crate::embedding::gradients::Entries;
use crate::embedding::row::Shape;
use crate::embedding::table::{Space, TableView};
use crate::hash::Random;
use crate::{Local, Ptr, Team, Warp};

/// The definition of a row.
///
/// A row's state is floats followed by [`tag_words`](Accessor::tag_words) integers.
pub trait Accessor: Copy + Send + Sync + 'static {
    /// `f32` columns before the vector.
    const HEAD: u32;
    /// Leading columns of a push that count events and are not gradients.
    const COUNTERS: u32;
    /// Whether an update reads the row's values and state.
    const READS_ROWS: bool = true;
    /// Whether an update could come out finite from a gradient that is not.
    const MAY_IGNORE_GRADIENTS: bool;

    /// The accessor for the rows of one key space.
    #[inline(always)]
    fn of_space(&self, _space: &Space) -> Self {
        *self
    }

    /// Words of state in a row whose vector has length `dim`, tags included.
    fn state_words(&self, dim: u32) -> u32;
    /// Integers at the end of the state.
    fn tag_words(&self) -> u32;
    /// The bits of word `word` of a new row's state.
    fn initial_state(&self, shape: Shape, word: u32) -> u32;
    /// What the optimizer multiplies merged gradients by. The product must be finite.
    fn gain(&self) -> f32;

    /// Whether the optimizer keeps no state for each weight, and needs no pass but a mean square.
    fn is_row_wise(&self) -> bool {
        false
    }

    /// The same accessor, given that it [is row-wise](Accessor::is_row_wise), in a form from which
    /// the compiler can tell.
    #[inline(always)]
    fn row_wise(self) -> Self {
        self
    }

    /// Writes a new row's values. Uses no collective.
    unsafe fn initialise<W: Warp>(
        &self,
        team: Team<W>,
        space: &Space,
        values: Ptr<u8>,
        random: Random,
    );

    /// Notes in a row's state that its values have been assigned.
    #[inline(always)]
    unsafe fn note_assigned(&self, _shape: Shape, _state: Ptr<u32>) {}

    /// Applies a merged gradient, unless some lane's `is_finite` is false or some number of the row
    /// would not be finite. Returns false in that case. The whole warp calls it, teams without a
    /// row included.
    unsafe fn update<W: Warp>(&self, team: Team<W>, update: &Update<'_>, is_finite: bool) -> bool;
}

/// One row and its merged gradient.
pub struct Update<'a> {
    /// The table.
    pub table: &'a TableView,
    /// The entries of the push.
    pub entries: &'a Entries,
    /// The row's shape.
    pub shape: Shape,
    /// Its key space.
    pub space: Space,
    /// The number of that.
    pub space_index: u32,
    /// Its group of entries.
    pub group_index: u32,
    /// Its first entry.
    pub entry: u32,
    /// Its values.
    pub values: Ptr<u8>,
    /// Its state.
    pub state: Ptr<f32>,
    /// The merged gradient, whose vector part is aligned to 16 bytes.
    pub gradient: Local<f32>,
    /// If present, it stands in for that gradient and for the row's weights.
    pub held: Option<Held>,
    /// Whether it also stands in for the first word of the state.
    pub holds_state: bool,
    /// The random numbers that round the row, if it has 16 bits.
    pub noise: Local<Random>,
    /// A promise that the row [has quads](Shape::has_quads).
    pub is_aligned: bool,
    /// False for a team without a row, which must leave global memory alone.
    pub active: bool,
}

impl Update<'_> {
    /// The first word of an active team's state.
    #[inline(always)]
    pub(super) unsafe fn first_state(&self) -> f32 {
        // SAFETY: the caller's row has a state.
        self.held
            .filter(|_| self.holds_state)
            .map_or_else(|| unsafe { self.state.get() }, |held| held.state)
    }

    /// The slot of the row's first entry.
    #[inline(always)]
    pub(super) unsafe fn slot(&self) -> u32 {
        let slot = if self.entries.slots.is_null() {
            self.group_index
        } else {
            // SAFETY: the entry exists.
            unsafe { self.entries.slots.read(self.entry) }
        };
        // A batch that joins several has the table's slots once for each.
        if slot < self.entries.slot_count { slot } else { slot % self.entries.slot_count.max(1) }
    }

    /// The random numbers of the row's key.
    #[inline(always)]
    pub(super) unsafe fn random(&self) -> Random {
        // SAFETY: the entry exists.
        self.table.random_for(self.space_index, unsafe { self.entries.keys.read(self.entry) })
    }

    /// The row's vector and its gradient, with length `len`: zero leaves the vector alone.
    #[inline(always)]
    pub(super) fn vector(&self, len: u32) -> Weights {
        let Self { shape, noise, held, is_aligned, .. } = *self;
        Weights {
            numbers: shape.vector(self.values),
            gradient: self.gradient.at(shape.head),
            len,
            noise,
            held,
            is_aligned,
        }
    }
}
