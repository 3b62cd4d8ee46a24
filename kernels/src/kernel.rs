//! What a kernel is, and the macros that kernels are written with.

use crate::{Block, Warp};

/// PTX that a GPU compiles as one unit, when the first of its kernels is launched.
pub struct Module {
    /// Its name, for errors and traces.
    pub name: &'static str,
    /// Its text.
    pub ptx: &'static str,
}

/// The arguments of a kernel, tied by [`entry!`](crate::entry) to its PTX entry point.
///
/// # Safety
/// `MODULE` must have an entry point `NAME` whose one parameter is a `Self`, and which does what
/// the type's `run` does. `entry!` ensures this for as long as the PTX is built from the same source.
pub unsafe trait Entry: Copy + Send + Sync + 'static {
    /// The name of the entry point.
    const NAME: &'static str;
    /// The PTX that has it.
    const MODULE: &'static Module;
}

/// A kernel whose warps work independently, so that it runs at any warp width.
pub trait Kernel: Entry {
    /// How many times over a launch may fill the GPU. A kernel that usually has nothing to do
    /// sets 1, which makes the idle launch cheapest.
    const WAVES: u32 = 8;

    /// The 32-bit words of [`Warp::scratch`] that one warp of `lanes` lanes needs.
    fn scratch_words(&self, _lanes: u32) -> u32 {
        0
    }

    /// Does one warp's share of the work.
    unsafe fn run<W: Warp>(&self, warp: W);
}

/// A kernel whose warps cooperate through shared memory. The CPU back end has its own form of it.
pub trait BlockKernel: Entry {
    /// Threads in a block, a multiple of 32.
    const THREADS: u32;
    /// The 32-bit words of [`Block::shared`].
    const SHARED_WORDS: u32;

    /// Does one block's share of the work.
    unsafe fn run<B: Block>(&self, block: B);
}

/// Declares a crate's PTX modules, once, at its root: `modules!(first, second)`.
///
/// `cargo xtask build-ptx` writes each to `ptx/NAME.ptx` beside the crate's `Cargo.toml`, and this
/// embeds those files.
#[macro_export]
macro_rules! modules {
    ($($module:ident),+ $(,)?) => {
        #[allow(non_upper_case_globals, reason = "each has the name of its file")]
        mod ptx {$(
            pub static $module: $crate::Module = $crate::Module {
                name: stringify!($module),
                #[cfg(target_arch = "nvptx64")]
                ptx: "",
                #[cfg(not(target_arch = "nvptx64"))]
                ptx: include_str!(concat!(
                    env!("CARGO_MANIFEST_DIR"), "/ptx/", stringify!($module), ".ptx"
                )),
            };
        )+}
    };
}

/// Declares entry points in one of the crate's [`modules!`](crate::modules):
/// `entry!(module: name => Arguments, ...)`.
///
/// The arguments must be `#[repr(C)]`, since the host and the device compile them separately.
/// `name [registers: 64] => ...` caps a thread's registers, so that more blocks are resident. The
/// driver then unrolls no loop by itself, which would take more.
#[macro_export]
#[allow(clippy::crate_in_macro_def, reason = "the modules are those of the calling crate")]
macro_rules! entry {
    ($module:ident: $($name:ident $([registers: $registers:literal])? => $kernel:ty),+ $(,)?) => {$(
        // SAFETY: the function below is that entry point, and is marked for that module.
        unsafe impl $crate::Entry for $kernel {
            const NAME: &'static str = stringify!($name);
            const MODULE: &'static $crate::Module = &crate::ptx::$module;
        }

        #[cfg(target_arch = "nvptx64")]
        #[unsafe(no_mangle)]
        // Without `#[repr(C)]`, the host and the GPU may lay the arguments out differently.
        #[deny(improper_ctypes_definitions)]
        unsafe extern "ptx-kernel" fn $name(kernel: $kernel) {
            #[allow(unused_imports, reason = "a kernel implements one of the two")]
            use $crate::{BlockKernel as _, Kernel as _};
            $crate::annotate!("module: ", env!("CARGO_PKG_NAME"), " ", stringify!($module));
            $(
                $crate::annotate!("header: .maxnreg ", $registers);
                $crate::annotate!("header: .pragma \"nounroll\";");
            )?
            // SAFETY: the host's launch upholds the kernel's contract.
            unsafe { kernel.run($crate::arch::Gpu::enter()) }
        }
    )+};
}

/// Repeats a block with `$i` bound to each of the first 2, 3, 4, 5, 8 or 16 `usize` values.
///
/// An array stays in registers only if all its indices are constants, and the compiler does not
/// unroll a long loop body by itself.
#[macro_export]
macro_rules! unroll {
    ($i:ident < 2 => $body:block) => { $crate::unroll!(@ $i $body 0 1) };
    ($i:ident < 3 => $body:block) => { $crate::unroll!(@ $i $body 0 1 2) };
    ($i:ident < 4 => $body:block) => { $crate::unroll!(@ $i $body 0 1 2 3) };
    ($i:ident < 5 => $body:block) => { $crate::unroll!(@ $i $body 0 1 2 3 4) };
    ($i:ident < 8 => $body:block) => { $crate::unroll!(@ $i $body 0 1 2 3 4 5 6 7) };
    ($i:ident < 16 => $body:block) => {
        $crate::unroll!(@ $i $body 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    (@ $i:ident $body:block $($n:literal)+) => {{ $({ let $i: usize = $n; $body })+ }};
}
