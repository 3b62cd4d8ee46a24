//! The choice between the accessors.

use serde::{Deserialize, Serialize};

use super::ctr::Ctr;
use super::plain::Optimizer;
use crate::Result;
use crate::error::ensure_non_negative;
use crate::ops::rows::KernelAccessor;

/// What a row holds and how a push changes it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Accessor {
    /// A vector, trained by PyTorch's rules. A pulled row is the vector.
    Plain {
        /// The optimizer.
        optimizer: Optimizer,
        /// The rate of spaces that have none of their own.
        learning_rate: f32,
    },
    /// A click-model row, trained by HeterPS's rules. A pulled row is `show, click, weight` and
    /// then the vector.
    Ctr(Ctr),
}

impl Accessor {
    /// The rate of spaces that have none of their own: for `ctr`, of the vector.
    pub fn learning_rate(&self) -> f32 {
        match self {
            Self::Plain { learning_rate, .. } => *learning_rate,
            Self::Ctr(ctr) => ctr.vector.learning_rate,
        }
    }

    /// Sets the rate of spaces that have none of their own: for `ctr`, of the weight and the vector.
    pub fn set_learning_rate(&mut self, rate: f32) {
        match self {
            Self::Plain { learning_rate, .. } => *learning_rate = rate,
            Self::Ctr(ctr) => (ctr.weight.learning_rate, ctr.vector.learning_rate) = (rate, rate),
        }
    }

    /// The rates of a scalar weight and of the vector.
    pub(in crate::embedding) fn rates(&self) -> [f32; 2] {
        match self {
            Self::Plain { learning_rate, .. } => [*learning_rate; 2],
            Self::Ctr(ctr) => [ctr.weight.learning_rate, ctr.vector.learning_rate],
        }
    }

    /// The decay rates whose powers the table's clock keeps.
    pub(in crate::embedding) fn betas(&self) -> [f64; 2] {
        if let Self::Plain { optimizer, .. } = self { optimizer.betas() } else { [0.0; 2] }
    }

    pub(in crate::embedding) fn for_kernel(&self) -> KernelAccessor {
        match self {
            Self::Plain { optimizer, .. } => KernelAccessor::Plain(optimizer.for_kernel()),
            Self::Ctr(ctr) => KernelAccessor::Ctr(ctr.for_kernel()),
        }
    }

    pub(in crate::embedding) fn validate(&self) -> Result<()> {
        match self {
            Self::Plain { optimizer, learning_rate } => {
                ensure_non_negative("learning rate", *learning_rate)?;
                optimizer.validate()
            }
            Self::Ctr(ctr) => ctr.validate(),
        }
    }
}
