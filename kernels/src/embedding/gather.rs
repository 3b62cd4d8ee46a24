//! Copies rows to a dense output.

use super::row::{Format, Numbers, Row, Shape};
use super::table::Arrays;
use crate::{Ptr, Steps, Warp, unroll};

/// Writes the rows that the first `count` lanes hold, one after another, to `to`. A lane without
/// a row gives zeros. `ALIGNED` promises what [`is_aligned`] says, which saves many registers.
#[inline(always)]
pub unsafe fn gather<W: Warp, const ALIGNED: bool>(
    warp: W,
    arrays: Arrays,
    shape: Shape,
    row: Row,
    count: u32,
    to: Numbers,
) {
    let rows = Rows { warp, arrays, shape, row, count };
    let bytes = shape.width() * to.format.bytes();
    let verbatim = to.format == shape.format && bytes == shape.value_bytes();
    let aligned = (to.start.address() | bytes as usize).is_multiple_of(16);
    // SAFETY: units stay within a row, and `to` has room for `count` rows.
    unsafe {
        let store16 = |unit: usize, value: [f32; 4]| to.start.at(16 * unit).once().store16(value);
        if ALIGNED || is_aligned(shape, to) {
            rows.copy::<_, 4>(
                bytes / 16,
                [0.0; 4],
                |from, unit| from.at(16 * unit).load16(),
                store16,
            );
        } else if verbatim && to.start.address().is_multiple_of(4) {
            let store = |unit: usize, word: u32| to.start.cast().once().write(unit, word);
            rows.copy::<_, 8>(bytes / 4, 0, |from, unit| from.cast::<u32>().read(unit), store);
        } else if aligned && shape.head == 0 && to.format == Format::F32 {
            let store = |unit, bits| store16(unit, shape.format.widen4(bits));
            rows.copy::<_, 4>(bytes / 16, 0, |from, unit| from.cast::<u64>().read(unit), store);
        } else {
            rows.copy::<_, 4>(
                shape.width(),
                0.0,
                |from, unit| shape.column(from, unit),
                |unit, value| to.set(unit as u32, value),
            );
        }
    }
}

/// Whether rows go to `to` unchanged, in units of 16 bytes.
#[inline(always)]
pub fn is_aligned(shape: Shape, to: Numbers) -> bool {
    let bytes = shape.width() * to.format.bytes();
    to.format == shape.format
        && bytes == shape.value_bytes()
        && (to.start.address() | bytes as usize).is_multiple_of(16)
}

struct Rows<W> {
    warp: W,
    arrays: Arrays,
    shape: Shape,
    row: Row,
    count: u32,
}

impl<W: Warp> Rows<W> {
    /// Treats the output as one flat array of units, so that its stores are dense whatever the
    /// width. Each lane has `DEPTH` loads in flight.
    #[inline(always)]
    fn copy<T: Copy, const DEPTH: usize>(
        &self,
        units: u32,
        zero: T,
        load: impl Fn(Ptr<u8>, u32) -> T,
        store: impl Fn(usize, T),
    ) {
        let read = |row: Row, unit| {
            if row.exists() { load(self.arrays.values(self.shape, row), unit) } else { zero }
        };
        let total = self.count * units;
        if W::LANES == 1 {
            return (0..total).for_each(|unit| store(unit as usize, read(self.row, unit)));
        }
        // Dividing by multiplying is exact while `32 * units^2 < 2^32`, which the limit on dims ensures.
        let reciprocal = u64::from(u32::MAX / units.max(1)) + 1;
        for base in Steps::new(0, total, DEPTH as u32 * W::LANES) {
            let mut values = [zero; 8];
            let unit = |i: usize| base + i as u32 * W::LANES + self.warp.lane();
            unroll!(i < 8 => {
                if i < DEPTH {
                    let lane = ((u64::from(unit(i)) * reciprocal) >> 32) as u32;
                    let row = Row(self.warp.shuffle(self.row.0, lane));
                    if unit(i) < total {
                        values[i] = read(row, unit(i) - lane * units);
                    }
                }
            });
            unroll!(i < 8 => {
                if i < DEPTH && unit(i) < total {
                    store(unit(0) as usize + i * W::LANES as usize, values[i]);
                }
            });
        }
    }
}
