//! A generated click log with the columns of MLPerf's: 13 numbers and 26 bags of ids.

use fastrand::Rng;

/// The number of dense features.
pub const DENSE: usize = 13;
/// The length of each sparse feature's bags.
pub const BAGS: [usize; 26] =
    [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1];
/// The number of each sparse feature's ids.
const IDS: [u64; 26] = [
    40_000_000, 39_060, 17_295, 7_424, 20_265, 3, 7_122, 1_543, 63, 40_000_000, 3_067_956, 405_282,
    10, 2_209, 11_938, 155, 4, 976, 14, 40_000_000, 40_000_000, 40_000_000, 590_152, 12_973, 108,
    36,
];

/// Some samples, laid out for a pooled pull.
pub struct Batch {
    /// `[samples, DENSE]`
    pub dense: Vec<f32>,
    /// All bags of the first feature, then those of the second, and so on.
    pub keys: Vec<u64>,
    /// The length of each bag.
    pub lengths: Vec<u32>,
    /// 1 for a click, and otherwise 0.
    pub labels: Vec<f32>,
    /// The part of each sample's true logit that its dense features decide.
    pub dense_logits: Vec<f32>,
    /// All of it.
    pub logits: Vec<f32>,
}

impl Batch {
    /// Draws samples whose chance of a click depends on both kinds of feature, and on a product of
    /// the two.
    pub fn draw(rng: &mut Rng, samples: usize) -> Self {
        let dense: Vec<_> = (0..samples * DENSE).map(|_| centred(rng)).collect();
        let rows = || dense.chunks(DENSE);
        let dense_logits: Vec<_> = rows().map(|x| x[0] - x[1] + x[2] * x[3] - 1.0).collect();

        let (mut keys, mut lengths, mut logits) = (Vec::new(), Vec::new(), dense_logits.clone());
        for (feature, (bag, ids)) in BAGS.into_iter().zip(IDS).enumerate() {
            for (logit, x) in logits.iter_mut().zip(rows()) {
                // Each factor of ten in an id's rank is equally likely, so a few ids are frequent.
                let id = ((ids + 1) as f64).powf(rng.f64()) as u64 - 1;
                // As in MLPerf, an id brings the same companions whenever it occurs.
                let mut traits = Rng::with_seed(id << 5 | feature as u64);
                keys.push(id);
                keys.extend((1..bag).map(|_| traits.u64(..ids)));
                lengths.push(bag as u32);
                let strength = if ids < 1000 { 1.0 } else { 0.25 };
                *logit += strength * (centred(&mut traits) + 0.5 * centred(&mut traits) * x[4]);
            }
        }
        let click = |logit: &f32| f32::from(rng.f32() * (1.0 + (-logit).exp()) < 1.0);
        let labels = logits.iter().map(click).collect();
        Self { dense, keys, lengths, labels, dense_logits, logits }
    }
}

/// A number from -1 to 1.
fn centred(rng: &mut Rng) -> f32 {
    2.0 * rng.f32() - 1.0
}
