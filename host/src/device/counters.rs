//! Device words that are zero whenever a call starts to use them.

use warpstore_kernels::memory::Stale;

use super::{Buffer, Call, Span, SpanMut};
use crate::Result;

/// Two halves that calls use in turn. Each call's kernels clear what the one before left in the
/// other half, so a steady state needs no launch for that.
#[derive(Default)]
pub(crate) struct Counters {
    halves: Option<Buffer<u32>>,
    /// The half in use.
    half: usize,
    /// For each half, how many of its first words may not be zero.
    used: [usize; 2],
}

impl Counters {
    /// Makes room for `len` words.
    pub fn reserve(&mut self, call: &Call, len: usize) -> Result<()> {
        if self.half_len() < len.max(1) {
            // A multiple of 32 keeps both halves aligned.
            let half = (len + len / 4).max(1).next_multiple_of(32);
            (self.halves, self.used) = (None, [0; 2]);
            self.halves = Some(Buffer::filled(call.stream(), 2 * half, 0)?);
        }
        Ok(())
    }

    /// Gives `launch` `len` zeros, and the words that a kernel which it queues must clear.
    pub fn start<R>(
        &mut self,
        call: &Call,
        len: usize,
        launch: impl FnOnce(SpanMut<u32>, Stale) -> Result<R>,
    ) -> Result<R> {
        self.reserve(call, len)?;
        let (half_len, half) = (self.half_len(), 1 - self.half);
        let buffer = self.halves.as_mut().expect("there is room");
        // A replay writes the words behind the host's back.
        let is_replayed = buffer.memory.is_captured() || call.stream().is_capturing();
        let mut second = buffer.span_mut(call)?;
        let first = second.take(half_len);
        let (own, mut other) = if half == 0 { (first, second) } else { (second, first) };
        let mut own = own.slice(0..len.max(self.used[half]));
        if is_replayed || self.used[half] > 0 {
            call.fill(own.reborrow(), 0)?;
        }
        (self.half, self.used[half]) = (half, len);
        let result = launch(
            own.slice(0..len),
            Stale { words: other.ptr(), len: self.used[1 - half] as u32 },
        )?;
        self.used[1 - half] = 0;
        Ok(result)
    }

    /// The words of the latest start, for later kernels of this call or another, which may update
    /// them atomically.
    ///
    /// # Panics
    /// If there has been none.
    pub fn current<'s>(&'s self, call: &'s Call) -> Result<Span<'s, u32>> {
        let start = self.half * self.half_len();
        let halves = self.halves.as_ref().expect("the counters have been started");
        Ok(halves.span(call)?.slice(start..start + self.used[self.half]))
    }

    /// The device memory held.
    pub fn bytes(&self) -> usize {
        8 * self.half_len()
    }

    fn half_len(&self) -> usize {
        self.halves.as_ref().map_or(0, |halves| halves.len() / 2)
    }
}
