//! Adds keys.
//!
//! The lane that adds a key also writes its value, which is all that a batch of new, distinct keys
//! needs. A lane that finds its key present makes a [`Condition`] hold instead, under which an
//! [update](super::update) gives every key of the batch its last value.

use super::choose::{Choice, Condition};
use super::values::Values;
use super::{Approach, Keys, MapView};
use crate::{Kernel, Ptr, Warp, entry};

/// How many of a lane's claims found their key present. Counting these, and not the others, spares a batch
/// of new keys any atomic on the length.
#[derive(Clone, Copy, Default)]
pub(super) struct PresentCount(pub u32);

impl PresentCount {
    /// Claims the key, and returns where its value goes if that added it.
    #[inline(always)]
    pub unsafe fn claim(&mut self, map: MapView, key: u64, approach: Approach) -> Ptr<u64> {
        // SAFETY: the map is live, and other lanes only claim or write values.
        let value = unsafe { map.claim(key, approach) };
        self.0 += u32::from(value.is_null());
        value
    }

    /// The sum over the warp. A collective.
    #[inline(always)]
    pub fn sum(self, warp: impl Warp) -> u32 {
        if warp.any(self.0 > 0) { warp.prefix_sum(self.0).1 } else { 0 }
    }

    /// Adds `claims` to the length once for the launch, takes off those whose key was present, and
    /// makes `overwrites` hold if any was. A collective.
    #[inline(always)]
    pub unsafe fn publish(self, warp: impl Warp, map: MapView, overwrites: Condition, claims: u32) {
        let present = self.sum(warp);
        // SAFETY: the length and the condition have a word each, which is used atomically.
        unsafe {
            if warp.is_first() {
                map.len.fetch_add(claims.into());
            }
            if warp.lane() == 0 && present > 0 {
                map.len.fetch_add(u64::from(present).wrapping_neg());
                overwrites.word.store(overwrites.value);
            }
        }
    }
}

/// Adds the keys that the map lacks. It must have room for them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Claim {
    /// The map.
    pub map: MapView,
    /// The batch.
    pub keys: Keys,
    /// Its values.
    pub values: Values,
    /// Has a word, and is made to hold if a key was present.
    pub overwrites: Condition,
    /// Null, or the prefix sums of the flags of [`FlagNew`], with their total.
    pub ranks: Ptr<u32>,
    /// How many positions claim their key: all, or with `ranks` this many of the flagged ones.
    pub claims: u32,
}

impl Kernel for Claim {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let mut present = PresentCount::default();
        // SAFETY: only positions in the batch are read, and a claimed slot belongs to its lane.
        unsafe {
            for tile in warp.tiles(self.keys.len) {
                let (position, mut to) = (tile + warp.lane(), Ptr::NULL);
                if position < self.keys.len && self.admits(position) {
                    self.map.look_ahead::<W>(self.keys, position);
                    to = present.claim(self.map, self.keys.read(position), Approach::ReadFirst);
                }
                self.values.deliver(warp, position, to.cast());
            }
            present.publish(warp, self.map, self.overwrites, self.claims);
        }
    }
}

impl Claim {
    #[inline(always)]
    unsafe fn admits(&self, position: u32) -> bool {
        // SAFETY: there is a rank for each position, and one more.
        self.ranks.is_null()
            || unsafe { self.ranks.read(position) < self.ranks.read(position + 1).min(self.claims) }
    }
}

/// Flags the first position of each key that the map lacks.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FlagNew {
    /// The map.
    pub map: MapView,
    /// The first position of each key.
    pub firsts: Choice,
    /// Gets 0 or 1 for each key.
    pub flags: Ptr<u32>,
}

impl Kernel for FlagNew {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let keys = self.firsts.keys;
        for position in warp.items(keys.len) {
            // SAFETY: the position is in the batch.
            unsafe {
                self.map.look_ahead::<W>(keys, position);
                let absent = self.map.find(keys.read(position)).0.is_null();
                self.flags.write(position, u32::from(absent && self.firsts.is_chosen(position)));
            }
        }
    }
}

entry!(map: map_claim => Claim, map_flag_new => FlagNew);
