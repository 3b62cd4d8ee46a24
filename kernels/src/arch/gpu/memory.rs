//! Accesses to global memory. Plain Rust would give slower generic-space accesses, and would
//! split a 16-byte one in two.

use core::arch::asm;

/// Defines `read`, `write`, `load16` and `store16` for one PTX state space.
macro_rules! accesses {
    ($space:literal, $address:ty, $reg:ident) => {
        /// Reads a value in units of its alignment. The compiler drops the units that go unused.
        #[inline(always)]
        pub unsafe fn read<T>(address: usize) -> T {
            let mut value = core::mem::MaybeUninit::<T>::uninit();
            // SAFETY: the caller's element is live and aligned, and the units cover it.
            unsafe {
                match align_of::<T>() {
                    1 => accesses!(@read $space, $address, $reg, address, value, u8, u16, reg16, "u8"),
                    2 => accesses!(@read $space, $address, $reg, address, value, u16, u16, reg16, "b16"),
                    4 => accesses!(@read $space, $address, $reg, address, value, u32, u32, reg32, "b32"),
                    _ => accesses!(@read $space, $address, $reg, address, value, u64, u64, reg64, "b64"),
                }
                value.assume_init()
            }
        }

        /// Writes a value without padding, in units of its alignment.
        #[inline(always)]
        pub unsafe fn write<T>(address: usize, value: T) {
            // SAFETY: the caller's element is live and aligned, and the units cover it.
            unsafe {
                match align_of::<T>() {
                    1 => accesses!(@write $space, $address, $reg, address, value, u8, u16, reg16, "u8"),
                    2 => accesses!(@write $space, $address, $reg, address, value, u16, u16, reg16, "b16"),
                    4 => accesses!(@write $space, $address, $reg, address, value, u32, u32, reg32, "b32"),
                    _ => accesses!(@write $space, $address, $reg, address, value, u64, u64, reg64, "b64"),
                }
            }
        }

        #[inline(always)]
        pub unsafe fn load16(address: usize) -> [u32; 4] {
            let (a, b, c, d);
            // SAFETY: the caller's 16 bytes are live and aligned, and lie in this kind of memory.
            unsafe {
                asm!(concat!("ld.", $space, ".v4.b32 {{{}, {}, {}, {}}}, [{}];"),
                    out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d,
                    in($reg) address as $address, options(readonly, nostack));
            }
            [a, b, c, d]
        }

        #[inline(always)]
        pub unsafe fn store16(address: usize, [a, b, c, d]: [u32; 4]) {
            // SAFETY: the caller's 16 bytes are live and aligned, and nobody else uses them meanwhile.
            unsafe {
                asm!(concat!("st.", $space, ".v4.b32 [{}], {{{}, {}, {}, {}}};"),
                    in($reg) address as $address, in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d,
                    options(nostack));
            }
        }
    };
    (@read $space:literal, $address:ty, $reg:ident, $at:ident, $value:ident,
     $unit:ty, $held:ty, $class:ident, $suffix:literal) => {
        for index in 0..size_of::<T>() / size_of::<$unit>() {
            let unit: $held;
            asm!(concat!("ld.", $space, ".", $suffix, " {}, [{}];"), out($class) unit,
                in($reg) ($at + index * size_of::<$unit>()) as $address,
                options(pure, readonly, nostack));
            $value.as_mut_ptr().cast::<$unit>().add(index).write(unit as $unit);
        }
    };
    (@write $space:literal, $address:ty, $reg:ident, $at:ident, $value:ident,
     $unit:ty, $held:ty, $class:ident, $suffix:literal) => {
        for index in 0..size_of::<T>() / size_of::<$unit>() {
            let unit = (&raw const $value).cast::<$unit>().add(index).read() as $held;
            asm!(concat!("st.", $space, ".", $suffix, " [{}], {};"),
                in($reg) ($at + index * size_of::<$unit>()) as $address, in($class) unit,
                options(nostack));
        }
    };
}
pub(super) use accesses;

accesses!("global", usize, reg64);

#[inline(always)]
pub unsafe fn load8(address: usize) -> [u32; 2] {
    let (a, b);
    // SAFETY: the caller's 8 bytes are live and aligned, and lie in global memory.
    unsafe {
        asm!("ld.global.v2.b32 {{{}, {}}}, [{}];", out(reg32) a, out(reg32) b, in(reg64) address, options(readonly, nostack));
    }
    [a, b]
}

#[inline(always)]
pub unsafe fn prefetch(address: usize) {
    // SAFETY: the caller's address is in global memory, and a prefetch changes nothing.
    unsafe { asm!("prefetch.global.L2 [{}];", in(reg64) address, options(readonly, nostack)) }
}

/// Accesses to data that is used once, which caches should drop first.
pub mod once {
    use core::arch::asm;

    accesses!("global.cs", usize, reg64);
}
