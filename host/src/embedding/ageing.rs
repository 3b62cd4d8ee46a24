//! Letting rows go: shrinks for `ctr`, eviction for `plain`, and the choice of rows for serving.

use warpstore_kernels::embedding::sweep::Thresholds;

use super::config::Eviction;
use super::eviction::{Choice, erase_rows};
use super::local::Scope;
use super::store::Trainable;
use super::table::TableOf;
use crate::error::{ensure_non_negative, ensure_number};
use crate::ops::rows::{Ageing, RowTest};
use crate::{Error, Result, Stream};

/// The settings of [`TableOf::shrink`]. The defaults are HeterPS's.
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
    pub(crate) fn thresholds(self) -> Result<Thresholds> {
        let Self { min_score, min_delta_score, max_unseen_days } = self;
        ensure_non_negative("min_score", min_score)?;
        ensure_non_negative("min_delta_score", min_delta_score)?;
        Ok(Thresholds {
            score: min_score,
            delta_score: min_delta_score,
            unseen_days: max_unseen_days,
        })
    }
}

/// # Ageing
///
/// No row leaves a table unless one of these is called, or the table
/// [evicts by itself](super::TableConfig::eviction). Freed rows are reused, and those of
/// [frozen](super::SpaceConfig::frozen) key spaces are left as they are. These calls wait for the
/// device, leave faults for the next [`check`](TableOf::check), and give the same result at any
/// number of shards.
impl<S: Trainable + ?Sized> TableOf<S> {
    /// Decays the shows and clicks of every `ctr` row, and erases the rows that are then too weak
    /// or too old. Returns their number.
    pub fn shrink(&mut self, stream: &Stream, shrink: Shrink) -> Result<usize> {
        let _span = tracing::info_span!("shrink").entered();
        self.call_mut(stream, Scope::AllRows("ageing"), |store, _| {
            let Shrink { decay, min_score, max_unseen_days } = shrink;
            ensure_number("decay", decay, (0.0..=1.0).contains(&decay), "zero to one")?;
            ensure_non_negative("min_score", min_score)?;
            store.ensure_same("its shrink", &format!("{shrink:?}"))?;
            let thresholds = Thresholds {
                score: min_score,
                delta_score: f32::NEG_INFINITY,
                unseen_days: max_unseen_days,
            };
            store.config().ensure_ctr()?;
            let weak = Choice::Passing(RowTest::MissesAfter(thresholds, decay));
            let erased = erase_rows(store, stream, weak)?;
            age(store, stream, Ageing::Decay(decay)).map(|()| erased)
        })
    }

    /// Adds one to the unseen days of every `ctr` row. A push sets them to zero.
    pub fn end_day(&mut self, stream: &Stream) -> Result<()> {
        self.call_mut(stream, Scope::AllRows("ageing"), |store, _| {
            store.config().ensure_ctr()?;
            store.gather("end_day", &[])?;
            age(store, stream, Ageing::EndDay)
        })
    }

    /// Erases rows until at most `keep` are left, or only frozen ones, and returns their number. The table must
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
        self.call_mut(stream, Scope::AllRows("eviction"), |store, _| {
            if !store.config().track_usage {
                return Err(Error::invalid("eviction", "the table was made without `track_usage`"));
            }
            store.ensure_same("its eviction", &format!("{eviction:?} to {keep}"))?;
            erase_rows(store, stream, Choice::Lowest { eviction, keep })
        })
    }
}

fn age(store: &mut (impl Trainable + ?Sized), stream: &Stream, ageing: Ageing) -> Result<()> {
    store.parts_mut(stream).into_iter().try_for_each(|(stream, part)| part.age(&stream, ageing))
}
