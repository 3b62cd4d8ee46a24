//! A factorization machine whose weights live in a table with the `ctr` accessor.

use std::any::Any;

use super::bias;
use super::config::FmConfig;
use super::coverage::Coverage;
use super::error::{EpochError, failed};
use super::launch::Mode;
use super::passes::Tiered;
use super::step::{Prediction, Step, ensure_suits};
use crate::checkpoint::{Save, Writer};
use crate::cluster::{Cluster, Sharded, ShardedTable};
use crate::data::{Batch, Schema};
use crate::embedding::{HostTier, Shrink, Store, Table, TableOf, Trainable};
use crate::{Result, Stream};

/// A click model: the logit of a row is the [bias](Self::bias), plus the sum of its keys' weights,
/// plus the dot product of the vectors of every pair of its keys. A key's [value](Batch::scaled_values)
/// scales its weight and its vector.
///
/// [`over`](Self::over) makes one of a table with any store `S`. The other constructors all give
/// the default type, so a program can choose among them as it runs. That type holds a single table
/// as the only shard of a [`ShardedTable`], whose calls go straight to it.
///
/// Once its buffers fit the batches, a step allocates only when the table grows.
pub struct FactorizationMachine<S = Sharded> {
    table: TableOf<S>,
    /// Present if `table` has one shard, which holds only a pass.
    tier: Option<HostTier>,
    step: Step,
}

impl FactorizationMachine {
    /// An untrained model for data with this schema. All its work is queued on `stream`.
    pub fn new(stream: &Stream, schema: &Schema, config: FmConfig) -> Result<Self> {
        Self::with_table(stream, Table::new(stream, config.table(schema))?)
    }

    /// A model whose weights are `table`, such as a loaded one. It must be on the stream's device,
    /// and have `ctr` rows of one dim.
    pub fn with_table(stream: &Stream, table: Table) -> Result<Self> {
        Self::over(stream, table.try_into()?)
    }

    /// Likewise for a sharded table, of which `stream` is a caller. Among ranks every call is
    /// collective, and [`run_epoch`](super::run_epoch) gives each its share of every batch.
    pub fn with_shards(stream: &Stream, table: ShardedTable) -> Result<Self> {
        Self::over(stream, table)
    }

    /// As [`with_table`](Self::with_table) for a table that stays on the CPU. Then
    /// [`run_epoch`](super::run_epoch) and [`predict_all`](super::predict_all) work in passes, each
    /// with at most `device_memory` bytes of it on the device, and give the same bits.
    pub fn in_passes(stream: &Stream, whole: Table, device_memory: usize) -> Result<Self> {
        let (tier, table) = HostTier::new(stream, whole, device_memory)?;
        Ok(Self { tier: Some(tier), ..Self::with_table(stream, table)? })
    }
}

impl<S: Store + 'static> FactorizationMachine<S> {
    /// As [`with_table`](FactorizationMachine::with_table) and
    /// [`with_shards`](FactorizationMachine::with_shards), for any table. It keeps its type. A model
    /// over a table that is read-only, such as one for serving, can only predict.
    pub fn over(stream: &Stream, table: TableOf<S>) -> Result<Self> {
        ensure_suits(table.config())?;
        // Any call refuses a stream of another device. This one leaves the table's faults alone.
        table.waiting_keys(stream)?;
        Ok(Self { table, tier: None, step: Step::new(stream)? })
    }

    /// The stream that the model works on.
    pub fn stream(&self) -> &Stream {
        self.step.stream()
    }

    /// The weights and their optimizer state. For a model that works in passes it is the table on
    /// the device, which is empty between them.
    pub fn table(&self) -> &TableOf<S> {
        &self.table
    }

    /// The weight of [`BIAS_KEY`](super::BIAS_KEY), which every row's logit starts from. `None`,
    /// which counts as 0, if the table has no row for it. Waits and [checks](Self::check).
    pub fn bias(&self) -> Result<Option<f32>> {
        self.check()?;
        let (stream, table) = self.whole()?;
        bias::read(stream, table)
    }

    /// Scores `batch` without changing the model. An unseen key adds nothing to its row's logit.
    /// Does not wait for the device.
    pub fn predict(&mut self, batch: &Batch) -> Result<Prediction<'_>> {
        self.step.predict(&mut &self.table, batch)
    }

    /// Waits for the device and returns the faults of earlier steps, as the table's
    /// [`check`](TableOf::check) does. In passes they include those of the whole table.
    pub fn check(&self) -> Result<()> {
        match self.tier.as_ref().zip(self.sharded()) {
            Some((tier, sharded)) => {
                sharded.shards().try_for_each(|(_, table)| tier.check(self.stream(), table))
            }
            None => self.table.check(self.stream()),
        }
    }

    /// The number of keys other than the bias, and the [digest](Table::digest) of all rows, wherever
    /// they are. Waits and [checks](Self::check).
    pub fn summary(&self) -> Result<(usize, u64)> {
        let (biases, (stream, table)) = (usize::from(self.bias()?.is_some()), self.whole()?);
        Ok((table.len(stream)? - biases, table.digest(stream)?))
    }

    /// Calls `work`, and waits for the coverage of what it has predicted on all ranks.
    pub(super) fn with_coverage<E: From<EpochError>>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<Coverage, E> {
        self.step.reset_coverage().map_err(failed)?;
        work(self)?;
        self.step.coverage(self.cluster()).map_err(failed)
    }

    /// The table's cluster, if it has one.
    pub(super) fn cluster(&self) -> Option<&Cluster> {
        self.sharded().map(ShardedTable::cluster)
    }

    /// Calls `work` if the model works in passes.
    pub(super) fn with_tier<R>(
        &mut self,
        mut work: impl FnMut(&mut Tiered, &mut Step) -> R,
    ) -> Result<Option<R>> {
        let Self { table, tier, step } = self;
        let sharded = <dyn Any>::downcast_mut::<ShardedTable>(table);
        let Some((tier, sharded)) = tier.as_mut().zip(sharded) else { return Ok(None) };
        Ok(sharded.for_each_shard(|_, table| Ok(work(&mut Tiered { tier, table }, step)))?.pop())
    }

    /// The table that has all rows, and a stream for it.
    fn whole(&self) -> Result<(&Stream, &TableOf<dyn Store>)> {
        match &self.tier {
            Some(tier) => tier.whole().map(|(cpu, whole)| (cpu, whole as _)),
            None => Ok((self.stream(), &self.table)),
        }
    }

    fn sharded(&self) -> Option<&ShardedTable> {
        <dyn Any>::downcast_ref(&self.table)
    }
}

impl<S: Trainable + 'static> FactorizationMachine<S> {
    /// Sets the bias of a new model, best to the log-odds of a click. Otherwise it starts at 0.
    /// Among ranks, all pass the same number.
    pub fn set_bias(&mut self, logit: f32) -> Result<()> {
        let (stream, table) = self.whole_mut()?;
        bias::write(stream, table, logit)
    }

    /// Takes one step on `batch`, and returns what the model predicted before it. Does not wait
    /// for the device.
    pub fn train(&mut self, batch: &Batch) -> Result<Prediction<'_>> {
        self.run(batch, Mode::Train)
    }

    /// Saves all rows. Rank 0, or the only process, has the writer, and other ranks pass `None`.
    /// Faults are left for [`check`](Self::check).
    pub fn save(&mut self, writer: Option<&mut Writer>) -> Result<()> {
        self.save_as(writer, Save::Full)
    }

    /// As [`save`](Self::save), for any kind of save.
    pub fn save_as(&mut self, writer: Option<&mut Writer>, save: Save) -> Result<()> {
        let (stream, table) = self.whole_mut()?;
        table.save(stream, writer, save)
    }

    /// As [`TableOf::shrink`], but the bias keeps its weight however few its shows are. Returns
    /// the number of other rows that were erased. Waits and [checks](Self::check).
    pub fn shrink(&mut self, shrink: Shrink) -> Result<usize> {
        let bias = self.bias()?;
        let (stream, table) = self.whole_mut()?;
        let erased = table.shrink(stream, shrink)?;
        match (bias, bias::read(stream, table)?) {
            (Some(logit), None) => bias::write(stream, table, logit).map(|()| erased - 1),
            _ => Ok(erased),
        }
    }

    /// The table that has all rows, also of a model that works in passes, and a stream for it. It
    /// is for ageing and for setting rows between epochs.
    pub fn whole_mut(&mut self) -> Result<(&Stream, &mut TableOf<dyn Trainable>)> {
        match &mut self.tier {
            Some(tier) => tier.whole_mut().map(|(cpu, whole)| (cpu, whole as _)),
            None => Ok((self.step.stream(), &mut self.table)),
        }
    }

    pub(super) fn run(&mut self, batch: &Batch, mode: Mode) -> Result<Prediction<'_>> {
        self.step.run(&mut self.table, batch, None, mode)
    }
}
