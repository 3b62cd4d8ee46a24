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

/// The same number, as if it were new. The compiler then works out what follows from it here, and not
/// ahead of the loops around it, where each result would take a register for all their length.
#[inline(always)]
pub(crate) fn anew(mut number: u32) -> u32 {
    // SAFETY: touches registers only.
    unsafe { asm!("mov.u32 {0}, {0};", inout(reg32) number, options(nomem, nostack)) };
    number
}

/// Likewise for an address.
#[inline(always)]
pub(crate) fn address_anew(mut address: usize) -> usize {
    // SAFETY: touches registers only.
    unsafe { asm!("mov.u64 {0}, {0};", inout(reg64) address, options(nomem, nostack)) };
    address
}

/// `a * b + c` with one rounding.
#[inline(always)]
pub(crate) fn multiply_add(a: f32, b: f32, c: f32) -> f32 {
    let y;
    // SAFETY: touches registers only.
    unsafe {
        asm!("fma.rn.f32 {}, {}, {}, {};", out(reg32) y, in(reg32) a, in(reg32) b, in(reg32) c, options(pure, nomem, nostack))
    };
    y
}

/// Byte `index` of a word, as a number. In this form it is one instruction if the index is a constant.
#[inline(always)]
pub(crate) fn from_byte(word: u32, index: u32) -> f32 {
    let y;
    // SAFETY: touches registers only.
    unsafe {
        asm!(
            "bfe.u32 {byte}, {}, {}, 8; cvt.rn.f32.u32 {}, {byte};",
            in(reg32) word, in(reg32) 8 * index, out(reg32) y, byte = out(reg32) _,
            options(pure, nomem, nostack),
        )
    };
    y
}

/// `word & mask | others`, in one instruction even if two of them are constants.
#[inline(always)]
pub(crate) fn select_bits(word: u32, mask: u32, others: u32) -> u32 {
    let y;
    // SAFETY: touches registers only.
    unsafe {
        asm!("lop3.b32 {}, {}, {}, {}, 0xea;", out(reg32) y, in(reg32) word, in(reg32) mask, in(reg32) others, options(pure, nomem, nostack))
    };
    y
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
