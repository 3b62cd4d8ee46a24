//! Whole-table passes over rows in bounded memory: what saves and ageing are made of.

use rayon::prelude::*;
use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::index::Entry;
use warpstore_kernels::embedding::sweep::{Compare, Measure, Quantity};

use super::batch::Kind;
use super::{Rows, Table, TableConfig};
use crate::error::{ensure_at_most, ensure_len};
use crate::{Buffer, Input, MAX_BATCH, Result, Stream};

/// The most keys that one erase is given, which bounds its scratch.
pub(super) const ERASE_CHUNK: usize = 1 << 22;

/// The columns of each list in [`Rows`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowLayout {
    pub values: usize,
    pub state: usize,
    pub tags: usize,
}

impl RowLayout {
    /// The size of a row in [`Rows`], with its key.
    pub fn bytes(self) -> usize {
        8 + 4 * (self.values + self.state + self.tags)
    }
}

impl TableConfig {
    /// The layout of a key space's rows.
    pub(crate) fn row_layout(&self, space: usize) -> RowLayout {
        let (shape, tags) = (self.shape(self.spaces[space].dim), self.tag_words());
        RowLayout { values: shape.width() as usize, state: shape.state_words as usize - tags, tags }
    }
}

/// Which rows of a table a sweep takes. It is void once keys are added or erased.
pub(crate) struct Selection {
    /// For each index slot, whether it is passed over.
    verdicts: Option<Buffer<u8>>,
}

impl Selection {
    pub const ALL: Self = Self { verdicts: None };

    /// The verdicts, for kernels on `stream` that change them.
    pub(super) fn write(&mut self, stream: &Stream, table: &Table) -> Result<Ptr<u8>> {
        let slots = table.storage.index_slots();
        let verdicts = match self.verdicts.take() {
            Some(verdicts) => verdicts,
            None => Buffer::zeroed(stream, slots)?,
        };
        ensure_len("the selection", verdicts.len(), slots)?;
        self.verdicts.insert(verdicts).write(stream)
    }

    /// The verdicts, or null, for kernels on `stream`.
    pub(super) fn read(&self, stream: &Stream, table: &Table) -> Result<Ptr<u8>> {
        let Some(verdicts) = &self.verdicts else { return Ok(Ptr::NULL) };
        ensure_len("the selection", verdicts.len(), table.storage.index_slots())?;
        verdicts.read(stream)
    }
}

impl Table {
    /// Gives `each` the selected rows with their key space and fingerprints, about `bytes` at a
    /// time and in no fixed order.
    pub(crate) fn for_each_rows(
        &self,
        stream: &Stream,
        selection: &Selection,
        bytes: usize,
        mut each: impl FnMut(usize, Rows, Vec<u64>) -> Result<()>,
    ) -> Result<()> {
        self.enter_whole(stream, "reading every row")?;
        self.for_each_entries(stream, selection, |mut entries| {
            entries.par_sort_unstable_by_key(|entry| (entry.space, entry.row.0));
            for same_space in entries.chunk_by(|a, b| a.space == b.space) {
                let space = same_space[0].space as usize;
                let count = bytes / (8 + self.config.row_layout(space).bytes());
                for chunk in same_space.chunks(count.max(1)) {
                    let mut rows = Rows::default();
                    self.read_rows(stream, chunk, &mut rows)?;
                    each(space, rows, self.measure(stream, chunk, Quantity::Fingerprint)?)?;
                }
            }
            Ok(())
        })
    }

    /// Deselects the keys whose rows have these fingerprints, and selects the others. Returns 1
    /// for each key that is stored.
    pub(crate) fn compare(
        &self,
        stream: &Stream,
        selection: &mut Selection,
        space: usize,
        keys: &[u64],
        fingerprints: Option<&[u64]>,
    ) -> Result<Vec<u8>> {
        self.enter_whole(stream, "a comparison")?;
        self.config.ensure_space(space)?;
        ensure_at_most("the number of keys", keys.len(), MAX_BATCH)?;
        let (len, stage) = (keys.len(), |words| Input::from(words).stage(stream));
        ensure_len("the list of fingerprints", fingerprints.map_or(len, <[u64]>::len), len)?;
        let (keys, fingerprints) = (stage(keys)?, fingerprints.map(stage).transpose()?);
        let mut found = Buffer::uninit(stream, len)?;
        let compare = Compare {
            table: self.storage.read(stream)?,
            keys: keys.ptr,
            fingerprints: fingerprints.as_ref().map_or(Ptr::NULL, |staged| staged.ptr),
            verdicts: selection.write(stream, self)?,
            found: found.write(stream)?,
            space: space as u32,
            len: len as u32,
        };
        // SAFETY: the space exists, and every length has been checked.
        unsafe { stream.launch(compare, len)? };
        found.to_vec(stream)
    }

    /// Removes keys of one key space.
    pub(crate) fn erase_in(&mut self, stream: &Stream, space: usize, keys: &[u64]) -> Result<()> {
        self.enter_whole(stream, "erase")?;
        self.config.ensure_space(space)?;
        keys.chunks(ERASE_CHUNK).try_for_each(|keys| {
            let batch = self.lay_out_slots([(space, keys.len())].into_iter(), Kind::Positions);
            self.erase_batch(stream, batch, keys.into())
        })
    }

    /// A quantity for each of `entries`, which are current. Only a table that tracks usage has
    /// other quantities than the fingerprint.
    pub(super) fn measure(
        &self,
        stream: &Stream,
        entries: &[Entry],
        quantity: Quantity,
    ) -> Result<Vec<u64>> {
        let (len, entries) = (entries.len(), Input::from(entries).stage(stream)?);
        let mut numbers = Buffer::uninit(stream, len)?;
        let measure = Measure {
            table: self.storage.read(stream)?,
            entries: entries.ptr,
            numbers: numbers.write(stream)?,
            len: len as u32,
            quantity,
        };
        // SAFETY: the entries name real rows, and there is a number for each.
        unsafe { stream.launch(measure, len)? };
        numbers.to_vec(stream)
    }
}
