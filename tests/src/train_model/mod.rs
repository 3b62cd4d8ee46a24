//! The factorization machine and its metrics, against plain models of both.

mod metrics;
mod steps;
mod tables;

use warpstore::data::{Batch, Columns, Dataset, Holdout};

use crate::files::Scratch;
use crate::support::Rng;

fn load(text: &str, batch_size: usize, holdout: f64) -> (Dataset, Vec<Batch>) {
    let scratch = Scratch::new();
    let dataset = Dataset::open(&[scratch.write("log", text)], &Columns::default()).unwrap();
    let mut stream = dataset.batches(batch_size, Holdout::new(holdout).unwrap()).unwrap();
    let batches = std::iter::from_fn(|| stream.next_batch().unwrap().cloned()).collect();
    (dataset, batches)
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    /// Three slots of one key.
    Table,
    /// Three slots with bags and padding.
    MultiSlot,
    /// One slot with values, and soft labels.
    Libsvm,
}

/// The last rows bring keys that training has not seen.
fn random_log(rng: &mut Rng, rows: usize, format: Format) -> String {
    let mut text = String::from(if format == Format::Table { "label,a,b,c\n" } else { "" });
    for row in 0..rows {
        let keys = 4 + 8 * row / rows;
        match format {
            Format::Table => {
                text += &rng.below(2).to_string();
                text.extend((0..3).map(|_| format!(",k{}", rng.below(keys))));
            }
            Format::MultiSlot => {
                text += &format!("1 {}", rng.below(2));
                for _ in 0..3 {
                    let count = 1 + rng.below(3);
                    text += &format!(" {count}");
                    text.extend((0..count).map(|_| format!(" {}", rng.below(keys))));
                }
            }
            Format::Libsvm => {
                text += &(rng.below(5) as f32 / 4.0).to_string();
                for (index, value) in (1..).zip(rng.floats(keys)) {
                    if row == 0 || rng.below(3) == 0 {
                        text += &format!(" {index}:{:.3}", 1.5 * value);
                    }
                }
            }
        }
        text.push('\n');
    }
    text
}
