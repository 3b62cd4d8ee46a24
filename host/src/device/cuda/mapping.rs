//! Memory that is mapped by hand, so that it can grow and shrink without a copy.

use std::sync::Arc;

use cust::sys;

use super::Gpu;
use super::driver::warn_on_drop;
use super::pinned::host_memory;
use super::properties::Properties;
use crate::{Error, Result};

/// How many times its size a mapping reserves in addresses, of which a process has only so many.
const HEADROOM: usize = 8;

/// A range of addresses, of which a prefix is backed by pieces of memory.
///
/// When it outgrows the range, the same pieces are mapped into a larger one.
pub struct Mapping {
    gpu: Arc<Gpu>,
    piece_bytes: usize,
    /// If present, only so many bytes are device memory, and the others are on the host.
    device_bytes: Option<usize>,
    /// The bytes before the first, which put that change at the end of a page.
    skipped: usize,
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
    pub fn new(gpu: &Arc<Gpu>, piece_bytes: usize, device_bytes: Option<usize>) -> Self {
        let (gpu, range, pieces) = (gpu.clone(), None, Vec::new());
        Self { gpu, piece_bytes, device_bytes, skipped: 0, range, pieces }
    }

    pub fn address(&self) -> usize {
        self.range.as_ref().map_or(0, |range| range.start as usize + self.skipped)
    }

    /// The bytes that are backed.
    pub fn bytes(&self) -> usize {
        self.mapped_bytes().saturating_sub(self.skipped)
    }

    fn mapped_bytes(&self) -> usize {
        self.range.as_ref().map_or(0, |range| (range.end - range.start) as usize)
    }

    /// Backs at least `bytes`, and frees the pieces beyond them. Before it unmaps anything it calls
    /// `wait`, which must wait for the work that uses the mapping.
    pub fn resize(&mut self, bytes: usize, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        let (_context, before) = (self.gpu.enter()?, self.bytes());
        if bytes > self.most_bytes() || self.device_bytes.unwrap_or(0) > self.gpu.pool.memory {
            return Err(Error::OutOfMemory { bytes: bytes - before });
        }
        if bytes <= before {
            return wait().and_then(|()| self.trim(bytes));
        }
        let grown = self.grow(bytes, wait);
        // Nothing has used the new pieces, and others may need their memory.
        grown.or_else(|error| self.trim(before).and(Err(error)))
    }

    fn most_bytes(&self) -> usize {
        self.device_bytes.map_or(self.gpu.pool.memory, |near| near.saturating_add(host_memory()))
    }

    fn grow(&mut self, bytes: usize, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        let (pool, near) = (&self.gpu.pool, Properties::of_device(&self.gpu));
        let far = self.device_bytes.map(|_| Properties::of_host(&self.gpu)).transpose()?;
        let page =
            far.iter().try_fold(near.page()?, |page, far| far.page().map(|own| page.max(own)))?;
        let edge = self.device_bytes.map_or(usize::MAX, |bytes| bytes.next_multiple_of(page));
        self.skipped = self.device_bytes.map_or(0, |bytes| edge - bytes);
        let (mut backed, bytes) =
            (self.mapped_bytes(), (self.skipped + bytes).next_multiple_of(page));
        if self.range.as_ref().is_none_or(|range| range.reserved < bytes) {
            let most = self.most_bytes().saturating_add(self.skipped);
            let mut larger =
                AddressRange::reserve((HEADROOM * bytes).min(most).next_multiple_of(page))?;
            self.pieces.iter().try_for_each(|piece| larger.map(piece, pool.location))?;
            if backed > 0 {
                wait()?;
            }
            self.range = Some(larger);
        }
        let range = self.range.as_mut().expect("it has just been reserved");
        while backed < bytes {
            let (properties, end) = match &far {
                Some(far) if backed >= edge => (far, bytes),
                _ => (&near, bytes.min(edge)),
            };
            let (size, mut handle) =
                ((end - backed).min((self.piece_bytes / page).max(1) * page), 0);
            // SAFETY: the pointers outlive the call.
            pool.allocating(size, || unsafe {
                driver!(cuMemCreate(&mut handle, size, properties.as_ptr(), 0))
            })?;
            let piece = Piece { handle, bytes: size };
            range.map(&piece, pool.location)?;
            self.pieces.push(piece);
            backed += size;
        }
        Ok(())
    }

    fn trim(&mut self, bytes: usize) -> Result<()> {
        let kept = if bytes == 0 { 0 } else { self.skipped + bytes };
        while self.pieces.last().is_some_and(|last| self.mapped_bytes() - last.bytes >= kept) {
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
