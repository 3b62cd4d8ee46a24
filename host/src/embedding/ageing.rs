//! Letting rows go: shrinks for `ctr`, eviction for `plain`, and the choice of rows for serving.

use rayon::prelude::*;
use warpstore_kernels::embedding::sweep::{Quantity, Thresholds};

use super::config::Eviction;
use super::local::{ListEraser, Local, Scope};
use super::store::Trainable;
use super::table::TableOf;
use crate::device::Call;
use crate::error::{ensure_non_negative, ensure_number};
use crate::ops::rows::{Ageing, RowTest, Selection, for_each_entries, select};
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

/// A row's place in the order of eviction: its quantity, its key space and its key.
type Rank = [u64; 3];

/// # Ageing
///
/// No row leaves a table unless one of these is called. Freed rows are reused. They wait for the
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
            let weak = |(stream, part): (Stream, &Local)| {
                let selection =
                    select(&stream, part.rows(), RowTest::MissesAfter(thresholds, decay))?;
                let mut keys = Vec::new();
                for_each_entries(&stream, part.rows(), &selection, |entries| {
                    keys.extend(entries.list().iter().map(|entry| (entry.space, entry.key)));
                    Ok(())
                })?;
                Ok(keys)
            };
            let lists = store.parts(stream).into_iter().map(weak).collect::<Result<_>>()?;
            let erased = erase_lists(store, stream, lists)?;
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
        self.call_mut(stream, Scope::AllRows("eviction"), |store, _| {
            if !store.config().track_usage {
                return Err(Error::invalid("eviction", "the table was made without `track_usage`"));
            }
            store.ensure_same("its eviction", &format!("{eviction:?} to {keep}"))?;
            let parts = store.parts(stream);
            let len = parts.iter().map(|(stream, part)| part.len(&Call::new(stream)));
            let len = store.sum("evict", len.sum::<Result<usize>>()? as u64)?;
            let excess = (len as usize).saturating_sub(keep);
            if excess == 0 {
                return Ok(0);
            }
            let ranks =
                parts.iter().map(|(stream, part)| lowest_ranks(stream, part, eviction, excess));
            let mut ranks = ranks.collect::<Result<Vec<_>>>()?;
            if store.part_count() > 1 {
                ranks.iter_mut().for_each(|own| own.par_sort_unstable());
                let up_to = |own: &Vec<Rank>, last| own.partition_point(|&rank| rank <= last);
                let count = |last| {
                    store.sum("evict", ranks.iter().map(|own| up_to(own, last) as u64).sum())
                };
                let last = lowest_where(|last| Ok(count(last)? >= excess as u64))?;
                ranks.iter_mut().for_each(|own| own.truncate(up_to(own, last)));
            }
            let keys = |own: Vec<Rank>| {
                own.into_iter().map(|[_, space, key]| (space as u32, key)).collect()
            };
            erase_lists(store, stream, ranks.into_iter().map(keys).collect())
        })
    }
}

/// The `count` rows of a part that go first, or all that it has, in no order.
fn lowest_ranks(
    stream: &Stream,
    part: &Local,
    eviction: Eviction,
    count: usize,
) -> Result<Vec<Rank>> {
    let quantity = match eviction {
        Eviction::LeastRecent => Quantity::Recency,
        Eviction::LeastFrequent => Quantity::Count,
    };
    let keep_lowest = |ranks: &mut Vec<Rank>| {
        if ranks.len() > count {
            ranks.select_nth_unstable(count);
            ranks.truncate(count);
        }
    };
    let mut ranks = Vec::new();
    for_each_entries(stream, part.rows(), &Selection::default(), |entries| {
        let measured = entries
            .measure(stream, 0..entries.list().len(), quantity)?
            .into_iter()
            .zip(entries.list());
        ranks.extend(measured.map(|(number, entry)| [number, entry.space.into(), entry.key]));
        if ranks.len() >= 2 * count {
            keep_lowest(&mut ranks);
        }
        Ok(())
    })?;
    keep_lowest(&mut ranks);
    Ok(ranks)
}

/// The lowest rank for which `is_enough` holds, as it does for all higher ones. It is found bit by
/// bit, so that processes exchange only counts.
fn lowest_where(is_enough: impl Fn(Rank) -> Result<bool>) -> Result<Rank> {
    let mut rank = [u64::MAX; 3];
    for (word, bit) in (0..3).flat_map(|word| (0..64).rev().map(move |bit| (word, bit))) {
        rank[word] ^= 1 << bit;
        if !is_enough(rank)? {
            rank[word] ^= 1 << bit;
        }
    }
    Ok(rank)
}

/// Erases a list of (key space, key) from each part, and returns their number in all processes.
fn erase_lists(
    store: &mut (impl Trainable + ?Sized),
    stream: &Stream,
    lists: Vec<Vec<(u32, u64)>>,
) -> Result<usize> {
    let own = lists.iter().map(|keys| keys.len() as u64).sum();
    let parts = store.parts_mut(stream).into_iter().zip(lists);
    let erasers =
        parts.map(|((stream, part), keys)| ListEraser::prepare(&Call::new(&stream), part, keys));
    let erasers = erasers.collect::<Result<Vec<_>>>()?;
    // Every part has its memory before any row goes.
    let erased = store.sum("erase lists", own)?;
    for ((stream, part), eraser) in store.parts_mut(stream).into_iter().zip(erasers) {
        eraser.erase(&Call::new(&stream), part)?;
    }
    Ok(erased as usize)
}

fn age(store: &mut (impl Trainable + ?Sized), stream: &Stream, ageing: Ageing) -> Result<()> {
    store.parts_mut(stream).into_iter().try_for_each(|(stream, part)| part.age(&stream, ageing))
}
