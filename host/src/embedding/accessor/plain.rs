//! The optimizers of the `plain` accessor.

use serde::{Deserialize, Serialize};
use warpstore_kernels::embedding::accessor as kernel;

use crate::Result;
use crate::error::{ensure_decay_rate, ensure_non_negative, ensure_positive};

/// An optimizer of the `plain` accessor. `g` is the sum of a key's gradients in one push.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Optimizer {
    /// `w -= rate * g`. No state.
    Sgd,
    /// `sum += g^2; w -= rate * g / (sqrt(sum) + epsilon)`. State: `sum[dim]`.
    Adagrad {
        /// The first value of `sum`.
        initial_accumulator: f32,
        /// Above zero.
        epsilon: f32,
    },
    /// As Adagrad with one `sum` for the row, which grows by the mean of `g^2`.
    RowwiseAdagrad {
        /// The first value of `sum`.
        initial_accumulator: f32,
        /// Above zero.
        epsilon: f32,
    },
    /// PyTorch's `SparseAdam`, whose step count is the table's number of pushes while the key space
    /// has had this optimizer and not been frozen. State: `m[dim]`,
    /// `v[dim]`.
    Adam {
        /// The decay rates of `m` and `v`, in `[0, 1)`.
        betas: [f64; 2],
        /// Above zero.
        epsilon: f32,
    },
}

impl Optimizer {
    /// Adagrad from zero, with epsilon 1e-10.
    pub fn adagrad() -> Self {
        Self::Adagrad { initial_accumulator: 0.0, epsilon: 1e-10 }
    }

    /// Row-wise Adagrad from zero, with epsilon 1e-8.
    pub fn rowwise_adagrad() -> Self {
        Self::RowwiseAdagrad { initial_accumulator: 0.0, epsilon: 1e-8 }
    }

    /// Adam with betas 0.9 and 0.999, and epsilon 1e-8.
    pub fn adam() -> Self {
        Self::Adam { betas: [0.9, 0.999], epsilon: 1e-8 }
    }

    pub(in crate::embedding) fn for_kernel(self) -> kernel::Plain {
        use kernel::Optimizer as Kind;
        let (optimizer, initial_state, epsilon, betas) = match self {
            Self::Sgd => (Kind::Sgd, 0.0, 1.0, [0.0; 2]),
            Self::Adagrad { initial_accumulator, epsilon } => {
                (Kind::Adagrad, initial_accumulator, epsilon, [0.0; 2])
            }
            Self::RowwiseAdagrad { initial_accumulator, epsilon } => {
                (Kind::RowwiseAdagrad, initial_accumulator, epsilon, [0.0; 2])
            }
            Self::Adam { betas, epsilon } => (Kind::Adam, 0.0, epsilon, betas),
        };
        kernel::Plain {
            optimizer,
            initial_state,
            epsilon,
            renewal: betas.map(|beta| (1.0 - beta) as f32),
        }
    }

    /// Optimizers of one name have the same state.
    pub(in crate::embedding) fn name(self) -> &'static str {
        match self {
            Self::Sgd => "Sgd",
            Self::Adagrad { .. } => "Adagrad",
            Self::RowwiseAdagrad { .. } => "RowwiseAdagrad",
            Self::Adam { .. } => "Adam",
        }
    }

    /// The decay rates whose powers a clock keeps.
    pub(in crate::embedding) fn betas(self) -> [f64; 2] {
        if let Self::Adam { betas, .. } = self { betas } else { [0.0; 2] }
    }

    pub(in crate::embedding) fn validate(self) -> Result<()> {
        let plain = self.for_kernel();
        ensure_non_negative("initial accumulator", plain.initial_state)?;
        ensure_positive("epsilon", plain.epsilon)?;
        self.betas().into_iter().try_for_each(|beta| ensure_decay_rate("beta", beta as f32))
    }
}
