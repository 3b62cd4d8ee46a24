//! The cache of a table whose rows are in host memory: its size, and when it is refilled.

use warpstore_kernels::embedding::ways::WAYS;

use crate::device::{Call, Span};
use crate::embedding::batch::BatchPool;
use crate::embedding::config::TableConfig;
use crate::ops::rows::{
    Batch, Intent, KeyedRows, MAX_WAYS, Pools, Refiller, SET_BYTES, SlotMode, row_bytes,
};
use crate::{Error, Result, Stream};

/// The largest cache on the CPU, where it gains nothing and its pages would only have to be touched.
const CPU_BYTES: usize = 16 << 20;

pub struct Cache {
    refiller: Refiller,
    /// Where rows move beside a step.
    aside: Stream,
    /// The keys of the latest prefetch.
    coming: Batch,
    /// Whether the rows last moved for a pull. A shard does not see that pull's handle.
    follows_pull: bool,
}

impl Cache {
    /// None unless the table is cached.
    pub fn new(call: &Call, config: &TableConfig) -> Result<Option<Self>> {
        let Some(_) = config.device_memory else { return Ok(None) };
        let aside = call.device().urgent_stream()?;
        Ok(Some(Self {
            refiller: Refiller::default(),
            aside,
            coming: Batch::default(),
            follows_pull: false,
        }))
    }

    /// Brings in the rows of a batch, whose keys are `given` unless it has kept some.
    pub fn refill(
        &mut self,
        call: &Call,
        rows: &mut KeyedRows,
        batch: (&Batch, Option<Span<u64>>),
    ) -> Result<()> {
        self.follows_pull = true;
        self.refiller.refill(call, rows, batch)
    }

    /// Starts that for keys in slots that are given as (key space, length). The call's stream only
    /// copies the keys, so that the caller may overwrite them next.
    pub fn prefetch(
        &mut self,
        call: &Call,
        (rows, batches): (&mut KeyedRows, &BatchPool),
        (slots, keys): (impl Iterator<Item = (usize, usize)>, Span<u64>),
    ) -> Result<()> {
        self.coming.lay_out(rows.pools().widths(), slots, SlotMode::Positions, Intent::Read)?;
        self.coming.send(call)?;
        self.coming.keep_keys(call, [keys].into_iter())?;
        let keeps_pull = std::mem::take(&mut self.follows_pull)
            || batches.with_pending(|all| all.iter().any(|own| own.is_current(rows.pools())));
        self.refiller.prefetch((call, &Call::new(&self.aside)), rows, &self.coming, keeps_pull)
    }

    pub fn scratch_bytes(&self) -> usize {
        self.refiller.bytes() + self.coming.bytes()
    }
}

/// Puts new pools in host memory if the settings say so. Each slot gets as many rows on the device.
pub fn place_rows(call: &Call, pools: &mut Pools, config: &TableConfig) -> Result<()> {
    let Some(limit) = config.device_memory else { return Ok(()) };
    let slots = pools.by_pool(config.slots.iter().map(|&space| (space, 1)));
    let set_bytes =
        |pool| SET_BYTES + WAYS as usize * row_bytes(pools.shape(pool)).iter().sum::<usize>();
    let needed: usize = slots.iter().enumerate().map(|(pool, slots)| slots * set_bytes(pool)).sum();
    // Only the table of waiting keys has a size of 0, and so no cache.
    if (1..needed).contains(&limit) {
        return Err(Error::MemoryLimit { needed, limit });
    }
    let used = if call.device().has_queues() { limit } else { limit.min(CPU_BYTES.max(needed)) };
    let sets = |&slots: &usize| (used / needed * slots).min(MAX_WAYS / WAYS as usize);
    pools.keep_on_host(call, &Vec::from_iter(slots.iter().map(sets)))
}
