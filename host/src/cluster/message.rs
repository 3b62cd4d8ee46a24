//! What callers send to shards, and what comes back.
//!
//! A message is a few arrays. At a caller each is cut into one part for each shard, and at a shard
//! into one part for each caller.

use bytemuck::Pod;

use crate::Stream;
use crate::device::{Span, SpanMut};

/// What a collective call is about. The ranks make their tables and graphs together, and so give each
/// the same number.
#[derive(Clone, Copy)]
pub struct Subject(pub(super) u64);

impl Subject {
    pub const CLUSTER: Self = Self(0);
}

/// One caller's side of an exchange. All callers have the same kinds of array.
pub(super) struct Request<'a> {
    pub stream: &'a Stream,
    /// Which of this process's callers it is.
    pub caller: usize,
    /// What each shard needs to know on the host.
    pub notes: Vec<Vec<u64>>,
    /// Arrays that the shards read.
    pub inputs: Vec<Payload<Span<'a, u8>>>,
    /// Arrays that the shards write.
    pub outputs: Vec<Payload<SpanMut<'a, u8>>>,
}

/// One shard's side of an exchange.
pub(super) struct Received<'a> {
    /// The shard's stream.
    pub stream: &'a Stream,
    /// The note of each caller, in their order.
    pub notes: Vec<Vec<u64>>,
    pub inputs: Vec<Payload<Span<'a, u8>>>,
    pub outputs: Vec<Payload<SpanMut<'a, u8>>>,
}

/// An array that is cut into parts.
pub(super) struct Payload<Bytes> {
    /// All parts, one after another.
    bytes: Bytes,
    /// The bytes of each.
    sizes: Vec<usize>,
}

impl<Bytes> Payload<Bytes> {
    /// The bytes of each part.
    pub fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    fn range(&self, part: usize) -> std::ops::Range<usize> {
        let start = self.sizes[..part].iter().sum();
        start..start + self.sizes[part]
    }
}

impl<'a> Payload<Span<'a, u8>> {
    /// The start of `array`, in parts of these lengths.
    ///
    /// # Panics
    /// If it is too short for them.
    pub fn input<T: Pod>(array: Span<'a, T>, lengths: impl IntoIterator<Item = usize>) -> Self {
        let sizes = sizes_of::<T>(lengths);
        Self { bytes: array.cast().slice(0..sizes.iter().sum()), sizes }
    }

    pub fn all<T: Pod>(&self) -> Span<'a, T> {
        self.bytes.cast()
    }

    pub fn part<T: Pod>(&self, part: usize) -> Span<'a, T> {
        self.bytes.slice(self.range(part)).cast()
    }
}

impl<'a> Payload<SpanMut<'a, u8>> {
    /// As [`input`](Payload::input).
    pub fn output<T: Pod>(array: SpanMut<'a, T>, lengths: impl IntoIterator<Item = usize>) -> Self {
        let sizes = sizes_of::<T>(lengths);
        Self { bytes: array.cast().slice(0..sizes.iter().sum()), sizes }
    }

    pub fn into_all<T: Pod>(self) -> SpanMut<'a, T> {
        self.bytes.cast()
    }

    pub fn all_mut<T: Pod>(&mut self) -> SpanMut<'_, T> {
        self.bytes.reborrow().cast()
    }

    pub fn part_mut<T: Pod>(&mut self, part: usize) -> SpanMut<'_, T> {
        let range = self.range(part);
        self.bytes.reborrow().slice(range).cast()
    }
}

fn sizes_of<T>(lengths: impl IntoIterator<Item = usize>) -> Vec<usize> {
    lengths.into_iter().map(|len| len * size_of::<T>()).collect()
}
