//! A factorization machine whose weights live in a table with the `ctr` accessor.

use serde::{Deserialize, Serialize};

use super::buffers::{make_room, upload};
use super::launch::{Compute, Samples};
use crate::checkpoint::{Save, Writer};
use crate::cluster::ShardedTable;
use crate::data::{Batch, Schema};
use crate::embedding::{
    Accessor, Ctr, CtrOptimizer, HostTier, Initializer, Keys, PassKeys, Precision, Push, Table,
    TableConfig,
};
use crate::{Buffer, Error, Input, Result, Stream};

/// A click model: the logit of a row is the sum of its keys' weights, plus the dot product of the
/// vectors of every pair of its keys.
///
/// Once its buffers fit the batches, a step allocates only when the table grows.
pub struct FactorizationMachine {
    stream: Stream,
    table: ShardedTable,
    /// Present if `table` holds only a pass.
    tier: Option<HostTier>,
    keys: Buffer<u64>,
    samples: Samples,
    /// The pulled rows, which a training pass turns into their gradients.
    rows: Buffer<f32>,
}

/// The settings of a [`FactorizationMachine`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FmConfig {
    /// The length of each key's vector. 0 gives logistic regression.
    pub dim: usize,
    /// The learning rate.
    pub rate: f32,
    /// The random state of the initial vectors.
    pub seed: u64,
    /// How the vectors are stored.
    pub precision: Precision,
}

/// What the model made of a batch, in device memory.
pub struct Prediction<'a> {
    /// The log-odds of a click for each row.
    pub logits: Input<'a, f32>,
    /// Each row's label.
    pub labels: Input<'a, f32>,
}

impl FmConfig {
    /// The default length of a vector.
    pub const DEFAULT_DIM: usize = 8;

    /// The defaults for rows of this many keys.
    ///
    /// Every key of a row steps by the rate, so the row's logit moves by the rate times their
    /// number. A fixed rate would crawl on narrow data and oscillate on wide data.
    pub fn for_keys_per_row(keys: f64) -> Self {
        let rate = (2.0 / keys).min(0.3) as f32;
        Self { dim: Self::DEFAULT_DIM, rate, seed: 0, precision: Precision::F32 }
    }

    /// The settings of the model's table, for data with this schema.
    pub fn table(&self, schema: &Schema) -> TableConfig {
        let mut ctr = Ctr::new(CtrOptimizer::Adagrad);
        (ctr.weight.learning_rate, ctr.vector.learning_rate) = (self.rate, self.rate);
        ctr.weight.initial_g2sum = 1.0;
        // A vector's gradient is proportional to the other vectors, so noise feeds on itself
        // unless Adagrad damps it early.
        ctr.vector.initial_g2sum = 0.1;
        let slots = schema.slots.len();
        let spaces = if schema.shared_keys { 1 } else { slots };
        let mut config = TableConfig::ctr(vec![self.dim; spaces], ctr);
        config.slots = (0..slots).map(|slot| slot % spaces).collect();
        (config.seed, config.precision) = (self.seed, self.precision);
        // Zero is a saddle point, which vectors of the accessor's own 1e-4 are slow to leave.
        let initializer = Initializer::Uniform { low: -0.05, high: 0.05 };
        config.spaces.iter_mut().for_each(|space| space.initializer = Some(initializer));
        config
    }
}

impl FactorizationMachine {
    /// An untrained model for data with this schema. All its work is queued on `stream`.
    pub fn new(stream: &Stream, schema: &Schema, config: FmConfig) -> Result<Self> {
        Self::with_table(stream, Table::new(stream, config.table(schema))?)
    }

    /// A model whose weights are `table`, such as a loaded one. It must be on the stream's device,
    /// and have `ctr` rows of one dim.
    pub fn with_table(stream: &Stream, table: Table) -> Result<Self> {
        stream.device().ensure_same(table.device())?;
        Self::with_shards(stream, table.try_into()?)
    }

    /// Likewise for a sharded table, of which `stream` is a caller. Among ranks every call is
    /// collective, and [`run_epoch`](super::run_epoch) gives each its share of every batch.
    pub fn with_shards(stream: &Stream, table: ShardedTable) -> Result<Self> {
        let TableConfig { accessor, spaces, .. } = table.config();
        if !matches!(accessor, Accessor::Ctr(_)) || spaces.iter().any(|it| it.dim != spaces[0].dim)
        {
            let reason = "a factorization machine needs `ctr` rows that all have one dim";
            return Err(Error::Invalid { what: "table", reason: reason.into() });
        }
        Ok(Self {
            stream: stream.clone(),
            table,
            tier: None,
            keys: Buffer::zeroed(stream, 0)?,
            samples: Samples::new(stream)?,
            rows: Buffer::zeroed(stream, 0)?,
        })
    }

    /// As [`with_table`](Self::with_table) for a table that stays on the CPU. Then
    /// [`run_epoch`](super::run_epoch) and [`predict_all`](super::predict_all) work in passes, each
    /// with at most `device_memory` bytes of it on the device, and give the same bits.
    pub fn in_passes(stream: &Stream, whole: Table, device_memory: usize) -> Result<Self> {
        let (tier, table) = HostTier::new(stream, whole, device_memory)?;
        Ok(Self { tier: Some(tier), ..Self::with_table(stream, table)? })
    }

    /// The number of keys and the [digest](Table::digest) of all rows, wherever they are.
    pub fn summary(&self) -> Result<(usize, u64)> {
        match self.tier.as_ref().map(HostTier::whole).transpose()? {
            Some((cpu, whole)) => Ok((whole.len(cpu)?, whole.digest(cpu)?)),
            None => Ok((self.table.len(&self.stream)?, self.table.digest(&self.stream)?)),
        }
    }

    /// Saves all rows. Rank 0, or the only process, has the writer, and other ranks pass `None`.
    pub fn save(&mut self, writer: Option<&mut Writer>) -> Result<()> {
        match (self.tier.as_ref().map(HostTier::whole).transpose()?, writer) {
            (Some((cpu, whole)), Some(writer)) => writer.save(cpu, whole).map(drop),
            (_, writer) => self.table.save(&self.stream, writer, Save::Full),
        }
    }

    /// The stream that the model works on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// The weights and their optimizer state. Faults of earlier steps are reported by its
    /// [`check`](ShardedTable::check).
    pub fn table(&self) -> &ShardedTable {
        &self.table
    }

    /// Takes one step on `batch`, and returns what the model predicted before it. Does not wait
    /// for the device.
    pub fn train(&mut self, batch: &Batch) -> Result<Prediction<'_>> {
        let values = self.load(batch)?;
        let keys = Keys::new(self.keys.slice(0..batch.keys().len())?, batch.slot_lengths());
        let pulled = self.table.pull(&self.stream, keys, self.rows.slice_mut(0..values)?)?;
        self.compute(Compute::Gradients)?;
        // The gradients are those of the summed loss, so there is no mean to undo.
        let push = Push::new().pulled(pulled, self.rows.slice(0..values)?).batch_size(1);
        self.table.apply(&self.stream, push)?;
        self.prediction()
    }

    /// Scores `batch` without changing the model. An unseen key adds nothing to its row's logit.
    /// Does not wait for the device.
    pub fn predict(&mut self, batch: &Batch) -> Result<Prediction<'_>> {
        let values = self.load(batch)?;
        let keys = Keys::new(self.keys.slice(0..batch.keys().len())?, batch.slot_lengths());
        self.table.lookup(&self.stream, keys, self.rows.slice_mut(0..values)?)?;
        self.compute(Compute::Logits)?;
        self.prediction()
    }

    /// An empty set of keys, if the model works in passes.
    pub(super) fn pass_keys(&self) -> Option<PassKeys> {
        self.tier.as_ref().map(HostTier::pass_keys)
    }

    pub(super) fn begin_pass(&mut self, keys: &PassKeys, learns: bool) -> Result<()> {
        match (tier(&mut self.tier), learns) {
            (tier, true) => tier.begin_pass(&self.stream, self.table.only(), keys),
            (tier, false) => tier.begin_inference_pass(&self.stream, self.table.only(), keys),
        }
    }

    pub(super) fn end_pass(&mut self) -> Result<()> {
        tier(&mut self.tier).end_pass(&self.stream, self.table.only())
    }

    /// Trains on or predicts a batch that has too many keys for one pass.
    pub(super) fn step_on_many_keys(
        &mut self,
        batch: &Batch,
        learns: bool,
    ) -> Result<Prediction<'_>> {
        let mut rows = vec![0.0_f32; self.load(batch)?];
        let (keys, lengths) = (batch.keys(), batch.slot_lengths());
        let (cpu, whole) = tier(&mut self.tier).whole_mut()?;
        match learns {
            true => drop(whole.pull(cpu, Keys::new(keys, lengths), &mut rows)?),
            false => whole.lookup(cpu, Keys::new(keys, lengths), &mut rows)?,
        }
        upload(&self.stream, &mut self.rows, &rows)?;
        self.compute(if learns { Compute::Gradients } else { Compute::Logits })?;
        if learns {
            let (tier, gradients) = (tier(&mut self.tier), self.rows.slice(0..rows.len())?);
            tier.push_in_passes(&self.stream, self.table.only(), (keys, lengths), gradients, 1)?;
        }
        self.prediction()
    }

    /// Copies `batch` to the device and makes room for its results. Returns the size of its rows.
    fn load(&mut self, batch: &Batch) -> Result<usize> {
        let values = batch.keys().len() * self.table.config().width(0);
        upload(&self.stream, &mut self.keys, batch.keys())?;
        self.samples.load(&self.stream, batch)?;
        make_room(&self.stream, &mut self.rows, values)?;
        Ok(values)
    }

    /// Runs the model on the batch that is loaded, whose rows have been fetched.
    fn compute(&mut self, what: Compute) -> Result<()> {
        self.samples.compute(&self.stream, &mut self.rows, self.table.config().width(0), what)
    }

    fn prediction(&self) -> Result<Prediction<'_>> {
        Ok(Prediction { logits: self.samples.logits()?, labels: self.samples.labels()? })
    }
}

fn tier(tier: &mut Option<HostTier>) -> &mut HostTier {
    tier.as_mut().expect("only a model that has pass keys is run in passes")
}
