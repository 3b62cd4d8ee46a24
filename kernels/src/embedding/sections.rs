//! Keeps the [pieces](super::pieces) of a push roughly in the order of their entries.
//!
//! Thousands of warps list pieces at once. In a single list they would mix those of so many slots that
//! the gradients in use no longer fit the cache. So each part of the entries has a section of the list.

use super::pieces::Section;
use crate::{Local, Ptr, Steps, Warp};

/// The most sections of a list.
pub const MOST_SECTIONS: u32 = 32;
/// Words from the length of one section to that of the next, which give each its own cache line.
pub const SECTION_WORDS: u32 = 32;

/// The sections of a list.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sections {
    /// The length of each, [`SECTION_WORDS`] apart. They are zero before the list is written.
    pub lens: Ptr<u32>,
    /// Their number, from one to [`MOST_SECTIONS`].
    pub count: u32,
    /// The pieces that each has room for.
    pub room: u32,
}

impl Sections {
    /// Section number `index`.
    #[inline(always)]
    pub fn get(self, index: u32) -> Section {
        Section { len: self.lens.at(index * SECTION_WORDS), start: index * self.room }
    }

    /// Writes how many pieces come before each section, and returns the number of all. The whole warp
    /// calls it.
    #[inline(always)]
    pub unsafe fn add_up<W: Warp>(self, warp: W, before: Local<u32>) -> u32 {
        let mut total = 0;
        // SAFETY: the list is written, and the caller's scratch has a word for each section.
        unsafe {
            for base in Steps::new(0, self.count, W::LANES) {
                let index = base + warp.lane();
                let len = if index < self.count { self.get(index).len.get() } else { 0 };
                let (earlier, all) = warp.prefix_sum(len);
                if index < self.count {
                    before.write(index, total + earlier);
                }
                total += all;
            }
        }
        warp.sync();
        total
    }

    /// The place in the list of the piece that so many come before. The whole warp calls it.
    #[inline(always)]
    pub unsafe fn place(self, warp: impl Warp, before: Local<u32>, number: u32) -> u32 {
        // SAFETY: the caller has added up the sections, and no piece comes before the first.
        unsafe {
            let index = warp.partition_point(self.count, |index| before.read(index) <= number) - 1;
            index * self.room + number - before.read(index)
        }
    }
}
