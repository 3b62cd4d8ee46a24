//! The factorization machine's settings, and those of its table.

use serde::{Deserialize, Serialize};

use crate::data::{Schema, Summary};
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
    /// An L2 penalty on the weight and the vector of each key that a step trains, but not on the
    /// bias.
    #[serde(default)]
    pub weight_decay: f32,
    /// A key is left out until training has seen it [this often](TableConfig::min_count). The
    /// default is 1.
    #[serde(default = "default_min_count")]
    pub min_count: u32,
    /// Added to the root in Adagrad's denominator for the vectors. The larger it is, the more
    /// gradient a vector needs before it moves at the full rate.
    #[serde(default = "default_vector_damping")]
    pub vector_damping: f32,
}

/// The most steps in an epoch, until batches reach their largest default size.
const STEPS: u64 = 2048;
const BATCH_SIZES: [u64; 2] = [8, 16_384];
/// Bounds the memory of the batches that wait to be trained on.
const BATCH_KEYS: f64 = (1 << 21) as f64;

/// The rows in a step for this data: a power of two, which makes 1,024 to 2,048 steps an epoch.
/// Smaller batches learn more from each row, and larger ones are faster.
pub fn default_batch_size(data: &Summary) -> usize {
    let [least, most] = BATCH_SIZES;
    let fitting = 1 << ((BATCH_KEYS / data.keys_per_row) as u64).max(1).ilog2();
    data.training_rows.div_ceil(STEPS).next_power_of_two().clamp(least, most).min(fitting) as usize
}

fn rate_for(keys_per_row: f64) -> f64 {
    (5.0 / (keys_per_row * keys_per_row.sqrt())).min(0.2)
}

fn default_vector_damping() -> f32 {
    0.5
}

fn default_min_count() -> u32 {
    1
}

impl FmConfig {
    /// The default length of a vector.
    pub const DEFAULT_DIM: usize = 8;

    /// The defaults for this data. The fewer its rows, the more the model is held back, since it
    /// would learn noise.
    pub fn for_data(data: &Summary) -> Self {
        let (keys, root) = (data.squares_per_row, (data.training_rows.max(1) as f64).sqrt());
        Self {
            vector_damping: ((4.0 * keys).max(150.0) / root) as f32,
            // The gradient of a small value is too weak to stand against it.
            weight_decay: if data.has_values { 0.0 } else { (1.5 / root).min(0.01) as f32 },
            ..Self::for_keys_per_row(keys)
        }
    }

    /// The defaults for about 100,000 rows of this many keys.
    ///
    /// Every key of a row steps by the rate, so the row's logit moves by the rate times their
    /// number. A fixed rate would crawl on narrow data and oscillate on wide data.
    pub fn for_keys_per_row(keys: f64) -> Self {
        Self {
            dim: Self::DEFAULT_DIM,
            rate: rate_for(keys) as f32,
            seed: 0,
            precision: Precision::F32,
            weight_decay: 0.0,
            min_count: default_min_count(),
            vector_damping: default_vector_damping(),
        }
    }

    /// The settings of the model's table, for data with this schema.
    pub fn table(&self, schema: &Schema) -> TableConfig {
        let mut ctr = Ctr::new(CtrOptimizer::AdagradV2);
        (ctr.weight.learning_rate, ctr.vector.learning_rate) = (self.rate, self.rate);
        ctr.weight.epsilon = 0.2;
        // A vector's gradient is proportional to the other vectors, so noise feeds on itself
        // unless Adagrad damps it early.
        (ctr.vector.epsilon, ctr.vector_threshold) = (self.vector_damping, 50.0);
        let slots = schema.slots.len();
        let spaces = if schema.shared_keys { 1 } else { slots };
        let mut config = TableConfig::ctr(vec![self.dim; spaces], ctr);
        config.slots = (0..slots).map(|slot| slot % spaces).collect();
        (config.seed, config.precision) = (self.seed, self.precision);
        config.min_count = self.min_count;
        // Zero is a saddle point, which vectors of the accessor's own 1e-4 are slow to leave.
        let initializer = Initializer::Uniform { low: -0.01, high: 0.01 };
        for space in &mut config.spaces {
            (space.initializer, space.weight_decay) = (Some(initializer), self.weight_decay);
        }
        config
    }

    /// As [`table`](Self::table), but a table's columns of single values get default rates of their
    /// own. Neither a long bag beside them nor a great many of them then keeps them from learning.
    pub fn table_with_column_rates(&self, schema: &Schema, data: &Summary) -> TableConfig {
        let (mut config, usual) = (self.table(schema), rate_for(schema.slots.len() as f64));
        let columns = schema.slots.iter().zip(&data.slots).zip(&mut config.spaces);
        for ((column, seen), space) in columns.filter(|_| !schema.shared_keys) {
            let keys = column.bounds.first().map_or(seen.distinct, |bounds| bounds.len() + 1);
            let rate = usual.max(0.04 / (keys.max(1) as f64).sqrt()) as f32;
            space.learning_rate = Some(rate).filter(|&rate| !column.has_bags && rate != self.rate);
        }
        config
    }
}
