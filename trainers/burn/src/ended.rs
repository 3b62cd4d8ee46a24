//! Forward calls that a step has ended, whose gradients would come too late.

use burn::tensor::{Gradients, Tensor};

use crate::{Error, Result};

/// How many outputs without a gradient are kept past the next forward call.
const UNUSED: usize = 16;

/// Whole outputs, since burn finds a gradient only by its tensor.
#[derive(Default)]
pub(crate) struct Ended {
    /// Those ended since the last forward call, and whether each was trained.
    recent: Vec<(Tensor<2>, bool)>,
    /// Earlier ones that had no gradient.
    unused: Vec<Tensor<2>>,
}

impl Ended {
    pub fn add(&mut self, output: Tensor<2>, is_trained: bool) {
        self.recent.push((output, is_trained));
    }

    /// For a forward call. Of a step's unused outputs it keeps the first, whose gradients are due next.
    pub fn trim(&mut self) {
        let unused = self.recent.drain(..).filter(|(_, is_trained)| !is_trained);
        self.unused.extend(unused.map(|(output, _)| output).take(UNUSED));
        self.unused.drain(..self.unused.len().saturating_sub(UNUSED));
    }

    /// Refuses a gradient of these outputs. One that has been applied is no longer there.
    pub fn check(&self, gradients: &Gradients) -> Result<()> {
        let mut outputs = self.recent.iter().map(|(output, _)| output).chain(&self.unused);
        let is_late = outputs.any(|output| output.grad(gradients).is_some());
        if is_late { Err(Error::LateGradient) } else { Ok(()) }
    }
}
