//! Recorded steps of one table.

use super::keyed::KeyedRows;
use super::stamp::Stamp;
use crate::device::{Call, Recording};
use crate::{Error, Result, Stream};

/// A recording, and the room that a replay of it needs.
pub struct RecordedStep {
    recording: Recording,
    /// For each pool, the positions that ask for a row.
    offered: Vec<usize>,
    table: Stamp,
}

impl RecordedStep {
    /// Records what `work` queues. `rows_of` finds the table, which must be the only one that
    /// `work` uses on the stream that it is given.
    pub fn record<T>(
        stream: &Stream,
        owner: &mut T,
        rows_of: impl Fn(&mut T) -> &mut KeyedRows,
        work: impl FnOnce(&mut T, &Stream) -> Result<()>,
    ) -> Result<Self> {
        let table = rows_of(owner).identity();
        rows_of(owner).take_recorded();
        let recording = stream.capture(|stream| work(owner, stream));
        if rows_of(owner).identity() != table {
            return Err(Error::NotCapturable { operation: "replacing the table" });
        }
        Ok(Self { recording: recording?, offered: rows_of(owner).take_recorded(), table })
    }

    /// For each pool of `rows`, the most keys that a replay adds.
    pub fn offered(&self, rows: &KeyedRows) -> Result<&[usize]> {
        if self.table != rows.identity() {
            return Err(Error::invalid(
                "captured step",
                "it belongs to another table, or is from before a change of settings",
            ));
        }
        Ok(&self.offered)
    }

    /// This thread must not be in a call that has used the table, which the replay would wait for.
    ///
    /// # Panics
    /// If the table lacks room for what the step offers.
    pub fn replay(&self, stream: &Stream, rows: &mut KeyedRows) -> Result<()> {
        let call = &Call::new(stream);
        assert!(rows.has_room(self.offered(rows)?), "a replay cannot grow the table");
        rows.write(call)?;
        // SAFETY: the kernels take any keys, offsets and numbers. They reach the index and the pools
        // through the header of this live table, which the stream may write and which has room, and
        // they find the row numbers that they use within the step.
        unsafe { self.recording.replay(stream)? };
        rows.begin_admission(call, &self.offered).map(drop)
    }
}
