//! One checkpoint for all shards.

use super::sharded::ShardedTable;
use super::store::Sharded;
use crate::checkpoint::{Checkpoint, Save, Writer};
use crate::cluster::shards::{Cluster, owner};
use crate::embedding::TableConfig;
use crate::{Error, Result, Stream};

/// # Checkpoints
///
/// They are those of a single table, and load at any number of shards. Ranks must see the same
/// folder.
impl ShardedTable {
    /// As [`Checkpoint::load_table`]. Each rank keeps the keys of its shard.
    pub fn load(cluster: &Cluster, checkpoint: &Checkpoint) -> Result<Self> {
        Self::load_as(cluster, checkpoint, checkpoint.table()?.config.clone())
    }

    /// As [`Checkpoint::load_table_as`].
    pub fn load_as(
        cluster: &Cluster,
        checkpoint: &Checkpoint,
        config: TableConfig,
    ) -> Result<Self> {
        let (count, first) = (cluster.shard_count(), cluster.own_shards().start);
        let store = Sharded::new(cluster, |streams| match streams {
            [only] if count == 1 => Ok(vec![checkpoint.load_table_as(only, config)?]),
            _ => checkpoint.load_shards_as(streams, &config, |space, key| {
                owner(space, key, count).wrapping_sub(first)
            }),
        })?;
        let saved = checkpoint.table()?;
        cluster.ensure_same("its checkpoint", &(saved.steps, saved.keys)).map(|()| Self { store })
    }

    /// As [`Writer::save_as`]. Rank 0 has the writer, and the others pass `None`. Each rank writes
    /// its own rows, and the save takes effect only if all succeed.
    ///
    /// A rank that loses touch at the very end returns `Ok` if the folder has the save, and its
    /// next call fails.
    pub fn save(&mut self, stream: &Stream, writer: Option<&mut Writer>, save: Save) -> Result<()> {
        let _span = tracing::info_span!("sharded_save").entered();
        let (cluster, count) = (self.cluster(), self.cluster().shard_count());
        cluster.call(|router| {
            cluster.caller(stream)?;
            if writer.is_some() != (cluster.rank() == 0) {
                return Err(Error::invalid("writer", "rank 0 must have one, and no other rank"));
            }
            router.ensure_same("its kind of save", &format!("{save:?}"))?;
            let mut writer = writer;
            let plan =
                writer.as_mut().map(|writer| writer.plan(self.config(), save)).transpose()?;
            let written = router.gather("plan a save", &plan).and_then(|mut plans| {
                let plan = plans.swap_remove(0).expect("rank 0 has the writer");
                let owns = |space, key| cluster.own_shards().contains(&owner(space, key, count));
                let share =
                    plan.write(cluster.rank(), &Vec::from_iter(self.shards()), save, &owns)?;
                let shares = router.gather("save", &share)?;
                // A rank may have sent its share and then given up waiting for the others.
                router.gather("confirm a save", &()).map(|_| (plan, shares))
            });
            // Rank 0 clears up after a failure, which must wait until no rank is writing.
            let written = router.end(written);
            if let Some((writer, plan)) = writer.zip(plan) {
                writer.commit_shares(plan, written.map(|(_, shares)| shares))?;
                // The save is made whether or not the others hear of it.
                _ = router.gather("commit", &());
                return Ok(());
            }
            let (plan, _) = written?;
            match router.gather("commit", &()) {
                Err(error) if !plan.is_committed() => Err(error),
                _ => Ok(()),
            }
        })?;
        let take_effect = |stream: &_, shard: &mut _| {
            save.take_effect(stream, shard);
            Ok(())
        };
        self.for_each_shard(take_effect).map(drop)
    }
}
