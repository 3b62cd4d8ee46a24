//! An embedding table as a layer.

use std::fmt;

use candle_core::backprop::GradStore;
use candle_core::op::BackpropOp;
use candle_core::{DType, Tensor};
use warpstore::Input;
use warpstore::embedding::{
    Accessor, Bags, Keys, Local, Pulled, Push, Table, TableConfig, TableOf, Trainable,
};

use crate::ended::Ended;
use crate::memory::{self, with_row_type};
use crate::weights::with_gradient;
use crate::{Bridge, Error, Result};

/// A layer whose weights are the rows of a table, trained by the table's own optimizer.
///
/// `S` is the table's store. The default is that of a [`Table`], which may be a cached one or that of a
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
    dtype: DType,
    /// The forward calls since the last step, with their outputs.
    pending: Vec<(Pulled, Tensor)>,
    ended: Ended,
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
        let (pending, ended) = (Vec::new(), Ended::default());
        Ok(Self { bridge: bridge.clone(), table, dtype: DType::F32, pending, ended })
    }

    /// Makes the outputs, and so their gradients, `F32`, `BF16` or `F16`. The default is `F32`.
    /// How the table stores its rows is a [setting of its own](TableConfig::precision).
    pub fn with_dtype(self, dtype: DType) -> Result<Self> {
        with_row_type!(dtype, _T => Ok(Self { dtype, ..self }))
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

    /// The trainable `[samples, sum of widths]` matrix of pooled bags. Weights that are given
    /// with the bags are constants.
    pub fn forward_pooled(&mut self, keys: Keys<'_>, bags: Bags<'_>) -> Result<Tensor> {
        self.train(self.table.config().pooled_output_shape(keys, bags)?, keys, Some(bags))
    }

    /// As [`forward_pooled`](Embedding::forward_pooled), with a tensor that has a weight for each key
    /// in place of any that the bags have.
    ///
    /// The backward pass gives the weights their gradient, and must come before the step. For that the
    /// layer keeps a copy of each key's row, unless the weights are constants.
    pub fn forward_weighted(
        &mut self,
        keys: Keys<'_>,
        bags: Bags<'_>,
        weights: &Tensor,
    ) -> Result<Tensor> {
        let (bridge, weights) = (self.bridge.clone(), weights.to_dtype(DType::F32)?);
        let rows = memory::read(bridge.device(), bridge.stream(), &[&weights], |inputs| {
            self.forward_pooled(keys, bags.weighted(inputs[0]))
        })?;
        if !weights.track_op() {
            return Ok(rows);
        }
        let (pulled, _) = self.pending.last().expect("the forward call has added its pull");
        let kept = self.table.keep_rows(bridge.stream(), pulled)?;
        with_gradient(bridge, kept, &rows, &weights)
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
        self.infer(self.table.config().pooled_output_shape(keys, bags)?, keys, Some(bags))
    }

    /// As [`forward_weighted`](Embedding::forward_weighted), for inference.
    pub fn lookup_weighted(
        &self,
        keys: Keys<'_>,
        bags: Bags<'_>,
        weights: &Tensor,
    ) -> Result<Tensor> {
        let weights = weights.to_dtype(DType::F32)?;
        memory::read(self.bridge.device(), self.bridge.stream(), &[&weights], |inputs| {
            self.lookup_pooled(keys, bags.weighted(inputs[0]))
        })
    }

    /// Starts bringing the rows of the next forward call to the device, if the table is a cached one.
    /// Call it between a forward call and its step. See [`TableOf::prefetch`].
    pub fn prefetch(&mut self, keys: Keys<'_>) -> Result<()> {
        Ok(self.table.prefetch(self.bridge.stream(), keys)?)
    }

    /// Runs the optimizer once for each key, on the sum of its gradients from all forward calls
    /// since the last step. That ends those calls, even the ones that the loss does not depend on. A later
    /// step refuses their gradients with [`Error::LateGradient`], and changes nothing. But from the next
    /// forward call on, an output that has been trained is a constant.
    ///
    /// On a single table it does not wait for the device. A gradient that is not finite is
    /// skipped, and reported by the table's next [`check`](Table::check).
    pub fn step(&mut self, gradients: &GradStore) -> Result<()> {
        let Self { bridge, table, pending, ended, dtype } = self;
        ended.check(gradients)?;
        let found = Vec::from_iter(pending.iter().filter_map(|(_, rows)| gradients.get(rows)));
        // The gradients of a push have one type.
        let dtype = if found.iter().all(|own| own.dtype() == *dtype) { *dtype } else { DType::F32 };
        let found = found.iter().map(|own| own.to_dtype(dtype)).collect::<Result<Vec<_>, _>>()?;
        let found = Vec::from_iter(&found);
        with_row_type!(dtype, T => memory::read::<T, _>(bridge.device(), bridge.stream(), &found, |inputs| {
            pending.iter().for_each(|(_, rows)| ended.add(rows, gradients.get(rows)));
            let used = pending.drain(..).filter(|(_, rows)| gradients.get(rows).is_some());
            let add = |push, ((pulled, _), &input)| Push::pulled(push, pulled, input);
            Ok(table.apply(bridge.stream(), used.zip(inputs).fold(Push::new(), add))?)
        }))
    }

    fn train_rows(&mut self, len: usize, keys: Keys<'_>) -> Result<Tensor> {
        self.train([len, self.width()?], keys, None)
    }

    fn infer_rows(&self, len: usize, keys: Keys<'_>) -> Result<Tensor> {
        self.infer([len, self.width()?], keys, None)
    }

    fn train(
        &mut self,
        shape: [usize; 2],
        keys: Keys<'_>,
        bags: Option<Bags<'_>>,
    ) -> Result<Tensor> {
        let Self { bridge, table, pending, ended, dtype } = self;
        let (device, stream, len) = (bridge.device(), bridge.stream(), shape[0] * shape[1]);
        let (storage, pulled) = with_row_type!(*dtype, T => {
            memory::write::<T, _>(device, stream, len, |rows| match bags {
                Some(bags) => table.pull_pooled(stream, keys, bags.as_matrix(), rows),
                None => table.pull(stream, keys, rows),
            })
        })?;
        let variable = Tensor::from_storage(storage, &shape, BackpropOp::none(), true);
        ended.trim();
        pending.push((pulled, variable.clone()));
        Ok(variable)
    }

    fn infer(&self, shape: [usize; 2], keys: Keys<'_>, bags: Option<Bags<'_>>) -> Result<Tensor> {
        let (device, stream, len) =
            (self.bridge.device(), self.bridge.stream(), shape[0] * shape[1]);
        let (storage, ()) = with_row_type!(self.dtype, T => {
            memory::write::<T, _>(device, stream, len, |rows| match bags {
                Some(bags) => self.table.lookup_pooled(stream, keys, bags.as_matrix(), rows),
                None => self.table.lookup(stream, keys, rows),
            })
        })?;
        Ok(Tensor::from_storage(storage, &shape, BackpropOp::none(), false))
    }

    fn width(&self) -> Result<usize> {
        let config = self.table.config();
        let mut widths = (0..config.slots.len()).map(|slot| config.width(slot));
        match widths.find(|&width| width != config.width(0)) {
            Some(other) => Err(Error::UnevenWidths(config.width(0), other)),
            None => Ok(config.width(0)),
        }
    }
}

impl<S: Trainable> fmt::Debug for Embedding<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedding").field("table", &self.table).finish_non_exhaustive()
    }
}
