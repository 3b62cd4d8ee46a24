//! Divides a sample of numbers into buckets of about equal size.

/// How many buckets a numeric column gets, apart from ties. Each must have enough rows to learn from.
pub fn bucket_count(training_rows: u64) -> usize {
    (2..128).find(|count: &u64| count.pow(3) >= training_rows).unwrap_or(128) as usize
}

/// The numbers at which each bucket but the first starts. They lie midway between two values, so
/// that a value that is written with less precision stays in its bucket.
pub fn bounds(mut values: Vec<f64>, buckets: usize) -> Vec<f64> {
    values.retain(|value| value.is_finite());
    values.sort_unstable_by(f64::total_cmp);
    let (size, mut filled, mut below_all) = (values.len().div_ceil(buckets), 0, 0);
    let range = values.last().zip(values.first()).map_or(0.0, |(last, first)| last - first);
    let ties = Vec::from_iter(values.chunk_by(|a, b| a == b));
    let mut bounds = Vec::new();
    for pair in ties.windows(2) {
        let (below, above) = (pair[0][0], pair[1][0]);
        (filled, below_all) = (filled + pair[0].len(), below_all + pair[0].len());
        // Two clusters that lie far apart share no bucket.
        let is_gap = above - below > range / 2.0 && below_all.min(values.len() - below_all) >= size;
        // A value that would fill a bucket gets one to itself.
        if filled >= size || pair[1].len() >= size || is_gap {
            bounds.push(below.midpoint(above).max(below.next_up()));
            filled = 0;
        }
    }
    bounds
}
