//! The factorization machine's settings, and those of its table.

use serde::{Deserialize, Serialize};

use crate::data::Schema;
use crate::embedding::{Ctr, CtrOptimizer, Initializer, Precision, TableConfig};

/// The settings of a [`FactorizationMachine`](super::FactorizationMachine).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FmConfig {
    /// The length of each key's vector. 0 gives logistic regression.
    pub dim: usize,
    /// The learning rate.
    pub rate: f32,
    /// The random state of the initial vectors.
    pub seed: u64,
    /// How the vectors are stored.
    pub precision: Precision,
    /// An L2 penalty on the weight and the vector of each key that a step trains. The default is 0.
    #[serde(default)]
    pub weight_decay: f32,
    /// A key is left out until training has seen it [this often](TableConfig::min_count). The
    /// default is 1.
    #[serde(default = "default_min_count")]
    pub min_count: u32,
}

fn default_min_count() -> u32 {
    1
}

impl FmConfig {
    /// The default length of a vector.
    pub const DEFAULT_DIM: usize = 8;

    /// The defaults for rows of this many keys.
    ///
    /// Every key of a row steps by the rate, so the row's logit moves by the rate times their
    /// number. A fixed rate would crawl on narrow data and oscillate on wide data.
    pub fn for_keys_per_row(keys: f64) -> Self {
        let rate = (2.0 / keys).min(0.3) as f32;
        Self {
            dim: Self::DEFAULT_DIM,
            rate,
            seed: 0,
            precision: Precision::F32,
            weight_decay: 0.0,
            min_count: default_min_count(),
        }
    }

    /// The settings of the model's table, for data with this schema.
    pub fn table(&self, schema: &Schema) -> TableConfig {
        let mut ctr = Ctr::new(CtrOptimizer::Adagrad);
        (ctr.weight.learning_rate, ctr.vector.learning_rate) = (self.rate, self.rate);
        ctr.weight.initial_g2sum = 1.0;
        // A vector's gradient is proportional to the other vectors, so noise feeds on itself
        // unless Adagrad damps it early.
        ctr.vector.initial_g2sum = 0.1;
        let slots = schema.slots.len();
        let spaces = if schema.shared_keys { 1 } else { slots };
        let mut config = TableConfig::ctr(vec![self.dim; spaces], ctr);
        config.slots = (0..slots).map(|slot| slot % spaces).collect();
        (config.seed, config.precision) = (self.seed, self.precision);
        config.min_count = self.min_count;
        // Zero is a saddle point, which vectors of the accessor's own 1e-4 are slow to leave.
        let initializer = Initializer::Uniform { low: -0.05, high: 0.05 };
        for space in &mut config.spaces {
            (space.initializer, space.weight_decay) = (Some(initializer), self.weight_decay);
        }
        config
    }
}
