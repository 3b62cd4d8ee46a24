//! Going through all rows of a table, in bounded memory.

use std::ops::Range;

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::index::Entry;
use warpstore_kernels::embedding::row::Row;
use warpstore_kernels::embedding::sweep::{Action, Age, Compare, Measure, Thresholds};
use warpstore_kernels::embedding::transfer::{Collect, Digest, ReadRows};

use super::format::KernelAccessor;
use super::keyed::KeyedRows;
use super::stamp::Stamp;
use crate::device::{Call, Span, sort_in_tasks, zeroed_vec};
use crate::error::{ensure_at_most, ensure_len};
use crate::{Buffer, Error, MAX_BATCH, Result, Stream};

/// Index slots that a sweep holds on the device at a time.
const CHUNK: usize = 1 << 22;
/// Likewise, the words of rows.
const READ_WORDS: usize = 1 << 24;

/// Which rows of a table a sweep takes: at first, all. It is void once keys are added or erased.
#[derive(Default)]
pub struct Selection {
    /// For each index slot, whether it is passed over.
    skip_mask: Option<(Buffer<u8>, Stamp)>,
}

/// Where [`Entries::read`] puts rows. `state` and `tags` are both empty to leave them out.
pub struct Matrices<'a> {
    pub values: &'a mut [f32],
    pub state: &'a mut [f32],
    pub tags: &'a mut [u32],
}

impl Selection {
    /// Takes no row.
    pub fn none(stream: &Stream, rows: &KeyedRows) -> Result<Self> {
        let (call, mut mask) =
            (&Call::new(stream), rows.pools().sweep_scratch(stream, rows.index_slots())?);
        call.fill(mask.span_mut(call)?, 1)?;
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
        (fingerprints, with_state): (Option<&[u64]>, bool),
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
            with_state,
        };
        // SAFETY: the space exists, the mask has a byte for each index slot, and the other arrays
        // have an element for each key.
        unsafe { stream.launch(compare, len)? };
        call.download(found.as_span())
    }

    pub(super) fn mask_mut(&mut self, call: &Call, rows: &KeyedRows) -> Result<Ptr<u8>> {
        if self.skip_mask.is_none() {
            let mut mask = rows.pools().sweep_scratch(call.stream(), rows.index_slots())?;
            call.fill(mask.span_mut(call)?, 0)?;
            self.skip_mask = Some((mask, rows.placement()));
        }
        let (mask, placement) = self.skip_mask.as_mut().expect("it has just been made");
        assert!(*placement == rows.placement(), "the selection is void");
        Ok(mask.span_mut(call)?.ptr())
    }

    pub(super) fn mask(&self, call: &Call, rows: &KeyedRows) -> Result<Ptr<u8>> {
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
    let call = &Call::new(stream);
    for_each_found(call, rows, (selection, None), |found| {
        let mut list = zeroed_vec(found.len());
        call.download_long(found, &mut list)?;
        each(Entries { rows, list })
    })
}

/// Gives `each` the selected entries of one key space or of all, on the device.
fn for_each_found(
    call: &Call,
    rows: &KeyedRows,
    (selection, space): (&Selection, Option<usize>),
    mut each: impl FnMut(Span<Entry>) -> Result<()>,
) -> Result<()> {
    let slots = rows.index_slots();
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
            space: space.map_or(Collect::ANY_SPACE, |space| space as u32),
        };
        // SAFETY: the range lies in the index, the mask covers it, and the list has room for it all.
        unsafe { call.stream().launch(collect, len)? };
        let found = call.download(count.as_span())?[0] as usize;
        each(entries.as_span().slice(0..found))?;
    }
    Ok(())
}

impl<'a> Entries<'a> {
    /// Those of one key space or of all, in no fixed order.
    pub fn all(stream: &Stream, rows: &'a KeyedRows, space: Option<usize>) -> Result<Self> {
        let (call, pools) = (&Call::new(stream), rows.pools());
        let lengths = rows.lengths(call)?;
        // The pages beyond what a key space has of its pool are never touched.
        let most = space.map_or(lengths.iter().sum(), |space| lengths[pools.pool_of(space)]);
        let (mut list, mut len) = (zeroed_vec(most), 0);
        for_each_found(call, rows, (&Selection::default(), space), |found| {
            len += found.len();
            call.download_long(found, &mut list[len - found.len()..len])
        })?;
        list.truncate(len);
        Ok(Self { rows, list })
    }

    pub fn list(&self) -> &[Entry] {
        &self.list
    }

    pub fn sort_by_key<K: Ord>(&mut self, key: impl Fn(&Entry) -> K + Sync) {
        sort_in_tasks(&mut self.list, key);
    }

    /// The fingerprints of some entries' rows, or of their values alone.
    pub fn fingerprints(
        &self,
        stream: &Stream,
        range: Range<usize>,
        with_state: bool,
    ) -> Result<Vec<u64>> {
        let (call, len) = (&Call::new(stream), range.len());
        ensure_at_most("the number of entries", len, MAX_BATCH)?;
        let (entries, mut numbers) = (call.input(&self.list[range])?.ptr(), call.temporary(len)?);
        let table = self.rows.read(call)?;
        let measure =
            Measure { table, entries, numbers: numbers.ptr(), len: len as u32, with_state };
        // SAFETY: the entries name real rows, and there is a number for each.
        unsafe { stream.launch(measure, len)? };
        call.download(numbers.as_span())
    }

    /// Copies out the rows of some entries, which are of one key space.
    pub fn read(&self, stream: &Stream, range: Range<usize>, to: Matrices) -> Result<()> {
        let (entries, pools) = (&self.list[range], self.rows.pools());
        let Some(&Entry { space, .. }) = entries.first() else { return Ok(()) };
        let shape = pools.shape(pools.pool_of(space as usize));
        let [width, state_words, tag_words] =
            [to.values.len(), to.state.len(), to.tags.len()].map(|len| len / entries.len());
        assert!(width == shape.width() as usize);
        assert!([0, shape.state_words as usize].contains(&(state_words + tag_words)));
        let most = (READ_WORDS / (1 + width + state_words + tag_words)).min(entries.len());
        let call = &Call::new(stream);
        let (mut numbers, mut values) = (call.temporary(most)?, call.temporary(most * width)?);
        let (mut state, mut tags) =
            (call.temporary(most * state_words)?, call.temporary(most * tag_words)?);
        for (chunk, first) in entries.chunks(most).zip((0..).step_by(most)) {
            assert!(chunk.iter().all(|entry| entry.space == space));
            let (len, listed) = (chunk.len(), Vec::from_iter(chunk.iter().map(|entry| entry.row)));
            call.copy_input::<Row>((&listed).into(), numbers.reborrow().slice(0..len))?;
            let read = ReadRows {
                table: self.rows.read(call)?,
                rows: numbers.ptr(),
                values: values.ptr(),
                state: state.ptr(),
                tags: tags.ptr(),
                state_words: state_words as u32,
                tag_words: tag_words as u32,
                space,
                len: len as u32,
            };
            // SAFETY: the rows are real ones of that space with these words, and the outputs have
            // room for them.
            unsafe { stream.launch(read, len)? };
            download_rows(call, values.as_span(), to.values, (first..first + len, width))?;
            download_rows(call, state.as_span(), to.state, (first..first + len, state_words))?;
            download_rows(call, tags.as_span(), to.tags, (first..first + len, tag_words))?;
        }
        Ok(())
    }
}

/// Copies the first rows of `from` to some rows of a matrix with this many columns.
fn download_rows<T: Pod>(
    call: &Call,
    from: Span<T>,
    matrix: &mut [T],
    (rows, columns): (Range<usize>, usize),
) -> Result<()> {
    let to = &mut matrix[rows.start * columns..rows.end * columns];
    call.download_long(from.slice(0..to.len()), to)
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

impl Selection {
    /// Takes exactly the `ctr` rows that pass a test. Only the first time does it allocate, while the
    /// index keeps its size.
    pub fn select(&mut self, stream: &Stream, rows: &KeyedRows, test: RowTest) -> Result<()> {
        let (action, thresholds, decay) = match test {
            RowTest::Meets(thresholds) => (Action::Select, thresholds, 1.0),
            RowTest::MissesAfter(thresholds, decay) => (Action::Spare, thresholds, decay),
        };
        let (call, mask) = (&Call::new(stream), self.skip_mask.take());
        let mask = mask.map(|(mask, _)| mask).filter(|mask| mask.len() == rows.index_slots());
        self.skip_mask = mask.map(|mask| (mask, rows.placement()));
        let (ctr, table) = (ctr_of(rows)?, rows.read(call)?);
        let skip_mask = self.mask_mut(call, rows)?;
        let age = Age { table, skip_mask, ctr, thresholds, decay, action };
        // SAFETY: the rows are `ctr` rows, which these actions only read, and the mask has a byte for
        // each index slot.
        unsafe { stream.launch(age, rows.index_slots()) }
    }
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
