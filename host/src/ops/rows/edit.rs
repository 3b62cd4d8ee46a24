//! Overwriting rows, and erasing keys.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::distinct::{Elect, Leaders};
use warpstore_kernels::embedding::erase::{Locate, Mark, Phase};
use warpstore_kernels::embedding::store::{ElectIfNeeded, NonFinite, Store};

use super::admit::{Candidates, Room, create_rows};
use super::batch::Batch;
use super::distinct::FirstPositions;
use super::find::Direct;
use super::format::KernelAccessor;
use super::keyed::KeyedRows;
use super::layout::SlotMode;
use crate::Result;
use crate::device::{Call, Scratch, Span, SpanMut};
use crate::error::ensure_len;
use crate::ops::index::close_holes;

/// New contents for the rows of a batch.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    /// Laid out as the output of a pull.
    pub values: Span<'a, f32>,
    /// Each position's state with its tags, if all rows have one dim.
    pub state: Option<Span<'a, u32>>,
    pub non_finite: NonFinite,
}

/// The scratch of an assignment.
#[derive(Default)]
pub struct Assigner {
    lasts: FirstPositions,
    created: Scratch<u8>,
}

impl Assigner {
    /// Allocates all that an assignment of `len` positions needs.
    pub fn reserve(&mut self, call: &Call, len: usize) -> Result<()> {
        self.lasts.reserve(call, len)?;
        self.created.reserve(call, len)
    }

    /// Creates the rows that are missing, and overwrites all. Among equal keys the last wins.
    pub fn assign(
        &mut self,
        call: &Call,
        rows: &mut KeyedRows,
        (batch, keys): (&mut Batch, Span<u64>),
        room: Room,
        Given { values, state, non_finite }: Given,
    ) -> Result<()> {
        let (pools, layout) = (rows.pools(), batch.layout());
        pools.assert_fits(layout);
        assert!(layout.mode() == SlotMode::Positions);
        ensure_len("the list of values", values.len(), layout.elements())?;
        let (len, threads) = (layout.len(), layout.threads());
        if let Some(state) = state {
            for (space, _) in layout.lengths().filter(|&(_, len)| len > 0) {
                let words = pools.shape(pools.pool_of(space)).state_words as usize;
                ensure_len("the state", state.len(), len * words)?;
            }
        }
        let (values, state) = (values.ptr(), state.map_or(Ptr::NULL, |state| state.ptr()));
        let leaders = Leaders { flip: Leaders::LAST, ..self.lasts.unvacated(call, len)? };
        let created = self.created.span_mut(call, len)?.ptr();
        let (stream, given) = (call.stream(), Candidates { given: Some(keys), barred: None });
        // SAFETY: the flags and the leaders have an element for each position, and the values and
        // the state are checked above. The admission vacates the set if the election needs it, and
        // the store gives every created row its values, with the accessor that shaped the pools.
        unsafe {
            create_rows(
                call,
                rows,
                (batch, given),
                room,
                Direct::default(),
                (created, leaders.set),
            )?;
            let (table, keys) = (rows.write(call)?, batch.keys(call, Some(keys))?.ptr());
            let (accessor, rows, batch) = (
                rows.pools().format().accessor,
                batch.rows(call, rows.pools())?.ptr(),
                batch.view(call)?,
            );
            let elect = Elect { batch, rows, keys: Ptr::NULL, leaders };
            stream.launch(ElectIfNeeded { table, elect }, threads)?;
            macro_rules! store {
                ($accessor:ident) => {
                    Store {
                        table,
                        batch,
                        keys,
                        rows,
                        created,
                        leaders,
                        values,
                        state,
                        non_finite,
                        accessor: $accessor,
                    }
                };
            }
            match accessor {
                KernelAccessor::Plain(plain) => stream.launch(store!(plain), threads),
                KernelAccessor::Ctr(ctr) => stream.launch(store!(ctr), threads),
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.lasts.bytes() + self.created.bytes()
    }
}

/// The scratch of an erase.
#[derive(Default)]
pub struct Eraser(Scratch<u64>);

impl Eraser {
    /// Allocates all that erasing `len` keys needs, until the table next grows.
    pub fn reserve(&mut self, call: &Call, rows: &mut KeyedRows, len: usize) -> Result<()> {
        rows.grow_free_stacks(call)?;
        self.0.reserve(call, len)
    }

    /// Removes the keys of a batch that are stored.
    pub fn erase(
        &mut self,
        call: &Call,
        rows: &mut KeyedRows,
        batch: &Batch,
        keys: Span<u64>,
    ) -> Result<()> {
        let layout = batch.layout();
        rows.pools().assert_has_spaces(layout);
        ensure_len("the list of keys", keys.len(), layout.len())?;
        let mut slots = self.slots(call, rows, layout.len())?;
        let locate = Locate {
            table: rows.read(call)?,
            batch: batch.view(call)?,
            keys: keys.ptr(),
            found: slots.ptr(),
        };
        // SAFETY: the keys and the slots have an element for each position, and `Locate` writes
        // only occupied slots and `NO_SLOT`. `slots` grew the free stacks.
        unsafe {
            call.stream().launch(locate, layout.threads())?;
            vacate(call, rows, slots)
        }
    }

    /// Room for `len` index slots to [`vacate`].
    fn slots<'s>(
        &'s mut self,
        call: &'s Call,
        rows: &mut KeyedRows,
        len: usize,
    ) -> Result<SpanMut<'s, u64>> {
        self.reserve(call, rows, len)?;
        self.0.span_mut(call, len)
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

/// Erases the entries in some index slots.
///
/// # Safety
/// Each must be an occupied slot of `rows` or `NO_SLOT`, and the free stacks must have been grown.
pub(super) unsafe fn vacate(
    call: &Call,
    rows: &mut KeyedRows,
    mut slots: SpanMut<u64>,
) -> Result<()> {
    let (table, len) = (rows.begin_erase(call)?, slots.len());
    let mut mark = |phase| Mark { table, slots: slots.ptr(), len: len as u32, phase };
    // SAFETY: our caller vouches for the slots and the free stacks. Marking leaves
    // each marked slot in the list once.
    unsafe {
        call.stream().launch(mark(Phase::Prepare), len.min(rows.pools().count()))?;
        call.stream().launch(mark(Phase::Mark), len)?;
        close_holes(call, table, slots)
    }
}
