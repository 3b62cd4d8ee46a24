//! Merges gradients at the caller with the kernel that a table uses, and so to the same bits.

use crate::embedding::accessor::{Accessor, Update};
use crate::embedding::apply::Apply;
use crate::embedding::columns::Columns;
use crate::embedding::row::{Numbers, Quad, Shape};
use crate::embedding::table::Space;
use crate::hash::Random;
use crate::{Ptr, Steps, Team, Warp, entry};

/// An accessor whose `f32` rows have no state, and become their merged gradient.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Collect<const HEAD: u32, const COUNTERS: u32> {
    /// The gain of the accessor that will apply the gradient.
    pub gain: f32,
}

impl<const HEAD: u32, const COUNTERS: u32> Accessor for Collect<HEAD, COUNTERS> {
    const HEAD: u32 = HEAD;
    const COUNTERS: u32 = COUNTERS;
    const READS_ROWS: bool = false;
    const MAY_IGNORE_GRADIENTS: bool = true;

    #[inline(always)]
    fn state_words(&self, _dim: u32) -> u32 {
        0
    }

    #[inline(always)]
    fn tag_words(&self) -> u32 {
        0
    }

    #[inline(always)]
    fn initial_state(&self, _shape: Shape, _word: u32) -> u32 {
        0
    }

    #[inline(always)]
    fn gain(&self) -> f32 {
        self.gain
    }

    /// There is nothing to do, since every row is overwritten before it is read.
    #[inline(always)]
    unsafe fn initialise<W: Warp>(&self, _: Team<W>, _: &Space, _: Ptr<u8>, _: Random) {}

    /// A gradient that is not finite is written too, so that its shard skips the key.
    #[inline(always)]
    unsafe fn update<W: Warp>(&self, team: Team<W>, update: &Update<'_>, is_finite: bool) -> bool {
        let width = if update.active { update.shape.width() } else { 0 };
        let row = update.values.cast::<f32>();
        // SAFETY: the row has `width` columns, and the team's scratch is padded to whole quads.
        unsafe {
            if let Some(held) = update.held {
                Columns::<8>::first(team, width).share_with_others(row, held.gradient);
            } else if HEAD == 0 {
                for at in Quad::share(team, width) {
                    Numbers::from(row).store(at, update.gradient.at(at.first).load16());
                }
            } else {
                for column in Steps::new(team.lane(), width, team.size()) {
                    row.write(column, update.gradient.read(column));
                }
            }
        }
        !team.any(!is_finite)
    }
}

entry!(route_merge:
    cluster_collect_plain_small [registers: 72] => Apply<Collect<0, 0>, true>,
    cluster_collect_plain [registers: 96] => Apply<Collect<0, 0>, false>,
    cluster_collect_ctr [registers: 80] => Apply<Collect<3, 2>, false>,
);
