//! What is about to happen to the keys of a part.

use crate::Result;
use crate::device::Call;
use crate::ops::rows::KeyedRows;

/// The change to each list of a part.
#[derive(Clone)]
pub struct Changes {
    pub lists: Vec<ListChange>,
}

#[derive(Clone, Default)]
pub struct ListChange {
    /// Stored keys that go, each listed once.
    pub dropped: Vec<u64>,
    /// How many keys are new.
    pub added: usize,
    /// The most rows that are written at a time.
    pub largest_write: usize,
}

impl Changes {
    pub fn none(lists: usize) -> Self {
        Self { lists: vec![ListChange::default(); lists] }
    }

    /// The length that each pool of a member will have.
    pub(super) fn lengths_after(
        &self,
        call: &Call,
        (member, rows): (usize, &KeyedRows),
    ) -> Result<Vec<usize>> {
        let mut lengths = rows.lengths(call)?;
        for (space, list) in self.of_member(member, rows).iter().enumerate() {
            let len = &mut lengths[rows.pools().pool_of(space)];
            *len = *len + list.added - list.dropped.len();
        }
        Ok(lengths)
    }

    /// The change to each key space of a member.
    pub(super) fn of_member(&self, member: usize, rows: &KeyedRows) -> &[ListChange] {
        let spaces = rows.pools().widths().len();
        &self.lists[member * spaces..][..spaces]
    }
}
