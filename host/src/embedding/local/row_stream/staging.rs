//! The device memory through which rows enter a part.

use bytemuck::Pod;
use warpstore_kernels::embedding::store::NonFinite;

use crate::Result;
use crate::device::{Call, Scratch, Span};
use crate::embedding::local::growth::{Growth, Outlook};
use crate::embedding::rows::{RowLayout, Rows};
use crate::ops::rows::{Assigner, Batch, Candidates, Eraser, Given, Intent, KeyedRows, SlotMode};

/// The most keys that are erased at a time.
const ERASE_CHUNK: usize = 1 << 22;

/// Scratch for a series of writes and erases. It grows when it must.
#[derive(Default)]
pub struct Staging {
    batch: Batch,
    keys: Stage<u64>,
    values: Stage<f32>,
    state: Stage<u32>,
    assigner: Assigner,
    eraser: Eraser,
}

impl Staging {
    /// Starts a write of `len` rows of a key space. Later ones up to that length allocate nothing.
    pub(super) fn prepare_write(
        &mut self,
        call: &Call,
        (rows, space): (&KeyedRows, usize),
        len: usize,
    ) -> Result<()> {
        let layout = RowLayout::of_space(rows.pools(), space);
        self.lay_out(call, (rows, space), len)?;
        self.values.reserve(call, len * layout.values)?;
        self.state.reserve(call, len * (layout.state + layout.tags))?;
        self.assigner.reserve(call, len)
    }

    /// Allocates for erasing `len` keys, until the pools next grow.
    pub(super) fn prepare_erase(
        &mut self,
        call: &Call,
        rows: &mut KeyedRows,
        len: usize,
    ) -> Result<()> {
        self.lay_out(call, (rows, 0), len.min(ERASE_CHUNK))?;
        self.eraser.reserve(call, rows, len.min(ERASE_CHUNK))
    }

    /// Sets rows of a key space to exactly the given bits, be they finite or not.
    pub(super) fn write(
        &mut self,
        call: &Call,
        (rows, growth): (&mut KeyedRows, &mut Growth),
        space: usize,
        given: &Rows,
    ) -> Result<()> {
        let words = given.state_words(RowLayout::of_space(rows.pools(), space))?;
        self.prepare_write(call, (rows, space), given.keys.len())?;
        let keys = self.keys.send(call, &given.keys)?;
        let values = self.values.send(call, &given.values)?;
        let state = Some(self.state.send(call, &words)?);
        let candidates = Candidates { given: Some(keys), barred: None };
        let room = growth.make_room(call, rows, (&self.batch, candidates), Outlook::AllOrNone)?;
        let given = Given { values, state, non_finite: NonFinite::Keep };
        self.assigner.assign(call, rows, (&mut self.batch, keys), room, given)
    }

    pub(super) fn erase(
        &mut self,
        call: &Call,
        (rows, space): (&mut KeyedRows, usize),
        keys: &[u64],
    ) -> Result<()> {
        keys.chunks(ERASE_CHUNK).try_for_each(|chunk| {
            self.lay_out(call, (rows, space), chunk.len())?;
            self.eraser.erase(call, rows, &self.batch, self.keys.send(call, chunk)?)
        })
    }

    /// Starts a batch of `len` keys of one key space.
    fn lay_out(
        &mut self,
        call: &Call,
        (rows, space): (&KeyedRows, usize),
        len: usize,
    ) -> Result<()> {
        let slots = std::iter::once((space, len));
        self.batch.lay_out(rows.pools().widths(), slots, SlotMode::Positions, Intent::Edit)?;
        self.batch.send(call)?;
        self.keys.reserve(call, len)
    }
}

/// Room on the device for a host slice. A device whose kernels run at once reads it in place.
#[derive(Default)]
struct Stage<T>(Scratch<T>);

impl<T: Pod> Stage<T> {
    fn reserve(&mut self, call: &Call, len: usize) -> Result<()> {
        if call.device().has_queues() { self.0.reserve(call, len) } else { Ok(()) }
    }

    fn send<'s>(&'s mut self, call: &'s Call, slice: &'s [T]) -> Result<Span<'s, T>> {
        if !call.device().has_queues() {
            return call.input(slice);
        }
        let mut copy = self.0.span_mut(call, slice.len())?;
        call.copy_input(slice.into(), copy.reborrow()).map(|()| copy.into_span())
    }
}
