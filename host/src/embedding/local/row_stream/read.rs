//! Reading the rows of a part, for saves and exports, and comparing its keys with a checkpoint's.

use std::ops::Range;

use warpstore_kernels::embedding::sweep::Thresholds;

use super::changes::Changes;
use crate::device::Call;
use crate::embedding::config::TableConfig;
use crate::embedding::local::origin::Origin;
use crate::embedding::local::store::Local;
use crate::embedding::rows::{RowLayout, Rows};
use crate::ops::rows::{
    Batch, Direct, Entries, Intent, KeyedRows, Matrices, RowTest, Selection, SlotMode, find,
    for_each_entries,
};
use crate::{Result, Stream};

/// One part of a table, and a selection of its rows and waiting keys. At first it has them all.
pub struct RowStream<'a> {
    stream: Stream,
    part: &'a Local,
    members: Vec<(&'a KeyedRows, Selection)>,
    /// Whether rows and fingerprints include the state.
    with_state: bool,
}

/// How much a part holds.
#[derive(Clone, Copy)]
pub struct Size {
    pub keys: usize,
    pub waiting_keys: usize,
    /// What the keys count against the memory limit.
    pub bytes: usize,
}

/// The part as a whole.
impl<'a> RowStream<'a> {
    pub fn new(stream: Stream, part: &'a Local) -> Self {
        let members = part.members().map(|(rows, _)| (rows, Selection::default())).collect();
        Self { stream, part, members, with_state: true }
    }

    /// The settings to save. A host tier's table gets the rates that were set on the device since its last pass.
    pub fn config(&self) -> TableConfig {
        self.part.settings.latest_config()
    }

    pub fn size(&self) -> Result<Size> {
        let lists = self.part.members().count() * self.spaces();
        self.size_after(&Changes::none(lists))
    }

    pub fn size_after(&self, changes: &Changes) -> Result<Size> {
        let (call, mut size) =
            (&Call::new(&self.stream), Size { keys: 0, waiting_keys: 0, bytes: 0 });
        for (member, (rows, growth)) in self.part.members().enumerate() {
            let lengths = changes.lengths_after(call, (member, rows))?;
            match member {
                0 => (size.keys, size.bytes) = (lengths.iter().sum(), growth.cost(&lengths)),
                _ => size.waiting_keys = lengths.iter().sum(),
            }
        }
        Ok(size)
    }

    /// The number of pushes.
    pub fn steps(&self) -> Result<u64> {
        Ok(self.part.rows().pools().clock(&Call::new(&self.stream))?.steps)
    }

    /// The checkpoint that the part took up last.
    pub fn origin(&self) -> Option<&'a Origin> {
        self.part.taken_up.as_ref().map(|taken_up| &taken_up.origin)
    }

    /// Whether no key or row has changed since then.
    pub fn is_unchanged(&self) -> bool {
        let now = self.part.members().map(|(rows, _)| rows.contents_stamp());
        self.part.taken_up.as_ref().is_some_and(|then| now.eq(then.stamps.iter().copied()))
    }

    /// Returns 1 for each key that a list has. Its cost does not depend on the part's size.
    pub fn contains(&self, list: usize, keys: &[u64]) -> Result<Vec<u8>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let (call, rows) = (&Call::new(&self.stream), self.members[list / self.spaces()].0);
        let (mut batch, slots) = (Batch::default(), [(list % self.spaces(), keys.len())]);
        batch.lay_out(
            rows.pools().widths(),
            slots.into_iter(),
            SlotMode::Positions,
            Intent::Read,
        )?;
        batch.send(call)?;
        let mut found = call.temporary(keys.len())?;
        let direct = Direct { rows: None, found: Some(found.reborrow()) };
        find(call, rows, &mut batch, Some(call.input(keys)?), direct)?;
        call.download(found.as_span())
    }

    fn spaces(&self) -> usize {
        self.part.config().spaces.len()
    }
}

/// Selecting rows.
impl RowStream<'_> {
    /// Drops the lists of waiting keys.
    pub fn leave_out_waiting_keys(&mut self) {
        self.members.truncate(1);
    }

    /// Likewise, and from now on rows and their fingerprints are of the values alone.
    pub fn leave_out_state(&mut self) {
        self.leave_out_waiting_keys();
        self.with_state = false;
    }

    pub fn select_none(&mut self) -> Result<()> {
        self.members.iter_mut().try_for_each(|(rows, selection)| {
            Selection::none(&self.stream, rows).map(|none| *selection = none)
        })
    }

    /// Takes exactly the `ctr` rows that meet the thresholds, and no waiting key.
    pub fn select(&mut self, thresholds: Thresholds) -> Result<()> {
        self.leave_out_waiting_keys();
        let (rows, selection) = &mut self.members[0];
        selection.select(&self.stream, rows, RowTest::Meets(thresholds))
    }

    /// Leaves out the keys of a list whose rows have these fingerprints, and takes the others.
    /// Returns 1 for each key that is stored.
    pub fn compare(
        &mut self,
        list: usize,
        keys: &[u64],
        fingerprints: Option<&[u64]>,
    ) -> Result<Vec<u8>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let spaces = self.spaces();
        let (rows, selection) = &mut self.members[list / spaces];
        selection.compare(
            &self.stream,
            rows,
            (list % spaces, keys),
            (fingerprints, self.with_state),
        )
    }
}

/// Reading the selection.
impl RowStream<'_> {
    /// Gives `each` the rows with their list and, if asked, their fingerprints: about `bytes` at a
    /// time and in no fixed order.
    pub fn for_each(
        &self,
        bytes: usize,
        with_fingerprints: bool,
        mut each: impl FnMut(usize, Rows, Vec<u64>) -> Result<()>,
    ) -> Result<()> {
        let stream = &self.stream;
        for (member, (rows, selection)) in self.members.iter().enumerate() {
            for_each_entries(stream, rows, selection, |mut entries| {
                entries.sort_by_key(|entry| (entry.space, entry.row.0));
                for (space, run) in runs(&entries) {
                    let whole = RowLayout::of_space(rows.pools(), space);
                    let layout = if self.with_state { whole } else { whole.without_state() };
                    let count = (bytes / (8 + layout.bytes())).max(1);
                    for start in run.clone().step_by(count) {
                        let chunk = start..run.end.min(start + count);
                        let fingerprints = match with_fingerprints {
                            true => entries.fingerprints(stream, chunk.clone(), self.with_state)?,
                            false => Vec::new(),
                        };
                        let list = member * self.spaces() + space;
                        let mut rows = Rows::default();
                        read(stream, &entries, (chunk, layout), &mut rows)?;
                        each(list, rows, fingerprints)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// All rows of one key space or of all, to be read in ascending order of space and key.
    pub fn sorted(&self, space: Option<usize>) -> Result<SortedRows<'_>> {
        let mut entries = Entries::all(&self.stream, self.part.rows(), space)?;
        entries.sort_by_key(|entry| u128::from(entry.space) << 64 | u128::from(entry.key));
        Ok(SortedRows { stream: &self.stream, entries, done: 0 })
    }

    /// Adds the keys that are not selected to those that `changes` drops.
    pub fn drop_unselected(mut self, changes: &mut Changes) -> Result<()> {
        let spaces = self.spaces();
        for ((rows, selection), lists) in
            self.members.iter_mut().zip(changes.lists.chunks_mut(spaces))
        {
            selection.invert(&self.stream, rows)?;
            for_each_entries(&self.stream, rows, selection, |entries| {
                entries
                    .list()
                    .iter()
                    .for_each(|own| lists[own.space as usize].dropped.push(own.key));
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// The rows of a part, in ascending order of key space and key.
pub struct SortedRows<'a> {
    stream: &'a Stream,
    entries: Entries<'a>,
    /// How many have been read.
    done: usize,
}

impl SortedRows<'_> {
    /// The key space and the key of the row that follows the next `skipped`.
    pub fn peek(&self, skipped: usize) -> Option<(usize, u64)> {
        let entry = self.entries.list().get(self.done.saturating_add(skipped))?;
        Some((entry.space as usize, entry.key))
    }

    /// Reads the next rows up to `last`, all of which must be of its key space.
    pub fn read(&mut self, last: (usize, u64), layout: RowLayout, rows: &mut Rows) -> Result<()> {
        let list = self.entries.list();
        let end = list.partition_point(|entry| (entry.space as usize, entry.key) <= last);
        read(
            self.stream,
            &self.entries,
            (std::mem::replace(&mut self.done, end)..end, layout),
            rows,
        )
    }
}

/// Makes `rows` those of some entries. A layout without state and tags leaves them out.
fn read(
    stream: &Stream,
    entries: &Entries,
    (range, layout): (Range<usize>, RowLayout),
    rows: &mut Rows,
) -> Result<()> {
    rows.reshape(range.len(), layout);
    let Rows { keys, values, state, tags } = rows;
    keys.iter_mut().zip(&entries.list()[range.clone()]).for_each(|(key, entry)| *key = entry.key);
    entries.read(stream, range, Matrices { values, state, tags })
}

/// Each key space of entries that are in order of space, and where its entries are.
fn runs(entries: &Entries) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut end = 0;
    entries.list().chunk_by(|a, b| a.space == b.space).map(move |run| {
        end += run.len();
        (run[0].space as usize, end - run.len()..end)
    })
}
