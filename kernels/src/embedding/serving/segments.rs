//! Rows that never move, since a pool grows by whole *segments*.
//!
//! There are eight segments of each size, from 16 rows up to 65,536. So the last one adds at most an
//! eighth to a pool.

use crate::Ptr;
use crate::embedding::row::Row;

/// The log2 of the rows in the smallest and the largest segment.
const SHIFTS: (u32, u32) = (4, 16);
/// The rows that all segments below the smallest size would have, if there were such.
const BIAS: u32 = 8 << SHIFTS.0;

/// The most rows in a pool.
pub const MAX_ROWS: u32 = u32::MAX - (2 << SHIFTS.1);

/// The rows in a segment.
pub fn segment_rows(segment: usize) -> usize {
    1 << (SHIFTS.0 as usize + segment / 8).min(SHIFTS.1 as usize)
}

/// Where a row is.
#[derive(Clone, Copy)]
pub struct Place {
    /// Its segment.
    pub segment: u32,
    /// Its number within that.
    pub row: u32,
}

impl Place {
    /// That of a real row.
    #[inline(always)]
    pub fn of(row: Row) -> Self {
        let biased = row.0 + BIAS;
        let shift = (28 - biased.leading_zeros()).min(SHIFTS.1);
        Self {
            segment: 8 * (shift - SHIFTS.0) + (biased >> shift) - 8,
            row: biased & !(!0 << shift),
        }
    }

    /// The row's values, if `starts` lists the segments and a row has this many bytes.
    #[inline(always)]
    pub unsafe fn values(self, starts: Ptr<Ptr<u8>>, bytes: u32) -> Ptr<u8> {
        // SAFETY: the caller's segment exists.
        unsafe { starts.read(self.segment) }.at(u64::from(self.row) * u64::from(bytes))
    }
}
