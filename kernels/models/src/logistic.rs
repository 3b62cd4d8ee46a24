//! The logistic function, its loss, and the tally from which AUC and log loss are read.
//!
//! The functions use only the four basic operations, so every machine gives the same bits.

use core::f32::consts::{LN_2, LOG2_E};

use warpstore_kernels::{Kernel, Ptr, Warp, entry};

/// Logits are treated as lying within this distance of 0, which bounds the loss of one sample.
pub const MAX_LOGIT: f32 = 32.0;

/// `e^-|x|`.
#[inline(always)]
fn decay(x: f32) -> f32 {
    let x = x.abs().min(MAX_LOGIT);
    let halvings = (x * LOG2_E + 0.5) as u32;
    let rest = halvings as f32 * LN_2 - x;
    let tail = 1.0 / 6.0 + rest * (1.0 / 24.0 + rest * (1.0 / 120.0 + rest / 720.0));
    (1.0 + rest * (1.0 + rest * (0.5 + rest * tail))) * f32::from_bits((127 - halvings) << 23)
}

/// The probability of a click.
#[inline(always)]
pub fn sigmoid(logit: f32) -> f32 {
    let decay = decay(logit);
    (if logit < 0.0 { decay } else { 1.0 }) / (1.0 + decay)
}

/// The cross-entropy of the probability that `logit` gives, against a label from 0 to 1.
#[inline(always)]
fn log_loss(logit: f32, label: f32) -> f32 {
    // ln(1 + e) = 2 artanh(t), where t = e / (2 + e) is at most a third.
    let decay = decay(logit);
    let t = decay / (2.0 + decay);
    let s = t * t;
    let series = 1.0 / 3.0 + s * (1.0 / 5.0 + s * (1.0 / 7.0 + s * (1.0 / 9.0 + s / 11.0)));
    let wrong_share = if logit < 0.0 { label } else { 1.0 - label };
    wrong_share * logit.abs().clamp(0.0, MAX_LOGIT) + 2.0 * t * (1.0 + s * series)
}

/// Adds a batch to a histogram of logits and to totals of log loss and of soft labels. All are
/// integers, so the order of the additions does not matter.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tally {
    /// `samples` logits.
    pub logits: Ptr<f32>,
    /// `samples` labels. One that is strictly between 0 and 1 is *soft*.
    pub labels: Ptr<f32>,
    /// For each of `BINS` bins in ascending order, the samples whose label is below 1 and the
    /// clicks. Then the total loss, times `LOSS_SCALE`. Then the total of the soft labels, times
    /// `LABEL_SCALE`, to which each adds at least 1.
    pub counts: Ptr<u64>,
    /// Samples in the batch.
    pub samples: u32,
}

impl Tally {
    /// Bins of the histogram. They divide the logits from -16 to 16 evenly.
    pub const BINS: u32 = 1 << 16;
    /// The length of `counts`.
    pub const WORDS: usize = 2 * Self::BINS as usize + 2;
    /// Leaves room for 2^35 samples at the greatest loss.
    pub const LOSS_SCALE: f32 = (1 << 24) as f32;
    /// Leaves room for as many.
    pub const LABEL_SCALE: f32 = (1 << 29) as f32;
    const RANGE: f32 = 16.0;
}

impl Kernel for Tally {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (mut loss, mut soft) = (0, 0);
        // SAFETY: samples and bins stay in range, and `counts` is only added to atomically.
        unsafe {
            for sample in warp.items(self.samples) {
                let (logit, label) = (self.logits.read(sample), self.labels.read(sample));
                let label = if label > 0.0 { label.min(1.0) } else { 0.0 };
                let bin = (logit + Self::RANGE) * (Self::BINS as f32 / (2.0 * Self::RANGE));
                let bin = (bin as u32).min(Self::BINS - 1);
                self.counts.at(2 * bin + u32::from(label == 1.0)).fetch_add(1);
                loss += (log_loss(logit, label) * Self::LOSS_SCALE + 0.5) as u64;
                if label > 0.0 && label < 1.0 {
                    soft += ((label * Self::LABEL_SCALE + 0.5) as u64).max(1);
                }
            }
            self.counts.at(2 * Self::BINS).fetch_add(loss);
            if soft > 0 {
                self.counts.at(2 * Self::BINS + 1).fetch_add(soft);
            }
        }
    }
}

entry!(fm: tally => Tally);
