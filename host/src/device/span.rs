//! Slices of device memory.
//!
//! A span comes from a [`Call`](super::Call), whose stream has been ordered after the earlier uses
//! of that memory, and is used on that stream only. Its memory may be freed as soon as the borrow
//! ends, because freeing follows the work that was queued.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;
use warpstore_kernels::Ptr;

/// The device's `&[T]`.
pub struct Span<'a, T> {
    start: Ptr<T>,
    len: usize,
    borrow: PhantomData<&'a [T]>,
}

/// The device's `&mut [T]`.
pub struct SpanMut<'a, T>(Span<'a, T>, PhantomData<&'a mut [T]>);

impl<T> Clone for Span<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> Copy for Span<'_, T> {}

impl<T> Default for Span<'_, T> {
    fn default() -> Self {
        Self { start: Ptr::NULL, len: 0, borrow: PhantomData }
    }
}

impl<T> Default for SpanMut<'_, T> {
    fn default() -> Self {
        Self(Span::default(), PhantomData)
    }
}

impl<'a, T: Pod> Span<'a, T> {
    /// # Safety
    /// `start` must address `len` aligned elements, which work on the call's stream may read and
    /// which no other stream writes, for all work that is queued within `'a`.
    pub unsafe fn new(start: Ptr<T>, len: usize) -> Self {
        Self { start, len, borrow: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address, for a kernel that reads.
    pub fn ptr(&self) -> Ptr<T> {
        self.start
    }

    /// # Panics
    /// If the range is not within the span.
    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} of {}", self.len);
        Self { start: self.start.at(range.start), len: range.len(), ..self }
    }

    /// The same bytes as another type.
    ///
    /// # Panics
    /// If they are not whole, aligned elements of it.
    pub fn cast<U: Pod>(self) -> Span<'a, U> {
        let bytes = self.len * size_of::<T>();
        let is_aligned = bytes == 0 || self.start.address().is_multiple_of(align_of::<U>());
        assert!(is_aligned && bytes.is_multiple_of(size_of::<U>()));
        Span { start: self.start.cast(), len: bytes / size_of::<U>(), borrow: PhantomData }
    }
}

impl<'a, T: Pod> SpanMut<'a, T> {
    /// # Safety
    /// As for [`Span::new`], and work on the call's stream may also write the elements, which no
    /// other stream reads and no other span covers.
    pub unsafe fn new(start: Ptr<T>, len: usize) -> Self {
        Self(Span { start, len, borrow: PhantomData }, PhantomData)
    }

    pub fn len(&self) -> usize {
        self.0.len
    }

    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// The address, for a kernel that reads and writes.
    pub fn ptr(&mut self) -> Ptr<T> {
        self.0.start
    }

    pub fn as_span(&self) -> Span<'_, T> {
        self.0
    }

    pub fn into_span(self) -> Span<'a, T> {
        self.0
    }

    pub fn reborrow(&mut self) -> SpanMut<'_, T> {
        SpanMut(self.0, PhantomData)
    }

    /// As [`Span::slice`].
    pub fn slice(self, range: Range<usize>) -> Self {
        Self(self.0.slice(range), PhantomData)
    }

    /// Splits off the first `len` elements.
    ///
    /// # Panics
    /// If there are fewer.
    pub fn take(&mut self, len: usize) -> Self {
        let first = self.0.slice(0..len);
        self.0 = self.0.slice(len..self.0.len);
        Self(first, PhantomData)
    }

    /// As [`Span::cast`].
    pub fn cast<U: Pod>(self) -> SpanMut<'a, U> {
        SpanMut(self.0.cast(), PhantomData)
    }
}
