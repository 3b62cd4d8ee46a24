//! Going through all rows of a table, in bounded memory.

use rayon::prelude::*;
use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::index::Entry;
use warpstore_kernels::embedding::row::Row;
use warpstore_kernels::embedding::sweep::{Action, Age, Compare, Measure, Quantity, Thresholds};
use warpstore_kernels::embedding::transfer::{Collect, Digest, ReadRows};

use super::keyed::KeyedRows;
use super::pools::KernelAccessor;
use super::stamp::Stamp;
use crate::device::Call;
use crate::error::{ensure_at_most, ensure_len};
use crate::{Buffer, Error, MAX_BATCH, Result, Stream};

/// Index slots, or row words, that a sweep holds on the device at a time.
const CHUNK: usize = 1 << 22;

/// Which rows of a table a sweep takes: at first, all. It is void once keys are added or erased.
#[derive(Default)]
pub struct Selection {
    /// For each index slot, whether it is passed over.
    skip_mask: Option<(Buffer<u8>, Stamp)>,
}

impl Selection {
    /// Takes no row.
    pub fn none(stream: &Stream, rows: &KeyedRows) -> Result<Self> {
        let mask = Buffer::filled(stream, rows.index_slots(), 1)?;
        Ok(Self { skip_mask: Some((mask, rows.placement())) })
    }

    /// Takes exactly the rows that it did not.
    pub fn invert(&mut self, stream: &Stream, rows: &KeyedRows) -> Result<()> {
        let Some((mask, _)) = &mut self.skip_mask else {
            return Self::none(stream, rows).map(|none| *self = none);
        };
        let call = &Call::new(stream);
        let mut rest = mask.span_mut(call)?;
        while !rest.is_empty() {
            let chunk = rest.take(rest.len().min(CHUNK));
            let mut skips = call.download(chunk.as_span())?;
            skips.iter_mut().for_each(|skip| *skip ^= 1);
            call.copy_input((&skips).into(), chunk)?;
        }
        Ok(())
    }

    /// Skips the keys whose rows have these fingerprints, and takes the others. Returns 1 for each
    /// key that is stored.
    pub fn compare(
        &mut self,
        stream: &Stream,
        rows: &KeyedRows,
        (space, keys): (usize, &[u64]),
        fingerprints: Option<&[u64]>,
    ) -> Result<Vec<u8>> {
        let (call, len) = (&Call::new(stream), keys.len());
        assert!(space < rows.pools().widths().len());
        ensure_at_most("the number of keys", len, MAX_BATCH)?;
        ensure_len("the list of fingerprints", fingerprints.map_or(len, <[u64]>::len), len)?;
        let mut found = call.temporary(len)?;
        let compare = Compare {
            table: rows.read(call)?,
            keys: call.input(keys)?.ptr(),
            fingerprints: fingerprints
                .map_or(Ok(Ptr::NULL), |own| call.input(own).map(|own| own.ptr()))?,
            skip_mask: self.mask_mut(call, rows)?,
            found: found.ptr(),
            space: space as u32,
            len: len as u32,
        };
        // SAFETY: the space exists, the mask has a byte for each index slot, and the other arrays
        // have an element for each key.
        unsafe { stream.launch(compare, len)? };
        call.download(found.as_span())
    }

    fn mask_mut(&mut self, call: &Call, rows: &KeyedRows) -> Result<Ptr<u8>> {
        if self.skip_mask.is_none() {
            self.skip_mask =
                Some((Buffer::zeroed(call.stream(), rows.index_slots())?, rows.placement()));
        }
        let (mask, placement) = self.skip_mask.as_mut().expect("it has just been made");
        assert!(*placement == rows.placement(), "the selection is void");
        Ok(mask.span_mut(call)?.ptr())
    }

    fn mask(&self, call: &Call, rows: &KeyedRows) -> Result<Ptr<u8>> {
        let Some((mask, placement)) = &self.skip_mask else { return Ok(Ptr::NULL) };
        assert!(*placement == rows.placement(), "the selection is void");
        Ok(mask.span(call)?.ptr())
    }
}

/// Some keys of a table, with their rows. The borrow keeps them current.
pub struct Entries<'a> {
    rows: &'a KeyedRows,
    list: Vec<Entry>,
}

/// Gives `each` the selected entries, a bounded number at a time and in no fixed order.
pub fn for_each_entries<'a>(
    stream: &Stream,
    rows: &'a KeyedRows,
    selection: &Selection,
    mut each: impl FnMut(Entries<'a>) -> Result<()>,
) -> Result<()> {
    let (call, slots) = (&Call::new(stream), rows.index_slots());
    let (mut entries, mut count) = (call.temporary(slots.min(CHUNK))?, call.temporary(1)?);
    for start in (0..slots).step_by(CHUNK) {
        let len = CHUNK.min(slots - start);
        call.fill(count.reborrow(), 0)?;
        let collect = Collect {
            table: rows.read(call)?,
            entries: entries.ptr(),
            count: count.ptr(),
            skip_mask: selection.mask(call, rows)?,
            start: start as u64,
            len: len as u32,
        };
        // SAFETY: the range lies in the index, the mask covers it, and the list has room for it all.
        unsafe { stream.launch(collect, len)? };
        let found = call.download(count.as_span())?[0] as usize;
        each(Entries { rows, list: call.download(entries.as_span().slice(0..found))? })?;
    }
    Ok(())
}

impl<'a> Entries<'a> {
    pub fn none(rows: &'a KeyedRows) -> Self {
        Self { rows, list: Vec::new() }
    }

    pub fn list(&self) -> &[Entry] {
        &self.list
    }

    /// # Panics
    /// If `other` is of another table.
    pub fn append(&mut self, other: Self) {
        assert!(std::ptr::eq(self.rows, other.rows));
        self.list.extend(other.list);
    }

    pub fn sort_by_key<K: Ord>(&mut self, key: impl Fn(&Entry) -> K + Sync) {
        self.list.par_sort_unstable_by_key(key);
    }

    /// A quantity for each of some entries. Only a table that tracks usage has others than the
    /// fingerprint.
    pub fn measure(
        &self,
        stream: &Stream,
        range: std::ops::Range<usize>,
        quantity: Quantity,
    ) -> Result<Vec<u64>> {
        assert!(
            matches!(quantity, Quantity::Fingerprint) || self.rows.pools().format().tracks_usage()
        );
        let (call, len) = (&Call::new(stream), range.len());
        ensure_at_most("the number of entries", len, MAX_BATCH)?;
        let (entries, mut numbers) = (call.input(&self.list[range])?.ptr(), call.temporary(len)?);
        let table = self.rows.read(call)?;
        let measure = Measure { table, entries, numbers: numbers.ptr(), len: len as u32, quantity };
        // SAFETY: the entries name real rows, which have the quantity, and there is a number for each.
        unsafe { stream.launch(measure, len)? };
        call.download(numbers.as_span())
    }

    /// Appends the values of some entries, which are of one key space, to `values`. `state` is
    /// given their state with its tags, a bounded number of rows at a time.
    pub fn read(
        &self,
        stream: &Stream,
        range: std::ops::Range<usize>,
        values: &mut Vec<f32>,
        mut state: impl FnMut(Vec<f32>),
    ) -> Result<()> {
        let (entries, pools) = (&self.list[range], self.rows.pools());
        let Some(&Entry { space, .. }) = entries.first() else { return Ok(()) };
        assert!(entries.iter().all(|entry| entry.space == space));
        let shape = pools.shape(pools.pool_of(space as usize));
        let (width, words) = (shape.width() as usize, shape.state_words as usize);
        values.reserve(entries.len() * width);
        for chunk in entries.chunks(CHUNK / (1 + width + words)) {
            let (call, len) = (&Call::new(stream), chunk.len());
            let numbers: Vec<Row> = chunk.iter().map(|entry| entry.row).collect();
            let (mut own_values, mut own_state) =
                (call.temporary(len * width)?, call.temporary(len * words)?);
            let read = ReadRows {
                table: self.rows.read(call)?,
                rows: call.input(&numbers)?.ptr(),
                values: own_values.ptr(),
                state: own_state.ptr(),
                space,
                len: len as u32,
            };
            // SAFETY: the rows are real ones of that space, and the outputs have room for them.
            unsafe { stream.launch(read, len)? };
            let filled = values.len();
            values.resize(filled + own_values.len(), 0.0);
            call.download_into(own_values.as_span(), &mut values[filled..])?;
            state(call.download(own_state.as_span())?);
        }
        Ok(())
    }
}

/// The wrapping sum of a hash of every key with its row.
pub fn digest(stream: &Stream, rows: &KeyedRows) -> Result<u64> {
    let call = &Call::new(stream);
    let mut sum = call.temporary(1)?;
    call.fill(sum.reborrow(), 0)?;
    // SAFETY: the sum is one word of zero.
    unsafe {
        stream.launch(Digest { table: rows.read(call)?, sum: sum.ptr() }, rows.index_slots())?
    };
    Ok(call.download(sum.as_span())?[0])
}

/// A test that `ctr` rows pass or fail.
#[derive(Clone, Copy)]
pub enum RowTest {
    /// They meet the thresholds.
    Meets(Thresholds),
    /// They would miss them after this decay.
    MissesAfter(Thresholds, f32),
}

/// A change to every `ctr` row.
#[derive(Clone, Copy)]
pub enum Ageing {
    Decay(f32),
    EndDay,
    /// Clears the delta scores of those that meet the thresholds.
    ClearDelta(Thresholds),
}

/// Selects the `ctr` rows that pass a test.
pub fn select(stream: &Stream, rows: &KeyedRows, test: RowTest) -> Result<Selection> {
    let (call, mut selection) = (&Call::new(stream), Selection::default());
    let (action, thresholds, decay) = match test {
        RowTest::Meets(thresholds) => (Action::Select, thresholds, 1.0),
        RowTest::MissesAfter(thresholds, decay) => (Action::Spare, thresholds, decay),
    };
    let (ctr, table) = (ctr_of(rows)?, rows.read(call)?);
    let age =
        Age { table, skip_mask: selection.mask_mut(call, rows)?, ctr, thresholds, decay, action };
    // SAFETY: the rows are `ctr` rows, which these actions only read, and the mask has a byte for
    // each index slot.
    unsafe { stream.launch(age, rows.index_slots()) }.map(|()| selection)
}

/// Changes every row of a `ctr` table. It allocates nothing.
pub fn age(stream: &Stream, rows: &mut KeyedRows, ageing: Ageing) -> Result<()> {
    let (action, thresholds, decay) = match ageing {
        Ageing::Decay(decay) => (Action::Decay, Thresholds::default(), decay),
        Ageing::EndDay => (Action::EndDay, Thresholds::default(), 1.0),
        Ageing::ClearDelta(thresholds) => (Action::ClearDelta, thresholds, 1.0),
    };
    let (ctr, table) = (ctr_of(rows)?, rows.write(&Call::new(stream))?);
    let age = Age { table, skip_mask: Ptr::NULL, ctr, thresholds, decay, action };
    // SAFETY: the rows are `ctr` rows that this stream may write, and these actions have no mask.
    unsafe { stream.launch(age, rows.index_slots()) }
}

fn ctr_of(rows: &KeyedRows) -> Result<warpstore_kernels::embedding::accessor::Ctr> {
    match rows.pools().format().accessor {
        KernelAccessor::Ctr(ctr) => Ok(ctr),
        KernelAccessor::Plain(_) => {
            Err(Error::invalid("accessor", "only `ctr` rows have scores and unseen days"))
        }
    }
}
