//! What a warp keeps of the piece that it is applying.

use bytemuck::{Pod, Zeroable};

use crate::embedding::columns::sum_team_shift;
use crate::embedding::pieces::Piece;
use crate::embedding::row::{Row, Shape};
use crate::embedding::runs::RUNS;
use crate::embedding::sections::MOST_SECTIONS;
use crate::embedding::sum::Terms;
use crate::embedding::table::{Arrays, Space};
use crate::hash::Random;
use crate::{Local, Team, Warp};

/// Unused words before a merged row, which put its vector on a 16-byte boundary.
#[inline(always)]
fn lead(shape: Shape) -> u32 {
    shape.head.wrapping_neg() % 4
}

#[inline(always)]
fn team_words(shape: Shape) -> u32 {
    (lead(shape) + shape.width() + 3) & !3
}

/// The scratch in which the teams of a 32-lane warp hold a merged row each.
pub fn merged_words(shape: Shape) -> u32 {
    (32 >> sum_team_shift(shape)) * team_words(shape)
}

/// A run of the piece.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Run {
    pub row: Row,
    /// Its first entry.
    pub entry: u32,
    /// Its terms.
    pub start: u32,
    pub end: u32,
}

/// What the stages of a piece need to know. Each reads its own part again, which leaves the registers
/// to the gradients in flight.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Context {
    pub space: Space,
    pub arrays: Arrays,
    pub piece: Piece,
    /// The piece's place in the list.
    pub at: u32,
    pub space_index: u32,
}

/// A warp's scratch, which starts with its [`Terms`].
#[derive(Clone, Copy)]
pub struct Scratch(pub Local<u32>);

impl Scratch {
    /// Its words without the merged rows.
    pub const WORDS: u32 = Terms::WORDS
        + 6 * RUNS
        + MOST_SECTIONS
        + (size_of::<Context>() as u32 / 4).next_multiple_of(4);

    #[inline(always)]
    pub fn runs(self) -> Local<Run> {
        self.0.at(Terms::WORDS).cast()
    }

    /// For each run, the random numbers that round its row.
    #[inline(always)]
    pub fn noise(self) -> Local<Random> {
        self.runs().at(RUNS).cast()
    }

    /// For each section of the list, the pieces before it.
    #[inline(always)]
    pub fn before_sections(self) -> Local<u32> {
        self.noise().at(RUNS).cast()
    }

    /// The place of the context's field at `offset`.
    #[inline(always)]
    pub fn in_context<T: Copy>(self, offset: usize) -> Local<T> {
        self.before_sections().at(MOST_SECTIONS).cast::<u8>().at(offset).cast()
    }

    #[inline(always)]
    pub unsafe fn context(self) -> Context {
        // SAFETY: our caller has a piece, which starts by writing its context.
        unsafe { self.in_context(0).get() }
    }

    /// A team's merged row.
    #[inline(always)]
    pub fn merged(self, team: Team<impl Warp>, shape: Shape) -> Local<f32> {
        self.0.at(Self::WORDS + team.index() * team_words(shape) + lead(shape)).cast()
    }
}
