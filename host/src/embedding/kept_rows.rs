//! The gradients of a pull's weights, ahead of its push and without its table.

use std::fmt;

use super::batch::{PendingBatch, Pulled};
use super::local::Scope;
use super::request::{Element, Keys};
use super::store::Trainable;
use super::table::TableOf;
use crate::device::Call;
use crate::ops::rows::{RowCopies, RowsIn};
use crate::{Error, Input, Output, Result, Stream};

/// The rows of a weighted pooled pull, from which a backward pass gets the gradients of the weights.
///
/// [`Push::weighted`](super::Push::weighted) gives the same numbers and needs no copy, but only along
/// with the optimizer's step. That is too late if the weights themselves come from the table.
///
/// ```
/// use warpstore::embedding::{Bags, Keys, Optimizer, Table, TableConfig};
///
/// let stream = warpstore::Device::auto()?.stream()?;
/// let mut table = Table::new(&stream, TableConfig::plain([1], Optimizer::Sgd, 0.1))?;
/// let (keys, bags) = (Keys::even(&[7, 8]), Bags::sum(&[0, 2]).weighted(&[0.5, 0.25]));
/// table.assign(&stream, keys, &[2.0, 3.0])?;
/// let pulled = table.pull_pooled(&stream, keys, bags, &mut [0.0_f32])?;
/// let kept = table.keep_rows(&stream, &pulled)?;
/// let mut of_weights = [0.0; 2];
/// kept.weight_gradients(&stream, &[10.0_f32], &mut of_weights)?;
/// assert_eq!(of_weights, [20.0, 30.0]);
/// table.push(&stream, pulled, &[10.0_f32])?;
/// # Ok::<(), warpstore::Error>(())
/// ```
pub struct KeptRows {
    batch: PendingBatch,
    copies: RowCopies,
}

/// # Gradients of weights
impl<S: Trainable + ?Sized> TableOf<S> {
    /// Copies the row of each key of a weighted pooled pull, as `f32` and as it is now.
    ///
    /// It is a lookup, so among ranks all must call it. It waits if only the device knows the slots' lengths.
    pub fn keep_rows(&self, stream: &Stream, pulled: &Pulled) -> Result<KeptRows> {
        let (mut kept, keys, lengths) = self.call(stream, Scope::Capturable, |store, call| {
            stream.refuse_capture("keeping a pull's rows")?;
            let batch = store.batches(stream)?.find(pulled)?;
            let (copies, keys, lengths) = batch.with(|batch| {
                if !batch.layout().bagging().is_some_and(|bagging| bagging.is_weighted) {
                    return Err(Error::invalid("weight gradients", "the pull had no weights"));
                }
                RowCopies::new(&call, batch, store.config().row_format().counters())
            })?;
            Ok((KeptRows { batch, copies }, keys, lengths))
        })?;
        self.lookup(stream, Keys::new(&keys, &lengths), kept.copies.output())?;
        Ok(kept)
    }
}

impl KeptRows {
    /// Writes the gradient of each of the pull's weights, given that of its output. The pull must not
    /// have been pushed or dropped. It waits only if the output is a host slice.
    pub fn weight_gradients<'a, T: Element>(
        &self,
        stream: &Stream,
        gradients: impl Into<Input<'a, T>>,
        output: impl Into<Output<'a, f32>>,
    ) -> Result<()> {
        let call = Call::uncaptured(stream, "the gradients of kept rows")?;
        let gradients = RowsIn::new(call.input(gradients.into())?, T::PRECISION.format());
        let output = call.output(output.into())?;
        self.batch.with(|batch| self.copies.weight_gradients(&call, batch, gradients, output))?;
        call.finish().map(drop)
    }
}

impl fmt::Debug for KeptRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeptRows").finish_non_exhaustive()
    }
}
