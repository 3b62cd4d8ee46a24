//! Where the held-out rows begin.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use super::error::{Cause, DataError};

const BILLION: u128 = 1_000_000_000;

/// The share of a data set, at its end, that is kept from training.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holdout {
    /// An integer, so that holding out 0.9 of ten rows leaves one and not 0.999.
    billionths: u128,
}

impl Holdout {
    /// Every row trains.
    pub const NONE: Self = Self { billionths: 0 };

    /// Holds out `share` of the rows, which must be at least 0 and below 1.
    pub fn new(share: f64) -> Result<Self, DataError> {
        match (0.0..1.0).contains(&share) {
            true => Ok(Self { billionths: (share * BILLION as f64).round() as u128 }),
            false => Err(Cause::Holdout { found: share }.into()),
        }
    }

    /// How many of `rows` rows train: their share, rounded down.
    pub fn training_rows(self, rows: u64) -> u64 {
        (u128::from(rows) * (BILLION - self.billionths) / BILLION) as u64
    }
}

/// A count of rows that one thread is still making while others use it.
///
/// The boundary of the held-out rows only moves forward as the count rises, so training can start
/// at once and follow the count.
#[derive(Default)]
pub(super) struct RowCount {
    progress: Mutex<Progress>,
    advanced: Condvar,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    rows: u64,
    complete: bool,
}

impl RowCount {
    pub fn report(&self, rows: u64, complete: bool) {
        *self.lock() = Progress { rows, complete };
        self.advanced.notify_all();
    }

    /// The number of rows, once all have been counted.
    pub fn total(&self) -> Option<u64> {
        let progress = *self.lock();
        progress.complete.then_some(progress.rows)
    }

    /// How many of the first `rows` rows train. Waits until the count is high enough to tell.
    pub fn training_rows_among(&self, rows: u64, holdout: Holdout) -> u64 {
        let undecided =
            |seen: &mut Progress| !seen.complete && holdout.training_rows(seen.rows) < rows;
        let seen = self.advanced.wait_while(self.lock(), undecided);
        holdout.training_rows(seen.unwrap_or_else(PoisonError::into_inner).rows).min(rows)
    }

    fn lock(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
