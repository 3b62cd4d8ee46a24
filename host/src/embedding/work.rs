//! What a store is asked to change, once the arguments have been checked.

use warpstore_kernels::embedding::store::NonFinite;

use super::batch::Lease;
use crate::Input;
use crate::device::{Call, Span, SpanMut};
use crate::ops::merge::{Gradients, Merge};
use crate::ops::rows::RowsIn;

/// One caller's part in an optimizer step.
pub struct Step<'c, 'a> {
    pub call: &'c Call<'a>,
    pub parts: Vec<Part<'c>>,
    /// Whether keys that have had no pull get a row if they lack one.
    pub creates_rows: bool,
    pub merge: Merge,
    pub batch_size: Option<usize>,
}

/// The gradients of one batch.
pub struct Part<'c> {
    pub batch: Lease,
    /// Present if the batch has had no pull.
    pub keys: Option<Span<'c, u64>>,
    pub gradients: RowsIn<'c>,
    pub weight_gradients: Option<SpanMut<'c, f32>>,
}

impl Step<'_, '_> {
    /// Whether it needs the rows' values, for the gradients of weights.
    pub fn reads_rows(&self) -> bool {
        self.parts.iter().any(|part| part.weight_gradients.is_some())
    }

    pub fn gradients(&mut self) -> Vec<Gradients<'_>> {
        let each =
            self.parts.iter_mut().map(|Part { batch, gradients, weight_gradients, .. }| {
                let of_weights = weight_gradients.as_mut().map(SpanMut::reborrow);
                Gradients { batch, rows: *gradients, of_weights }
            });
        each.collect()
    }
}

/// A change to the rows of some keys. Its arrays are [`Input`]s, or spans once they are staged.
#[derive(Clone, Copy)]
pub enum Edit<Values, Words> {
    /// Sets their values, laid out as the output of a pull, and with `state` that too.
    Assign {
        values: Values,
        state: Option<Words>,
        non_finite: NonFinite,
    },
    Erase,
}

pub type EditRequest<'a> = Edit<Input<'a, f32>, Input<'a, u32>>;
pub type StagedEdit<'a> = Edit<Span<'a, f32>, Span<'a, u32>>;

impl<'a> EditRequest<'a> {
    pub fn stage(self, call: &'a Call) -> crate::Result<StagedEdit<'a>> {
        let Self::Assign { values, state, non_finite } = self else { return Ok(Edit::Erase) };
        let (values, state) =
            (call.input(values)?, state.map(|state| call.input(state)).transpose()?);
        Ok(Edit::Assign { values, state, non_finite })
    }
}
