//! Copies rows to a dense output.

use core::convert::identity;

use super::quantized::{Codes, Scale};
use super::row::{Format, Numbers, Quad, Row, Shape};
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
    let rows = Rows { warp, own: InPool { arrays, shape, row }, count };
    // SAFETY: our caller has the same obligation.
    unsafe { gather_floats::<W, ALIGNED>(rows, shape, to) }
}

/// Likewise for the rows of a read-only table. Each lane has the address of its row's values, or null.
#[inline(always)]
pub unsafe fn gather_served<W: Warp>(
    warp: W,
    (shape, codes): (Shape, Codes),
    values: Ptr<u8>,
    (to, count): (Numbers, u32),
) {
    let (rows, zero) = (Rows { warp, own: values, count }, (0, Scale([0; 2])));
    // SAFETY: units stay within a row, and `to` has room for `count` rows.
    unsafe {
        if codes == Codes::NONE {
            gather_floats::<W, false>(rows, shape, to);
        } else if shape.has_quads()
            && to.start.address().is_multiple_of(4 * to.format.bytes() as usize)
        {
            rows.copy::<_, 4>(
                shape.dim / 4,
                zero,
                |from, unit| (codes.load_quad(from, 4 * unit), Scale::load(from, 0)),
                #[inline(always)]
                |unit, (word, scale)| {
                    to.store_once(Quad::aligned(4 * unit as u32), codes.decode_quad(word, scale))
                },
            );
        } else {
            rows.copy::<_, 4>(
                shape.width(),
                zero,
                #[inline(always)]
                |from, unit| codes.load_column(from, shape.head, unit),
                #[inline(always)]
                |unit, (word, scale)| to.set(unit as u32, codes.decode_one(word, scale)),
            );
        }
    }
}

#[inline(always)]
unsafe fn gather_floats<W: Warp, const ALIGNED: bool>(
    rows: Rows<W, impl Held>,
    shape: Shape,
    to: Numbers,
) {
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

/// How a lane knows its row, if it has one.
trait Held: Copy {
    /// That of another lane.
    fn shuffle(self, warp: impl Warp, lane: u32) -> Self;

    fn values(self) -> Option<Ptr<u8>>;
}

#[derive(Clone, Copy)]
struct InPool {
    arrays: Arrays,
    shape: Shape,
    row: Row,
}

impl Held for InPool {
    #[inline(always)]
    fn shuffle(self, warp: impl Warp, lane: u32) -> Self {
        Self { row: Row(warp.shuffle(self.row.0, lane)), ..self }
    }

    #[inline(always)]
    fn values(self) -> Option<Ptr<u8>> {
        self.row.exists().then(|| self.arrays.values(self.shape, self.row))
    }
}

impl Held for Ptr<u8> {
    #[inline(always)]
    fn shuffle(self, warp: impl Warp, lane: u32) -> Self {
        Self::new(warp.shuffle64(self.address() as u64, lane) as usize)
    }

    #[inline(always)]
    fn values(self) -> Option<Self> {
        (!self.is_null()).then_some(self)
    }
}

struct Rows<W, H> {
    warp: W,
    own: H,
    count: u32,
}

impl<W: Warp, H: Held> Rows<W, H> {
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
        let read = identity(
            #[inline(always)]
            |row: H, unit| if let Some(values) = row.values() { load(values, unit) } else { zero },
        );
        let total = self.count * units;
        if W::LANES == 1 {
            return (0..total).for_each(|unit| store(unit as usize, read(self.own, unit)));
        }
        // Dividing by multiplying is exact while `32 * units^2 < 2^32`, which the limit on dims ensures.
        let reciprocal = u64::from(u32::MAX / units.max(1)) + 1;
        for base in Steps::new(0, total, DEPTH as u32 * W::LANES) {
            let mut values = [zero; 8];
            let unit = |i: usize| base + i as u32 * W::LANES + self.warp.lane();
            unroll!(i < 8 => {
                if i < DEPTH {
                    let lane = ((u64::from(unit(i)) * reciprocal) >> 32) as u32;
                    let row = self.own.shuffle(self.warp, lane);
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
