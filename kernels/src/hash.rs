//! Hashes and counter-based random numbers.

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// The SplitMix64 output for state `x`: a bijection that spreads any pattern of keys.
#[inline(always)]
pub const fn splitmix64(x: u64) -> u64 {
    let x = x.wrapping_add(GOLDEN);
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// Maps a hash evenly onto `0..n`, where `n` need not be a power of two.
#[inline(always)]
pub fn reduce(hash: u64, n: u64) -> u64 {
    ((u128::from(hash) * u128::from(n)) >> 64) as u64
}

/// Random numbers that are a pure function of a seed and a path of counters.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Random(u64);

impl Random {
    /// The root sequence of a seed.
    #[inline(always)]
    pub const fn new(seed: u64) -> Self {
        Self(splitmix64(seed))
    }

    /// An independent sequence for each `counter`.
    #[inline(always)]
    pub const fn branch(self, counter: u64) -> Self {
        Self(splitmix64(self.0 ^ splitmix64(counter)))
    }

    /// The sequence that lane `from` has. The whole warp calls it.
    #[inline(always)]
    pub(crate) fn of_lane(self, warp: impl crate::Warp, from: u32) -> Self {
        Self(warp.shuffle64(self.0, from))
    }

    /// The 64 bits of draw number `draw`.
    #[inline(always)]
    pub const fn bits(self, draw: u32) -> u64 {
        splitmix64(self.0.wrapping_add(GOLDEN.wrapping_mul(draw as u64)))
    }

    /// Draw number `draw`, uniform in `[0, 1)`.
    #[inline(always)]
    pub fn unit(self, draw: u32) -> f32 {
        (self.bits(draw) >> 40) as u32 as f32 * (1.0 / (1 << 24) as f32)
    }
}
