//! The slots of a table's index, on the device or in host memory.

use warpstore_kernels::embedding::index::Index;

use crate::device::{Call, Region};
use crate::{Buffer, Result};

const SLOT_BYTES: usize = 16;

/// Kernels find it through the pools' header, which orders its uses.
pub(super) enum IndexMemory {
    Device(Buffer<[u64; 2]>),
    /// Its owner waits for the device before dropping it.
    Host {
        region: Region,
        slots: usize,
    },
}

impl IndexMemory {
    /// So many vacant slots.
    pub fn new(call: &Call, slots: usize, is_on_host: bool) -> Result<Self> {
        let mut memory = if is_on_host {
            let mut region = Region::new(call.device(), usize::MAX).continued_on_host(0);
            region.grow(call.stream(), slots * SLOT_BYTES)?;
            Self::Host { region, slots }
        } else {
            Self::Device(Buffer::uninit(call.stream(), slots)?)
        };
        memory.vacate(call).map(|()| memory)
    }

    /// The call's stream must be free to write the table.
    pub fn vacate(&mut self, call: &Call) -> Result<()> {
        let Index { words, len } = self.view(call)?;
        // SAFETY: each slot has two words.
        unsafe { call.stream().fill(words, 2 * len as usize, 0xff) }
    }

    pub fn view(&mut self, call: &Call) -> Result<Index> {
        let words = match self {
            Self::Device(slots) => slots.span_mut(call)?.ptr().cast(),
            Self::Host { region, .. } => region.ptr(),
        };
        Ok(Index { words, len: self.len() as u64 })
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Device(slots) => slots.len(),
            Self::Host { slots, .. } => *slots,
        }
    }

    /// Its bytes on the device, and on the host.
    pub fn bytes(&self) -> [usize; 2] {
        match self {
            Self::Device(slots) => [slots.len() * SLOT_BYTES, 0],
            Self::Host { region, .. } => [0, region.bytes()],
        }
    }

    /// Frees it after the work that the call's stream has queued.
    pub fn free(self, call: &Call) -> Result<()> {
        if let Self::Host { .. } = self { call.stream().synchronize() } else { Ok(()) }
    }
}
