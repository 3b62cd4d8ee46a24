//! Assigning and erasing rows.

use warpstore_kernels::embedding::usage::Use;

use super::growth::{Growth, Outlook};
use crate::Result;
use crate::device::{Call, Span};
use crate::embedding::work::{Edit, StagedEdit};
use crate::ops::rows::{Assigner, Batch, Candidates, Eraser, Given, KeyedRows, Room, touch};

/// The scratch of edits.
#[derive(Default)]
pub struct Editor {
    assigner: Assigner,
    eraser: Eraser,
}

/// An edit for which there is room.
pub struct PreparedEdit<'a> {
    pub keys: Span<'a, u64>,
    pub edit: StagedEdit<'a>,
    room: Room,
}

impl Editor {
    pub fn prepare<'a>(
        &mut self,
        call: &Call,
        (rows, growth): (&mut KeyedRows, &mut Growth),
        (batch, keys): (&Batch, Span<'a, u64>),
        edit: StagedEdit<'a>,
    ) -> Result<PreparedEdit<'a>> {
        let room = match edit {
            Edit::Assign { .. } => {
                self.assigner.reserve(call, keys.len())?;
                let candidates = Candidates { given: Some(keys), barred: None };
                growth.make_room(call, rows, (batch, candidates), Outlook::OneOff)?
            }
            Edit::Erase => self.reserve_erase(call, rows, keys.len()).map(|()| Room::ForAll)?,
        };
        Ok(PreparedEdit { keys, edit, room })
    }

    /// Allocates for erasing up to `len` keys at a time.
    pub fn reserve_erase(&mut self, call: &Call, rows: &mut KeyedRows, len: usize) -> Result<()> {
        self.eraser.reserve(call, rows, len)
    }

    pub fn run(
        &mut self,
        call: &Call,
        rows: &mut KeyedRows,
        batch: &mut Batch,
        prepared: PreparedEdit,
    ) -> Result<()> {
        let Edit::Assign { values, state, non_finite } = prepared.edit else {
            return self.erase(call, rows, batch, prepared.keys);
        };
        self.assigner.assign(
            call,
            rows,
            (batch, prepared.keys),
            prepared.room,
            Given { values, state, non_finite },
        )?;
        // A row that comes with its state brings its own usage.
        if state.is_none() { touch(call, rows, batch, Use::Assigned) } else { Ok(()) }
    }

    pub fn erase(
        &mut self,
        call: &Call,
        rows: &mut KeyedRows,
        batch: &Batch,
        keys: Span<u64>,
    ) -> Result<()> {
        self.eraser.erase(call, rows, batch, keys)
    }

    pub fn scratch_bytes(&self) -> usize {
        self.assigner.bytes() + self.eraser.bytes()
    }
}
