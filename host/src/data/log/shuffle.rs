//! The training rows of a data set in a random order, in bounded memory.
//!
//! The parsed rows are written once to a temporary file, in small pieces. Each epoch takes the
//! pieces in a new order, a thousand at a time, and shuffles the rows of each thousand. So even a
//! sorted log is well mixed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::batch::Batch;
use super::holdout::Run;
use super::record::{self, Window};
use super::stream::{Batches, Context, Job};
use crate::cluster::Cluster;
use crate::data::error::{Cause, DataError};
use crate::data::source::blocks::Decoders;
use crate::data::source::input::Section;

const PIECE_WORDS: usize = 16 << 10;
const WINDOW_WORDS: usize = 16 << 20;

/// The rows of a [`Dataset`](super::dataset::Dataset), ready to be read in a new order each epoch.
/// They take about 9 bytes a key in the temporary folder, until this is dropped.
pub struct Shuffled {
    context: Context,
    seed: u64,
    file: Arc<File>,
    /// The training rows, and the held-out ones.
    parts: [Part; 2],
    is_share: bool,
}

#[derive(Clone, Default)]
struct Part {
    /// The bytes of each piece in the file.
    pieces: Vec<Range<u64>>,
    own_rows: u64,
    /// Those of all ranks.
    rows: u64,
}

impl Shuffled {
    /// Stores `batches`, which are this rank's share if `cluster` is given. `run_from` tells which
    /// rows are held out.
    pub(super) fn new(
        context: Context,
        mut batches: Batches,
        run_from: impl Fn(u64) -> Run,
        seed: u64,
        cluster: Option<&Cluster>,
    ) -> Result<Self, DataError> {
        let file = tempfile::tempfile().map_err(Cause::TemporaryFile)?;
        let (mut parts, out) = (<[Part; 2]>::default(), Mutex::new((&file, 0)));
        while let Some(batch) = batches.next_batch()? {
            let stored = store(batch, context.files.schema.has_values, &run_from, &out);
            for (part, rows, piece) in stored.map_err(Cause::TemporaryFile)? {
                parts[part].pieces.push(piece);
                parts[part].own_rows += rows as u64;
            }
        }
        let mut rows = parts.each_ref().map(|part| part.own_rows);
        if let Some(cluster) = cluster {
            cluster.sum(&mut rows).map_err(|error| Cause::Ranks(Box::new(error)))?;
        }
        parts.iter_mut().zip(rows).for_each(|(part, rows)| part.rows = rows);
        Ok(Self { context, seed, file: Arc::new(file), parts, is_share: cluster.is_some() })
    }

    /// The number of rows, held-out ones included.
    pub fn rows(&self) -> u64 {
        self.parts.iter().map(|part| part.rows).sum()
    }

    /// Starts a pass: the training rows in the order that the seed and `epoch` give, and then the
    /// held-out rows in their own order.
    pub fn batches(&self, batch_size: usize, epoch: u64) -> Result<Batches, DataError> {
        let seed = xxh3_64_with_seed(&epoch.to_le_bytes(), self.seed);
        let [training, held_out] = self.parts.clone();
        let mut readers = [(training, Some(seed)), (held_out, None)]
            .map(|(part, seed)| PartReader::new(Arc::clone(&self.file), part, seed));
        let fill = move |job: &mut Job| {
            let Some(at) = readers.iter().position(|it| it.taken < it.part.rows) else {
                return Ok(false);
            };
            // The memory of a part that has ended is not kept.
            readers[..at].iter_mut().for_each(|it| (it.window, it.earlier) = Default::default());
            job.batch.first_row = readers.iter().map(|reader| reader.taken).sum();
            job.batch.held_out = at == 1;
            readers[at].take(batch_size, job).map_err(Cause::TemporaryFile)?;
            Ok(true)
        };
        Ok(Batches::new(self.context.clone(), batch_size, fill)?.already_shared(self.is_share))
    }
}

/// Appends `batch` to a file of a known length. Returns each piece's part, rows and bytes.
fn store(
    batch: &Batch,
    has_values: bool,
    run_from: &impl Fn(u64) -> Run,
    out: &Mutex<(&File, u64)>,
) -> io::Result<Vec<(usize, usize, Range<u64>)>> {
    let (mut rows, mut row) = ([Vec::new(), Vec::new()], 0);
    while row < batch.rows() {
        let run = run_from(batch.first_row() + row as u64);
        let end = row + run.rows.min((batch.rows() - row) as u64) as usize;
        rows[usize::from(run.is_held_out)].extend(std::mem::replace(&mut row, end)..end);
    }
    let words = 2 * batch.keys().len() + batch.numbers().len() + 2 * batch.rows();
    let size = (PIECE_WORDS * batch.rows() / words.max(1)).max(1);
    let store_piece = |(part, rows): (usize, &[usize])| {
        let mut words = Vec::with_capacity(PIECE_WORDS);
        record::write(batch, rows, has_values, &mut words);
        let (bytes, (file, end)): (&[u8], _) = (bytemuck::cast_slice(&words), &mut *out.lock());
        file.write_all(bytes)?;
        *end += bytes.len() as u64;
        Ok((part, rows.len(), *end - bytes.len() as u64..*end))
    };
    let pieces = (0..2).flat_map(|part| rows[part].chunks(size).map(move |rows| (part, rows)));
    Vec::from_iter(pieces).into_par_iter().map(store_piece).collect()
}

struct PartReader {
    file: Arc<File>,
    /// Its pieces are those that remain, last first.
    part: Part,
    words_left: usize,
    /// Absent if the order is kept.
    seed: Option<u64>,
    decoders: Decoders,
    window: Arc<Window>,
    earlier: Arc<Window>,
    /// The next record of the window.
    next: usize,
    /// The rows that all ranks have taken.
    taken: u64,
}

impl PartReader {
    fn new(file: Arc<File>, mut part: Part, seed: Option<u64>) -> Self {
        part.pieces.reverse();
        seed.inspect(|&seed| shuffle(&mut part.pieces, seed));
        let words_left = part.pieces.iter().map(words_in).sum();
        let (decoders, (window, earlier)) = (Decoders::new(), Default::default());
        Self { file, part, words_left, seed, decoders, window, earlier, next: 0, taken: 0 }
    }

    /// Gives `job` this rank's part of the next batch. Ranks run out of rows in the same step.
    fn take(&mut self, batch_size: usize, job: &mut Job) -> io::Result<()> {
        let Part { own_rows, rows, .. } = self.part;
        let own = |taken: u64| (u128::from(taken) * u128::from(own_rows) / u128::from(rows)) as u64;
        let end = rows.min(self.taken + batch_size as u64);
        let mut wanted = (own(end) - own(self.taken)) as usize;
        self.taken = end;
        while wanted > 0 {
            if self.next == self.window.order.len() {
                self.load_window()?;
            }
            let count = wanted.min(self.window.order.len() - self.next);
            job.records.push((Arc::clone(&self.window), self.next..self.next + count));
            (self.next, wanted) = (self.next + count, wanted - count);
        }
        Ok(())
    }

    fn load_window(&mut self) -> io::Result<()> {
        let pieces = &mut self.part.pieces;
        // Windows are of one size, so that the last is mixed as well as the others.
        let size = self.words_left.div_ceil(self.words_left.div_ceil(WINDOW_WORDS));
        let (mut chosen, mut words) = (Vec::new(), 0);
        while let Some(piece) = pieces.pop_if(|_| words < size) {
            words += words_in(&piece);
            chosen.push(piece);
        }
        self.words_left -= words;
        // The window before the last has been parsed by now, unless batches are very large.
        let spare = std::mem::replace(&mut self.earlier, std::mem::take(&mut self.window));
        let mut window = Arc::into_inner(spare).unwrap_or_default();
        window.pieces.resize(chosen.len(), Vec::new());
        let load = |(words, piece): (&mut Vec<u32>, Range<u64>)| {
            words.reserve_exact(words_in(&piece).saturating_sub(words.len()));
            words.resize(words_in(&piece), 0);
            Section::new(&self.file, piece).read_exact(bytemuck::cast_slice_mut(words))?;
            Ok(Vec::from_iter(record::starts(words)))
        };
        let loads = window.pieces.par_iter_mut().zip(chosen).map(load);
        let starts: Vec<_> = self.decoders.pool().install(|| loads.collect::<io::Result<_>>())?;
        window.order.clear();
        for (piece, starts) in (0..).zip(starts) {
            window.order.extend(starts.into_iter().map(|start| [piece, start]));
        }
        let left = pieces.len() as u64;
        self.seed.inspect(|seed| shuffle(&mut window.order, seed.wrapping_add(1 + left)));
        (self.window, self.next) = (Arc::new(window), 0);
        Ok(())
    }
}

fn words_in(piece: &Range<u64>) -> usize {
    (piece.end - piece.start) as usize / size_of::<u32>()
}

/// The order must stay the same in every version, which no crate's shuffle promises.
fn shuffle<T>(items: &mut [T], seed: u64) {
    for last in (1..items.len()).rev() {
        let draw = xxh3_64_with_seed(&(last as u64).to_le_bytes(), seed);
        items.swap(last, ((u128::from(draw) * (last as u128 + 1)) >> 64) as usize);
    }
}
