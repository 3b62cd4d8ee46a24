//! Lookups.

use super::values::Transfer;
use super::{Keys, MapView};
use crate::{Kernel, Ptr, Warp, entry};

/// Looks up keys whose values are 8 aligned bytes, and so arrive with the probe.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct GetWords {
    /// The map.
    pub map: MapView,
    /// The batch.
    pub keys: Keys,
    /// A value for each key, left as it is on a miss.
    pub values: Ptr<u64>,
    /// Null, or a flag for each key.
    pub found: Ptr<u8>,
}

impl Kernel for GetWords {
    const WAVES: u32 = 64;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for position in warp.items(self.keys.len) {
            // SAFETY: the position is in the batch.
            unsafe {
                self.map.look_ahead::<W>(self.keys, position);
                let (value, word) = self.map.find(self.keys.read(position));
                if !value.is_null() {
                    self.values.write(position, word);
                }
                if !self.found.is_null() {
                    self.found.write(position, u8::from(!value.is_null()));
                }
            }
        }
    }
}

/// Looks up keys and copies their values, or the pool rows that their values number.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Get {
    /// The map.
    pub map: MapView,
    /// The batch.
    pub keys: Keys,
    /// Null, or rows that cover every value in the map.
    pub pool: Ptr<u8>,
    /// A value or row for each key, left as it is on a miss.
    pub values: Ptr<u8>,
    /// The copy of one of them.
    pub transfer: Transfer,
    /// A flag for each key.
    pub found: Ptr<u8>,
}

impl Kernel for Get {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for tile in warp.tiles(self.keys.len) {
            let (position, mut from) = (tile + warp.lane(), Ptr::NULL);
            // SAFETY: only positions in the batch are read, or get a source to copy from.
            unsafe {
                if position < self.keys.len {
                    self.map.look_ahead::<W>(self.keys, position);
                    let (value, word) = self.map.find(self.keys.read(position));
                    self.found.write(position, u8::from(!value.is_null()));
                    from = match value.is_null() || self.pool.is_null() {
                        true => value.cast(),
                        false => self.transfer.nth(self.pool, word),
                    };
                }
                self.transfer.copy(warp, from, self.transfer.nth(self.values, position));
            }
        }
    }
}

entry!(map: map_get_words => GetWords, map_get => Get);
