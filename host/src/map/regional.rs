//! Decides whether an insert goes [region by region](warpstore_kernels::map::regional), and runs it.

use warpstore_kernels::BlockKernel;
use warpstore_kernels::Ptr;
use warpstore_kernels::map::regional::{ClaimGroups, Group, Groups, Settle};
use warpstore_kernels::map::update::Gate;
use warpstore_kernels::map::values::{Operation, Values};
use warpstore_kernels::map::{BUCKET, Keys, Table};

use super::storage::Shape;
use crate::{Device, Result, Stream};

/// A few regions, and the pairs that stream past them, fit in a GPU's L2 cache.
const REGION_BYTES: usize = 8 << 20;
/// The lock-step device takes the same path with tables that it can fill.
const LOCKSTEP_REGION_BYTES: usize = 4 << 10;

/// How a batch is grouped.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    regions: u32,
    room: u32,
}

impl Plan {
    /// A plan if grouping pays: the table is larger than the cache, its regions are not, and the
    /// batch reaches a good part of its cache lines.
    pub fn new(device: &Device, shape: Shape, keys: Keys, values: Values) -> Option<Self> {
        let region_bytes = if device.is_cuda() { REGION_BYTES } else { LOCKSTEP_REGION_BYTES };
        let (regions, most) = (shape.bytes() / region_bytes, Group::THREADS as usize);
        let pays = device.has_blocks()
            && (values.transfer.bytes, values.transfer.operation) == (8, Operation::Copy8)
            && (8..=2 * most).contains(&regions)
            && keys.len as usize >= shape.slots / 16;
        pays.then(|| {
            let regions = regions.min(most) as u32;
            // Distinct keys fill a group to within a few standard deviations of the mean.
            let mean = keys.len / regions;
            Self { regions, room: (mean + 4 * mean.isqrt() + 1).next_multiple_of(32) }
        })
    }

    /// The 32-bit words of scratch that it needs.
    pub fn words(self) -> usize {
        self.regions as usize * (4 * self.room as usize + 1) + Groups::MET_WORDS as usize
    }

    /// Does the work of a [`Claim`](warpstore_kernels::map::insert::Claim) without a quota.
    ///
    /// # Safety
    /// That kernel's contract must hold for the arguments that the plan was made for, and
    /// `scratch` must address [`words`](Plan::words) words, aligned to 16 bytes.
    pub unsafe fn claim(
        self,
        stream: &Stream,
        (table, gate): (Table, Gate),
        (keys, values): (Keys, Values),
        scratch: Ptr<u32>,
    ) -> Result<()> {
        let Self { regions, room } = self;
        let all = regions as usize * room as usize;
        let (pairs, sizes) = (scratch.cast(), scratch.at(4 * all));
        let groups = Groups { table, pairs, sizes, met: sizes.at(regions), regions, room };
        let group = Group { groups, keys, values: values.data.cast(), start: values.start };
        let region_slots = table.slots.len.div_ceil(regions.into());
        // Fetching whole regions pays only if the batch touches most of their buckets.
        let is_dense = u64::from(keys.len) >= table.slots.len / BUCKET;
        let step = if is_dense { region_slots.div_ceil(room.into()) as u32 } else { 0 };
        // SAFETY: the caller's contract.
        unsafe {
            stream.fill(sizes, (regions + Groups::MET_WORDS) as usize, 0)?;
            stream.launch_blocks(group, keys.len.div_ceil(Group::TILE))?;
            stream.launch(ClaimGroups { groups, region_slots, step }, all)?;
            stream.launch(Settle { groups, gate, claims: keys.len }, Settle::THREADS)
        }
    }
}
