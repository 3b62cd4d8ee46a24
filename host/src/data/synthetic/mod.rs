//! A made-up click log in Criteo's layout, for demonstrations and measurements.
//!
//! Its categorical columns have the sizes of the Criteo Kaggle data, with Zipf-distributed values.
//! A click depends on some values singly, and on some *pairs* of values: a factorization machine
//! can learn those, and logistic regression cannot.

#[cfg(feature = "parquet")]
mod parquet;

use std::io::{self, Write};

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[cfg(feature = "parquet")]
pub use self::parquet::write_parquet_click_log;
use super::log::criteo;

const CARDINALITIES: [u32; 26] = [
    1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194, 27, 14992,
    5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572,
];
/// The categorical columns whose values each shift the odds of a click.
const SINGLE_EFFECTS: [usize; 4] = [7, 8, 19, 21];
/// The pairs of categorical columns whose values shift the odds together.
const PAIR_EFFECTS: [(usize, usize); 4] = [(5, 13), (16, 22), (1, 4), (0, 24)];
const BASE_LOGIT: f64 = -1.6;
const SINGLE_STRENGTH: f64 = 0.4;
const PAIR_STRENGTH: f64 = 0.7;

const CHUNK_ROWS: u64 = 8192;

/// Writes `rows` tab-separated rows without a header. They depend only on `seed`, and a shorter
/// log is the start of a longer one.
pub fn write_click_log(mut out: impl Write, rows: u64, seed: u64) -> io::Result<()> {
    let generator = Generator::new(seed);
    let mut chunks = vec![Vec::new(); 2 * rayon::current_num_threads()];
    for first in (0..rows).step_by(chunks.len() * CHUNK_ROWS as usize) {
        chunks.par_iter_mut().enumerate().for_each(|(chunk, text)| {
            let start = first + chunk as u64 * CHUNK_ROWS;
            text.clear();
            (start..rows.min(start + CHUNK_ROWS)).for_each(|row| generator.write_row(row, text));
        });
        chunks.iter().try_for_each(|text| out.write_all(text))?;
    }
    out.flush()
}

/// The names of the columns that have no effect on a click.
pub fn noise_columns() -> Vec<String> {
    let paired = |column| PAIR_EFFECTS.iter().any(|&(a, b)| a == column || b == column);
    let planted = |column| SINGLE_EFFECTS.contains(&column) || paired(column);
    let is_noise = |feature: usize| !feature.checked_sub(criteo::NUMBERS).is_some_and(planted);
    criteo::features().enumerate().filter(|&(at, _)| is_noise(at)).map(|(_, name)| name).collect()
}

struct Generator {
    seed: u64,
    /// `(cardinality + 1)^-0.05 - 1` for each column: the constant of its inverse distribution.
    spans: [f64; 26],
}

/// Independent sequences of random numbers.
#[derive(Clone, Copy)]
enum Draw {
    Label,
    Number,
    Category,
    Spelling,
    Effect,
}

impl Generator {
    fn new(seed: u64) -> Self {
        Self { seed, spans: CARDINALITIES.map(|size| (f64::from(size) + 1.0).powf(-0.05) - 1.0) }
    }

    fn write_row(&self, row: u64, text: &mut Vec<u8>) {
        let values: [u64; 26] = std::array::from_fn(|column| self.category(column, row));
        text.push(b'0' + u8::from(self.clicked(row, |column| values[column])));
        for column in 0..criteo::NUMBERS {
            text.push(b'\t');
            if let Some(number) = self.number(column, row) {
                push_decimal(text, number);
            }
        }
        for (column, value) in values.into_iter().enumerate() {
            text.push(b'\t');
            text.extend(self.spelling(column, value));
        }
        text.push(b'\n');
    }

    /// `category` gives the row's value in a categorical column.
    fn clicked(&self, row: u64, category: impl Fn(usize) -> u64) -> bool {
        let sign = |column: usize| match self.bits(Draw::Effect, column, category(column)) & 1 {
            0 => -1.0,
            _ => 1.0,
        };
        let singles: f64 = SINGLE_EFFECTS.into_iter().map(sign).sum();
        let pairs: f64 = PAIR_EFFECTS.into_iter().map(|(a, b)| sign(a) * sign(b)).sum();
        let logit = BASE_LOGIT + SINGLE_STRENGTH * singles + PAIR_STRENGTH * pairs;
        self.uniform(Draw::Label, 0, row) < 1.0 / (1.0 + (-logit).exp())
    }

    /// A quarter are missing; the others have from 1 to 16 bits.
    fn number(&self, column: usize, row: u64) -> Option<u64> {
        let bits = self.bits(Draw::Number, column, row);
        (bits & 3 != 0).then_some((bits >> 48) >> (bits >> 2 & 15))
    }

    fn category(&self, column: usize, row: u64) -> u64 {
        (self.spans[column] * self.uniform(Draw::Category, column, row) + 1.0).powi(-20) as u64
    }

    fn spelling(&self, column: usize, value: u64) -> [u8; 8] {
        let id = self.bits(Draw::Spelling, column, value);
        std::array::from_fn(|digit| b"0123456789abcdef"[(id >> (4 * digit) & 15) as usize])
    }

    fn bits(&self, draw: Draw, column: usize, index: u64) -> u64 {
        let counter = (draw as u128) << 96 | (column as u128) << 64 | u128::from(index);
        xxh3_64_with_seed(&counter.to_le_bytes(), self.seed)
    }

    fn uniform(&self, draw: Draw, column: usize, index: u64) -> f64 {
        (self.bits(draw, column, index) >> 11) as f64 / (1u64 << 53) as f64
    }
}

fn push_decimal(text: &mut Vec<u8>, value: u64) {
    if value >= 10 {
        push_decimal(text, value / 10);
    }
    text.push(b'0' + (value % 10) as u8);
}
