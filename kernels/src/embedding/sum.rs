//! Adds up rows that lie anywhere, in an order that depends only on their number and width.
//!
//! Pooling and the merge both list up to [`TERMS`] rows in a warp's scratch. A team adds up a list
//! of [`FEW`] or fewer by itself. The teams of a warp take the rows of a longer one in turn.

use core::convert::identity;

use super::columns::{Columns, Part};
use super::quantized::Codes;
use super::row::{Format, Numbers, quad};
use crate::arch::math::anew;
use crate::{Local, Ptr, Steps, Team, Warp, unroll};

/// The most rows in a warp's scratch.
pub const TERMS: u32 = 128;
/// The most rows that one team adds up alone.
pub const FEW: u32 = 32;

/// A list of rows in a warp's scratch. Their vectors have [`Codes`] of `BITS` bits, or else a format.
#[derive(Clone, Copy)]
pub struct Terms<const BITS: u32 = 0> {
    /// [`WORDS`](Self::WORDS) words.
    pub scratch: Local<u32>,
    /// Leading `f32` columns.
    pub head: u32,
    /// The format of the others.
    pub format: Format,
    /// Whether the rows are multiplied by their scales.
    pub is_scaled: bool,
    /// Leading columns that count events, which no scale applies to.
    pub counters: u32,
}

impl Terms {
    /// The words of scratch that a list takes.
    pub const WORDS: u32 = 3 * TERMS;

    /// A list of plain `f32` rows.
    #[inline(always)]
    pub fn new(scratch: Local<u32>) -> Self {
        Self { scratch, head: 0, format: Format::F32, is_scaled: false, counters: 0 }
    }
}

impl<const BITS: u32> Terms<BITS> {
    /// The address of each row.
    #[inline(always)]
    pub fn addresses(self) -> Local<Ptr<u8>> {
        self.scratch.cast()
    }

    /// The scale of each row.
    #[inline(always)]
    pub fn scales(self) -> Local<f32> {
        self.scratch.at(2 * TERMS).cast()
    }

    /// The sum of the terms `start..end`, which is never a negative zero. With `is_shared` the whole
    /// warp adds them up, and every team gets the sum. The whole warp calls it.
    #[inline(always)]
    pub unsafe fn sum<W: Warp, const EACH: usize>(
        self,
        team: Team<W>,
        columns: Columns<EACH>,
        (start, end): (u32, u32),
        is_shared: bool,
    ) -> Part {
        let (own, step) = if is_shared { (team.index(), team.count()) } else { (0, 1) };
        let (own, step, end) = (anew(own), anew(step), anew(end));
        let mut total = self.specialised(
            #[inline(always)]
            |terms| {
                let (mut total, mut first) = (Part::default(), start + own);
                // The teams go round together, so that their loads overlap.
                let goes_on = |first: u32| team.warp.any(first < end);
                // SAFETY: the caller's terms are listed.
                unsafe {
                    if W::LANES == 1 {
                        return terms.sum_alone(columns, (start, end));
                    }
                    let load =
                        |term: u32| if term < end { terms.load(columns, term) } else { [0; 8] };
                    let value = |term: u32, bits| {
                        let scale = if terms.is_scaled && term < end {
                            terms.scales().read(term)
                        } else {
                            0.0
                        };
                        terms.value(columns, bits, scale)
                    };
                    if !goes_on(first + step) {
                        let only = value(first, load(first));
                        return columns.map(|i| total[i] + only[i]);
                    }
                    loop {
                        let term = |k: usize| first + k as u32 * step;
                        let four = |skipped: usize| quad(|k| load(term(skipped + k)));
                        let add = |total: Part, skipped: usize, loaded: [[u32; 8]; 4]| {
                            let [a, b, c, d] = quad(|k| value(term(skipped + k), loaded[k]));
                            columns.map(|i| total[i] + ((a[i] + b[i]) + (c[i] + d[i])))
                        };
                        if Columns::<EACH>::DEPTH == 8 && goes_on(term(4)) {
                            let (earlier, later) = (four(0), four(4));
                            total = add(add(total, 0, earlier), 4, later);
                        } else {
                            total = add(total, 0, four(0));
                        }
                        first += Columns::<EACH>::DEPTH * step;
                        if !goes_on(first) {
                            return total;
                        }
                    }
                }
            },
        );
        let mut distance = if is_shared { team.size() } else { W::LANES };
        while distance < W::LANES {
            let other = |own: f32| team.warp.exchange(own.to_bits(), distance);
            total = columns.map(|i| total[i] + f32::from_bits(other(total[i])));
            distance *= 2;
        }
        total
    }

    /// That sum on a CPU core, which overlaps its loads by itself.
    #[inline(always)]
    unsafe fn sum_alone<const EACH: usize>(
        self,
        columns: Columns<EACH>,
        (mut first, end): (u32, u32),
    ) -> Part {
        let mut total = Part::default();
        // SAFETY: the caller's terms are listed.
        let value = identity(
            #[inline(always)]
            |term: u32| unsafe {
                self.value(columns, self.load(columns, term), self.scales().read(term))
            },
        );
        while first + 4 <= end {
            let [a, b, c, d] = [value(first), value(first + 1), value(first + 2), value(first + 3)];
            (total, first) =
                (columns.map(|i| total[i] + ((a[i] + b[i]) + (c[i] + d[i]))), first + 4);
        }
        for term in first..end {
            let last = value(term);
            total = columns.map(|i| total[i] + last[i]);
        }
        total
    }

    /// Writes each of the first `count` terms as a row of `to`, `stride` elements apart, just as a sum
    /// of it alone would come out. A team has several in flight.
    #[inline(always)]
    pub unsafe fn copy<W: Warp, const EACH: usize>(
        self,
        team: Team<W>,
        columns: Columns<EACH>,
        count: u32,
        (to, stride): (Numbers, u32),
    ) {
        let stride = stride * to.format.bytes();
        let copy = identity(
            #[inline(always)]
            |terms: Self, to: Numbers, depth: u32| {
                for first in Steps::new(
                    team.index(),
                    if columns.is_empty() { 0 } else { count },
                    depth * team.count(),
                ) {
                    let step = anew(team.count());
                    // SAFETY: the caller's terms are listed, and `to` has a row for each.
                    unsafe {
                        let mut loaded = [[0; 8]; 8];
                        unroll!(k < 8 => {
                            if (k as u32) < depth {
                                // Reading the last term again costs less than leaving a load out.
                                loaded[k] = terms.load(columns, (first + k as u32 * step).min(count - 1));
                            }
                        });
                        unroll!(k < 8 => {
                            let term = anew(first) + k as u32 * step;
                            if (k as u32) < depth && term < count {
                                let row = terms.value(columns, loaded[k], terms.scales().read(term));
                                let start = to.start.at(u64::from(term) * u64::from(stride));
                                columns.store(Numbers { start, ..to }, columns.map(|i| row[i] + 0.0));
                            }
                        });
                    }
                }
            },
        );
        if BITS > 0 {
            copy(self, to, 4);
        } else if self.format == Format::F32 && to.format == Format::F32 && !self.is_scaled {
            let plain = Self { format: Format::F32, is_scaled: false, ..self };
            copy(plain, Numbers { format: Format::F32, ..to }, Columns::<EACH>::DEPTH);
        } else {
            copy(self, to, if EACH == 8 { 2 } else { 4 });
        }
    }

    /// Calls `work` with the same list, in a form from which the compiler can tell its kind. That
    /// keeps the questions about it out of the loops.
    #[inline(always)]
    fn specialised<R>(self, work: impl Fn(Self) -> R) -> R {
        let kind = identity(
            #[inline(always)]
            |format, is_scaled| work(Self { format, is_scaled, ..self }),
        );
        match (if BITS > 0 { Format::F32 } else { self.format }, self.is_scaled) {
            (Format::F32, false) => kind(Format::F32, false),
            (Format::F32, true) => kind(Format::F32, true),
            (Format::BF16, is_scaled) => kind(Format::BF16, is_scaled),
            (_, is_scaled) => kind(Format::F16, is_scaled),
        }
    }

    /// Starts loading some columns of a term.
    #[inline(always)]
    unsafe fn load<const EACH: usize>(self, columns: Columns<EACH>, term: u32) -> [u32; 8] {
        // SAFETY: the caller's term is listed, and is a row of this kind.
        unsafe {
            let start = self.addresses().read(term);
            match BITS {
                0 => columns.load_bits(Numbers { start, format: self.format }, self.head),
                _ => columns.load_codes(start, Codes(BITS), self.head),
            }
        }
    }

    /// Waits for a term, and gives it as scaled `f32`.
    #[inline(always)]
    fn value<const EACH: usize>(self, columns: Columns<EACH>, bits: [u32; 8], scale: f32) -> Part {
        let part = match BITS {
            0 => columns.widen(bits, self.format, self.head),
            _ => columns.decode(bits, Codes(BITS), self.head),
        };
        if self.is_scaled { columns.scale(part, scale, self.counters) } else { part }
    }
}
