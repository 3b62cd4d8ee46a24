//! A factorization machine's forward and backward pass over rows of the `ctr` accessor.
//!
//! With `w` the weight and `v` the vector of each key of a sample, both times the key's value, its
//! logit is `bias + sum(w) + (|sum(v)|^2 - sum(|v|^2)) / 2`: the last term adds up the dot product
//! of every pair.

use warpstore_kernels::{Kernel, Ptr, Steps, Warp, entry};

use crate::logistic::sigmoid;

/// The columns of a row: shows, clicks, the weight, and then the vector.
const SHOW: u32 = 0;
const CLICK: u32 = 1;
/// The column of a row's weight.
pub const WEIGHT: u32 = 2;
/// The first column of a row's vector.
pub const VECTOR: u32 = 3;

/// Scores a batch whose values are all 1 and, given labels, turns the pulled rows into the rows
/// to push.
///
/// A warp owns a sample, and each lane some coordinates of the vectors.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FmPass {
    /// `VECTOR + dim` numbers for each key, slot after slot, and then a row for each sample whose
    /// weight is the bias. With labels, each row is replaced by one show, the label, and the
    /// gradient of its sample's log loss.
    pub rows: Ptr<f32>,
    /// `slots * samples + 1` ascending offsets into the keys, or null for one key in each bag.
    pub offsets: Ptr<u32>,
    /// `samples` labels, or null for the forward pass alone.
    pub labels: Ptr<f32>,
    /// Receives `samples` logits.
    pub logits: Ptr<f32>,
    /// Keys in the batch.
    pub keys: u32,
    /// Samples in the batch.
    pub samples: u32,
    /// Slots in a sample.
    pub slots: u32,
    /// The length of a vector.
    pub dim: u32,
    /// The weight decay of the bias's key space. Its gradient cancels that, since a bias that was
    /// drawn towards 0 would make rare clicks seem common.
    pub bias_decay: f32,
}

/// [`FmPass`] with any values. One kernel for both would need more registers than either.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ValuedFmPass {
    /// All but the values.
    pub pass: FmPass,
    /// A value for each key.
    pub values: Ptr<f32>,
}

impl FmPass {
    #[inline(always)]
    fn row(&self, position: u32) -> Ptr<f32> {
        self.rows.at(position as usize * (VECTOR + self.dim) as usize)
    }

    /// Calls `visit` with the position of each key of `sample`.
    #[inline(always)]
    unsafe fn for_each_key(&self, sample: u32, mut visit: impl FnMut(u32)) {
        for slot in 0..self.slots {
            let bag = slot * self.samples + sample;
            let positions = match self.offsets.is_null() {
                true => bag..bag + 1,
                // SAFETY: every bag has an offset, and so has the end of the last.
                false => unsafe { self.offsets.read(bag)..self.offsets.read(bag + 1) },
            };
            for position in positions {
                visit(position);
            }
        }
    }

    /// The kernel, given the value of the key at each position.
    #[inline(always)]
    unsafe fn run_with<W: Warp>(&self, warp: W, value_at: impl Fn(u32) -> f32) {
        let sums = warp.scratch(self.dim).cast::<f32>();
        let coordinates = Steps::new(warp.lane(), self.dim, W::LANES);
        let leader = warp.lane() == 0;
        for sample in warp.tasks(self.samples) {
            // SAFETY: a row belongs to one sample and so to one warp. Within it, a coordinate of
            // the rows and of `sums` belongs to one lane, and the other columns to the leader.
            unsafe {
                coordinates.for_each(|j| sums.write(j, 0.0));
                let bias = self.row(self.keys + sample);
                let mut part = if leader { bias.read(WEIGHT) } else { 0.0 };
                self.for_each_key(sample, |position| {
                    let (row, value) = (self.row(position), value_at(position));
                    let mut own = if leader { value * row.read(WEIGHT) } else { 0.0 };
                    for j in coordinates {
                        // Pairing each vector with the sum of those before it avoids the
                        // cancellation in the textbook form.
                        let (term, before) = (value * row.at(VECTOR).read(j), sums.read(j));
                        own += term * before;
                        sums.write(j, before + term);
                    }
                    part += own;
                });
                let logit = warp.team(5).sum(part);
                if leader {
                    self.logits.write(sample, logit);
                }
                if self.labels.is_null() {
                    continue;
                }
                let label = self.labels.read(sample);
                let slope = sigmoid(logit) - label;
                let write_head = |row: Ptr<f32>, gradient| {
                    if leader {
                        row.write(SHOW, 1.0);
                        row.write(CLICK, label);
                        row.write(WEIGHT, gradient);
                    }
                };
                if leader {
                    write_head(bias, slope - self.bias_decay * bias.read(WEIGHT));
                }
                coordinates.for_each(|j| bias.at(VECTOR).write(j, 0.0));
                self.for_each_key(sample, |position| {
                    let (row, value) = (self.row(position), value_at(position));
                    let slope = slope * value;
                    write_head(row, slope);
                    for j in coordinates {
                        let number = row.at(VECTOR).at(j);
                        number.set(slope * (sums.read(j) - value * number.get()));
                    }
                });
            }
        }
    }
}

impl Kernel for FmPass {
    fn scratch_words(&self, _lanes: u32) -> u32 {
        self.dim
    }

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: our caller vouches for the fields.
        unsafe { self.run_with(warp, |_| 1.0) }
    }
}

impl Kernel for ValuedFmPass {
    fn scratch_words(&self, lanes: u32) -> u32 {
        self.pass.scratch_words(lanes)
    }

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: our caller vouches for the fields, and each key's position has a value.
        unsafe { self.pass.run_with(warp, |position| self.values.read(position)) }
    }
}

entry!(fm: fm_pass => FmPass, valued_fm_pass => ValuedFmPass);
