//! Adds up rows that lie anywhere, in an order that depends only on their number and width.
//!
//! Pooling and the merge both list up to [`TERMS`] rows in a warp's scratch. A team adds up a list
//! of [`FEW`] or fewer by itself. The teams of a warp take the rows of a longer one in turn.

use super::row::{Format, Numbers, Quad, Shape, quad, team_shift};
use crate::{Local, Ptr, Steps, Team, Warp, unroll};

/// The most rows in a warp's scratch.
pub const TERMS: u32 = 128;
/// The most rows that one team adds up alone.
pub const FEW: u32 = 32;

/// What a lane holds of a row: four columns, or up to five if they are not aligned.
pub type Part = [f32; 5];

/// The log2 of the size of the teams that add up rows of this shape. Five columns for a lane let a
/// team cover a head and a power of two.
#[inline(always)]
pub fn sum_team_shift(shape: Shape) -> u32 {
    if shape.has_quads() { team_shift(shape.dim, 4) } else { team_shift(shape.width(), 5) }
}

/// Some columns of a row. `ALIGNED` ones are a quad, which one access moves; the others lie a team's
/// size apart.
#[derive(Clone, Copy)]
pub struct Columns<const ALIGNED: bool> {
    first: u32,
    step: u32,
    width: u32,
}

impl<const ALIGNED: bool> Columns<ALIGNED> {
    const EACH: usize = if ALIGNED { 4 } else { 5 };

    /// This lane's share of a row. Every lane gets equally many parts, of which some may be empty.
    #[inline(always)]
    pub fn share(team: Team<impl Warp>, width: u32) -> impl Iterator<Item = Self> {
        let (own, step) = if ALIGNED { (4 * team.lane(), 1) } else { (team.lane(), team.size()) };
        let bases = Steps::new(0, width, Self::EACH as u32 * team.size());
        bases.map(move |base| Self { first: base + own, step, width })
    }

    #[inline(always)]
    fn at(self, i: usize) -> u32 {
        self.first + i as u32 * self.step
    }

    #[inline(always)]
    fn has(self, i: usize) -> bool {
        i < Self::EACH && self.at(if ALIGNED { 0 } else { i }) < self.width
    }

    /// `[f(0), f(1), ...]` for the columns that a lane can have.
    #[inline(always)]
    pub fn map(self, mut f: impl FnMut(usize) -> f32) -> Part {
        [f(0), f(1), f(2), f(3), if ALIGNED { 0.0 } else { f(4) }]
    }

    /// Multiplies all but the first `counters` columns of the row.
    #[inline(always)]
    pub fn scale(self, part: Part, by: f32, counters: u32) -> Part {
        self.map(|i| if !ALIGNED && self.at(i) < counters { part[i] } else { part[i] * by })
    }

    /// Reads these columns of a row in scratch.
    #[inline(always)]
    pub unsafe fn read(self, row: Local<f32>) -> Part {
        // SAFETY: only columns of the row are read.
        self.map(|i| if self.has(i) { unsafe { row.read(self.at(i)) } } else { 0.0 })
    }

    /// Writes these columns of a row in scratch.
    #[inline(always)]
    pub unsafe fn write(self, row: Local<f32>, part: Part) {
        // SAFETY: only columns of the row are written, and `ALIGNED` holds for it.
        unsafe {
            if ALIGNED && self.has(0) {
                row.at(self.first).store16(quad(|i| part[i]));
            }
            unroll!(i < 5 => { if !ALIGNED && self.has(i) { row.write(self.at(i), part[i]) } });
        }
    }

    /// Writes these columns of an output row, which nothing reads soon.
    #[inline(always)]
    pub unsafe fn store(self, row: Numbers, part: Part) {
        // SAFETY: only columns of the row are written, and `ALIGNED` holds for it.
        unsafe {
            if ALIGNED && self.has(0) {
                row.store_once(Quad::aligned(self.first), quad(|i| part[i]));
            } else if !ALIGNED && row.format == Format::F32 {
                unroll!(i < 5 => { if self.has(i) { row.start.cast().write(self.at(i), part[i]) } });
            } else if !ALIGNED {
                unroll!(i < 5 => { if self.has(i) { row.set(self.at(i), part[i]) } });
            }
        }
    }
}

/// A list of rows in a warp's scratch.
#[derive(Clone, Copy)]
pub struct Terms {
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
    /// The address of a row of zeros.
    pub const ZEROS: Ptr<u8> = Ptr::NULL;
    /// The address of a row of zeros that does not count in a mean.
    pub const PADDING: Ptr<u8> = Ptr::new(1);

    /// A list of plain `f32` rows.
    #[inline(always)]
    pub fn new(scratch: Local<u32>) -> Self {
        Self { scratch, head: 0, format: Format::F32, is_scaled: false, counters: 0 }
    }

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

    /// Starts loading four rows, of which those that are `None` are zeros.
    #[inline(always)]
    pub unsafe fn load<const ALIGNED: bool>(
        self,
        columns: Columns<ALIGNED>,
        terms: [Option<u32>; 4],
    ) -> Loaded {
        let mut bits = [[0; 5]; 4];
        // SAFETY: the caller's terms are listed, only their columns are read, and `ALIGNED` holds.
        unsafe {
            let rows = quad(|k| terms[k].map_or(Self::ZEROS, |term| self.addresses().read(term)));
            let has = |k: usize, i| (rows[k].address() > Self::PADDING.address()) & columns.has(i);
            if ALIGNED && self.format == Format::F32 {
                unroll!(k < 4 => {
                    if has(k, 0) {
                        let [a, b, c, d] = rows[k].at(4 * columns.first).load16();
                        bits[k] = [a, b, c, d, 0];
                    }
                });
            } else if ALIGNED {
                unroll!(k < 4 => {
                    if has(k, 0) {
                        [bits[k][0], bits[k][1]] = rows[k].at(2 * columns.first).load8();
                    }
                });
            } else if self.format == Format::F32 {
                unroll!(k < 4 => { unroll!(i < 5 => {
                    if has(k, i) {
                        bits[k][i] = rows[k].cast().read(columns.at(i));
                    }
                })});
            } else {
                unroll!(k < 4 => { unroll!(i < 5 => {
                    if has(k, i) && columns.at(i) < self.head {
                        bits[k][i] = rows[k].cast().read(columns.at(i));
                    } else if has(k, i) {
                        bits[k][i] = rows[k].cast::<u16>().read(self.head + columns.at(i)).into();
                    }
                })});
            }
        }
        Loaded { bits, terms }
    }

    /// Waits for four rows, and gives them as scaled `f32`.
    #[inline(always)]
    pub unsafe fn values<const ALIGNED: bool>(
        self,
        columns: Columns<ALIGNED>,
        Loaded { bits, terms }: Loaded,
    ) -> [Part; 4] {
        let widen = |format: Format| {
            quad(|k| {
                columns.map(|i| match ALIGNED {
                    true => format.widen((bits[k][i / 2] >> (i % 2 * 16)) as u16),
                    false if columns.at(i) < self.head => f32::from_bits(bits[k][i]),
                    false => format.widen(bits[k][i] as u16),
                })
            })
        };
        let rows = match self.format {
            Format::F32 => quad(|k| columns.map(|i| f32::from_bits(bits[k][i]))),
            Format::BF16 => widen(Format::BF16),
            _ => widen(Format::F16),
        };
        if !self.is_scaled {
            return rows;
        }
        // SAFETY: the caller's terms are listed.
        let scales = quad(|k| terms[k].map_or(0.0, |term| unsafe { self.scales().read(term) }));
        quad(|k| columns.scale(rows[k], scales[k], self.counters))
    }

    /// The sum of the terms `start..end`, which is never a negative zero. With `is_shared` the whole
    /// warp adds them up, and every team gets the sum. The whole warp calls it.
    #[inline(always)]
    pub unsafe fn sum<W: Warp, const ALIGNED: bool>(
        self,
        team: Team<W>,
        columns: Columns<ALIGNED>,
        (start, end): (u32, u32),
        is_shared: bool,
    ) -> Part {
        let (own, step) = if is_shared { (team.index(), team.count()) } else { (0, 1) };
        let (mut total, depth) = ([0.0; 5], if ALIGNED { 8 } else { 4 });
        for first in Steps::new(start + own, end, depth * step) {
            let four = |skipped: u32| {
                quad(|k| Some(first + (skipped + k as u32) * step).filter(|&term| term < end))
            };
            // SAFETY: the caller's terms are listed.
            unsafe {
                let add = |total: Part, loaded| {
                    let [a, b, c, d] = self.values(columns, loaded);
                    columns.map(|i| total[i] + ((a[i] + b[i]) + (c[i] + d[i])))
                };
                let earlier = self.load(columns, four(0));
                if ALIGNED && first + 4 * step < end {
                    let later = self.load(columns, four(4));
                    total = add(add(total, earlier), later);
                } else {
                    total = add(total, earlier);
                }
            }
        }
        let mut distance = if is_shared { team.size() } else { W::LANES };
        while distance < W::LANES {
            let other = |own: f32| team.warp.shuffle(own.to_bits(), team.warp.lane() ^ distance);
            total = columns.map(|i| total[i] + f32::from_bits(other(total[i])));
            distance *= 2;
        }
        total
    }
}

/// Four rows that may still be on their way.
#[derive(Clone, Copy)]
pub struct Loaded {
    bits: [[u32; 5]; 4],
    terms: [Option<u32>; 4],
}
