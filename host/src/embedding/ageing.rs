//! Letting rows go: shrinks for `ctr`, eviction for `plain`, and the choice of rows for serving.

use rayon::prelude::*;
use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::accessor::Ctr;
use warpstore_kernels::embedding::sweep::{Action, Age, Bar, Quantity};
use warpstore_kernels::embedding::usage::Touch;

use super::accessor::KernelAccessor;
use super::batch::{Kind, Workspace};
use super::config::{ensure_non_negative, ensure_number};
use super::sweep::ERASE_CHUNK;
use super::{Selection, Table};
use crate::{Error, Result, Stream};

/// The settings of [`Table::shrink`]. The defaults are HeterPS's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shrink {
    /// Shows and clicks are multiplied by this, from 0 to 1. The default is 0.98.
    pub decay: f32,
    /// A row whose score is then lower is erased. The default is 0.8.
    pub min_score: f32,
    /// A row that has had no push for more days is erased. The default is 30.
    pub max_unseen_days: u32,
}

impl Default for Shrink {
    fn default() -> Self {
        Self { decay: 0.98, min_score: 0.8, max_unseen_days: 30 }
    }
}

/// Which rows of a `ctr` table are worth serving. The defaults are HeterPS's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Serving {
    /// The lowest score. The default is 1.5.
    pub min_score: f32,
    /// For a delta, the lowest score gained since the row was last saved for serving. The default
    /// is 0.25.
    pub min_delta_score: f32,
    /// The most days without a push. The default is 16.
    pub max_unseen_days: u32,
}

impl Default for Serving {
    fn default() -> Self {
        Self { min_score: 1.5, min_delta_score: 0.25, max_unseen_days: 16 }
    }
}

impl Serving {
    fn bar(self) -> Result<Bar> {
        let Self { min_score, min_delta_score, max_unseen_days } = self;
        ensure_non_negative("min_score", min_score)?;
        ensure_non_negative("min_delta_score", min_delta_score)?;
        Ok(Bar { score: min_score, delta_score: min_delta_score, unseen_days: max_unseen_days })
    }
}

/// Which rows [`Table::evict`] erases first. Ties go to the lowest key space, then the lowest key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// Those whose latest push is the oldest.
    LeastRecent,
    /// Those that were in the fewest pushes.
    LeastFrequent,
}

/// # Ageing
///
/// No row leaves a table unless one of these is called. Freed rows are reused. They wait for the
/// device, and leave faults for the next [`check`](Table::check). Rows go in batches of 2^22, so
/// a call that erases more and then runs out of memory may have erased some.
impl Table {
    /// Decays the shows and clicks of every `ctr` row, and erases the rows that are then too weak
    /// or too old. Returns their number.
    pub fn shrink(&mut self, stream: &Stream, shrink: Shrink) -> Result<usize> {
        let _span = tracing::info_span!("shrink").entered();
        let Shrink { decay, min_score, max_unseen_days } = shrink;
        ensure_number("decay", decay, (0.0..=1.0).contains(&decay), "zero to one")?;
        ensure_non_negative("min_score", min_score)?;
        let bar =
            Bar { score: min_score, delta_score: f32::NEG_INFINITY, unseen_days: max_unseen_days };
        let (age, mut doomed) = (self.age(stream, Action::Spare, bar)?, Selection::ALL);
        let age = Age { verdicts: doomed.write(stream, self)?, decay, ..age };
        // SAFETY: the rows are `ctr` rows, which this action only reads.
        unsafe { stream.launch(age, self.storage.index_slots())? };
        let mut keys = Vec::new();
        self.for_each_entries(stream, &doomed, |entries| {
            keys.extend(entries.iter().map(|entry| (entry.space, entry.key)));
            Ok(())
        })?;
        // The decay comes last, since it alone cannot run out of memory.
        let erased = self.erase_all(stream, keys)?;
        self.change_rows(stream, Age { verdicts: Ptr::NULL, action: Action::Decay, ..age })?;
        Ok(erased)
    }

    /// Adds one to the unseen days of every `ctr` row. A push sets them to zero.
    pub fn end_day(&mut self, stream: &Stream) -> Result<()> {
        let age = self.age(stream, Action::EndDay, Bar::default())?;
        self.change_rows(stream, age)
    }

    /// Erases rows until at most `keep` are left, and returns their number. The table must
    /// [track usage](super::TableConfig::track_usage).
    ///
    /// ```
    /// use warpstore::Device;
    /// use warpstore::embedding::{Eviction, Keys, Optimizer, Push, Table, TableConfig};
    ///
    /// let stream = Device::auto()?.stream()?;
    /// let mut config = TableConfig::plain([1], Optimizer::Sgd, 0.1);
    /// config.track_usage = true;
    /// let mut table = Table::new(&stream, config)?;
    /// for key in [7, 8, 9, 7] {
    ///     table.apply(&stream, Push::new().keys(Keys::even(&[key]), &[1.0]))?;
    /// }
    /// table.evict(&stream, Eviction::LeastRecent, 2)?;
    /// assert_eq!(table.export(&stream)?[0].keys, [7, 9]);
    /// # Ok::<(), warpstore::Error>(())
    /// ```
    pub fn evict(&mut self, stream: &Stream, eviction: Eviction, keep: usize) -> Result<usize> {
        let _span = tracing::info_span!("evict", keep).entered();
        self.enter_whole(stream, "eviction")?;
        if !self.config.track_usage {
            return Err(Error::invalid("eviction", "the table was made without `track_usage`"));
        }
        let excess = self.lengths(stream)?.iter().sum::<usize>().saturating_sub(keep);
        if excess == 0 {
            return Ok(0);
        }
        let quantity = match eviction {
            Eviction::LeastRecent => Quantity::Step,
            Eviction::LeastFrequent => Quantity::Count,
        };
        let keep_lowest = |candidates: &mut Vec<(u64, u32, u64)>| {
            candidates.select_nth_unstable(excess - 1);
            candidates.truncate(excess);
        };
        let mut candidates = Vec::new();
        self.for_each_entries(stream, &Selection::ALL, |entries| {
            let ranked = self.measure(stream, &entries, quantity)?.into_iter().zip(entries);
            candidates.extend(ranked.map(|(rank, entry)| (rank, entry.space, entry.key)));
            if candidates.len() >= 2 * excess {
                keep_lowest(&mut candidates);
            }
            Ok(())
        })?;
        keep_lowest(&mut candidates);
        self.erase_all(stream, candidates.into_iter().map(|(_, space, key)| (space, key)).collect())
    }

    /// The rows that are worth serving.
    pub(crate) fn select_served(&self, stream: &Stream, serving: Serving) -> Result<Selection> {
        let (age, mut served) = (self.age(stream, Action::Select, serving.bar()?)?, Selection::ALL);
        let age = Age { verdicts: served.write(stream, self)?, ..age };
        // SAFETY: the rows are `ctr` rows, which this action only reads.
        unsafe { stream.launch(age, self.storage.index_slots())? };
        Ok(served)
    }

    /// Clears the delta scores of the rows that are worth serving.
    pub(crate) fn mark_served(&mut self, stream: &Stream, serving: Serving) -> Result<()> {
        let age = self.age(stream, Action::ClearDelta, serving.bar()?)?;
        self.change_rows(stream, age)
    }

    /// The kernel, with its threads, that counts the coming push for the rows of a pull.
    pub(super) fn touch(
        &mut self,
        stream: &Stream,
        work: &mut Workspace,
    ) -> Result<(Touch, usize)> {
        let table = self.storage.write(stream)?;
        let touch = Touch { table, batch: work.batch(stream)?, rows: work.rows(stream)? };
        Ok((touch, work.layout.threads()))
    }

    /// The accessor, if it is `ctr`.
    pub(crate) fn ensure_ctr(&self) -> Result<Ctr> {
        match self.config.accessor.for_kernel(1.0) {
            KernelAccessor::Ctr(ctr) => Ok(ctr),
            KernelAccessor::Plain(_) => {
                Err(Error::invalid("accessor", "only `ctr` rows have scores and unseen days"))
            }
        }
    }

    /// A kernel without verdicts. Fails unless the rows are `ctr` rows.
    fn age(&self, stream: &Stream, action: Action, bar: Bar) -> Result<Age> {
        self.enter_whole(stream, "ageing")?;
        let (ctr, table) = (self.ensure_ctr()?, self.storage.read(stream)?);
        Ok(Age { table, verdicts: Ptr::NULL, ctr, bar, decay: 1.0, action })
    }

    fn change_rows(&mut self, stream: &Stream, age: Age) -> Result<()> {
        let age = Age { table: self.storage.write(stream)?, ..age };
        // SAFETY: `age` checked the accessor, and callers add verdicts where the action has them.
        unsafe { stream.launch(age, self.storage.index_slots()) }
    }

    /// Erases (key space, key) pairs, and returns their number.
    fn erase_all(&mut self, stream: &Stream, mut keys: Vec<(u32, u64)>) -> Result<usize> {
        keys.par_sort_unstable_by_key(|&(space, _)| space);
        // All spaces share a batch, so that its memory is had before any row goes.
        for chunk in keys.chunks(ERASE_CHUNK) {
            let runs = chunk.chunk_by(|a, b| a.0 == b.0).map(|run| (run[0].0 as usize, run.len()));
            let batch = self.lay_out_slots(runs, Kind::Positions);
            let list: Vec<u64> = chunk.iter().map(|&(_, key)| key).collect();
            self.erase_batch(stream, batch, (&list).into())?;
        }
        Ok(keys.len())
    }
}
