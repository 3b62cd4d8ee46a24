//! The numbers that a training loop changes between steps.

use crate::device::Call;
use crate::embedding::local::Scope;
use crate::embedding::rate::{Rate, RateChange};
use crate::embedding::store::Trainable;
use crate::embedding::table::TableOf;
use crate::{Result, Stream};

/// # Rates
///
/// Each of these takes effect from the next push, captured ones included, and does not wait for the
/// device. Among ranks, all must set the same number.
impl<S: Trainable + ?Sized> TableOf<S> {
    /// Sets the learning rate of the key spaces that have none of their own. For `ctr` it sets the
    /// rate of both the weight and the vector.
    pub fn set_learning_rate(&mut self, stream: &Stream, rate: f32) -> Result<()> {
        self.change_rate(stream, RateChange { of: Rate::Table, value: rate })
    }

    /// Gives one key space a learning rate of its own.
    pub fn set_space_learning_rate(
        &mut self,
        stream: &Stream,
        space: usize,
        rate: f32,
    ) -> Result<()> {
        self.change_rate(stream, RateChange { of: Rate::Space(space), value: rate })
    }

    /// Sets the factor of every learning rate, those of key spaces included. It is one small launch,
    /// so a schedule can call it before every step.
    pub fn set_rate_factor(&mut self, stream: &Stream, factor: f32) -> Result<()> {
        self.change_rate(stream, RateChange { of: Rate::Factor, value: factor })
    }

    /// Sets what merged gradients are multiplied by: under mixed precision, one over the loss scale.
    /// It is as cheap as [`set_rate_factor`](TableOf::set_rate_factor).
    pub fn set_gradient_scale(&mut self, stream: &Stream, scale: f32) -> Result<()> {
        self.change_rate(stream, RateChange { of: Rate::GradientScale, value: scale })
    }

    fn change_rate(&mut self, stream: &Stream, change: RateChange) -> Result<()> {
        self.call_mut(stream, Scope::Uncaptured("a change of learning rate"), |store, _| {
            change.validate(store.config())?;
            store.ensure_same("its learning rate", &format!("{change:?}"))?;
            let mut parts = store.parts_mut(stream).into_iter();
            parts.try_for_each(|(stream, part)| part.set_rate(&Call::new(&stream), change))
        })
    }
}
