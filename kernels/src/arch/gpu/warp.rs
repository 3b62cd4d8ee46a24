//! Collectives over all 32 lanes.

use core::arch::asm;

#[inline(always)]
pub fn ballot(vote: bool) -> u32 {
    let ballot;
    // SAFETY: touches registers only.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.ne.u32 p, {vote}, 0; vote.sync.ballot.b32 {ballot}, p, -1; }}",
            vote = in(reg32) u32::from(vote),
            ballot = out(reg32) ballot,
            options(nomem, nostack),
        );
    }
    ballot
}

#[inline(always)]
pub fn shuffle(value: u32, from: u32) -> u32 {
    let got;
    // SAFETY: touches registers only.
    unsafe {
        asm!(
            "shfl.sync.idx.b32 {}, {}, {}, 31, -1;",
            out(reg32) got, in(reg32) value, in(reg32) from,
            options(nomem, nostack),
        );
    }
    got
}

#[inline(always)]
pub fn sync() {
    // SAFETY: only waits.
    unsafe { asm!("bar.warp.sync -1;", options(nostack)) }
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
