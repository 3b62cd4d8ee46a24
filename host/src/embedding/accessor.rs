//! The settings of the accessors and their optimizers, and their translation for the kernels.

use serde::{Deserialize, Serialize};
use warpstore_kernels::embedding::accessor::{self as kernel, Accessor as _};
use warpstore_kernels::embedding::row::Shape;
use warpstore_kernels::embedding::table::Space;

use super::config::{ensure_non_negative, ensure_number};
use super::{Initializer, Precision, SpaceConfig};
use crate::{Error, Result};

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
    /// PyTorch's `SparseAdam`, whose step count is the table's number of pushes. State: `m[dim]`,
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

    fn for_kernel(self) -> kernel::Plain {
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
}

/// The settings of the `ctr` accessor.
///
/// A key's *score* is `(show - click) * show_score + click * click_score`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ctr {
    /// How the scalar weight is trained.
    pub weight: CtrRule,
    /// How the vector is trained.
    pub vector: CtrRule,
    /// A new scalar weight is uniform within this range of zero. The default is 0.
    pub initial_range: f32,
    /// The score of a show without a click. The default is 0.1.
    pub show_score: f32,
    /// The score of a click. The default is 1.
    pub click_score: f32,
    /// The push that brings a key's score to this creates its vector. The default is 10.
    pub vector_threshold: f32,
}

impl Ctr {
    /// HeterPS's defaults, with this optimizer for the weight and the vector.
    pub fn new(optimizer: CtrOptimizer) -> Self {
        let is_adam = matches!(optimizer, CtrOptimizer::Adam | CtrOptimizer::SharedAdam);
        let rule = CtrRule {
            optimizer,
            learning_rate: if is_adam { 0.001 } else { 0.05 },
            initial_g2sum: 3.0,
            betas: [0.9, 0.999],
            epsilon: 1e-8,
            bounds: [-10.0, 10.0],
        };
        Self {
            weight: rule,
            vector: rule,
            initial_range: 0.0,
            show_score: 0.1,
            click_score: 1.0,
            vector_threshold: 10.0,
        }
    }

    fn for_kernel(self, batch_size: f32) -> kernel::Ctr {
        kernel::Ctr {
            weight: self.weight.for_kernel(),
            vector: self.vector.for_kernel(),
            initial_range: self.initial_range,
            coefficients: [self.show_score, self.click_score],
            vector_threshold: self.vector_threshold,
            batch_size,
        }
    }
}

impl Default for Ctr {
    fn default() -> Self {
        Self::new(CtrOptimizer::Adagrad)
    }
}

/// How one group of `n` weights of a `ctr` row is trained.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CtrRule {
    /// The optimizer.
    pub optimizer: CtrOptimizer,
    /// The rate of spaces that have none of their own: by default 0.05, or 0.001 for the Adams.
    pub learning_rate: f32,
    /// Adagrad's `G0`. The default is 3.
    pub initial_g2sum: f32,
    /// Adam's decay rates. The default is 0.9 and 0.999.
    pub betas: [f32; 2],
    /// The default is 1e-8.
    pub epsilon: f32,
    /// Weights are clamped to this range after each step. The default is -10 to 10.
    pub bounds: [f32; 2],
}

/// An optimizer of the `ctr` accessor. `g` is `-batch_size * (sum of gradients) / (sum of shows)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CtrOptimizer {
    /// `w += rate * sqrt(G0 / (G0 + G)) * g`, and then `G += mean(g^2)`. State: `G`.
    Adagrad,
    /// The same with a `G` for each coordinate. State: `G[n]`.
    CoordinateAdagrad,
    /// `G += mean(g^2)`, and then `w += rate * g / (sqrt(G) + epsilon)`. State: `G`.
    AdagradV2,
    /// Adam whose bias correction counts the group's own steps. State: `m[n]`, `v[n]`, `p1`, `p2`.
    Adam,
    /// Adam that keeps only the means of its moments. State: `m`, `v`, `p1`, `p2`.
    SharedAdam,
}

impl CtrRule {
    /// Words of state for `n` weights.
    pub(crate) fn state_words(self, n: usize) -> usize {
        self.for_kernel().state_words(n as u32) as usize
    }

    /// The state of `n` weights that have had no step.
    pub(crate) fn initial_state(self, n: usize) -> impl Iterator<Item = f32> {
        let rule = self.for_kernel();
        (1..=rule.state_words(n as u32)).rev().map(move |from_end| rule.initial_state(from_end))
    }

    fn for_kernel(self) -> kernel::Rule {
        let optimizer = match self.optimizer {
            CtrOptimizer::Adagrad => kernel::CtrOptimizer::Adagrad,
            CtrOptimizer::CoordinateAdagrad => kernel::CtrOptimizer::CoordinateAdagrad,
            CtrOptimizer::AdagradV2 => kernel::CtrOptimizer::AdagradV2,
            CtrOptimizer::Adam => kernel::CtrOptimizer::Adam,
            CtrOptimizer::SharedAdam => kernel::CtrOptimizer::SharedAdam,
        };
        let Self { initial_g2sum, betas, epsilon, bounds, .. } = self;
        kernel::Rule { optimizer, initial_g2sum, betas, epsilon, bounds }
    }

    fn validate(&self) -> Result<()> {
        ensure_non_negative("learning rate", self.learning_rate)?;
        ensure_positive("initial_g2sum", self.initial_g2sum)?;
        ensure_positive("epsilon", self.epsilon)?;
        ensure_betas(self.betas)?;
        let [low, high] = self.bounds;
        if low <= high && low.is_finite() && high.is_finite() {
            Ok(())
        } else {
            Err(Error::invalid("bounds", format!("{low} to {high} is not a finite range")))
        }
    }
}

/// An accessor as its kernels take it.
#[derive(Clone, Copy)]
pub(super) enum KernelAccessor {
    Plain(kernel::Plain),
    Ctr(kernel::Ctr),
}

impl Accessor {
    /// `batch_size` matters only to a push.
    pub(super) fn for_kernel(&self, batch_size: f32) -> KernelAccessor {
        match self {
            Self::Plain { optimizer, .. } => KernelAccessor::Plain(optimizer.for_kernel()),
            Self::Ctr(ctr) => KernelAccessor::Ctr(ctr.for_kernel(batch_size)),
        }
    }

    /// Columns before the vector.
    pub(super) fn head(&self) -> usize {
        (if let Self::Ctr(_) = self { kernel::Ctr::HEAD } else { kernel::Plain::HEAD }) as usize
    }

    /// Leading columns that count events.
    pub(super) fn counters(&self) -> u32 {
        if let Self::Ctr(_) = self { kernel::Ctr::COUNTERS } else { kernel::Plain::COUNTERS }
    }

    /// Integers at the end of a row's state.
    pub(super) fn tag_words(&self) -> usize {
        (match self.for_kernel(1.0) {
            KernelAccessor::Plain(plain) => plain.tag_words(),
            KernelAccessor::Ctr(ctr) => ctr.tag_words(),
        }) as usize
    }

    /// Zero, or which word from the end of the state says that the vector exists.
    pub(super) fn vector_mark(&self) -> u32 {
        if let Self::Ctr(_) = self { self.tag_words() as u32 - kernel::Ctr::HAS_VECTOR } else { 0 }
    }

    /// The decay rates whose powers the table's clock keeps.
    pub(super) fn betas(&self) -> [f64; 2] {
        if let Self::Plain { optimizer: Optimizer::Adam { betas, .. }, .. } = *self {
            betas
        } else {
            [0.0; 2]
        }
    }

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

    pub(super) fn initial_range(&self, space: &SpaceConfig) -> [f32; 2] {
        match (space.initializer, self) {
            (Some(Initializer::Constant(value)), _) => [value, value],
            (Some(Initializer::Uniform { low, high }), _) => [low, high],
            (None, Self::Plain { .. }) => {
                [-1.0, 1.0].map(|sign| sign / (space.dim.max(1) as f32).sqrt())
            }
            (None, Self::Ctr(_)) => [0.0, 1e-4],
        }
    }

    pub(super) fn shape(&self, dim: usize, precision: Precision) -> Shape {
        let state_words = match self.for_kernel(1.0) {
            KernelAccessor::Plain(plain) => plain.state_words(dim as u32),
            KernelAccessor::Ctr(ctr) => ctr.state_words(dim as u32),
        };
        Shape { head: self.head() as u32, dim: dim as u32, format: precision.format(), state_words }
    }

    pub(super) fn space(&self, space: &SpaceConfig, shape: Shape, pool: usize) -> Space {
        let (rates, padding) = match self {
            Self::Plain { learning_rate, .. } => ([*learning_rate; 2], space.padding_key),
            Self::Ctr(ctr) => ([ctr.weight.learning_rate, ctr.vector.learning_rate], Some(0)),
        };
        let [head_rate, rate] = rates.map(|rate| space.learning_rate.unwrap_or(rate));
        Space {
            shape,
            padding: padding.unwrap_or(0),
            has_padding: padding.is_some().into(),
            pool: pool as u32,
            initial: self.initial_range(space),
            rate,
            head_rate,
            weight_decay: space.weight_decay,
            unused: 0,
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        match self {
            Self::Plain { optimizer, learning_rate } => {
                let plain = optimizer.for_kernel();
                ensure_non_negative("learning rate", *learning_rate)?;
                ensure_non_negative("initial accumulator", plain.initial_state)?;
                ensure_positive("epsilon", plain.epsilon)?;
                ensure_betas(self.betas().map(|beta| beta as f32))
            }
            Self::Ctr(ctr) => {
                ctr.weight.validate()?;
                ctr.vector.validate()?;
                ensure_non_negative("initial_range", ctr.initial_range)?;
                ensure_non_negative("show_score", ctr.show_score)?;
                ensure_non_negative("click_score", ctr.click_score)?;
                ensure_non_negative("vector_threshold", ctr.vector_threshold)
            }
        }
    }
}

fn ensure_positive(what: &'static str, value: f32) -> Result<()> {
    ensure_number(what, value, value > 0.0, "more than zero")
}

fn ensure_betas(betas: [f32; 2]) -> Result<()> {
    betas.into_iter().try_for_each(|beta| {
        ensure_number("beta", beta, (0.0..1.0).contains(&beta), "zero or more and below one")
    })
}
