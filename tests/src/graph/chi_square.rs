//! Pearson's test, at about p = 0.0001.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;

/// Asserts that all of `outcomes` outcomes are equally likely.
#[track_caller]
pub fn assert_even<T: Eq + Hash>(found: impl IntoIterator<Item = T>, outcomes: u64) {
    let counts = tally(found);
    assert_eq!(counts.len() as u64, outcomes);
    assert_fit(&Vec::from_iter(counts.into_values().map(|count| (count, 1.0))));
}

/// Asserts that the outcomes come in proportion to their weights, and that no other comes.
#[track_caller]
pub fn assert_proportions<T: Eq + Hash + Debug>(
    found: impl IntoIterator<Item = T>,
    weights: impl IntoIterator<Item = (T, f64)>,
) {
    let mut counts = tally(found);
    let possible = weights.into_iter().filter(|(_, weight)| *weight > 0.0);
    let cells =
        Vec::from_iter(possible.map(|(own, weight)| (counts.remove(&own).unwrap_or(0.0), weight)));
    assert!(counts.is_empty(), "these cannot come: {counts:?}");
    assert_fit(&cells);
}

fn tally<T: Eq + Hash>(found: impl IntoIterator<Item = T>) -> HashMap<T, f64> {
    let mut counts = HashMap::new();
    found.into_iter().for_each(|outcome| *counts.entry(outcome).or_default() += 1.0);
    counts
}

/// Each cell is a count and a weight.
#[track_caller]
fn assert_fit(cells: &[(f64, f64)]) {
    let (draws, total) =
        cells.iter().fold((0.0, 0.0), |sums, cell| (sums.0 + cell.0, sums.1 + cell.1));
    let terms = cells.iter().map(|&(count, weight)| (count, draws * weight / total));
    let statistic: f64 = terms.map(|(count, expected)| (count - expected).powi(2) / expected).sum();
    // Wilson and Hilferty's approximation of the quantile.
    let (freedom, spread) = (cells.len() as f64 - 1.0, 2.0 / (9.0 * (cells.len() as f64 - 1.0)));
    let limit = freedom * (1.0 - spread + 3.7 * spread.sqrt()).powi(3);
    assert!(statistic < limit, "{statistic} for {} outcomes", cells.len());
}
