//! Writing whole rows to a part, for loads and merges.

use warpstore_kernels::embedding::sweep::Thresholds;

use super::changes::Changes;
use super::staging::Staging;
use crate::device::Call;
use crate::embedding::local::origin::{Origin, TakenUp};
use crate::embedding::local::store::Local;
use crate::embedding::rows::Rows;
use crate::ops::rows::Ageing;
use crate::{Result, Stream};

/// One part of a table, to be changed.
///
/// A change is [prepared](RowSink::prepare), and then either [given up](RowSink::give_up), or
/// [begun](RowSink::begin) and [written](RowSink::write). If it stays within what was prepared,
/// only the first step can run out of memory.
pub struct RowSink<'a> {
    stream: Stream,
    part: &'a mut Local,
}

impl<'a> RowSink<'a> {
    pub fn new(stream: Stream, part: &'a mut Local) -> Self {
        Self { stream, part }
    }

    /// Allocates for the changes, and makes none.
    pub fn prepare(&mut self, changes: &Changes) -> Result<Staging> {
        let (call, mut staging) = (&Call::new(&self.stream), Staging::default());
        for (member, (rows, growth)) in self.part.members_mut().enumerate() {
            let (lists, after) =
                (changes.of_member(member, rows), changes.lengths_after(call, (member, rows))?);
            let largest_write = lists.iter().map(|list| list.largest_write).max().unwrap_or(0);
            growth.prepare(call, rows, &after, largest_write)?;
            for (space, list) in lists.iter().enumerate() {
                if list.largest_write > 0 {
                    staging.prepare_write(call, (rows, space), list.largest_write)?;
                }
                if !list.dropped.is_empty() {
                    staging.prepare_erase(call, rows, list.dropped.len())?;
                }
            }
        }
        Ok(staging)
    }

    /// Frees what a preparation, complete or not, has taken beyond the memory limit.
    pub fn give_up(&mut self) -> Result<()> {
        let call = &Call::new(&self.stream);
        let mut members = self.part.members_mut();
        members.try_for_each(|(rows, growth)| growth.trim(call, rows, &rows.lengths(call)?))
    }

    /// Erases the dropped keys, whose room the new ones may need.
    pub fn begin(&mut self, staging: &mut Staging, changes: &Changes) -> Result<()> {
        let call = &Call::new(&self.stream);
        for (member, (rows, growth)) in self.part.members_mut().enumerate() {
            let after = changes.lengths_after(call, (member, rows))?;
            for (space, list) in changes.of_member(member, rows).iter().enumerate() {
                staging.erase(call, (rows, space), &list.dropped)?;
            }
            growth.trim(call, rows, &after)?;
        }
        Ok(())
    }

    /// Sets rows of a list to exactly the given bits. Fails if the memory limit refuses a key.
    pub fn write(&mut self, staging: &mut Staging, list: usize, rows: &Rows) -> Result<()> {
        let spaces = self.part.config().spaces.len();
        let member = self.part.members_mut().nth(list / spaces).expect("the list exists");
        staging.write(&Call::new(&self.stream), member, list % spaces, rows)
    }

    /// Notes where the rows, as they are now, have come from.
    pub fn set_origin(&mut self, origin: Origin) {
        let stamps = self.part.members().map(|(rows, _)| rows.contents_stamp()).collect();
        self.part.taken_up = Some(TakenUp { origin, stamps });
    }

    /// The keys that are stored must fit it.
    pub fn set_memory_limit(&mut self, limit: Option<usize>) -> Result<()> {
        self.part.set_memory_limit(&Call::new(&self.stream), limit)
    }

    /// Adds an unseen day to every `ctr` row. It allocates nothing.
    pub fn end_day(&mut self) -> Result<()> {
        self.part.age(&self.stream, Ageing::EndDay)
    }

    /// Clears the delta scores of the `ctr` rows that meet the thresholds. It allocates nothing.
    pub fn clear_delta_scores(&mut self, thresholds: Thresholds) -> Result<()> {
        self.part.age(&self.stream, Ageing::ClearDelta(thresholds))
    }
}
