//! Moving whole rows into and out of a table.

use rayon::prelude::*;
use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::distinct::{Elect, Leaders};
use warpstore_kernels::embedding::index::Entry;
use warpstore_kernels::embedding::row::Row;
use warpstore_kernels::embedding::transfer::{Collect, Digest, ElectIfNeeded, ReadRows, Store};

use super::admission::Purpose;
use super::batch::Kind;
use super::{Keys, Pulled, Selection, Table};
use crate::error::{ensure_at_most, ensure_len};
use crate::{Buffer, Input, MAX_BATCH, Result, Stream};

/// Index slots, or row words, that an export holds on the device at a time.
const EXPORT_CHUNK: usize = 1 << 22;

/// Whole rows of one key space, on the host. Each list is a row-major matrix with a row for each key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows {
    /// The keys.
    pub keys: Vec<u64>,
    /// What a pull shows. Vectors that are stored in 16 bits are widened exactly.
    pub values: Vec<f32>,
    /// The state that each [`Optimizer`](super::Optimizer) describes. For `ctr`: the score since the last
    /// delta save, then the [state](super::CtrOptimizer) of the weight, then that of the vector.
    pub state: Vec<f32>,
    /// For `ctr`: the slot of the latest push (all ones before the first), the days without a
    /// push, and 1 if the vector exists. None for `plain`, unless it tracks usage: then the number
    /// of pushes and the step of the latest, each as a low and a high word.
    pub tags: Vec<u32>,
}

impl Table {
    /// Sets the values of keys, laid out as the output of a [`pull`](Table::pull), and creates
    /// the missing rows. Optimizer state stays as it is, and a `ctr` vector counts as created.
    /// Among equal keys the last wins.
    pub fn assign<'a>(
        &mut self,
        stream: &Stream,
        keys: Keys<'a>,
        values: impl Into<Input<'a, f32>>,
    ) -> Result<()> {
        let _span = tracing::debug_span!("assign", keys = keys.values.len()).entered();
        self.enter(stream)?;
        let batch = self.lay_out(&keys, Kind::Positions)?;
        self.store(stream, batch, keys.values, values.into(), None)
    }

    /// Sets whole rows of a key space, as [`export`](Table::export) gives them.
    pub fn import(&mut self, stream: &Stream, space: usize, rows: &Rows) -> Result<()> {
        let _span = tracing::debug_span!("import", keys = rows.keys.len()).entered();
        self.enter_uncaptured(stream, "import")?;
        self.config.ensure_space(space)?;
        let (len, (floats, tags)) = (rows.keys.len(), self.state_split(space));
        ensure_at_most("the number of keys", len, MAX_BATCH)?;
        ensure_len("the state", rows.state.len(), len * floats)?;
        ensure_len("the list of tags", rows.tags.len(), len * tags)?;
        let (mut words, mut joined): (&[u32], _) = (bytemuck::cast_slice(&rows.state), Vec::new());
        if tags > 0 {
            joined.reserve(len * (floats + tags));
            for row in 0..len {
                joined.extend_from_slice(&words[row * floats..][..floats]);
                joined.extend_from_slice(&rows.tags[row * tags..][..tags]);
            }
            words = &joined;
        }
        let batch = self.lay_out_slots([(space, len)].into_iter(), Kind::Positions);
        self.store(stream, batch, (&rows.keys).into(), (&rows.values).into(), Some(words.into()))
    }

    /// `keys` and `state` have been checked against the layout.
    fn store(
        &mut self,
        stream: &Stream,
        mut pulled: Pulled,
        keys: Input<'_, u64>,
        values: Input<'_, f32>,
        state: Option<Input<'_, u32>>,
    ) -> Result<()> {
        self.ensure_whole("setting rows")?;
        let work = &mut pulled.work;
        ensure_len("the list of values", values.len(), work.layout.elements)?;
        let (keys, values) = (keys.stage(stream)?, values.stage(stream)?);
        let state = state.map(|state| state.stage(stream)).transpose()?;
        let table = self.storage.write(stream)?;
        let mut lookup = work.lookup(stream, table, keys.ptr)?;
        lookup.rows = work.rows(stream)?;
        let (batch, rows, marks) = (lookup.batch, lookup.rows, self.config.accessor.vector_mark());
        let leaders = Leaders { flip: Leaders::LAST, ..work.election.prepare(stream, batch.len)? };
        let state = state.as_ref().map_or(Ptr::NULL, |state| state.ptr);
        // SAFETY: every argument has the length of the layout.
        unsafe {
            self.admit(stream, lookup, &work.layout, Purpose::Assignment(leaders.set))?;

            let elect = Elect { batch, rows, keys: Ptr::NULL, leaders };
            stream.launch(ElectIfNeeded { table, elect }, work.layout.threads())?;
            stream.launch(
                Store { table, batch, rows, leaders, values: values.ptr, state, marks },
                work.layout.threads(),
            )
        }
    }

    /// Copies every row to the host: one [`Rows`] for each key space, in ascending order of key.
    /// Waits and [checks](Table::check).
    pub fn export(&self, stream: &Stream) -> Result<Vec<Rows>> {
        let _span = tracing::debug_span!("export").entered();
        self.check(stream)?;
        let mut entries = Vec::new();
        self.for_each_entries(stream, &Selection::ALL, |found| {
            entries.extend(found);
            Ok(())
        })?;
        entries.par_sort_unstable_by_key(|entry| (entry.space, entry.key));
        let mut spaces = vec![Rows::default(); self.config.spaces.len()];
        for same_space in entries.chunk_by(|a, b| a.space == b.space) {
            self.read_rows(stream, same_space, &mut spaces[same_space[0].space as usize])?;
        }
        Ok(spaces)
    }

    /// A hash of every key with its key space, values and state, whatever their order in memory.
    /// Waits and [checks](Table::check).
    pub fn digest(&self, stream: &Stream) -> Result<u64> {
        self.check(stream)?;
        let mut sum = Buffer::zeroed(stream, 1)?;
        let digest = Digest { table: self.storage.read(stream)?, sum: sum.write(stream)? };
        // SAFETY: the sum is one word of zero.
        unsafe { stream.launch(digest, self.storage.index_slots())? };
        Ok(sum.to_vec(stream)?[0])
    }

    /// Gives `each` the selected entries, a bounded number at a time and in no fixed order.
    pub(super) fn for_each_entries(
        &self,
        stream: &Stream,
        selection: &Selection,
        mut each: impl FnMut(Vec<Entry>) -> Result<()>,
    ) -> Result<()> {
        let (table, slots) = (self.storage.read(stream)?, self.storage.index_slots());
        let mut entries = Buffer::<Entry>::uninit(stream, slots.min(EXPORT_CHUNK))?;
        for start in (0..slots).step_by(EXPORT_CHUNK) {
            let (mut count, len) = (Buffer::zeroed(stream, 1)?, EXPORT_CHUNK.min(slots - start));
            let collect = Collect {
                table,
                entries: entries.write(stream)?,
                count: count.write(stream)?,
                verdicts: selection.read(stream, self)?,
                start: start as u64,
                len: len as u32,
            };
            // SAFETY: the range lies in the index, and the list has room for all of it.
            unsafe { stream.launch(collect, len)? };
            each(entries.slice(0..count.to_vec(stream)?[0] as usize)?.to_vec(stream)?)?;
        }
        Ok(())
    }

    /// Appends the rows of `entries`, which are current and of one key space, to `rows`.
    pub(super) fn read_rows(
        &self,
        stream: &Stream,
        entries: &[Entry],
        rows: &mut Rows,
    ) -> Result<()> {
        let Some(&Entry { space, .. }) = entries.first() else { return Ok(()) };
        let (width, (floats, tags)) =
            (self.storage.shape(space as usize).width() as usize, self.state_split(space as usize));
        rows.keys.extend(entries.iter().map(|entry| entry.key));
        rows.values.reserve(entries.len() * width);
        rows.state.reserve(entries.len() * floats);
        rows.tags.reserve(entries.len() * tags);
        for chunk in entries.chunks(EXPORT_CHUNK / (1 + width + floats + tags)) {
            let numbers = Buffer::from_slice(
                stream,
                &chunk.iter().map(|entry| entry.row).collect::<Vec<Row>>(),
            )?;
            let mut values = Buffer::uninit(stream, chunk.len() * width)?;
            let mut state = Buffer::uninit(stream, chunk.len() * (floats + tags))?;
            let read = ReadRows {
                table: self.storage.read(stream)?,
                rows: numbers.read(stream)?,
                values: values.write(stream)?,
                state: state.write(stream)?,
                space,
                len: chunk.len() as u32,
            };
            // SAFETY: the rows are real, and the outputs have room for them.
            unsafe { stream.launch(read, chunk.len())? };
            let filled = rows.values.len();
            rows.values.resize(filled + values.len(), 0.0);
            // SAFETY: the list has just grown by the buffer's length.
            unsafe { stream.download(read.values, &mut rows.values[filled..])? };
            for words in state.to_vec(stream)?.chunks((floats + tags).max(1)) {
                rows.state.extend(&words[..floats]);
                rows.tags.extend(words[floats..].iter().map(|word| word.to_bits()));
            }
        }
        Ok(())
    }

    /// The floats and the integers in the state of a key space's rows.
    fn state_split(&self, space: usize) -> (usize, usize) {
        let layout = self.config.row_layout(space);
        (layout.state, layout.tags)
    }
}
