//! Collecting the keys of a pass.

use std::collections::BTreeMap;

use rayon::prelude::*;

use crate::embedding::config::{TableConfig, row_cost};
use crate::error::ensure_len;
use crate::ops::unique::{DistinctKeys, DistinctSlice};
use crate::{Error, Result};

/// The distinct keys of some batches, no more than fit the device.
///
/// [`HostTier::pass_keys`](super::HostTier::pass_keys) makes one. It borrows nothing, so another
/// thread can fill it while a pass trains.
#[derive(Clone)]
pub struct PassKeys {
    spaces: Vec<SpaceKeys>,
    slots: usize,
    device_memory: usize,
}

#[derive(Clone)]
struct SpaceKeys {
    /// Without the padding key.
    keys: DistinctKeys,
    /// The slots that use the space.
    slots: Vec<usize>,
    padding: Option<u64>,
    /// Spaces with the same dim and words of state share a pool.
    pool: (u32, u32),
    /// What a key counts against the device memory.
    cost: usize,
}

impl SpaceKeys {
    fn len(&self) -> usize {
        self.keys.as_slice().len()
    }
}

impl PassKeys {
    pub(super) fn new(config: &TableConfig, device_memory: usize) -> Self {
        let describe = |space| SpaceKeys {
            keys: DistinctKeys::default(),
            slots: Vec::new(),
            padding: config.padding_key(space),
            pool: (config.shape(space).dim, config.shape(space).state_words),
            cost: row_cost(config.shape(space)),
        };
        let mut spaces: Vec<_> = (0..config.spaces.len()).map(describe).collect();
        for (slot, &space) in config.slots.iter().enumerate() {
            spaces[space].slots.push(slot);
        }
        Self { spaces, slots: config.slots.len(), device_memory }
    }

    /// Adds a batch, in which slot `s` has `lengths[s]` keys. If the pass would then not fit the
    /// device, adds nothing and returns false.
    pub fn add(&mut self, keys: &[u64], lengths: &[usize]) -> Result<bool> {
        let before: Vec<usize> = self.spaces.iter().map(SpaceKeys::len).collect();
        self.add_unbounded(keys, lengths)?;
        if self.bytes() <= self.device_memory {
            return Ok(true);
        }
        for (space, len) in self.spaces.iter_mut().zip(before) {
            space.keys.truncate(len);
        }
        Ok(false)
    }

    /// The number of distinct keys.
    pub fn len(&self) -> usize {
        self.spaces.iter().map(SpaceKeys::len).sum()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device memory that their rows and index take.
    pub fn bytes(&self) -> usize {
        self.spaces.iter().map(|space| space.len() * space.cost).sum()
    }

    pub(super) fn add_unbounded(&mut self, keys: &[u64], lengths: &[usize]) -> Result<()> {
        ensure_len("the list of slot lengths", lengths.len(), self.slots)?;
        let total = lengths.iter().copied().fold(0, usize::saturating_add);
        ensure_len("the list of keys", keys.len(), total)?;
        let mut rest = keys;
        let slots: Vec<_> = lengths.iter().filter_map(|&len| rest.split_off(..len)).collect();
        self.spaces.par_iter_mut().for_each(
            |SpaceKeys { keys, slots: own, padding, cost, .. }| {
                // A large batch would otherwise make the set grow many times.
                let len: usize = own.iter().map(|&slot| slots[slot].len()).sum();
                keys.reserve(len.min(self.device_memory / *cost));
                let given = own.iter().flat_map(|&slot| slots[slot]).copied();
                keys.extend(given.filter(|&key| Some(key) != *padding));
            },
        );
        Ok(())
    }

    /// Cuts the keys into as few passes as fit, at least one. Each has a slice for each key space,
    /// and no more keys of any pool than the first.
    pub(super) fn split(&self) -> Result<Vec<Vec<DistinctSlice<'_>>>> {
        let mut by_pool = BTreeMap::<_, (usize, usize)>::new();
        for space in &self.spaces {
            by_pool.entry(space.pool).or_insert((0, space.cost)).0 += space.len();
        }
        let bytes =
            |passes: usize| by_pool.values().map(|(len, cost)| len.div_ceil(passes) * cost).sum();
        let limit = self.device_memory;
        let Some(passes) = (1..=self.len().max(1)).find(|&passes| limit >= bytes(passes)) else {
            return Err(Error::MemoryLimit { needed: bytes(self.len()), limit });
        };
        let mut rests: Vec<_> = self.spaces.iter().map(|space| space.keys.as_slice()).collect();
        let pass = |_| {
            let mut room = BTreeMap::from_iter(
                by_pool.iter().map(|(pool, (len, _))| (pool, len.div_ceil(passes))),
            );
            let lists = self.spaces.iter().zip(&mut rests).map(|(space, rest)| {
                let room = room.entry(&space.pool).or_default();
                let keys = rest.take(*room);
                *room -= keys.len();
                keys
            });
            lists.collect()
        };
        Ok((0..passes).map(pass).collect())
    }

    /// A slice for each key space, unless the keys do not suit a table with these settings.
    pub(super) fn lists_for(&self, config: &TableConfig) -> Result<Vec<DistinctSlice<'_>>> {
        ensure_len("the list of key spaces", self.spaces.len(), config.spaces.len())?;
        if self
            .spaces
            .iter()
            .enumerate()
            .any(|(space, own)| own.padding != config.padding_key(space))
        {
            return Err(Error::invalid("pass keys", "they were collected for another table"));
        }
        Ok(self.spaces.iter().map(|space| space.keys.as_slice()).collect())
    }
}

impl std::fmt::Debug for PassKeys {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "PassKeys({} keys)", self.len())
    }
}
