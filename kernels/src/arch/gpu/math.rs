//! Functions that `core` lacks.

use core::arch::asm;

macro_rules! instructions {
    ($(#[doc = $doc:literal] $name:ident($from:ty: $input:ident) -> $to:ty: $output:ident = $text:literal;)+) => {$(
        #[doc = $doc]
        #[inline(always)]
        pub fn $name(x: $from) -> $to {
            let y;
            // SAFETY: touches registers only.
            unsafe { asm!($text, out($output) y, in($input) x, options(pure, nomem, nostack)) };
            y
        }
    )+};
}

instructions! {
    /// The correctly rounded square root.
    sqrt(f32: reg32) -> f32: reg32 = "sqrt.rn.f32 {}, {};";
    /// The correctly rounded square root.
    sqrt_f64(f64: reg64) -> f64: reg64 = "sqrt.rn.f64 {}, {};";
    /// Widens the bits of an `f16`.
    from_f16(u16: reg16) -> f32: reg32 = "cvt.f32.f16 {}, {};";
    /// The bits of the nearest `f16`.
    to_f16(f32: reg32) -> u16: reg16 = "cvt.rn.f16.f32 {}, {};";
}
