//! Forward calls that a step has ended, whose gradients would come too late.

use candle_core::backprop::GradStore;
use candle_core::{Tensor, TensorId};

use crate::{Error, Result};

/// How many outputs without a gradient are remembered past the next forward call.
const UNUSED: usize = 1024;

/// The ids of outputs. It keeps no tensor alive.
#[derive(Default)]
pub(crate) struct Ended {
    /// Those ended since the last forward call, each with the gradient that it was trained on.
    recent: Vec<(TensorId, Option<TensorId>)>,
    /// Earlier ones that had no gradient.
    unused: Vec<TensorId>,
}

impl Ended {
    pub fn add(&mut self, output: &Tensor, gradient: Option<&Tensor>) {
        self.recent.push((output.id(), gradient.map(Tensor::id)));
    }

    /// For a forward call. Of a step's unused outputs it keeps the first, whose gradients are due next.
    pub fn trim(&mut self) {
        let unused = self.recent.drain(..).filter(|(_, gradient)| gradient.is_none());
        self.unused.extend(unused.map(|(output, _)| output).take(UNUSED));
        self.unused.drain(..self.unused.len().saturating_sub(UNUSED));
    }

    /// Refuses a gradient of these outputs, unless it has been applied.
    pub fn check(&self, gradients: &GradStore) -> Result<()> {
        let unused = self.unused.iter().map(|&output| (output, None));
        let is_late = unused.chain(self.recent.iter().copied()).any(|(output, applied)| {
            gradients.get_id(output).is_some_and(|gradient| Some(gradient.id()) != applied)
        });
        if is_late { Err(Error::LateGradient) } else { Ok(()) }
    }
}
