//! Arrays whose element width is known at run time, and kernels that copy between them.

use bytemuck::{Pod, Zeroable};

use crate::ptr::Offset;
use crate::{Kernel, Ptr, Warp, entry};

/// Unsigned integers of 1, 4 or 8 bytes, so that one kernel serves every id and value type.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Column {
    start: Ptr<u8>,
    width: u64,
}

impl Column {
    /// No array. Each element reads as its own index, and writes are dropped.
    pub const IDENTITY: Self = Self { start: Ptr::NULL, width: 0 };

    /// The array at `start`, or [`Column::IDENTITY`] if that is null.
    pub fn of<T>(start: Ptr<T>) -> Self {
        const { assert!(matches!(size_of::<T>(), 1 | 4 | 8) && align_of::<T>() == size_of::<T>()) };
        Self { start: start.cast(), width: if start.is_null() { 0 } else { size_of::<T>() as u64 } }
    }

    /// Whether there is an array.
    #[inline(always)]
    pub fn is_given(self) -> bool {
        self.width != 0
    }

    /// The address of the array, or 0.
    pub fn address(self) -> usize {
        self.start.address()
    }

    /// The column that starts this many bytes further on, wrapping.
    #[inline(always)]
    pub fn moved(self, bytes: u64) -> Self {
        Self { start: self.start.at(bytes), ..self }
    }

    /// Reads an element, extended with zeros.
    #[inline(always)]
    pub unsafe fn read(self, index: impl Offset) -> u64 {
        // SAFETY: the caller keeps `index` within the column, whose elements have this width.
        unsafe {
            if self.width & 4 != 0 {
                self.start.cast::<u32>().read(index).into()
            } else if self.width & 8 != 0 {
                self.start.cast::<u64>().read(index)
            } else if self.width & 1 != 0 {
                self.start.read(index).into()
            } else {
                index.widen() as u64
            }
        }
    }

    /// As [`read`](Column::read), for an element that will not be needed again soon.
    #[inline(always)]
    pub unsafe fn read_once(self, index: u64) -> u64 {
        let words = self.start.cast::<u32>().once();
        // SAFETY: the caller keeps `index` within the column, whose elements have this width.
        unsafe { if self.width == 4 { words.read(index).into() } else { self.read(index) } }
    }

    /// Writes the low bytes of `value`.
    #[inline(always)]
    pub unsafe fn write(self, index: impl Offset, value: u64) {
        // SAFETY: the caller keeps `index` within the column, and alone writes that element.
        unsafe {
            if self.width & 4 != 0 {
                self.start.cast::<u32>().write(index, value as u32);
            } else if self.width & 8 != 0 {
                self.start.cast::<u64>().write(index, value);
            } else if self.width & 1 != 0 {
                self.start.write(index, value as u8);
            }
        }
    }
}

/// A count that the host knows, or that an earlier launch wrote.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Len {
    counter: Ptr<u32>,
    known: u32,
}

impl Len {
    /// A count that the host knows.
    pub fn known(known: u32) -> Self {
        Self { counter: Ptr::NULL, known }
    }

    /// The word at `counter`.
    pub fn at(counter: Ptr<u32>) -> Self {
        Self { counter, known: 0 }
    }

    /// The count.
    #[inline(always)]
    pub unsafe fn get(self) -> u32 {
        // SAFETY: a counter that is not null is a live word, as the host's wrapper made it.
        if self.counter.is_null() { self.known } else { unsafe { self.counter.get() } }
    }
}

/// `to[i] = from[by[i]] >> shift`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Take {
    /// An element for each value of `by`.
    pub from: Column,
    /// `len` indices.
    pub by: Column,
    /// `len` results.
    pub to: Column,
    /// The number of results.
    pub len: u32,
    /// Less than 64.
    pub shift: u32,
}

impl Kernel for Take {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: `at < len`, and `by` indexes `from`.
            unsafe { self.to.write(at, self.from.read(self.by.read(at)) >> (self.shift & 63)) };
        }
    }
}

/// Copies ragged rows into a matrix. A short or absent row is filled up with zeros.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pad {
    /// `stored + 1` ascending offsets into `values`.
    pub offsets: Column,
    /// The stored rows, one after another.
    pub values: Column,
    /// The stored row for each row of the matrix. One from `stored` on is absent.
    pub rows: Column,
    /// The matrix, of `cells` elements.
    pub to: Column,
    /// The number of stored rows.
    pub stored: u32,
    /// The matrix's columns.
    pub width: u32,
    /// The matrix's rows times its columns.
    pub cells: u32,
}

impl Kernel for Pad {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let width = self.width.max(1);
        for cell in warp.items(self.cells) {
            // SAFETY: a value is read only between the offsets of a stored row.
            unsafe {
                let (row, mut value) = (self.rows.read(cell / width), 0);
                if row < self.stored.into() {
                    let at = self.offsets.read(row) + u64::from(cell % width);
                    if at < self.offsets.read(row + 1) {
                        value = self.values.read(at);
                    }
                }
                self.to.write(cell, value);
            }
        }
    }
}

entry!(relabel: graph_take => Take);
entry!(nodes: graph_pad => Pad);
