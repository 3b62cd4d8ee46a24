//! Finds a number's bucket in a step or two, where a binary search would wait for eight loads.

/// The most parts that the range of the bounds is cut into.
const PARTS_BITS: u32 = 11;

/// The numbers between the first and the last bound are cut into parts by their leading bits. A
/// table says how many bounds come before each part, and few lie within one.
pub struct BucketSearch {
    /// Ascending, and then enough NaNs to fill any window.
    bounds: Vec<f64>,
    /// The most bounds within one part.
    window: usize,
    lowest: i64,
    highest: i64,
    shift: u32,
    before: Vec<u32>,
}

impl BucketSearch {
    pub fn new(bounds: &[f64]) -> Self {
        let ordinals = || bounds.iter().map(|&bound| ordinal(bound));
        let (lowest, highest) = (ordinals().min().unwrap_or(0), ordinals().max().unwrap_or(0));
        let shift = (64 - highest.abs_diff(lowest).leading_zeros()).saturating_sub(PARTS_BITS);
        let mut before = vec![0; (highest.abs_diff(lowest) >> shift) as usize + 1];
        ordinals().for_each(|ordinal| before[(ordinal.abs_diff(lowest) >> shift) as usize] += 1);
        let window = before.iter().max().map_or(0, |&most| most as usize);
        before.iter_mut().fold(0, |sum, count| sum + std::mem::replace(count, sum));
        let bounds = bounds.iter().copied().chain(vec![f64::NAN; window]).collect();
        Self { bounds, window, lowest, highest, shift, before }
    }

    /// Gives the number of bounds that are at most a value. For NaN it is some bucket.
    #[inline(always)]
    pub fn finder(&self) -> impl Fn(f64) -> usize {
        let Self { window, lowest, highest, shift, .. } = *self;
        let (bounds, before) = (&self.bounds[..], &self.before[..]);
        move |value| {
            let within = ordinal(value).max(lowest).min(highest).wrapping_sub(lowest);
            let start = before[(within as u64 >> shift) as usize] as usize;
            match window {
                1 => start + usize::from(bounds[start] <= value),
                _ => start + bounds[start..][..window].partition_point(|&bound| bound <= value),
            }
        }
    }
}

/// An integer that rises with `value`, and is the same for both zeros.
#[inline(always)]
fn ordinal(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    let sign = bits >> 63;
    ((bits & i64::MAX) ^ sign) - sign
}
