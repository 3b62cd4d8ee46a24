//! AUC and log loss of any number of rows, in fixed memory.

use warpstore_model_kernels::logistic::{MAX_LOGIT, Tally};

use super::launch::tally;
use crate::cluster::Cluster;
use crate::{Buffer, Input, Result, Stream};

/// A running account of predictions against labels, kept on the device.
///
/// AUC comes from a histogram of 65,536 bins over the logits from -16 to 16. Rows in one bin count
/// as tied.
pub struct Metrics {
    counts: Buffer<u64>,
}

/// How well some rows were predicted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scores {
    /// The number of rows.
    pub rows: u64,
    /// The area under the ROC curve. `None` unless both 0 and 1 occur as labels, and no other.
    pub auc: Option<f64>,
    /// The mean cross-entropy against the labels, in nats, of which one row adds at most 32. `None`
    /// without rows.
    pub log_loss: Option<f64>,
    /// The mean label. `None` without rows.
    pub click_rate: Option<f64>,
}

impl Scores {
    /// The log loss of predicting the probability `rate` for every row. As in
    /// [`log_loss`](Self::log_loss), one row adds at most 32.
    pub fn constant_log_loss(&self, rate: f64) -> Option<f64> {
        let loss = |probability: f64| {
            probability.clamp(f64::MIN_POSITIVE, 1.0).recip().ln().min(MAX_LOGIT.into())
        };
        self.click_rate.map(|clicks| clicks * loss(rate) + (1.0 - clicks) * loss(1.0 - rate))
    }
}

impl Metrics {
    /// An account of no rows.
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self { counts: Buffer::zeroed(stream, Tally::WORDS)? })
    }

    /// Adds rows, given their logits and their labels from 0 to 1. Does not wait for the device.
    pub fn add<'a>(
        &mut self,
        stream: &Stream,
        logits: impl Into<Input<'a, f32>>,
        labels: impl Into<Input<'a, f32>>,
    ) -> Result<()> {
        tally(stream, logits.into(), labels.into(), &mut self.counts)
    }

    /// Makes this the account of the rows of all ranks. It is collective.
    pub fn pool(&mut self, stream: &Stream, cluster: &Cluster) -> Result<()> {
        if cluster.ranks() > 1 {
            let mut counts = self.counts.to_vec(stream)?;
            cluster.sum(&mut counts)?;
            self.counts.copy_from(stream, &counts)?;
        }
        Ok(())
    }

    /// Waits for the scores of all rows added so far.
    pub fn scores(&self, stream: &Stream) -> Result<Scores> {
        let counts = self.counts.to_vec(stream)?;
        let (bins, &[loss, soft]) = counts.split_last_chunk().expect("totals follow the bins");
        // Twice the pairs in which the click ranks higher, so that a tie counts as one.
        let (mut others, mut clicks, mut twice_right) = (0, 0, 0);
        for &[bin_others, bin_clicks] in bins.as_chunks().0 {
            twice_right += u128::from(bin_clicks) * u128::from(2 * others + bin_others);
            others += bin_others;
            clicks += bin_clicks;
        }
        let (rows, pairs) = (others + clicks, others as f64 * clicks as f64);
        let mean = |total: f64| (rows > 0).then(|| total / rows as f64);
        Ok(Scores {
            rows,
            auc: (pairs > 0.0 && soft == 0).then(|| twice_right as f64 / (2.0 * pairs)),
            log_loss: mean(loss as f64 / f64::from(Tally::LOSS_SCALE)),
            click_rate: mean(clicks as f64 + soft as f64 / f64::from(Tally::LABEL_SCALE)),
        })
    }
}
