//! The methods that only a sharded table has.

use super::store::Sharded;
use crate::cluster::shards::Cluster;
use crate::device::{Call, lock};
use crate::embedding::{Local, Parts, Push, Rebuilds, Table, TableConfig, TableOf};
use crate::{Error, Result, Stream};

/// A [`Table`] in which each key is on its [`owner`](crate::cluster::owner). Both are a [`TableOf`],
/// with its methods, and with one caller they give the same results, to the bit.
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
pub type ShardedTable = TableOf<Sharded>;

impl ShardedTable {
    /// An empty table. Every rank must have the same settings.
    pub fn new(cluster: &Cluster, config: TableConfig) -> Result<Self> {
        let make = |streams: &[Stream]| {
            streams.iter().map(|stream| Table::new(stream, config.clone())).collect()
        };
        Ok(Self { store: Sharded::new(cluster, make)? })
    }

    /// The table's cluster.
    pub fn cluster(&self) -> &Cluster {
        self.store.cluster()
    }

    /// The shards of this process, each with its stream, for their statistics.
    pub fn shards(&self) -> impl ExactSizeIterator<Item = (&Stream, &Table)> {
        self.cluster().owners().iter().zip(self.store.shards())
    }

    /// Runs `change` on each shard of this process. It must treat all shards alike and add no keys,
    /// and every rank must call this.
    pub fn for_each_shard<R>(
        &mut self,
        mut change: impl FnMut(&Stream, &mut Table) -> Result<R>,
    ) -> Result<Vec<R>> {
        let (streams, shards) = self.store.shards_mut();
        streams.iter().zip(shards).map(|(stream, shard)| change(stream, shard)).collect()
    }

    /// Makes one step of the pushes of several different [callers](Cluster::callers).
    pub fn apply_all<'s, 'a>(
        &mut self,
        pushes: impl IntoIterator<Item = (&'s Stream, Push<'a>)>,
    ) -> Result<()> {
        self.apply_together(pushes.into_iter().collect())
    }
}

impl Rebuilds for Sharded {
    fn replace_parts(&mut self, parts: Vec<Local>) -> Result<()> {
        let shards = parts.into_iter().map(|store| Table { store }).collect();
        *self = Self::new(self.cluster(), |_| Ok(shards))?;
        Ok(())
    }

    /// A caller merges no gradients for a frozen key space.
    fn follow_frozen(&mut self) -> Result<()> {
        self.clients.iter().zip(self.cluster().callers()).try_for_each(|(client, stream)| {
            lock(&client.rows).configure(&Call::new(stream), self.config().kernel_spaces())
        })
    }
}

/// The table as the only shard of a cluster on its device.
impl TryFrom<Table> for ShardedTable {
    type Error = Error;

    fn try_from(table: Table) -> Result<Self> {
        let cluster = Cluster::new(std::slice::from_ref(table.device()))?;
        Ok(Self { store: Sharded::new(&cluster, |_| Ok(vec![table]))? })
    }
}
