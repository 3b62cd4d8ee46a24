//! Reading every row of one version, as lookups show it.

use std::sync::Arc;

use warpstore_kernels::embedding::index::Entry;
use warpstore_kernels::embedding::row::Format;

use crate::device::{Call, sort_in_tasks};
use crate::embedding::local::Local;
use crate::embedding::rows::Rows;
use crate::ops::rows::serving::Version;
use crate::ops::rows::{Direct, Intent, RowsOut};
use crate::{Result, Stream};

/// The most keys and values that are on the device at a time.
const STEP_WORDS: usize = 1 << 22;

pub struct AllRows<'a, Note> {
    pub stream: &'a Stream,
    /// The table that describes them.
    pub empty: &'a Local,
    pub version: Arc<Version<Note>>,
}

impl<Note> AllRows<'_, Note> {
    /// As [`Whole::for_each_rows`](crate::embedding::store::sealed::Whole::for_each_rows).
    pub fn for_each(
        &self,
        bytes: usize,
        mut each: impl FnMut(usize, Rows) -> Result<()>,
    ) -> Result<()> {
        self.for_each_entries(|mut entries| {
            entries.sort_unstable_by_key(|entry| entry.space);
            self.read(&entries, bytes, &mut each)
        })
    }

    /// As [`Whole::for_each_sorted`](crate::embedding::store::sealed::Whole::for_each_sorted).
    pub fn for_each_sorted(
        &self,
        (space, bytes): (Option<usize>, usize),
        each: impl FnMut(usize, Rows) -> Result<()>,
    ) -> Result<()> {
        let is_wanted = |entry: &Entry| space.is_none_or(|space| space == entry.space as usize);
        let mut all = Vec::new();
        self.for_each_entries(|entries| {
            all.extend(entries.into_iter().filter(is_wanted));
            Ok(())
        })?;
        sort_in_tasks(&mut all, |entry| (entry.space, entry.key));
        self.read(&all, bytes, each)
    }

    fn for_each_entries(&self, each: impl FnMut(Vec<Entry>) -> Result<()>) -> Result<()> {
        self.version.for_each_entries(&Call::new(self.stream), self.empty.rows().pools(), each)
    }

    /// Gives `each` the rows of entries that are in order of key space.
    fn read(
        &self,
        entries: &[Entry],
        bytes: usize,
        mut each: impl FnMut(usize, Rows) -> Result<()>,
    ) -> Result<()> {
        for run in entries.chunk_by(|a, b| a.space == b.space) {
            let space = run[0].space as usize;
            let width = self.empty.config().row_layout(space).values;
            for chunk in run.chunks((bytes / (8 + 4 * width)).max(1)) {
                let keys = Vec::from_iter(chunk.iter().map(|entry| entry.key));
                let (mut values, step) = (vec![0.0; keys.len() * width], STEP_WORDS / (2 + width));
                for (keys, values) in
                    keys.chunks(step).zip(values.chunks_mut((step * width).max(1)))
                {
                    self.look_up(space, keys, values)?;
                }
                each(space, Rows { keys, values, ..Rows::default() })?;
            }
        }
        Ok(())
    }

    fn look_up(&self, space: usize, keys: &[u64], values: &mut [f32]) -> Result<()> {
        let (call, pools) = (Call::new(self.stream), self.empty.rows().pools());
        let mut batch = self.empty.batch(&call, [(space, keys.len())].into_iter(), Intent::Read)?;
        let rows = Some(RowsOut::new(call.output(values.into())?, Format::F32));
        self.version.find(
            &call,
            pools,
            &mut batch,
            call.input(keys)?,
            Direct { rows, found: None },
        )?;
        call.finish().map(drop)
    }
}
