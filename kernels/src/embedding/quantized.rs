//! Vectors that are kept as small integers, with a scale for each row.
//!
//! Such a row has its `f32` head, then its [`Scale`], then a *code* for each coordinate. The first
//! code is in the low bits of the first byte.

use super::row::{Shape, quad};
use crate::arch::math::{from_byte, multiply_add, select_bits};
use crate::{Ptr, Steps};

/// The bits in a code: 8 or 4, or 0 if vectors are floats in the format of their [`Shape`].
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Codes(pub u32);

/// The bits of the two `f32` by which code `c` stands for `c * step + low`, as `[step, low]`.
///
/// The step has 16 significant bits, so the product is exact and every device rounds alike.
#[derive(Clone, Copy)]
pub struct Scale(pub [u32; 2]);

impl Scale {
    const BYTES: u32 = 8;
    /// The NaN that a GPU's arithmetic gives.
    const NOT_FINITE: Self = Self([0, 0x7fff_ffff]);

    /// The scale by which code 0 stands for exactly this `f32`.
    #[inline(always)]
    pub fn constant(bits: u32) -> Self {
        Self([(-0.0_f32).to_bits(), bits])
    }

    /// Reads that of a row whose vector is not empty.
    #[inline(always)]
    pub unsafe fn load(values: Ptr<u8>, head: u32) -> Self {
        let words = values.cast::<u32>().at(head);
        // SAFETY: the scale follows the head, and a row without a head starts at a multiple of 8.
        Self(unsafe { if head == 0 { values.load8() } else { [words.get(), words.read(1_u32)] } })
    }

    /// What a code stands for.
    #[inline(always)]
    fn decode(self, code: f32) -> f32 {
        multiply_add(code, f32::from_bits(self.0[0]), f32::from_bits(self.0[1]))
    }
}

/// The bits `shift..shift + bits` of a word as a number, which they become as the units of a power of
/// two. They end below bit 23.
#[inline(always)]
fn from_bits(word: u32, shift: u32, bits: u32) -> f32 {
    let power = (127 + 23 - shift) << 23;
    f32::from_bits(select_bits(word, ((1 << bits) - 1) << shift, power)) - f32::from_bits(power)
}

impl Codes {
    /// Vectors are floats.
    pub const NONE: Self = Self(0);

    /// Bytes from one row's values to the next.
    #[inline(always)]
    pub fn value_bytes(self, shape: Shape) -> u32 {
        if self == Self::NONE || shape.dim == 0 {
            return shape.value_bytes();
        }
        let slack = if shape.head == 0 { 7 } else { 3 };
        (4 * shape.head + Scale::BYTES + (shape.dim * self.0).div_ceil(8) + slack) & !slack
    }

    /// Reads the codes of the columns from `first` on, a multiple of four, of a row without a head.
    #[inline(always)]
    pub unsafe fn load_quad(self, values: Ptr<u8>, first: u32) -> u32 {
        let codes = values.at(Scale::BYTES);
        // SAFETY: the caller's columns exist, and the codes start at a multiple of 8.
        unsafe {
            if self.0 == 8 {
                codes.at(first).cast().get()
            } else {
                codes.at(first / 2).cast::<u16>().get().into()
            }
        }
    }

    /// What the codes that [`load_quad`](Self::load_quad) gives stand for.
    #[inline(always)]
    pub fn decode_quad(self, word: u32, scale: Scale) -> [f32; 4] {
        // A GPU converts a byte in fewer instructions, but only a few at a time. So both ways share the work.
        let codes = match self.0 {
            8 => {
                [from_bits(word, 0, 8), from_byte(word, 1), from_byte(word, 2), from_byte(word, 3)]
            }
            _ => {
                let even = word & 0x0f0f;
                [
                    from_byte(even, 0),
                    from_bits(word, 4, 4),
                    from_byte(even, 1),
                    from_bits(word, 12, 4),
                ]
            }
        };
        quad(|i| scale.decode(codes[i]))
    }

    /// Reads a word whose low bits are the code of one coordinate.
    #[inline(always)]
    pub unsafe fn load_one(self, values: Ptr<u8>, head: u32, coordinate: u32) -> u32 {
        let bit = coordinate * self.0;
        // SAFETY: the caller's coordinate exists.
        u32::from(unsafe { values.read(4 * head + Scale::BYTES + bit / 8) }) >> (bit % 8)
    }

    /// What the code that [`load_one`](Self::load_one) gives stands for.
    #[inline(always)]
    pub fn decode_one(self, word: u32, scale: Scale) -> f32 {
        scale.decode(from_bits(word, 0, self.0))
    }

    /// Reads any column of a row with codes, as a code and its scale.
    #[inline(always)]
    pub unsafe fn load_column(self, values: Ptr<u8>, head: u32, column: u32) -> (u32, Scale) {
        // SAFETY: the caller's column exists.
        unsafe {
            match column.checked_sub(head) {
                None => (0, Scale::constant(values.cast().read(column))),
                Some(at) => (self.load_one(values, head, at), Scale::load(values, head)),
            }
        }
    }

    /// One column of a row, with codes or without.
    #[inline(always)]
    pub unsafe fn column(self, shape: Shape, values: Ptr<u8>, column: u32) -> f32 {
        // SAFETY: the caller's column exists.
        unsafe {
            if self == Self::NONE {
                return shape.column(values, column);
            }
            let (code, scale) = self.load_column(values, shape.head, column);
            self.decode_one(code, scale)
        }
    }

    /// Writes a row, with codes or without, whose columns are nearest to those at `from`.
    #[inline(always)]
    pub unsafe fn encode(self, shape: Shape, from: Ptr<f32>, values: Ptr<u8>) {
        let (Shape { head, dim, .. }, vector) = (shape, from.at(shape.head));
        // SAFETY: the caller gives a row's columns, and room for the row.
        unsafe {
            Steps::new(0, head, 1).for_each(|at| values.cast().write(at, from.read(at)));
            if self == Self::NONE || dim == 0 {
                let to = shape.vector(values);
                return Steps::new(0, dim, 1).for_each(|at| to.set(at, vector.read(at)));
            }
            let (Scale(scale), words) = (self.scale_of(vector, dim), values.cast::<u32>().at(head));
            words.cast().set(scale);
            let [step, low] = [scale[0], scale[1]].map(|bits| f64::from(f32::from_bits(bits)));
            let inverse = if step > 0.0 { 1.0 / step } else { 0.0 };
            let mut word = 0;
            for at in Steps::new(0, dim, 1) {
                let (steps, bit) = ((f64::from(vector.read(at)) - low) * inverse, at * self.0);
                word |= ((steps + 0.5) as u32).min(self.highest()) << (bit % 32);
                if (bit + self.0).is_multiple_of(32) || at + 1 == dim {
                    words.write(Scale::BYTES / 4 + bit / 32, core::mem::take(&mut word));
                }
            }
        }
    }

    /// The scale whose codes span a vector. If a coordinate is not finite, every code stands for NaN.
    #[inline(always)]
    unsafe fn scale_of(self, vector: Ptr<f32>, dim: u32) -> Scale {
        let (mut low, mut high, mut is_finite) = (f32::INFINITY, f32::NEG_INFINITY, true);
        for at in Steps::new(0, dim, 1) {
            // SAFETY: the caller's vector has this length.
            let value = unsafe { vector.read(at) };
            low = if value < low { value } else { low };
            high = if value > high { value } else { high };
            is_finite &= value.is_finite();
        }
        // The range may be beyond an `f32`. Rounding the step down keeps the highest code finite.
        let step = (f64::from(high) - f64::from(low)) / f64::from(self.highest());
        let step = f64::from_bits(step.to_bits() & u64::MAX << (f64::MANTISSA_DIGITS - 16)) as f32;
        if is_finite { Scale([step.to_bits(), low.to_bits()]) } else { Scale::NOT_FINITE }
    }

    #[inline(always)]
    fn highest(self) -> u32 {
        (1 << self.0) - 1
    }
}
