//! Device memory that is mapped by hand, so that it can grow and shrink without a copy.

use std::mem::MaybeUninit;
use std::sync::Arc;

use cust::sys;

use super::Gpu;
use super::driver::warn_on_drop;
use crate::{Error, Result};

/// How many times its size a mapping reserves in addresses, of which a process has only so many.
const HEADROOM: usize = 8;

/// A range of addresses, of which a prefix is backed by pieces of memory.
///
/// When it outgrows the range, the same pieces are mapped into a larger one.
pub struct Mapping {
    gpu: Arc<Gpu>,
    piece_bytes: usize,
    range: Option<AddressRange>,
    pieces: Vec<Piece>,
}

/// Physical memory, which is freed once it is dropped and mapped nowhere.
struct Piece {
    handle: sys::CUmemGenericAllocationHandle,
    bytes: usize,
}

/// Reserved addresses. Its owner waits for the work that uses them before unmapping any.
struct AddressRange {
    start: u64,
    reserved: usize,
    /// The size of each piece that is mapped, from the start on.
    mapped: Vec<usize>,
    end: u64,
}

impl Mapping {
    pub fn new(gpu: &Arc<Gpu>, piece_bytes: usize) -> Self {
        Self { gpu: gpu.clone(), piece_bytes, range: None, pieces: Vec::new() }
    }

    pub fn address(&self) -> usize {
        self.range.as_ref().map_or(0, |range| range.start as usize)
    }

    /// The bytes that are backed.
    pub fn bytes(&self) -> usize {
        self.range.as_ref().map_or(0, |range| (range.end - range.start) as usize)
    }

    /// Backs at least `bytes`, and frees the pieces beyond them. Before it unmaps anything it calls
    /// `wait`, which must wait for the work that uses the mapping.
    pub fn resize(&mut self, bytes: usize, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        let (_context, before) = (self.gpu.enter()?, self.bytes());
        if bytes > self.gpu.pool.memory {
            return Err(Error::OutOfMemory { bytes: bytes - before });
        }
        if bytes <= before {
            return wait().and_then(|()| self.trim(bytes));
        }
        let grown = self.grow(bytes, wait);
        // Nothing has used the new pieces, and others may need their memory.
        grown.or_else(|error| self.trim(before).and(Err(error)))
    }

    fn grow(&mut self, bytes: usize, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        let (pool, mut page) = (&self.gpu.pool, 0);
        let properties = sys::CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: pool.location,
            // SAFETY: zero is a valid value of every property.
            ..unsafe { MaybeUninit::zeroed().assume_init() }
        };
        let recommended =
            sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_RECOMMENDED;
        // SAFETY: the pointers outlive the call.
        unsafe { driver!(cuMemGetAllocationGranularity(&mut page, &properties, recommended))? };
        let (mut backed, bytes) = (self.bytes(), bytes.next_multiple_of(page));
        if self.range.as_ref().is_none_or(|range| range.reserved < bytes) {
            let reserved = (HEADROOM * bytes).min(pool.memory.next_multiple_of(page));
            let mut larger = AddressRange::reserve(reserved)?;
            self.pieces.iter().try_for_each(|piece| larger.map(piece, pool.location))?;
            if backed > 0 {
                wait()?;
            }
            self.range = Some(larger);
        }
        let range = self.range.as_mut().expect("it has just been reserved");
        while backed < bytes {
            let (size, mut handle) =
                ((bytes - backed).min((self.piece_bytes / page).max(1) * page), 0);
            // SAFETY: the pointers outlive the call.
            pool.allocating(size, || unsafe {
                driver!(cuMemCreate(&mut handle, size, &properties, 0))
            })?;
            let piece = Piece { handle, bytes: size };
            range.map(&piece, pool.location)?;
            self.pieces.push(piece);
            backed += size;
        }
        Ok(())
    }

    fn trim(&mut self, bytes: usize) -> Result<()> {
        while self.pieces.last().is_some_and(|last| self.bytes() - last.bytes >= bytes) {
            self.range.as_mut().map_or(Ok(()), AddressRange::unmap_last)?;
            self.pieces.pop();
        }
        Ok(())
    }
}

impl AddressRange {
    fn reserve(reserved: usize) -> Result<Self> {
        let mut start = 0;
        // SAFETY: the pointer outlives the call.
        unsafe { driver!(cuMemAddressReserve(&mut start, reserved, 0, 0, 0))? };
        Ok(Self { start, reserved, mapped: Vec::new(), end: start })
    }

    /// Maps a piece after the others.
    fn map(&mut self, piece: &Piece, location: sys::CUmemLocation) -> Result<()> {
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let (start, access) = (self.end, sys::CUmemAccessDesc { location, flags });
        // SAFETY: the piece is live, and the driver refuses addresses beyond the reserved ones.
        unsafe { driver!(cuMemMap(start, piece.bytes, 0, piece.handle, 0))? };
        self.mapped.push(piece.bytes);
        self.end += piece.bytes as u64;
        // SAFETY: the addresses have just been mapped, and the pointer outlives the call.
        let opened = unsafe { driver!(cuMemSetAccess(start, piece.bytes, &access, 1)) };
        opened.or_else(|error| self.unmap_last().and(Err(error)))
    }

    fn unmap_last(&mut self) -> Result<()> {
        let bytes = self.mapped.pop().expect("a piece is mapped");
        self.end -= bytes as u64;
        // SAFETY: `map` mapped exactly these addresses, and the owner has waited for their uses.
        unsafe { driver!(cuMemUnmap(self.end, bytes)) }
    }
}

impl Drop for AddressRange {
    fn drop(&mut self) {
        warn_on_drop(|| {
            (0..self.mapped.len()).try_for_each(|_| self.unmap_last())?;
            // SAFETY: `reserve` reserved exactly these addresses, and none is mapped.
            unsafe { driver!(cuMemAddressFree(self.start, self.reserved)) }
        });
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the driver keeps the memory while it is mapped.
        warn_on_drop(|| unsafe { driver!(cuMemRelease(self.handle)) });
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let _context = self.gpu.enter();
        (self.range, self.pieces) = (None, Vec::new());
    }
}
