//! How the lanes of a team divide a row that they [add up](super::sum).

use core::convert::identity;

use super::quantized::{Codes, Scale};
use super::row::{Format, Numbers, Quad, Shape, quad, team_shift};
use crate::{Local, Ptr, Steps, Team, Warp, unroll};

/// What a lane holds of a row.
pub type Part = [f32; 8];

/// The widest row of which a lane takes one quad. It takes two of a wider one, which halves all the
/// work that a row costs whatever its width, while a team's loads still fill a cache line.
pub const NARROW: u32 = 32;

/// The log2 of the size of the teams that add up rows of this shape. Without quads, five columns for
/// a lane let a team cover a head and a power of two.
#[inline(always)]
pub fn sum_team_shift(shape: Shape) -> u32 {
    if shape.has_quads() { quad_team_shift(shape.dim) } else { team_shift(shape.width(), 5) }
}

/// Likewise for a row that [has quads](Shape::has_quads).
#[inline(always)]
pub fn quad_team_shift(dim: u32) -> u32 {
    if dim <= NARROW { team_shift(dim, 4) } else { team_shift(dim, 8) }
}

/// Up to `EACH` columns of a row. Four or eight are quads that one access moves, a team's quads
/// apart. Five are single columns, a team's size apart, which need no alignment.
#[derive(Clone, Copy)]
pub struct Columns<const EACH: usize> {
    first: u32,
    team_size: u32,
    width: u32,
}

impl<const EACH: usize> Columns<EACH> {
    const HAS_QUADS: bool = EACH != 5;
    const QUADS: usize = if Self::HAS_QUADS { EACH / 4 } else { 0 };
    /// The rows that a lane has in flight.
    pub const DEPTH: u32 = if EACH == 4 { 8 } else { 4 };

    /// This lane's share of a row. Every lane gets equally many parts, of which some may be empty.
    #[inline(always)]
    pub fn share(team: Team<impl Warp>, width: u32) -> impl Iterator<Item = Self> {
        let own = Self::first(team, width);
        let bases = Steps::new(0, width, EACH as u32 * team.size());
        bases.map(move |base| Self { first: base + own.first, ..own })
    }

    /// The first part of that share, which is all of it if the team covers the row.
    #[inline(always)]
    pub fn first(team: Team<impl Warp>, width: u32) -> Self {
        Self {
            first: if Self::HAS_QUADS { 4 } else { 1 } * team.lane(),
            team_size: team.size(),
            width,
        }
    }

    /// Whether they all lie beyond the row.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        !self.has(0)
    }

    #[inline(always)]
    fn at(self, i: usize) -> u32 {
        self.first + if Self::HAS_QUADS { i / 4 * 4 } else { i } as u32 * self.team_size
    }

    #[inline(always)]
    fn has(self, i: usize) -> bool {
        i < EACH && self.at(i) < self.width
    }

    /// `[f(0), f(1), ...]` for the columns that a lane can have.
    #[inline(always)]
    pub fn map(self, mut f: impl FnMut(usize) -> f32) -> Part {
        let mut part = Part::default();
        unroll!(i < 8 => { if i < EACH { part[i] = f(i) } });
        part
    }

    /// Multiplies all but the first `counters` columns of the row, which has none if it has quads.
    #[inline(always)]
    pub fn scale(self, part: Part, by: f32, counters: u32) -> Part {
        self.map(|i| if !Self::HAS_QUADS && self.at(i) < counters { part[i] } else { part[i] * by })
    }

    /// Starts loading these columns of a row that begins with `head` columns of `f32`. In the place
    /// of those that the row lacks it reads its first, which costs less than asking.
    #[inline(always)]
    pub unsafe fn load_bits(self, row: Numbers, head: u32) -> [u32; 8] {
        let (mut bits, at) = ([0; 8], |i: usize| if self.has(i) { self.at(i) } else { 0 });
        // SAFETY: only columns of the caller's row are read, and quads lie at their boundaries.
        unsafe {
            unroll!(q < 2 => {
                if q < Self::QUADS {
                    let loaded = row.load_bits(Quad::aligned(at(4 * q)));
                    unroll!(i < 4 => { bits[4 * q + i] = loaded[i] });
                }
            });
            unroll!(i < 5 => {
                if !Self::HAS_QUADS && (row.format == Format::F32 || at(i) < head) {
                    bits[i] = row.start.cast().read(at(i));
                } else if !Self::HAS_QUADS {
                    bits[i] = row.start.cast::<u16>().read(head + at(i)).into();
                }
            });
        }
        bits
    }

    /// Waits for what [`load_bits`](Self::load_bits) gives.
    #[inline(always)]
    pub fn widen(self, bits: [u32; 8], format: Format, head: u32) -> Part {
        let quads =
            [format.widen_bits(quad(|i| bits[i])), format.widen_bits(quad(|i| bits[4 + i]))];
        self.map(|i| match format {
            _ if Self::HAS_QUADS => quads[i / 4][i % 4],
            Format::F32 => f32::from_bits(bits[i]),
            _ if self.at(i) < head => f32::from_bits(bits[i]),
            format => format.widen(bits[i] as u16),
        })
    }

    /// As [`load_bits`](Self::load_bits), for a row with codes. Its scale is in the last two words.
    #[inline(always)]
    pub unsafe fn load_codes(self, row: Ptr<u8>, codes: Codes, head: u32) -> [u32; 8] {
        let (mut bits, at) = ([0; 8], |i: usize| if self.has(i) { self.at(i) } else { 0 });
        // SAFETY: only columns of the caller's row are read, and its scale if it has a vector.
        unsafe {
            if Self::HAS_QUADS || self.width > head {
                [bits[6], bits[7]] = Scale::load(row, head).0;
            }
            unroll!(q < 2 => { if q < Self::QUADS { bits[q] = codes.load_quad(row, at(4 * q)) } });
            unroll!(i < 5 => {
                if !Self::HAS_QUADS && at(i) < head {
                    bits[i] = row.cast().read(at(i));
                } else if !Self::HAS_QUADS {
                    bits[i] = codes.load_one(row, head, at(i) - head);
                }
            });
        }
        bits
    }

    /// Waits for what [`load_codes`](Self::load_codes) gives.
    #[inline(always)]
    pub fn decode(self, bits: [u32; 8], codes: Codes, head: u32) -> Part {
        let scale = Scale([bits[6], bits[7]]);
        let quads = [codes.decode_quad(bits[0], scale), codes.decode_quad(bits[1], scale)];
        self.map(
            #[inline(always)]
            |i| match bits[i] {
                _ if Self::HAS_QUADS => quads[i / 4][i % 4],
                word if self.at(i) < head => f32::from_bits(word),
                word => codes.decode_one(word, scale),
            },
        )
    }

    /// Calls `quads` with the start and the values of each quad that the row has, or else `single` with
    /// each such column.
    #[inline(always)]
    fn for_each(self, part: Part, quads: impl Fn(u32, [f32; 4]), single: impl Fn(u32, f32)) {
        unroll!(q < 2 => { if q < Self::QUADS && self.has(4 * q) { quads(self.at(4 * q), quad(|i| part[4 * q + i])) } });
        unroll!(i < 5 => { if !Self::HAS_QUADS && self.has(i) { single(self.at(i), part[i]) } });
    }

    /// Reads these columns of a row in scratch.
    #[inline(always)]
    pub unsafe fn read(self, row: Local<f32>) -> Part {
        let within_quad = |i: usize| if Self::HAS_QUADS { i as u32 % 4 } else { 0 };
        // SAFETY: only columns of the row are read.
        unsafe {
            self.map(|i| if self.has(i) { row.read(self.at(i) + within_quad(i)) } else { 0.0 })
        }
    }

    /// Writes these columns of a row in scratch.
    #[inline(always)]
    pub unsafe fn write(self, row: Local<f32>, part: Part) {
        // SAFETY: only columns of the row are written, and quads lie at their boundaries.
        unsafe {
            self.for_each(
                part,
                |at, values| row.at(at).store16(values),
                |at, value| row.write(at, value),
            )
        }
    }

    /// Writes these columns of a row that another warp will read.
    #[inline(always)]
    pub unsafe fn share_with_others(self, row: Ptr<f32>, part: Part) {
        // SAFETY: likewise.
        unsafe {
            self.for_each(
                part,
                |at, values| row.at(at).store16(values),
                |at, value| row.write(at, value),
            )
        }
    }

    /// Writes these columns of an output row, which nothing reads soon.
    #[inline(always)]
    pub unsafe fn store(self, row: Numbers, part: Part) {
        let store = identity(
            #[inline(always)]
            |row: Numbers| {
                // SAFETY: likewise.
                unsafe {
                    self.for_each(
                        part,
                        #[inline(always)]
                        |at, values| row.store_once(Quad::aligned(at), values),
                        |at, value| row.set(at, value),
                    )
                }
            },
        );
        if row.format == Format::F32 {
            store(Numbers { format: Format::F32, ..row })
        } else {
            store(row)
        }
    }
}
