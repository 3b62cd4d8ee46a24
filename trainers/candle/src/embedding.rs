//! An embedding table as a layer.

use std::fmt;

use candle_core::Tensor;
use candle_core::backprop::GradStore;
use candle_core::op::BackpropOp;
use warpstore::embedding::{
    Accessor, Bags, Keys, Local, Pulled, Push, Table, TableConfig, TableOf, Trainable,
};
use warpstore::{Buffer, Input};

use crate::{Bridge, Error, Result, memory};

/// A layer whose weights are the rows of a table, trained by the table's own optimizer.
///
/// `S` is the table's store. The default is that of a [`Table`], which may be the one of a
/// [`HostTier`](warpstore::embedding::HostTier)'s passes. A layer over a
/// [`ShardedTable`](warpstore::cluster::ShardedTable) is an `Embedding<Sharded>`.
///
/// A forward call writes rows straight into a tensor that candle treats as a variable, and
/// [`step`](Embedding::step) hands that variable's gradient to the table.
///
/// ```
/// use warpstore::embedding::{Optimizer, TableConfig};
/// use warpstore_candle::{Bridge, Embedding};
///
/// let mut layer = Embedding::new(&Bridge::auto()?, TableConfig::plain([4], Optimizer::Sgd, 0.5))?;
/// // The gradient of w^2 is 2w, so a step at rate 0.5 brings w to zero.
/// let loss = layer.forward(&[7, u64::MAX])?.sqr()?.sum_all()?;
/// layer.step(&loss.backward()?)?;
/// assert_eq!(layer.lookup(&[7])?.to_vec2::<f32>()?, [[0.0; 4]]);
/// # Ok::<(), warpstore_candle::Error>(())
/// ```
pub struct Embedding<S = Local> {
    bridge: Bridge,
    table: TableOf<S>,
    /// The forward calls since the last step, with their outputs.
    pending: Vec<(Pulled, Tensor)>,
}

impl Embedding {
    /// A layer over a new, empty table.
    pub fn new(bridge: &Bridge, config: TableConfig) -> Result<Self> {
        Self::from_table(bridge, Table::new(bridge.stream(), config)?)
    }
}

impl<S: Trainable> Embedding<S> {
    /// A layer over a table on the bridge's device, such as a loaded one, or over shards of which
    /// one is on that device. Waits and [checks](Table::check).
    pub fn from_table(bridge: &Bridge, table: TableOf<S>) -> Result<Self> {
        if !matches!(table.config().accessor, Accessor::Plain { .. }) {
            return Err(Error::NotPlain);
        }
        table.check(bridge.stream())?;
        Ok(Self { bridge: bridge.clone(), table, pending: Vec::new() })
    }

    /// The table, to check, save or export on the bridge's stream.
    pub fn table(&self) -> &TableOf<S> {
        &self.table
    }

    /// The table, to set its learning rate, to evict from it, or to begin and end its passes.
    pub fn table_mut(&mut self) -> &mut TableOf<S> {
        &mut self.table
    }

    /// The trainable `[keys, width]` rows of `keys`. Missing rows are created.
    ///
    /// The keys are those of slot 0, then as many of slot 1, and so on. All slots must have one
    /// width. The layer keeps the output until the next step, so evaluate with
    /// [`lookup`](Embedding::lookup).
    pub fn forward<'a>(&mut self, keys: impl Into<Input<'a, u64>>) -> Result<Tensor> {
        let keys = keys.into();
        self.train_rows(keys.len(), Keys::even(keys))
    }

    /// As [`forward`](Embedding::forward), where slot `s` has `lengths[s]` of the keys. A typed
    /// batch's `nodes` and `node_counts` give each node type a slot.
    pub fn forward_slots<'a>(
        &mut self,
        keys: impl Into<Input<'a, u64>>,
        lengths: &'a [usize],
    ) -> Result<Tensor> {
        let keys = keys.into();
        self.train_rows(keys.len(), Keys::new(keys, lengths))
    }

    /// The trainable `[samples, sum of widths]` matrix of pooled bags. The bags' weights are
    /// constants.
    pub fn forward_pooled(&mut self, keys: Keys<'_>, bags: Bags<'_>) -> Result<Tensor> {
        self.train(self.pooled_shape(&bags), |table, bridge, rows| {
            table.pull_pooled(bridge.stream(), keys, bags.as_matrix(), rows)
        })
    }

    /// As [`forward`](Embedding::forward), for inference: a missing key gives zeros, and nothing
    /// is created or trained.
    pub fn lookup<'a>(&self, keys: impl Into<Input<'a, u64>>) -> Result<Tensor> {
        let keys = keys.into();
        self.infer_rows(keys.len(), Keys::even(keys))
    }

    /// As [`forward_slots`](Embedding::forward_slots), for inference.
    pub fn lookup_slots<'a>(
        &self,
        keys: impl Into<Input<'a, u64>>,
        lengths: &'a [usize],
    ) -> Result<Tensor> {
        let keys = keys.into();
        self.infer_rows(keys.len(), Keys::new(keys, lengths))
    }

    /// As [`forward_pooled`](Embedding::forward_pooled), for inference.
    pub fn lookup_pooled(&self, keys: Keys<'_>, bags: Bags<'_>) -> Result<Tensor> {
        self.infer(self.pooled_shape(&bags), |rows| {
            self.table.lookup_pooled(self.bridge.stream(), keys, bags.as_matrix(), rows)
        })
    }

    /// Runs the optimizer once for each key, on the sum of its gradients from all forward calls
    /// since the last step. Calls that the loss does not depend on are forgotten.
    ///
    /// On a single table it does not wait for the device. A gradient that is not finite is
    /// skipped, and reported by the table's next [`check`](Table::check).
    pub fn step(&mut self, gradients: &GradStore) -> Result<()> {
        let Self { bridge, table, pending } = self;
        let found: Vec<_> = pending.iter().filter_map(|(_, rows)| gradients.get(rows)).collect();
        memory::read::<f32, _>(bridge.device(), bridge.stream(), &found, |inputs| {
            let used = pending.drain(..).filter(|(_, rows)| gradients.get(rows).is_some());
            let add = |push, ((pulled, _), &input)| Push::pulled(push, pulled, input);
            table.apply(bridge.stream(), used.zip(inputs).fold(Push::new(), add))
        })
    }

    fn train_rows(&mut self, len: usize, keys: Keys<'_>) -> Result<Tensor> {
        self.train((len, self.width()?), |table, bridge, rows| {
            table.pull(bridge.stream(), keys, rows)
        })
    }

    fn infer_rows(&self, len: usize, keys: Keys<'_>) -> Result<Tensor> {
        self.infer((len, self.width()?), |rows| self.table.lookup(self.bridge.stream(), keys, rows))
    }

    fn train(
        &mut self,
        shape: (usize, usize),
        pull: impl FnOnce(&mut TableOf<S>, &Bridge, &mut Buffer<f32>) -> warpstore::Result<Pulled>,
    ) -> Result<Tensor> {
        let Self { bridge, table, pending } = self;
        let (storage, pulled) =
            memory::write(bridge.device(), bridge.stream(), shape.0 * shape.1, |rows| {
                pull(table, bridge, rows)
            })?;
        let variable = Tensor::from_storage(storage, shape, BackpropOp::none(), true);
        pending.push((pulled, variable.clone()));
        Ok(variable)
    }

    fn infer(
        &self,
        shape: (usize, usize),
        lookup: impl FnOnce(&mut Buffer<f32>) -> warpstore::Result<()>,
    ) -> Result<Tensor> {
        let (device, stream) = (self.bridge.device(), self.bridge.stream());
        let (storage, ()) = memory::write(device, stream, shape.0 * shape.1, lookup)?;
        Ok(Tensor::from_storage(storage, shape, BackpropOp::none(), false))
    }

    fn widths(&self) -> impl ExactSizeIterator<Item = usize> {
        let config = self.table.config();
        (0..config.slots.len()).map(|slot| config.width(slot))
    }

    fn width(&self) -> Result<usize> {
        let first = self.table.config().width(0);
        match self.widths().find(|&width| width != first) {
            Some(other) => Err(Error::UnevenWidths(first, other)),
            None => Ok(first),
        }
    }

    fn pooled_shape(&self, bags: &Bags<'_>) -> (usize, usize) {
        (bags.count() / self.widths().len(), self.widths().sum())
    }
}

impl<S: Trainable> fmt::Debug for Embedding<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedding").field("table", &self.table).finish_non_exhaustive()
    }
}
