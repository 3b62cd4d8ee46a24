//! Which new keys of a training batch get a row.

use super::growth::{Growth, Outlook};
use super::settings::new_rows;
use crate::Result;
use crate::device::{Call, Span};
use crate::embedding::config::TableConfig;
use crate::ops::rows::{
    Batch, Candidates, Direct, KeyedRows, Room, Stamp, WaitingScratch, admit, find,
    report_outsiders,
};

pub enum Admission {
    /// All that the memory limit allows.
    Always,
    /// Those of them that have occurred often enough.
    AfterCount(Box<Waiting>),
    /// None: the table holds a pass of a host tier.
    FixedKeys(Pass),
}

#[derive(Clone, Copy)]
pub struct Pass {
    /// Identifies the table to its tier.
    pub token: Stamp,
    /// Whether a training pull of another key is a fault.
    pub is_strict: bool,
}

/// The keys that training pulls have seen, but not yet often enough. Their rows are only a count.
pub struct Waiting {
    pub rows: KeyedRows,
    pub growth: Growth,
    highest_minimum: u32,
    scratch: WaitingScratch,
}

/// A batch for which there is room.
pub struct Prepared<'a> {
    given: Option<Span<'a, u64>>,
    room: Room,
}

impl Waiting {
    /// Empty, or none if the table has no minimum count.
    pub fn new(call: &Call, config: &TableConfig) -> Result<Option<Box<Self>>> {
        let Some(own) = config.waiting() else { return Ok(None) };
        let minimums = (0..config.spaces.len()).map(|space| config.min_count_of(space));
        let (rows, highest_minimum) = (new_rows(call, &own)?, minimums.max().unwrap_or(1));
        let (growth, scratch) = (Growth::new(&rows, None), WaitingScratch::default());
        Ok(Some(Box::new(Self { rows, growth, highest_minimum, scratch })))
    }
}

impl Admission {
    /// Decides on the keys of a batch, which are `given` unless it has kept some, and makes room.
    pub fn prepare<'a>(
        &mut self,
        call: &Call,
        (rows, growth): (&mut KeyedRows, &mut Growth),
        batch: &Batch,
        given: Option<Span<'a, u64>>,
    ) -> Result<Prepared<'a>> {
        let (mut barred, len) = (None, batch.layout().len());
        match self {
            Self::Always => {}
            Self::AfterCount(waiting) => {
                call.stream().refuse_capture("admission after a minimum count")?;
                let Waiting { rows: counts, growth, highest_minimum, scratch } = &mut **waiting;
                // The decision names index slots, which growing afterwards would move.
                growth.make_room_for_all(call, counts, &[len])?;
                scratch.judge(call, (rows, counts), (batch, given), *highest_minimum)?;
                barred = Some(scratch.barred(call, len)?);
            }
            Self::FixedKeys(_) => return Ok(Prepared { given, room: Room::ForAll }),
        }
        let room = growth.make_room(
            call,
            rows,
            (batch, Candidates::in_training(given, barred)),
            Outlook::Training,
        )?;
        Ok(Prepared { given, room })
    }

    /// Finds the rows of a prepared batch, creates those that were admitted, and writes the outputs.
    pub fn run(
        &mut self,
        call: &Call,
        rows: &mut KeyedRows,
        batch: &mut Batch,
        Prepared { given, room }: Prepared,
        direct: Direct,
    ) -> Result<()> {
        let mut barred = None;
        match self {
            Self::Always => {}
            Self::AfterCount(waiting) => {
                waiting.scratch.settle(call, &mut waiting.rows, (batch, given))?;
                barred = Some(waiting.scratch.barred(call, batch.layout().len())?);
            }
            Self::FixedKeys(pass) => {
                find(call, rows, batch, given, direct)?;
                return if pass.is_strict { report_outsiders(call, rows, batch) } else { Ok(()) };
            }
        }
        admit(call, rows, (batch, Candidates::in_training(given, barred)), room, direct)
    }

    pub fn waiting(&self) -> Option<&Waiting> {
        if let Self::AfterCount(waiting) = self { Some(waiting) } else { None }
    }

    pub fn waiting_mut(&mut self) -> Option<&mut Waiting> {
        if let Self::AfterCount(waiting) = self { Some(waiting) } else { None }
    }

    /// The waiting keys, unless the call is being captured, which an erase cannot be.
    pub fn waiting_to_erase(&mut self, call: &Call) -> Option<&mut KeyedRows> {
        self.waiting_mut().filter(|_| !call.stream().is_capturing()).map(|own| &mut own.rows)
    }

    pub fn pass(&self) -> Option<Pass> {
        if let Self::FixedKeys(pass) = *self { Some(pass) } else { None }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.waiting().map_or(0, |own| own.scratch.bytes() + own.growth.scratch_bytes())
    }
}
