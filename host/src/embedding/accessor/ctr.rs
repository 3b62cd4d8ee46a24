//! The settings of the `ctr` accessor.

use serde::{Deserialize, Serialize};
use warpstore_kernels::embedding::accessor as kernel;

use crate::error::{ensure_decay_rate, ensure_non_negative, ensure_positive};
use crate::{Error, Result};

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

    pub(super) fn validate(&self) -> Result<()> {
        self.weight.validate()?;
        self.vector.validate()?;
        ensure_non_negative("initial_range", self.initial_range)?;
        ensure_non_negative("show_score", self.show_score)?;
        ensure_non_negative("click_score", self.click_score)?;
        ensure_non_negative("vector_threshold", self.vector_threshold)
    }

    /// A push fills in its own batch size.
    pub(super) fn for_kernel(self) -> kernel::Ctr {
        kernel::Ctr {
            weight: self.weight.for_kernel(),
            vector: self.vector.for_kernel(),
            initial_range: self.initial_range,
            coefficients: [self.show_score, self.click_score],
            vector_threshold: self.vector_threshold,
            batch_size: 1.0,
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
    pub fn state_words(self, n: usize) -> usize {
        self.for_kernel().state_words(n as u32) as usize
    }

    /// The state of `n` weights that have had no step.
    pub fn initial_state(self, n: usize) -> impl Iterator<Item = f32> {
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
        self.betas.into_iter().try_for_each(|beta| ensure_decay_rate("beta", beta))?;
        let [low, high] = self.bounds;
        if low <= high && low.is_finite() && high.is_finite() {
            Ok(())
        } else {
            Err(Error::invalid("bounds", format!("{low} to {high} is not a finite range")))
        }
    }
}
