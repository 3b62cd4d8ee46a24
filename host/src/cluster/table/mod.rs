//! An embedding table whose keys are spread over shards.

mod pull;
mod push;
mod save;
mod set;
mod trip;

use std::fmt;
use std::ops::Range;
use std::sync::Mutex;

use super::Cluster;
use super::exchange::Router;
use crate::device::lock;
use crate::embedding::front::Front;
use crate::embedding::{Rows, Table, TableConfig};
use crate::{Error, Fault, FaultKind, Result, Stream};

/// A [`Table`] in which each key is on its [`owner`](super::owner). It has the same methods, and
/// with one caller the same results, to the bit.
///
/// Only a batch's distinct keys, their rows and their merged gradients travel. A pull waits for
/// the device once, and a step cannot be captured. With one shard, calls go straight to its table.
/// A memory limit applies to each shard.
///
/// ```
/// use warpstore::Device;
/// use warpstore::cluster::{Cluster, ShardedTable};
/// use warpstore::embedding::{Keys, Optimizer, TableConfig};
///
/// let cluster = Cluster::new(&vec![Device::auto()?; 4])?;
/// let mut table = ShardedTable::new(&cluster, TableConfig::plain([2], Optimizer::Sgd, 0.5))?;
///
/// let (stream, keys) = (&cluster.callers()[0], Keys::even(&[5, 900, 5]));
/// let (mut before, mut after) = ([0.0_f32; 6], [0.0_f32; 6]);
/// let pulled = table.pull(stream, keys, &mut before)?;
/// table.push(stream, pulled, &[1.0; 6])?;
/// table.lookup(stream, keys, &mut after)?;
/// assert_eq!(after[0], before[0] - 1.0);
/// assert_eq!(table.len(stream)?, 2);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub struct ShardedTable {
    cluster: Cluster,
    /// The shards of this process.
    shards: Vec<Table>,
    /// For each caller, unless there is one shard. Always locked after the router.
    fronts: Mutex<Vec<Front>>,
    /// The columns of each slot.
    widths: Vec<usize>,
}

impl ShardedTable {
    /// An empty table. Every rank must have the same settings.
    pub fn new(cluster: &Cluster, config: TableConfig) -> Result<Self> {
        Self::with(cluster, |streams| {
            streams.iter().map(|stream| Table::new(stream, config.clone())).collect()
        })
    }

    fn with(cluster: &Cluster, make: impl FnOnce(&[Stream]) -> Result<Vec<Table>>) -> Result<Self> {
        cluster.call(|router| {
            let (shards, count) = (make(&cluster.0.owners)?, cluster.shard_count());
            let (config, callers) = (shards[0].config(), cluster.callers());
            let fronts = callers.iter().filter(|_| count > 1);
            let fronts = fronts.map(|caller| Front::new(caller, config, count));
            let fronts = Mutex::new(fronts.collect::<Result<_>>()?);
            router.ensure_same("its table's settings", &format!("{config:?}"))?;
            let widths = (0..config.slots.len()).map(|slot| config.width(slot)).collect();
            Ok(Self { cluster: cluster.clone(), shards, fronts, widths })
        })
    }

    /// The table's cluster.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The settings, with the current learning rates.
    pub fn config(&self) -> &TableConfig {
        self.shards[0].config()
    }

    /// The shards of this process, each with its stream, for their statistics.
    pub fn shards(&self) -> impl ExactSizeIterator<Item = (&Stream, &Table)> {
        self.cluster.0.owners.iter().zip(&self.shards)
    }

    /// Runs `change` on each shard of this process, for what needs no routing, such as
    /// [`Table::shrink`] or [`Table::reserve`]. It must treat all shards alike, and add no keys.
    pub fn for_each_shard<R>(
        &mut self,
        mut change: impl FnMut(&Stream, &mut Table) -> Result<R>,
    ) -> Result<Vec<R>> {
        let shards = self.cluster.0.owners.iter().zip(&mut self.shards);
        shards.map(|(stream, shard)| change(stream, shard)).collect()
    }

    /// As [`Table::set_learning_rate`].
    pub fn set_learning_rate(&mut self, stream: &Stream, rate: f32) -> Result<()> {
        self.reconfigure(stream, |stream, shard| shard.set_learning_rate(stream, rate), &rate)
    }

    /// As [`Table::set_space_learning_rate`].
    pub fn set_space_learning_rate(
        &mut self,
        stream: &Stream,
        space: usize,
        rate: f32,
    ) -> Result<()> {
        let set =
            |stream: &_, shard: &mut Table| shard.set_space_learning_rate(stream, space, rate);
        self.reconfigure(stream, set, &(space, rate))
    }

    fn reconfigure(
        &mut self,
        stream: &Stream,
        change: impl FnMut(&Stream, &mut Table) -> Result<()>,
        rate: &dyn fmt::Debug,
    ) -> Result<()> {
        self.cluster.call(|router| {
            self.cluster.caller(stream)?;
            router.ensure_same("its learning rate", &format!("{rate:?}"))
        })?;
        self.for_each_shard(change).map(drop)
    }

    /// As [`Table::check`]. Every rank gets the faults of all. The position of a key that a shard
    /// refused counts among the keys that the shard was sent.
    pub fn check(&self, stream: &Stream) -> Result<()> {
        self.cluster.call(|router| self.check_with(router, stream))
    }

    fn check_with(&self, router: &mut Router, stream: &Stream) -> Result<()> {
        self.cluster.caller(stream)?;
        // For each kind: the count and lowest position at the callers, then those at the shards.
        let mut seen = vec![[(0, u64::MAX); 2]; FaultKind::ALL.len()];
        let fronts = lock(&self.fronts);
        let callers = fronts.iter().zip(self.cluster.callers());
        let callers = callers.map(|(front, stream)| (0, front.check(stream)));
        for (end, result) in callers.chain(self.shards().map(|(s, shard)| (1, shard.check(s)))) {
            let Err(Error::Faults(faults)) = &result else {
                result?;
                continue;
            };
            for fault in faults {
                let (count, position) = &mut seen[fault.kind as usize][end];
                (*count, *position) = (*count + fault.count, fault.position.min(*position));
            }
        }
        let all = router.gather("check", &seen)?;
        let fault = |&kind: &FaultKind| {
            let [callers, shards] = [0, 1].map(|end| {
                let each = all.iter().map(|seen| seen[kind as usize][end]);
                each.fold((0, u64::MAX), |sum, next| (sum.0 + next.0, sum.1.min(next.1)))
            });
            // Both ends see a gradient that is not finite: the shard once, the caller in its place.
            let count = if shards.0 > 0 { shards.0 } else { callers.0 };
            let position = if callers.0 > 0 { callers.1 } else { shards.1 };
            (count > 0).then_some(Fault { kind, count, position })
        };
        let faults: Vec<Fault> = FaultKind::ALL.iter().filter_map(fault).collect();
        router.agreed(if faults.is_empty() { Ok(()) } else { Err(Error::Faults(faults)) })
    }

    /// Ends a call that returns faults if it has waited. Ranks need not agree on whether it has.
    fn check_if(&self, has_waited: bool, stream: &Stream) -> Result<()> {
        if has_waited && self.cluster.ranks() == 1 { self.check(stream) } else { Ok(()) }
    }

    /// The number of keys on all shards. Waits and [checks](ShardedTable::check).
    pub fn len(&self, stream: &Stream) -> Result<usize> {
        let len = self.add_up(stream, "len", |stream, shard| Ok(shard.len(stream)? as u64))?;
        Ok(len as usize)
    }

    /// Whether there are no keys. Waits and [checks](ShardedTable::check).
    pub fn is_empty(&self, stream: &Stream) -> Result<bool> {
        Ok(self.len(stream)? == 0)
    }

    /// As [`Table::digest`]. It does not depend on the number of shards.
    pub fn digest(&self, stream: &Stream) -> Result<u64> {
        self.add_up(stream, "digest", |stream, shard| shard.digest(stream))
    }

    /// As [`Table::export`], for the shards of this process.
    pub fn export(&self, stream: &Stream) -> Result<Vec<Rows>> {
        self.check(stream)?;
        if self.is_single() {
            return self.shards[0].export(stream);
        }
        let exports = self.shards().map(|(stream, shard)| shard.export(stream));
        let exports = exports.collect::<Result<Vec<_>>>()?;
        let space = |space: usize| merge(exports.iter().map(|export| &export[space]));
        Ok((0..self.config().spaces.len()).map(space).collect())
    }

    /// The table of a cluster with one shard.
    pub(crate) fn only(&mut self) -> &mut Table {
        assert!(self.is_single(), "the table has several shards");
        &mut self.shards[0]
    }

    fn add_up(
        &self,
        stream: &Stream,
        operation: &'static str,
        term: impl Fn(&Stream, &Table) -> Result<u64>,
    ) -> Result<u64> {
        self.cluster.call(|router| {
            self.check_with(router, stream)?;
            let own = self.shards().map(|(stream, shard)| term(stream, shard));
            let all = router.gather(operation, &own.collect::<Result<Vec<_>>>()?)?;
            Ok(all.into_iter().flatten().fold(0, u64::wrapping_add))
        })
    }

    fn is_single(&self) -> bool {
        self.cluster.shard_count() == 1
    }
}

/// The rows of all `parts`, in ascending order of key.
fn merge<'a>(parts: impl Iterator<Item = &'a Rows>) -> Rows {
    fn row<T>(matrix: &[T], of: &Rows, at: usize) -> Range<usize> {
        let width = matrix.len() / of.keys.len();
        at * width..(at + 1) * width
    }
    let mut order =
        Vec::from_iter(parts.flat_map(|part| (0..part.keys.len()).map(move |at| (part, at))));
    order.sort_by_key(|&(part, at)| part.keys[at]);
    let mut all = Rows::default();
    for (part, at) in order {
        all.keys.push(part.keys[at]);
        all.values.extend(&part.values[row(&part.values, part, at)]);
        all.state.extend(&part.state[row(&part.state, part, at)]);
        all.tags.extend(&part.tags[row(&part.tags, part, at)]);
    }
    all
}

/// The table as the only shard of a cluster on its device.
impl TryFrom<Table> for ShardedTable {
    type Error = Error;

    fn try_from(table: Table) -> Result<Self> {
        Self::with(&Cluster::new(std::slice::from_ref(table.device()))?, |_| Ok(vec![table]))
    }
}

impl fmt::Debug for ShardedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShardedTable")
            .field("cluster", &self.cluster)
            .field("config", self.config())
            .finish_non_exhaustive()
    }
}
