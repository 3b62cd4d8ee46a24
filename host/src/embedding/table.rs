//! The table over any store, and what it says of itself.

use std::fmt;

use super::config::TableConfig;
use super::local::{Local, Scope};
use super::store::{Stats, Store, Trainable};
use crate::device::Call;
use crate::error::ensure_len;
use crate::{Error, Result, Stream};

/// An embedding table whose rows are in a [`Store`]. [`Table`](super::Table),
/// [`ShardedTable`](crate::cluster::ShardedTable) and [`ServingTable`](super::ServingTable) are its kinds.
///
/// A training step is a pull, the model's forward and backward pass, and a push. With device
/// buffers, calls only queue work on the stream. What only the device can see going wrong, such as
/// a gradient that is not finite, skips that element and is returned by [`check`](TableOf::check).
///
/// ```
/// use warpstore::cluster::{Cluster, ShardedTable};
/// use warpstore::embedding::{Keys, Optimizer, Table, TableConfig, TableOf, Trainable};
/// use warpstore::{Device, Result, Stream};
///
/// fn train(stream: &Stream, table: &mut TableOf<impl Trainable>) -> Result<u64> {
///     let mut rows = [0.0_f32; 3 * 2];
///     let pulled = table.pull(stream, Keys::even(&[5, 900, 5]), &mut rows)?;
///     table.push(stream, pulled, &rows)?;
///     table.digest(stream)
/// }
///
/// let (device, config) = (Device::auto()?, TableConfig::plain([2], Optimizer::Sgd, 0.1));
/// let (stream, cluster) = (device.stream()?, Cluster::new(&vec![device; 4])?);
/// let single = train(&stream, &mut Table::new(&stream, config.clone())?)?;
/// assert_eq!(train(&stream, &mut ShardedTable::new(&cluster, config)?)?, single);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub struct TableOf<S: ?Sized> {
    pub(crate) store: S,
}

impl<S: Store + ?Sized> TableOf<S> {
    /// The settings, as they are now.
    pub fn config(&self) -> &TableConfig {
        self.store.config()
    }

    /// Waits for the table's queued work, and returns the faults since the last report as
    /// [`Error::Faults`]. Everything else that those calls were asked to do has been done.
    ///
    /// Every rank gets the faults of all. The position of a key that a shard skipped counts among
    /// the keys that the shard was sent.
    pub fn check(&self, stream: &Stream) -> Result<()> {
        let faults =
            self.call(stream, Scope::Uncaptured("check"), |store, call| store.take_faults(&call))?;
        Error::unless_empty(faults)
    }

    /// The number of keys. Waits and [checks](TableOf::check).
    pub fn len(&self, stream: &Stream) -> Result<usize> {
        self.check(stream)?;
        if let Some(whole) = self.store.whole() {
            return Ok(whole.stats().len);
        }
        Ok(self.add_up(stream, "len", |call, part| Ok(part.len(call)? as u64))? as usize)
    }

    /// Whether there are no keys. Waits and [checks](TableOf::check).
    pub fn is_empty(&self, stream: &Stream) -> Result<bool> {
        Ok(self.len(stream)? == 0)
    }

    /// A hash of every key with its key space, values and state, whatever their order in memory and
    /// the number of shards. Waits and [checks](TableOf::check).
    pub fn digest(&self, stream: &Stream) -> Result<u64> {
        self.check(stream)?;
        if let Some(whole) = self.store.whole() {
            return whole.digest(stream);
        }
        self.add_up(stream, "digest", |call, part| {
            crate::ops::rows::digest(call.stream(), part.rows())
        })
    }

    /// The number of keys that are being counted towards [`min_count`](TableConfig::min_count).
    /// Waits for the device.
    pub fn waiting_keys(&self, stream: &Stream) -> Result<usize> {
        let waiting = |call: &Call, part: &Local| match part.waiting() {
            Some(rows) => Ok(rows.lengths(call)?.iter().sum::<usize>() as u64),
            None => Ok(0),
        };
        Ok(self.add_up(stream, "waiting_keys", waiting)? as usize)
    }

    /// The size and memory of the table, over all its shards. Waits and [checks](TableOf::check).
    pub fn stats(&self, stream: &Stream) -> Result<Stats> {
        self.check(stream)?;
        if let Some(whole) = self.store.whole() {
            return Ok(whole.stats());
        }
        self.call(stream, Scope::Uncaptured("stats"), |store, _| {
            let (mut own, mut steps) = (Vec::new(), 0);
            for (stream, part) in store.parts(stream) {
                let (call, rows, pools) = (&Call::new(&stream), part.rows(), part.rows().pools());
                let capacity = (0..pools.count()).map(|pool| pools.capacity(pool)).sum();
                let bytes = rows.bytes();
                let sizes = [
                    part.len(call)?,
                    capacity,
                    rows.index_slots(),
                    bytes.rows,
                    bytes.index,
                    part.scratch_bytes(),
                    bytes.host,
                    pools.fetched(call)? as usize,
                ];
                own.extend(sizes.map(|size| size as u64));
                steps = pools.clock(call)?.steps;
            }
            let all = store.gather("stats", &own)?.concat();
            let [
                len,
                capacity,
                index_slots,
                row_bytes,
                index_bytes,
                scratch_bytes,
                host_bytes,
                fetched,
            ] = std::array::from_fn(|at| all.iter().skip(at).step_by(8).sum::<u64>() as usize);
            Ok(Stats {
                len,
                capacity,
                steps,
                index_slots,
                row_bytes,
                index_bytes,
                scratch_bytes,
                host_bytes,
                rows_fetched: fetched as u64,
            })
        })
    }

    fn add_up(
        &self,
        stream: &Stream,
        operation: &'static str,
        term: impl Fn(&Call, &Local) -> Result<u64>,
    ) -> Result<u64> {
        self.call(stream, Scope::Uncaptured(operation), |store, _| {
            let mut parts = store.parts(stream).into_iter();
            let add = |sum: u64, (stream, part)| {
                Ok::<_, Error>(sum.wrapping_add(term(&Call::new(&stream), part)?))
            };
            store.sum(operation, parts.try_fold(0, add)?)
        })
    }

    /// Runs one call on the store.
    pub(crate) fn call<'a, R>(
        &self,
        stream: &'a Stream,
        scope: Scope,
        work: impl FnOnce(&S, Call<'a>) -> Result<R>,
    ) -> Result<R> {
        let result = self.store.begin(stream, scope).and_then(|call| work(&self.store, call));
        result.inspect_err(|error| self.store.fail(error))
    }

    /// Likewise, for a call that changes it.
    pub(crate) fn call_mut<'a, R>(
        &mut self,
        stream: &'a Stream,
        scope: Scope,
        work: impl FnOnce(&mut S, Call<'a>) -> Result<R>,
    ) -> Result<R> {
        let result = self.store.begin(stream, scope).and_then(|call| work(&mut self.store, call));
        result.inspect_err(|error| self.store.fail(error))
    }
}

impl<S: Trainable + ?Sized> TableOf<S> {
    /// Makes room for this many more keys in each key space, so that adding them neither
    /// allocates nor waits. Waits for the device.
    ///
    /// Each shard takes its share, and a little for chance. Under a memory limit, room that is
    /// reserved for one dim goes to another if that needs it first.
    pub fn reserve(&mut self, stream: &Stream, additional: &[usize]) -> Result<()> {
        self.call_mut(stream, Scope::Uncaptured("reserve"), |store, _| {
            ensure_len(
                "the list of keys to reserve",
                additional.len(),
                store.config().spaces.len(),
            )?;
            let parts = store.part_count();
            let shares: Vec<usize> = additional.iter().map(|keys| keys.div_ceil(parts)).collect();
            // Keys fall to shards at random, so a share varies by about its square root.
            let margin =
                |share: &usize| share.saturating_add(if parts > 1 { 5 * share.isqrt() } else { 0 });
            let generous: Vec<usize> = shares.iter().map(margin).collect();
            for (stream, part) in store.parts_mut(stream) {
                let call = &Call::new(&stream);
                match part.reserve(call, &generous) {
                    Err(Error::MemoryLimit { .. }) => part.reserve(call, &shares)?,
                    other => other?,
                }
            }
            store.gather("reserve", &[]).map(drop)
        })
    }

    /// Forgets the counts of the [waiting keys](TableOf::waiting_keys), and frees their memory.
    pub fn forget_waiting_keys(&mut self, stream: &Stream) -> Result<()> {
        self.call_mut(stream, Scope::Uncaptured("forgetting counts"), |store, _| {
            let parts = store.parts(stream);
            let fresh = parts.iter().map(|(stream, part)| part.fresh_waiting(&Call::new(stream)));
            let fresh = fresh.collect::<Result<Vec<_>>>()?;
            store.gather("forget_waiting_keys", &[])?;
            let parts = store.parts_mut(stream).into_iter().zip(fresh);
            parts.for_each(|((_, part), waiting)| part.replace_waiting(waiting));
            Ok(())
        })
    }
}

impl<S: Store + ?Sized> fmt::Debug for TableOf<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = f.debug_struct("Table");
        table
            .field("shards", &self.store.part_count())
            .field("config", self.config())
            .finish_non_exhaustive()
    }
}
