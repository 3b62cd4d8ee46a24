//! Copies from host slices. Large ones pass through page-locked memory, which several threads fill
//! while the device reads what they have finished.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::yield_now;

use bytemuck::Pod;
use warpstore_kernels::Ptr;

use super::tasks::with_helpers;
use super::upload_area::UploadArea;
use super::{Device, PinnedWords, Stream};
use crate::Result;

/// The largest upload that is left to the driver, which is quicker at small ones.
const PLAIN_BYTES: usize = 64 << 10;
/// The page-locked memory of a device, which bounds how far uploads run ahead of their streams.
const AREA_BYTES: usize = 64 << 20;
/// The most that is claimed at once, so that a long upload fills one part while others are read.
const PART_BYTES: usize = AREA_BYTES / 4;
/// What a thread copies at a time.
const PIECE_BYTES: usize = 128 << 10;
/// What is gathered before a copy is queued, since the bus rests between copies.
const CHUNK_BYTES: usize = 1 << 20;
/// The work that is worth waking a thread for.
const THREAD_BYTES: usize = 256 << 10;
/// Enough threads to outrun the bus.
const MAX_THREADS: usize = 8;

impl Stream {
    /// Copies from the host. `from` may be reused as soon as this returns.
    ///
    /// # Safety
    /// `to` must address `from.len()` elements that this stream may write.
    pub(crate) unsafe fn upload<T: Pod>(&self, from: &[T], to: Ptr<T>) -> Result<()> {
        self.refuse_capture("a copy from the host")?;
        if size_of_val(from) == 0 {
            return Ok(());
        }
        let (mut from, mut to) = (bytemuck::cast_slice::<T, u8>(from), to.cast::<u8>());
        if from.len() > PLAIN_BYTES
            && let Some(area) = self.device().upload_area()
        {
            for part in from.chunks(PART_BYTES) {
                let Some(staged) = area.claim(self.identity(), part.len())? else {
                    break;
                };
                // SAFETY: the claim is as long as the part, and is ours until the mark behind the
                // copies is reached. Our caller vouches for the target.
                let queued = unsafe { self.upload_through(part, staged, to) };
                area.release(staged, self.mark()?);
                queued?;
                (from, to) = (&from[part.len()..], to.at(part.len()));
            }
        }
        // SAFETY: this is the rest of the range that our caller vouches for.
        unsafe { self.upload_plainly(from, to) }
    }

    /// Tells it from other live streams.
    pub(super) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Copies to `staged`, and queues the copies from there to `to`. Only this thread queues them,
    /// since a borrowed stream may be the driver's per-thread one.
    ///
    /// # Safety
    /// Both must address as many bytes as `from`, which has at most `PART_BYTES`. Nothing else may
    /// use `staged` until the copies are done, and this stream must be free to write `to`.
    unsafe fn upload_through(&self, from: &[u8], staged: Ptr<u8>, to: Ptr<u8>) -> Result<()> {
        let is_filled = [const { AtomicBool::new(false) }; PART_BYTES / PIECE_BYTES];
        let next = AtomicUsize::new(0);
        let fill_next = || {
            let number = next.fetch_add(1, Relaxed);
            let Some(piece) = from.chunks(PIECE_BYTES).nth(number) else { return false };
            let place = staged.at(number * PIECE_BYTES).raw();
            // SAFETY: the piece's place lies within `staged`. No other thread has drawn its number,
            // and no copy reads it before the flag is set.
            unsafe { copy_past_caches(piece, place) };
            is_filled[number].store(true, Release);
            true
        };
        let fill_and_send = || {
            let (mut filled, mut sent) = (0, 0);
            while sent < from.len() {
                if !fill_next() {
                    yield_now();
                }
                while filled < from.len() && is_filled[filled / PIECE_BYTES].load(Acquire) {
                    filled = from.len().min(filled + PIECE_BYTES);
                }
                // The first chunks are smaller, so that the bus starts while the helpers wake up.
                if filled == from.len() || filled - sent >= sent.clamp(1, CHUNK_BYTES) {
                    // SAFETY: these bytes are filled and stay so, and lie within both ranges.
                    unsafe { self.copy(staged.at(sent), to.at(sent), filled - sent)? };
                    sent = filled;
                }
            }
            Ok(())
        };
        let threads = match from.len() / THREAD_BYTES {
            0 | 1 => return fill_and_send(),
            worthwhile => worthwhile.min(MAX_THREADS).min(rayon::current_num_threads()),
        };
        with_helpers(threads - 1, &|| while fill_next() {}, fill_and_send)
    }
}

/// Copies to memory that only the device will read. Lines that stayed in the caches of several cores
/// would make its reads several times slower.
///
/// # Safety
/// `to` must address as many bytes as `from`, which nothing else uses meanwhile.
unsafe fn copy_past_caches(mut from: &[u8], mut to: *mut u8) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    if to.addr().is_multiple_of(16) {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};

        let (units, rest) = from.as_chunks::<16>();
        // SAFETY: every x86-64 has these instructions, and each unit lies in both ranges, aligned in
        // the target. The fence orders the stores before all later ones, as other stores are.
        unsafe {
            for unit in units {
                _mm_stream_si128(to.cast(), _mm_loadu_si128(unit.as_ptr().cast()));
                to = to.add(unit.len());
            }
            _mm_sfence();
        }
        from = rest;
    }
    // SAFETY: this is the rest of the range that our caller vouches for.
    unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) }
}

impl Device {
    /// Allocated on first use. A refusal is final, since each attempt may wait for the device.
    pub(super) fn upload_area(&self) -> Option<&UploadArea> {
        let allocate = || {
            let memory = PinnedWords::new(self, AREA_BYTES / size_of::<u64>())
                .inspect_err(|error| tracing::warn!(%error, "uploads get no page-locked memory"))
                .ok()?;
            Some(UploadArea::new(memory.ptr().cast(), AREA_BYTES, memory))
        };
        if self.has_queues() { self.uploads.get_or_init(allocate).as_ref() } else { None }
    }
}
