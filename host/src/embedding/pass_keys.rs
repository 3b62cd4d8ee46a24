//! Collecting the keys of a pass.

use foldhash::HashSet;
use rayon::prelude::*;

use crate::Result;
use crate::error::ensure_len;

/// The distinct keys of some batches, no more than fit the device.
///
/// [`HostTier::pass_keys`](super::HostTier::pass_keys) makes one. It borrows nothing, so another
/// thread can fill it while a pass trains.
#[derive(Clone)]
pub struct PassKeys {
    pub(super) spaces: Vec<SpaceKeys>,
    pub(super) slots: usize,
    pub(super) device_memory: usize,
}

#[derive(Clone, Default)]
pub(super) struct SpaceKeys {
    /// Distinct, without the padding key.
    pub keys: Vec<u64>,
    pub seen: HashSet<u64>,
    /// The slots that use the space.
    pub slots: Vec<usize>,
    pub padding: Option<u64>,
    /// What a key counts against the device memory.
    pub cost: usize,
}

impl PassKeys {
    /// Adds a batch, in which slot `s` has `lengths[s]` keys. If the pass would then not fit the
    /// device, adds nothing and returns false.
    pub fn add(&mut self, keys: &[u64], lengths: &[usize]) -> Result<bool> {
        let before: Vec<usize> = self.spaces.iter().map(|space| space.keys.len()).collect();
        self.add_unbounded(keys, lengths)?;
        if self.bytes() <= self.device_memory {
            return Ok(true);
        }
        for (space, len) in self.spaces.iter_mut().zip(before) {
            space.keys.drain(len..).for_each(|key| _ = space.seen.remove(&key));
        }
        Ok(false)
    }

    /// The number of distinct keys.
    pub fn len(&self) -> usize {
        self.spaces.iter().map(|space| space.keys.len()).sum()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device memory that their rows and index take.
    pub fn bytes(&self) -> usize {
        self.spaces.iter().map(|space| space.keys.len() * space.cost).sum()
    }

    pub(super) fn add_unbounded(&mut self, keys: &[u64], lengths: &[usize]) -> Result<()> {
        ensure_len("the list of slot lengths", lengths.len(), self.slots)?;
        let total = lengths.iter().copied().fold(0, usize::saturating_add);
        ensure_len("the list of keys", keys.len(), total)?;
        let mut rest = keys;
        let slots: Vec<_> = lengths.iter().filter_map(|&len| rest.split_off(..len)).collect();
        self.spaces.par_iter_mut().for_each(
            |SpaceKeys { keys, seen, slots: own, padding, .. }| {
                let given = own.iter().flat_map(|&slot| slots[slot]);
                keys.extend(given.filter(|&&key| Some(key) != *padding && seen.insert(key)));
            },
        );
        Ok(())
    }

    /// Cuts the keys into passes that fit, at least one. Each has a slice for each key space.
    pub(super) fn split(&self) -> Vec<Vec<&[u64]>> {
        let empty = vec![&[][..]; self.spaces.len()];
        let (mut passes, mut pass, mut room) = (Vec::new(), empty.clone(), self.device_memory);
        for (index, space) in self.spaces.iter().enumerate() {
            let mut rest = &space.keys[..];
            loop {
                (pass[index], rest) = rest.split_at(rest.len().min(room / space.cost));
                room -= pass[index].len() * space.cost;
                if rest.is_empty() {
                    break;
                }
                passes.push(std::mem::replace(&mut pass, empty.clone()));
                room = self.device_memory;
            }
        }
        passes.push(pass);
        passes
    }

    /// A slice for each key space.
    pub(super) fn lists(&self) -> Vec<&[u64]> {
        self.spaces.iter().map(|space| &space.keys[..]).collect()
    }
}

impl std::fmt::Debug for PassKeys {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "PassKeys({} keys)", self.len())
    }
}
