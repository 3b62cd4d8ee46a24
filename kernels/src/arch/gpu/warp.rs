//! Collectives over all 32 lanes.
//!
//! They are LLVM's own and not inline PTX, because only then does it know that it must not copy them
//! into the branches of a condition on which lanes differ.

use core::arch::asm;

const ALL: u32 = u32::MAX;
const LAST_LANE: u32 = 31;

unsafe extern "unadjusted" {
    #[link_name = "llvm.nvvm.vote.ballot.sync"]
    safe fn vote_ballot(lanes: u32, vote: bool) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    safe fn shuffle_index(lanes: u32, value: u32, from: u32, last: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.bfly.i32"]
    safe fn shuffle_butterfly(lanes: u32, value: u32, distance: u32, last: u32) -> u32;
    #[link_name = "llvm.nvvm.bar.warp.sync"]
    safe fn warp_sync(lanes: u32);
}

#[inline(always)]
pub fn ballot(vote: bool) -> u32 {
    vote_ballot(ALL, vote)
}

#[inline(always)]
pub fn shuffle(value: u32, from: u32) -> u32 {
    shuffle_index(ALL, value, from, LAST_LANE)
}

#[inline(always)]
pub fn exchange(value: u32, distance: u32) -> u32 {
    shuffle_butterfly(ALL, value, distance, LAST_LANE)
}

#[inline(always)]
pub fn sync() {
    warp_sync(ALL);
}

/// The lanes whose `value` is zero if and only if this lane's is.
#[inline(always)]
pub fn agree(value: u32) -> u32 {
    let lanes;
    // SAFETY: touches registers only.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.ne.u32 p, {value}, 0; vote.sync.ballot.b32 {lanes}, p, -1; @!p not.b32 {lanes}, {lanes}; }}",
            value = in(reg32) value,
            lanes = out(reg32) lanes,
            options(nomem, nostack),
        );
    }
    lanes
}
