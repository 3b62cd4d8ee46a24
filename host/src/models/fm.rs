//! A factorization machine whose weights live in a table with the `ctr` accessor.

use bytemuck::Pod;
use serde::{Deserialize, Serialize};
use warpstore_kernels::Ptr;
use warpstore_kernels::fm::{FmPass, VECTOR};

use crate::data::{Batch, Schema};
use crate::embedding::{Ctr, CtrOptimizer, Initializer, Keys, Precision, Push, Table, TableConfig};
use crate::{Buffer, Input, Result, Stream};

/// A click model: the logit of a row is the sum of its keys' weights, plus the dot product of the
/// vectors of every pair of its keys.
///
/// Once its buffers fit the batches, a step allocates only when the table grows.
pub struct FactorizationMachine {
    stream: Stream,
    table: Table,
    keys: Buffer<u64>,
    offsets: Buffer<u32>,
    labels: Buffer<f32>,
    /// The pulled rows, which a training pass turns into their gradients.
    rows: Buffer<f32>,
    logits: Buffer<f32>,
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

    fn table(&self, schema: &Schema) -> TableConfig {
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
        Ok(Self {
            stream: stream.clone(),
            table: Table::new(stream, config.table(schema))?,
            keys: Buffer::zeroed(stream, 0)?,
            offsets: Buffer::zeroed(stream, 0)?,
            labels: Buffer::zeroed(stream, 0)?,
            rows: Buffer::zeroed(stream, 0)?,
            logits: Buffer::zeroed(stream, 0)?,
        })
    }

    /// The stream that the model works on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// The weights and their optimizer state. Faults of earlier steps are reported by its
    /// [`check`](Table::check).
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Takes one step on `batch`, and returns what the model predicted before it. Does not wait
    /// for the device.
    pub fn train(&mut self, batch: &Batch) -> Result<Prediction<'_>> {
        let values = self.load(batch)?;
        let keys = Keys::new(self.keys.slice(0..batch.keys().len())?, batch.slot_lengths());
        let pulled = self.table.pull(&self.stream, keys, self.rows.slice_mut(0..values)?)?;
        let labels = self.labels.read(&self.stream)?;
        // SAFETY: the batch is loaded, its labels included.
        unsafe { self.pass(batch, labels)? };
        // The gradients are those of the summed loss, so there is no mean to undo.
        let push = Push::new().pulled(pulled, self.rows.slice(0..values)?).batch_size(1);
        self.table.apply(&self.stream, push)?;
        self.prediction(batch)
    }

    /// Scores `batch` without changing the model. An unseen key adds nothing to its row's logit.
    /// Does not wait for the device.
    pub fn predict(&mut self, batch: &Batch) -> Result<Prediction<'_>> {
        let values = self.load(batch)?;
        let keys = Keys::new(self.keys.slice(0..batch.keys().len())?, batch.slot_lengths());
        self.table.lookup(&self.stream, keys, self.rows.slice_mut(0..values)?)?;
        // SAFETY: the batch is loaded.
        unsafe { self.pass(batch, Ptr::NULL)? };
        self.prediction(batch)
    }

    /// Copies `batch` to the device and makes room for its results. Returns the size of its rows.
    fn load(&mut self, batch: &Batch) -> Result<usize> {
        let values = batch.keys().len() * self.table.config().width(0);
        upload(&self.stream, &mut self.keys, batch.keys())?;
        upload(&self.stream, &mut self.labels, batch.labels())?;
        if !batch.has_single_keys() {
            upload(&self.stream, &mut self.offsets, batch.offsets())?;
        }
        make_room(&self.stream, &mut self.rows, values)?;
        make_room(&self.stream, &mut self.logits, batch.rows())?;
        Ok(values)
    }

    /// # Safety
    /// `batch` must have been [loaded](Self::load), and `labels` be null or address its labels.
    unsafe fn pass(&mut self, batch: &Batch, labels: Ptr<f32>) -> Result<()> {
        let stream = &self.stream;
        let pass = FmPass {
            rows: self.rows.write(stream)?,
            offsets: if batch.has_single_keys() { Ptr::NULL } else { self.offsets.read(stream)? },
            labels,
            logits: self.logits.write(stream)?,
            samples: batch.rows() as u32,
            slots: batch.slot_lengths().len() as u32,
            dim: self.table.config().width(0) as u32 - VECTOR,
        };
        // SAFETY: `load` sized the buffers for this batch, and a `Batch`'s offsets divide its keys.
        unsafe { stream.launch(pass, 32 * batch.rows()) }
    }

    fn prediction(&self, batch: &Batch) -> Result<Prediction<'_>> {
        let rows = 0..batch.rows();
        Ok(Prediction {
            logits: self.logits.slice(rows.clone())?,
            labels: self.labels.slice(rows)?,
        })
    }
}

/// Makes `buffer` at least `len` long. Growing loses the contents.
fn make_room<T: Pod>(stream: &Stream, buffer: &mut Buffer<T>, len: usize) -> Result<()> {
    if buffer.len() < len {
        *buffer = Buffer::uninit(stream, len.max(buffer.len() + buffer.len() / 4))?;
    }
    Ok(())
}

/// Copies `values` to the start of `buffer`.
fn upload<T: Pod>(stream: &Stream, buffer: &mut Buffer<T>, values: &[T]) -> Result<()> {
    make_room(stream, buffer, values.len())?;
    // SAFETY: the buffer has just been given room for the values.
    unsafe { stream.upload(values, buffer.write(stream)?) }
}
