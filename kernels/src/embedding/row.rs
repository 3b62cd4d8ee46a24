//! The layout of a row, and access to it four columns at a time.

use bytemuck::{Pod, Zeroable};

use crate::arch::math::{from_f16, to_f16};
use crate::hash::Random;
use crate::{Ptr, Steps, Team, Warp, unroll};

/// The number of a row in its pool, or the reason why a position has none.
///
/// Rows are numbered by a race, so nothing observable may depend on the numbers.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Row(pub u32);

impl Row {
    /// The key is not in the table.
    pub const MISSING: Self = Self(u32::MAX);
    /// The key is its space's padding key.
    pub const PADDING: Self = Self(u32::MAX - 1);
    /// Another position of the key may be creating its row.
    pub const PENDING: Self = Self(u32::MAX - 2);

    /// Whether this is a real row.
    #[inline(always)]
    pub fn exists(self) -> bool {
        self.0 < Self::PENDING.0
    }
}

/// How a number is stored.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Format(u32);

impl Format {
    /// IEEE single precision.
    pub const F32: Self = Self(0);
    /// The upper half of an `f32`.
    pub const BF16: Self = Self(1);
    /// IEEE half precision.
    pub const F16: Self = Self(2);

    /// Bytes in one number.
    #[inline(always)]
    pub fn bytes(self) -> u32 {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// Widens a 16-bit number.
    #[inline(always)]
    pub fn widen(self, bits: u16) -> f32 {
        if self == Self::BF16 { f32::from_bits(u32::from(bits) << 16) } else { from_f16(bits) }
    }

    /// Widens four 16-bit numbers.
    #[inline(always)]
    pub fn widen4(self, bits: u64) -> [f32; 4] {
        quad(|i| self.widen((bits >> (16 * i)) as u16))
    }

    /// Widens what [`Numbers::load_bits`] gives.
    #[inline(always)]
    pub fn widen_bits(self, bits: [u32; 4]) -> [f32; 4] {
        let halves = |format: Self| quad(|i| format.widen((bits[i / 2] >> (i % 2 * 16)) as u16));
        match self {
            Self::F32 => quad(|i| f32::from_bits(bits[i])),
            Self::BF16 => halves(Self::BF16),
            _ => halves(Self::F16),
        }
    }

    /// The nearest 16-bit number. A finite value stays finite.
    #[inline(always)]
    fn nearest(self, value: f32) -> u16 {
        let largest = self.widen(if self == Self::BF16 { 0x7f7f } else { 0x7bff });
        let value = if value.is_finite() { value.min(largest).max(-largest) } else { value };
        if self == Self::F16 {
            return to_f16(value);
        }
        let bits = value.to_bits();
        if value.is_nan() { 0x7fc0 } else { ((bits + 0x7fff + (bits >> 16 & 1)) >> 16) as u16 }
    }

    /// One of the two 16-bit numbers around a finite `value`, so that its expectation is `value`. It
    /// adds noise to the bits that it then drops.
    #[inline(always)]
    fn stochastic(self, value: f32, noise: u16) -> u16 {
        const SMALLEST_NORMAL_F16: f32 = 1.0 / (1 << 14) as f32;
        let (size, noise) = (value.abs(), u32::from(noise));
        let bits = if self == Self::BF16 {
            ((size.to_bits() + noise) >> 16).min(0x7f7f)
        } else {
            // Subnormal numbers are as far apart as the smallest normal ones.
            let (size, exponent) = if size < SMALLEST_NORMAL_F16 {
                (size + SMALLEST_NORMAL_F16, 113)
            } else {
                (size, 112)
            };
            ((size.to_bits() - (exponent << 23) + (noise >> 3)) >> 13).min(0x7bff)
        };
        (value.to_bits() >> 16 & 0x8000 | bits) as u16
    }
}

/// The sizes of the rows of one pool.
///
/// A row's *values* are what a pull shows: `head` columns of `f32`, then a vector of `dim` numbers
/// in `format`. Its *state* lies in another array, so that a pull never reads it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    /// Leading `f32` columns.
    pub head: u32,
    /// The vector's length.
    pub dim: u32,
    /// The vector's format.
    pub format: Format,
    /// 32-bit words of state.
    pub state_words: u32,
}

impl Shape {
    /// Columns in a pulled row.
    #[inline(always)]
    pub fn width(self) -> u32 {
        self.head + self.dim
    }

    /// Whether the values are one or more whole quads of one format.
    #[inline(always)]
    pub fn has_quads(self) -> bool {
        self.head == 0 && self.dim > 0 && self.dim.is_multiple_of(4)
    }

    /// Bytes from one row's values to the next.
    #[inline(always)]
    pub fn value_bytes(self) -> u32 {
        (4 * self.head + self.dim * self.format.bytes() + 3) & !3
    }

    /// The log2 of the team size that gives each lane four columns.
    #[inline(always)]
    pub fn team_shift(self) -> u32 {
        team_shift(self.width(), 4)
    }

    /// The vector among a row's `values`.
    #[inline(always)]
    pub fn vector(self, values: Ptr<u8>) -> Numbers {
        Numbers { start: values.at(4 * self.head), format: self.format }
    }

    /// One column of a row's `values`.
    #[inline(always)]
    pub unsafe fn column(self, values: Ptr<u8>, column: u32) -> f32 {
        // SAFETY: the caller's column is below `width`.
        unsafe {
            if column < self.head {
                values.cast::<f32>().read(column)
            } else {
                self.vector(values).get(column - self.head)
            }
        }
    }

    /// Some columns of a row's `values`.
    #[inline(always)]
    pub unsafe fn columns(self, values: Ptr<u8>, at: Quad) -> [f32; 4] {
        // SAFETY: the caller's columns are below `width`.
        unsafe {
            if self.head == 0 || self.format == Format::F32 {
                return Numbers { start: values, format: self.format }.load(at);
            }
            quad(|i| if at.has(i) { self.column(values, at.first + i as u32) } else { 0.0 })
        }
    }
}

/// The log2 of the smallest team that covers `width` columns with `each` for a lane, at most 5.
#[inline(always)]
pub fn team_shift(width: u32, each: u32) -> u32 {
    (32 - (width.saturating_sub(1) / each).leading_zeros()).min(5)
}

/// `[f(0), f(1), f(2), f(3)]`, always inlined.
#[inline(always)]
pub fn quad<T>(mut f: impl FnMut(usize) -> T) -> [T; 4] {
    [f(0), f(1), f(2), f(3)]
}

/// One to four adjacent columns.
#[derive(Clone, Copy)]
pub struct Quad {
    /// The first, a multiple of four.
    pub first: u32,
    /// The end of the row.
    pub end: u32,
    /// A promise that it has four columns, and that one access can move them.
    pub is_aligned: bool,
}

impl Quad {
    /// The columns `0..end`, of which there are at most four.
    #[inline(always)]
    pub fn first(end: u32) -> Self {
        Self { first: 0, end, is_aligned: false }
    }

    /// Four columns that one access can move.
    #[inline(always)]
    pub fn aligned(first: u32) -> Self {
        Self { first, end: first + 4, is_aligned: true }
    }

    /// Whether one access can move it, if it lies at `start`.
    #[inline(always)]
    fn is_whole_at<T>(self, start: Ptr<T>) -> bool {
        self.is_aligned || self.has(3) && start.address().is_multiple_of(4 * size_of::<T>())
    }

    /// This lane's share of the columns `0..end`.
    #[inline(always)]
    pub fn share(team: Team<impl Warp>, end: u32) -> impl Iterator<Item = Quad> {
        Steps::new(4 * team.lane(), end, 4 * team.size()).map(move |first| Quad {
            first,
            end,
            is_aligned: false,
        })
    }

    /// Whether the row has column `first + i`.
    #[inline(always)]
    pub fn has(self, i: usize) -> bool {
        self.is_aligned || self.first + (i as u32) < self.end
    }

    /// Whether all these values are finite in the columns that exist.
    #[inline(always)]
    pub fn are_finite<const N: usize>(self, values: [[f32; 4]; N]) -> bool {
        // Zero times an infinity or a NaN is a NaN.
        self.sum(quad(|i| values.iter().fold(-0.0, |sum, each| sum + 0.0 * each[i]))) == 0.0
    }

    /// The sum of the values whose columns exist.
    #[inline(always)]
    pub fn sum(self, values: [f32; 4]) -> f32 {
        let values = quad(|i| if self.has(i) { values[i] } else { 0.0 });
        (values[0] + values[1]) + (values[2] + values[3])
    }
}

/// An array of numbers in some format, read and written as `f32`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Numbers {
    /// The first number.
    pub start: Ptr<u8>,
    /// Their format.
    pub format: Format,
}

impl From<Ptr<f32>> for Numbers {
    #[inline(always)]
    fn from(start: Ptr<f32>) -> Self {
        Self { start: start.cast(), format: Format::F32 }
    }
}

impl Numbers {
    /// The numbers from `index` on.
    #[inline(always)]
    pub fn skip(self, index: u64) -> Self {
        Self { start: self.start.at(index * u64::from(self.format.bytes())), ..self }
    }

    /// One number.
    #[inline(always)]
    pub unsafe fn get(self, index: u32) -> f32 {
        // SAFETY: the caller keeps `index` within the numbers, which have this format.
        unsafe {
            match self.format {
                Format::F32 => self.start.cast::<f32>().read(index),
                format => format.widen(self.start.cast::<u16>().read(index)),
            }
        }
    }

    /// Sets one number, rounding to nearest.
    #[inline(always)]
    pub unsafe fn set(self, index: u32, value: f32) {
        // SAFETY: the caller keeps `index` within the numbers, and alone writes that one.
        unsafe {
            match self.format {
                Format::F32 => self.start.cast::<f32>().write(index, value),
                format => self.start.cast::<u16>().write(index, format.nearest(value)),
            }
        }
    }

    /// Reads a quad, in one access where it is whole and aligned. Absent columns are zero.
    #[inline(always)]
    pub unsafe fn load(self, at: Quad) -> [f32; 4] {
        let (singles, halves) =
            (self.start.cast::<f32>().at(at.first), self.start.cast::<u16>().at(at.first));
        // SAFETY: only columns that exist are read.
        unsafe {
            match self.format {
                Format::F32 if at.is_whole_at(singles) => singles.load16(),
                Format::F32 => quad(|i| if at.has(i) { singles.read(i) } else { 0.0 }),
                format if at.is_whole_at(halves) => format.widen4(halves.cast().get()),
                format => quad(|i| format.widen(if at.has(i) { halves.read(i) } else { 0 })),
            }
        }
    }

    /// Starts reading an aligned quad. Nothing waits for it until it is [widened](Format::widen_bits).
    #[inline(always)]
    pub unsafe fn load_bits(self, at: Quad) -> [u32; 4] {
        // SAFETY: the caller's quad lies within the numbers, at its boundary.
        unsafe {
            if self.format == Format::F32 {
                return self.start.at(4 * at.first).load16();
            }
            let [low, high] = self.start.at(2 * at.first).load8();
            [low, high, 0, 0]
        }
    }

    /// Writes a quad, rounding to nearest.
    #[inline(always)]
    pub unsafe fn store(self, at: Quad, values: [f32; 4]) {
        // SAFETY: the caller keeps the quad within the numbers, and alone writes it.
        unsafe { self.store_as(at, values, || quad(|i| self.format.nearest(values[i]))) }
    }

    /// As [`store`](Self::store), for an aligned quad that nothing reads soon.
    #[inline(always)]
    pub unsafe fn store_once(self, at: Quad, values: [f32; 4]) {
        let narrow = |format: Format| bytemuck::must_cast(quad(|i| format.nearest(values[i])));
        let halves = self.start.at(2 * at.first).cast::<u64>().once();
        // SAFETY: the caller keeps the quad within the numbers, and alone writes it.
        unsafe {
            match self.format {
                Format::F32 => self.start.at(4 * at.first).once().store16(values),
                Format::BF16 => halves.set(narrow(Format::BF16)),
                _ => halves.set(narrow(Format::F16)),
            }
        }
    }

    /// Writes a quad of finite numbers, rounding stochastically so that small steps add up.
    #[inline(always)]
    pub unsafe fn store_dithered(self, at: Quad, values: [f32; 4], random: impl Fn() -> Random) {
        let narrow = || {
            let noise = random().bits(at.first);
            let round =
                |format: Format| quad(|i| format.stochastic(values[i], (noise >> (16 * i)) as u16));
            if self.format == Format::BF16 { round(Format::BF16) } else { round(Format::F16) }
        };
        // SAFETY: the caller keeps the quad within the numbers, and alone writes it.
        unsafe { self.store_as(at, values, narrow) }
    }

    #[inline(always)]
    unsafe fn store_as(self, at: Quad, values: [f32; 4], narrow: impl FnOnce() -> [u16; 4]) {
        let (singles, halves) =
            (self.start.cast::<f32>().at(at.first), self.start.cast::<u16>().at(at.first));
        // SAFETY: only columns that exist are written.
        unsafe {
            if self.format != Format::F32 {
                let bits = narrow();
                if at.is_whole_at(halves) {
                    return halves.cast::<u64>().set(bytemuck::must_cast(bits));
                }
                unroll!(i < 4 => { if at.has(i) { halves.write(i, bits[i]) } });
            } else if at.is_whole_at(singles) {
                singles.store16(values);
            } else {
                unroll!(i < 4 => { if at.has(i) { singles.write(i, values[i]) } });
            }
        }
    }
}
