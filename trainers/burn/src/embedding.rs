//! An embedding table as a layer.

use std::fmt;

use burn::tensor::{DType, Gradients, Tensor};
use warpstore::embedding::{
    Accessor, Bags, Keys, Local, Pulled, Push, Table, TableConfig, TableOf, Trainable,
};
use warpstore::{Buffer, Input};

use crate::element::with_row_type;
use crate::ended::Ended;
use crate::{Bridge, Error, Result, backward};

/// A layer whose weights are the rows of a table, trained by the table's own optimizer.
///
/// `S` is the table's store. The default is that of a [`Table`], which may be a cached one or that
/// of a [`HostTier`](warpstore::embedding::HostTier)'s passes. A layer over a
/// [`ShardedTable`](warpstore::cluster::ShardedTable) is an `Embedding<Sharded>`.
///
/// A forward call writes rows straight into a tensor that burn treats as a leaf, and
/// [`step`](Embedding::step) hands that leaf's gradient to the table. The layer is not a burn
/// `Module`, since those are cloned: keep it beside your model.
///
/// ```
/// use warpstore::embedding::{Optimizer, TableConfig};
/// use warpstore_burn::{Bridge, Embedding};
///
/// let mut layer = Embedding::new(&Bridge::auto()?, TableConfig::plain([4], Optimizer::Sgd, 0.5))?;
/// // The gradient of w^2 is 2w, so a step at rate 0.5 brings w to zero.
/// let loss = layer.forward(&[7, u64::MAX])?.square().sum();
/// layer.step(&mut loss.backward())?;
/// assert_eq!(layer.lookup(&[7])?.abs().sum().into_scalar::<f32>(), 0.0);
/// # Ok::<(), warpstore_burn::Error>(())
/// ```
pub struct Embedding<S = Local> {
    bridge: Bridge,
    table: TableOf<S>,
    dtype: DType,
    pending: Vec<Forward>,
    ended: Ended,
}

/// A forward call since the last step.
struct Forward {
    pulled: Pulled,
    output: Tensor<2>,
    gradient: Option<Tensor<2>>,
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
        let dtype = match bridge.device().settings().float_dtype.into() {
            half @ (DType::BF16 | DType::F16) => half,
            _ => DType::F32,
        };
        Ok(Self {
            bridge: bridge.clone(),
            table,
            dtype,
            pending: Vec::new(),
            ended: Ended::default(),
        })
    }

    /// Makes the outputs `F32`, `BF16` or `F16`, however the table stores its rows. The default is
    /// the device's type of floats if that is one of these, and otherwise `F32`.
    pub fn with_dtype(self, dtype: DType) -> Result<Self> {
        with_row_type!(dtype, _Row => Ok(Self { dtype, ..self }))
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
    /// width. The layer keeps the output until the first call after its step, so evaluate with
    /// [`lookup`](Embedding::lookup).
    pub fn forward<'a>(&mut self, keys: impl Into<Input<'a, u64>>) -> Result<Tensor<2>> {
        let keys = keys.into();
        self.train([keys.len(), self.width()?], Keys::even(keys), None)
    }

    /// As [`forward`](Embedding::forward), where slot `s` has `lengths[s]` of the keys. A typed
    /// batch's `nodes` and `node_counts` give each node type a slot.
    pub fn forward_slots<'a>(
        &mut self,
        keys: impl Into<Input<'a, u64>>,
        lengths: &'a [usize],
    ) -> Result<Tensor<2>> {
        let keys = keys.into();
        self.train([keys.len(), self.width()?], Keys::new(keys, lengths), None)
    }

    /// The trainable `[samples, sum of widths]` matrix of pooled bags. Weights that are given
    /// with the bags are constants.
    pub fn forward_pooled(&mut self, keys: Keys<'_>, bags: Bags<'_>) -> Result<Tensor<2>> {
        let bags = bags.as_matrix();
        self.train(self.table.config().pooled_output_shape(keys, bags)?, keys, Some(bags))
    }

    /// As [`forward_pooled`](Embedding::forward_pooled), with a tensor that has a weight for each
    /// key in place of any that the bags have.
    ///
    /// The backward pass gives the weights their gradient, and panics if it comes after the step.
    /// For that gradient the layer keeps a copy of each key's row, unless the weights are constants.
    pub fn forward_weighted(
        &mut self,
        keys: Keys<'_>,
        bags: Bags<'_>,
        weights: Tensor<1>,
    ) -> Result<Tensor<2>> {
        let (bridge, weights) = (self.bridge.clone(), weights.cast(DType::F32));
        let rows = bridge.read([weights.clone()], |weights: &[Buffer<f32>]| {
            self.forward_pooled(keys, bags.weighted(&weights[0]))
        })?;
        if !weights.is_tracked() {
            return Ok(rows);
        }
        let call = self.pending.last().expect("the forward call has added itself");
        let (kept, shape) = (self.table.keep_rows(bridge.stream(), &call.pulled)?, weights.dims());
        // A leaf cannot depend on the weights. Zeros that are added to it can, and get its gradient.
        let zeros = rows.clone().without_autodiff().zeros_like();
        let zeros = backward::record(weights, zeros, move |gradient| {
            with_row_type!(gradient.dtype(), Row => {
                bridge.map::<Row, f32, 1>(gradient, shape, |stream, input, output| {
                    kept.weight_gradients::<Row>(stream, input, output)
                })
            })
        });
        Ok(rows + zeros)
    }

    /// As [`forward`](Embedding::forward), for inference: a missing key gives zeros, nothing is
    /// created or trained, and the tensor has no autodiff.
    pub fn lookup<'a>(&self, keys: impl Into<Input<'a, u64>>) -> Result<Tensor<2>> {
        let keys = keys.into();
        self.infer([keys.len(), self.width()?], Keys::even(keys), None)
    }

    /// As [`forward_slots`](Embedding::forward_slots), for inference.
    pub fn lookup_slots<'a>(
        &self,
        keys: impl Into<Input<'a, u64>>,
        lengths: &'a [usize],
    ) -> Result<Tensor<2>> {
        let keys = keys.into();
        self.infer([keys.len(), self.width()?], Keys::new(keys, lengths), None)
    }

    /// As [`forward_pooled`](Embedding::forward_pooled), for inference.
    pub fn lookup_pooled(&self, keys: Keys<'_>, bags: Bags<'_>) -> Result<Tensor<2>> {
        let bags = bags.as_matrix();
        self.infer(self.table.config().pooled_output_shape(keys, bags)?, keys, Some(bags))
    }

    /// As [`forward_weighted`](Embedding::forward_weighted), for inference.
    pub fn lookup_weighted(
        &self,
        keys: Keys<'_>,
        bags: Bags<'_>,
        weights: Tensor<1>,
    ) -> Result<Tensor<2>> {
        let weights = weights.without_autodiff().cast(DType::F32);
        self.bridge.read([weights], |weights: &[Buffer<f32>]| {
            self.lookup_pooled(keys, bags.weighted(&weights[0]))
        })
    }

    /// Starts bringing the rows of the next forward call to the device, if the table is a cached one.
    /// Call it between a forward call and its step. See [`TableOf::prefetch`].
    pub fn prefetch(&mut self, keys: Keys<'_>) -> Result<()> {
        Ok(self.table.prefetch(self.bridge.stream(), keys)?)
    }

    /// Takes the layer's part out of `gradients` and keeps it for the next step. To make one step
    /// of several backward passes, call this after each but the last. It refuses what a step refuses.
    pub fn accumulate(&mut self, gradients: &mut Gradients) -> Result<()> {
        self.ended.check(gradients)?;
        for call in &mut self.pending {
            let new = call.output.grad_remove(gradients);
            call.gradient = call.gradient.take().into_iter().chain(new).reduce(Tensor::add);
        }
        Ok(())
    }

    /// Takes the layer's part out of `gradients`, and runs the optimizer once for each key, on the
    /// sum of its gradients from all forward calls since the last step. That ends those calls, even
    /// the ones that no loss depends on. A later step refuses their gradients with
    /// [`Error::LateGradient`], and changes nothing. But from the next forward call on, an output that
    /// has been trained is a constant.
    ///
    /// A gradient that is not finite is skipped, and reported by the table's next
    /// [`check`](Table::check).
    pub fn step(&mut self, gradients: &mut Gradients) -> Result<()> {
        self.accumulate(gradients)?;
        let used = self.pending.drain(..).filter_map(|call| {
            self.ended.add(call.output, call.gradient.is_some());
            Some((call.pulled, call.gradient?))
        });
        let (pulls, gradients): (Vec<_>, Vec<_>) = used.unzip();
        // A push takes one type, and `f32` holds the others exactly.
        let all_alike = gradients.iter().all(|gradient| gradient.dtype() == self.dtype);
        let dtype = if all_alike { self.dtype } else { DType::F32 };
        let gradients = gradients.into_iter().map(|gradient| gradient.cast(dtype));
        let Self { bridge, table, .. } = self;
        with_row_type!(dtype, Row => bridge.read(gradients, |inputs: &[Buffer<Row>]| {
            let add = |push, (pulled, input)| Push::pulled::<Row>(push, pulled, input);
            let push = pulls.into_iter().zip(inputs).fold(Push::new(), add);
            Ok(table.apply(bridge.stream(), push)?)
        }))
    }

    fn train(
        &mut self,
        shape: [usize; 2],
        keys: Keys<'_>,
        bags: Option<Bags<'_>>,
    ) -> Result<Tensor<2>> {
        let Self { bridge, table, dtype, pending, ended } = self;
        ended.trim();
        let (rows, pulled) = with_row_type!(*dtype, Row => {
            bridge.write(shape, |rows: &mut Buffer<Row>| match bags {
                Some(bags) => Ok(table.pull_pooled(bridge.stream(), keys, bags, rows)?),
                None => Ok(table.pull(bridge.stream(), keys, rows)?),
            })
        })?;
        let output = bridge.with_autodiff(rows).require_grad();
        pending.push(Forward { pulled, output: output.clone(), gradient: None });
        Ok(output)
    }

    fn infer(
        &self,
        shape: [usize; 2],
        keys: Keys<'_>,
        bags: Option<Bags<'_>>,
    ) -> Result<Tensor<2>> {
        let Self { bridge, table, dtype, .. } = self;
        let (rows, ()) = with_row_type!(*dtype, Row => {
            bridge.write(shape, |rows: &mut Buffer<Row>| match bags {
                Some(bags) => Ok(table.lookup_pooled(bridge.stream(), keys, bags, rows)?),
                None => Ok(table.lookup(bridge.stream(), keys, rows)?),
            })
        })?;
        Ok(rows)
    }

    fn width(&self) -> Result<usize> {
        let config = self.table.config();
        let first = config.width(0);
        match (1..config.slots.len()).map(|slot| config.width(slot)).find(|&width| width != first) {
            Some(other) => Err(Error::UnevenWidths(first, other)),
            None => Ok(first),
        }
    }
}

impl<S: Trainable> fmt::Debug for Embedding<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedding").field("table", &self.table).finish_non_exhaustive()
    }
}
