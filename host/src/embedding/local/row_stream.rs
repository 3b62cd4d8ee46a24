//! Reading a table's rows in bounded memory, for saves and exports.

use std::ops::Range;

use warpstore_kernels::embedding::sweep::{Quantity, Thresholds};

use crate::embedding::rows::{RowLayout, Rows};
use crate::ops::rows::{Entries, KeyedRows, RowTest, Selection, for_each_entries, select};
use crate::{Result, Stream};

/// A selection of the rows of one table, or of its waiting keys. At first it has them all.
pub struct RowStream<'a> {
    stream: &'a Stream,
    rows: &'a KeyedRows,
    selection: Selection,
}

impl<'a> RowStream<'a> {
    pub(super) fn new(stream: &'a Stream, rows: &'a KeyedRows) -> Self {
        Self { stream, rows, selection: Selection::default() }
    }

    /// Leaves out the keys whose rows have these fingerprints, and takes the others. Returns 1 for
    /// each key that is stored.
    pub fn compare(
        &mut self,
        space: usize,
        keys: &[u64],
        fingerprints: Option<&[u64]>,
    ) -> Result<Vec<u8>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.selection.compare(self.stream, self.rows, (space, keys), fingerprints)
    }

    /// Takes exactly the `ctr` rows that meet the thresholds.
    pub fn select(&mut self, thresholds: Thresholds) -> Result<()> {
        self.selection = Selection::default();
        self.selection = select(self.stream, self.rows, RowTest::Meets(thresholds))?;
        Ok(())
    }

    /// Gives `each` the rows with their key space and, if asked, their fingerprints: about `bytes`
    /// at a time and in no fixed order.
    pub(crate) fn for_each(
        &self,
        bytes: usize,
        with_fingerprints: bool,
        mut each: impl FnMut(usize, Rows, Vec<u64>) -> Result<()>,
    ) -> Result<()> {
        for_each_entries(self.stream, self.rows, &self.selection, |mut entries| {
            entries.sort_by_key(|entry| (entry.space, entry.row.0));
            for (space, run) in runs(&entries) {
                let count = (bytes / (8 + self.layout(space).bytes())).max(1);
                for chunk in
                    run.clone().step_by(count).map(|start| start..run.end.min(start + count))
                {
                    let fingerprints = match with_fingerprints {
                        true => {
                            entries.measure(self.stream, chunk.clone(), Quantity::Fingerprint)?
                        }
                        false => Vec::new(),
                    };
                    each(space, self.read(&entries, space, chunk)?, fingerprints)?;
                }
            }
            Ok(())
        })
    }

    /// The rows of each key space, in ascending order of key.
    pub fn export(&self) -> Result<Vec<Rows>> {
        let mut entries = Entries::none(self.rows);
        for_each_entries(self.stream, self.rows, &self.selection, |found| {
            entries.append(found);
            Ok(())
        })?;
        entries.sort_by_key(|entry| (entry.space, entry.key));
        let mut spaces = vec![Rows::default(); self.rows.pools().widths().len()];
        for (space, run) in runs(&entries) {
            spaces[space] = self.read(&entries, space, run)?;
        }
        Ok(spaces)
    }

    fn layout(&self, space: usize) -> RowLayout {
        let pools = self.rows.pools();
        RowLayout::of(pools.format(), pools.shape(pools.pool_of(space)).dim as usize)
    }

    fn read(&self, entries: &Entries, space: usize, range: Range<usize>) -> Result<Rows> {
        let (layout, len, mut values) = (self.layout(space), range.len(), Vec::new());
        let mut rows = Rows {
            keys: entries.list()[range.clone()].iter().map(|entry| entry.key).collect(),
            values: Vec::new(),
            state: Vec::with_capacity(len * layout.state),
            tags: Vec::with_capacity(len * layout.tags),
        };
        entries.read(self.stream, range, &mut values, |words| rows.extend_state(&words, layout))?;
        Ok(Rows { values, ..rows })
    }
}

/// Each key space of entries that are in order of space, and where its entries are.
fn runs(entries: &Entries) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut end = 0;
    entries.list().chunk_by(|a, b| a.space == b.space).map(move |run| {
        end += run.len();
        (run[0].space as usize, end - run.len()..end)
    })
}
