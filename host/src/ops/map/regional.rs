//! Decides whether an insert goes [region by region](warpstore_kernels::map::regional), and runs it.

use warpstore_kernels::BlockKernel;
use warpstore_kernels::map::insert::Claim;
use warpstore_kernels::map::regional::{ClaimGroups, FinishGroups, Group, Groups, Pair};
use warpstore_kernels::map::values::Values;
use warpstore_kernels::map::{BUCKET, Keys};

use super::shape::Shape;
use crate::device::{Call, Device, SpanMut};
use crate::error::Result;

/// A few regions, and the pairs that stream past them, fit in a GPU's L2 cache.
const REGION_BYTES: usize = 8 << 20;
/// The lock-step device takes the same path with tables that it can fill.
const LOCKSTEP_REGION_BYTES: usize = 4 << 10;

/// How a batch is grouped.
#[derive(Clone, Copy)]
pub struct RegionPlan {
    regions: u32,
    room: u32,
}

impl RegionPlan {
    /// A plan if grouping pays: the table is larger than the cache, its regions are not, and the
    /// batch reaches a good part of its cache lines.
    pub fn new(device: &Device, shape: Shape, keys: Keys, values: Values) -> Option<Self> {
        let region_bytes = if device.is_cuda() { REGION_BYTES } else { LOCKSTEP_REGION_BYTES };
        let (regions, most) = (shape.bytes() / region_bytes, Group::THREADS as usize);
        let pays = device.has_blocks()
            && values.transfer.is_one_word()
            && (8..=2 * most).contains(&regions)
            && keys.len as usize >= shape.slots() / 16;
        pays.then(|| {
            let regions = regions.min(most) as u32;
            // Distinct keys fill a group to within a few standard deviations of the mean.
            let mean = keys.len / regions;
            Self { regions, room: (mean + 4 * mean.isqrt() + 1).next_multiple_of(32) }
        })
    }

    /// The 32-bit words of scratch that it needs.
    pub fn words(self) -> usize {
        self.regions as usize * (4 * self.room as usize + 1) + Groups::COUNT_WORDS as usize
    }

    /// Does the work of a [`Claim`] that has no ranks.
    ///
    /// # Safety
    /// Launching `claim` on the call's stream must be sound, and the plan must have been made for
    /// that stream's device and for the claim's map, keys and values.
    ///
    /// # Panics
    /// Unless `scratch` has [`words`](RegionPlan::words) words and is aligned to 16 bytes.
    pub unsafe fn claim(self, call: &Call, claim: Claim, mut scratch: SpanMut<u32>) -> Result<()> {
        let (Self { regions, room }, Claim { map, keys, values, overwrites, .. }) = (self, claim);
        let all = regions as usize * room as usize;
        let pairs = scratch.take(4 * all).cast::<Pair>().ptr();
        assert!(pairs.address().is_multiple_of(16));
        let mut zeros = scratch.take((regions + Groups::COUNT_WORDS) as usize);
        call.fill(zeros.reborrow(), 0)?;
        let (sizes, counts) = (zeros.take(regions as usize).ptr(), zeros.ptr());
        let groups = Groups { map, pairs, sizes, counts, regions, room };
        let group = Group { groups, keys, values: values.data.cast(), start: values.start };
        let region_slots = map.slots.len.div_ceil(regions.into());
        // Fetching whole regions pays only if the batch touches most of their buckets.
        let is_dense = u64::from(keys.len) >= map.slots.len / BUCKET;
        let step = if is_dense { region_slots.div_ceil(room.into()) as u32 } else { 0 };
        let (stream, finish) =
            (call.stream(), FinishGroups { groups, overwrites, claims: keys.len });
        // SAFETY: our caller vouches for the map, its room, the keys and the values. `new` has seen
        // that the device has blocks and that a value is one word, and has bounded the regions. The
        // groups are parts of a span, with their sizes and counts zeroed above.
        unsafe {
            stream.launch_blocks(group, keys.len.div_ceil(Group::TILE))?;
            stream.launch(ClaimGroups { groups, region_slots, step }, all)?;
            stream.launch(finish, FinishGroups::THREADS)
        }
    }
}
