//! Which rows are held out.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::data::error::{Cause, DataError};

const BILLION: u128 = 1_000_000_000;

/// The share of a data set that is kept from training: its last rows, or rows from all over it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holdout {
    /// An integer, so that holding out 0.9 of ten rows leaves one and not 0.999.
    billionths: u128,
    /// Chooses scattered rows.
    seed: Option<u64>,
}

/// Consecutive rows that are all held out, or all not.
pub(super) struct Run {
    pub is_held_out: bool,
    /// `u64::MAX` for the last run, however many rows the files turn out to have.
    pub rows: u64,
}

impl Holdout {
    /// Every row trains.
    pub const NONE: Self = Self { billionths: 0, seed: None };

    /// Holds out the last `share` of the rows, which must be at least 0 and below 1.
    pub fn new(share: f64) -> Result<Self, DataError> {
        match (0.0..1.0).contains(&share) {
            true => Ok(Self { billionths: (share * BILLION as f64).round() as u128, seed: None }),
            false => Err(Cause::Holdout { found: share }.into()),
        }
    }

    /// Holds out as many rows, but from all over the data: it is cut into that many equal parts,
    /// and `seed` chooses one row of each.
    pub fn scattered(self, seed: u64) -> Self {
        Self { seed: (self.billionths > 0).then_some(seed), ..self }
    }

    /// How many of `rows` rows train: their share, rounded down.
    pub fn training_rows(self, rows: u64) -> u64 {
        (u128::from(rows) * (BILLION - self.billionths) / BILLION) as u64
    }

    pub(super) fn is_scattered(self) -> bool {
        self.seed.is_some()
    }

    /// The run that starts at `row`, in data of `rows` rows.
    pub(super) fn run_from(self, row: u64, rows: u64) -> Run {
        let training = self.training_rows(rows);
        let (is_held_out, end) = match self.seed {
            _ if self.billionths == 0 => (false, None),
            None => (row >= training, Some(training).filter(|_| row < training)),
            Some(_) if row >= rows => (true, None),
            Some(seed) => {
                let (all, parts) = (u128::from(rows), u128::from(rows - training));
                let part = u128::from(row) * parts / all;
                let [start, end] = [part, part + 1].map(|part| (part * all).div_ceil(parts) as u64);
                let chosen = start + xxh3_64_with_seed(&part.to_le_bytes(), seed) % (end - start);
                let next = [chosen, chosen + 1, end].into_iter().find(|&next| next > row);
                (row == chosen, next)
            }
        };
        Run { is_held_out, rows: end.map_or(u64::MAX, |end| end - row) }
    }
}
