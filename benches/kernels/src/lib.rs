//! What the benchmarks time beside a table's calls: the least work that a lookup could do, and a
//! stand-in for a model.

#![no_std]
#![cfg_attr(target_arch = "nvptx64", feature(abi_ptx, asm_experimental_arch))]

use warpstore_kernels::{Kernel, Ptr, Warp, entry, modules, unroll};

/// Reads 16 bytes at a given place for each item, and writes 8 of them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RandomRead {
    /// The array.
    pub from: Ptr<[u64; 2]>,
    /// `len` indices into it.
    pub indices: Ptr<u32>,
    /// Gets the exclusive or of each element's halves.
    pub to: Ptr<u64>,
    /// The number of items.
    pub len: u32,
}

impl Kernel for RandomRead {
    const WAVES: u32 = 64;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: `at < len`, and each index is in the array.
            unsafe {
                let [low, high]: [u64; 2] = self.from.at(self.indices.read(at)).load16();
                self.to.write(at, low ^ high);
            }
        }
    }
}

/// Copies rows, chosen by number, to a dense array.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Gather {
    /// The rows.
    pub from: Ptr<[u32; 4]>,
    /// The number of a row, for each row of `to`.
    pub indices: Ptr<u32>,
    /// `4 * quarter` pieces.
    pub to: Ptr<[u32; 4]>,
    /// A quarter of the 16-byte pieces to copy: a lane has four loads in flight.
    pub quarter: u32,
    /// A row has `2^shift` pieces.
    pub shift: u32,
}

impl Kernel for Gather {
    const WAVES: u32 = 64;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.quarter) {
            let (mut sources, mut pieces) = ([self.from; 4], [[0_u32; 4]; 4]);
            // SAFETY: every piece is below `4 * quarter`, and each index is that of a row.
            unsafe {
                unroll!(part < 4 => {
                    let piece = at + part as u32 * self.quarter;
                    let row = u64::from(self.indices.read(piece >> self.shift));
                    sources[part] = self.from.at(row << self.shift).at(piece & ((1 << self.shift) - 1));
                });
                unroll!(part < 4 => { pieces[part] = sources[part].load16(); });
                unroll!(part < 4 => {
                    self.to.at(at + part as u32 * self.quarter).store16(pieces[part]);
                });
            }
        }
    }
}

/// Keeps a GPU's arithmetic busy, as a model's dense layers do.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Arithmetic {
    /// `len` numbers, which are read.
    pub from: Ptr<f32>,
    /// Gets `len` results.
    pub to: Ptr<f32>,
    /// The number of items.
    pub len: u32,
    /// The multiplications for each.
    pub rounds: u32,
}

impl Kernel for Arithmetic {
    const WAVES: u32 = 64;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: `at < len`.
            unsafe {
                let first = self.from.read(at);
                self.to.write(at, (0..self.rounds).fold(first, |own, _| own * 0.5 + first));
            }
        }
    }
}

modules!(floor);
entry!(floor: floor_random_read => RandomRead, floor_gather => Gather, floor_arithmetic => Arithmetic);
