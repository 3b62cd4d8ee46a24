//! Device pointers.

use bytemuck::{Pod, Zeroable};
use core::marker::PhantomData;

use crate::arch::math::address_anew;
use crate::arch::memory::once;
use crate::arch::{atomic, memory, shared};

/// An unsigned element index.
pub trait Offset: Copy {
    /// The index, widened.
    fn widen(self) -> usize;
}

macro_rules! offsets {
    ($($t:ty),+) => {$(
        impl Offset for $t {
            #[inline(always)]
            fn widen(self) -> usize {
                self as usize
            }
        }
    )+};
}
offsets!(u32, u64, usize);

macro_rules! accessors {
    ($space:ident) => {
        /// The address of element `index`.
        #[inline(always)]
        pub fn at(self, index: impl Offset) -> Self {
            Self::new(self.0.wrapping_add(index.widen().wrapping_mul(size_of::<T>())))
        }

        /// Reads the first element.
        #[inline(always)]
        pub unsafe fn get(self) -> T {
            // SAFETY: the caller's element is live and aligned.
            unsafe { $space::read(self.0) }
        }

        /// Writes the first element. `T` must have no padding.
        #[inline(always)]
        pub unsafe fn set(self, value: T) {
            // SAFETY: the caller's element is live and aligned, and nobody else uses it meanwhile.
            unsafe { $space::write(self.0, value) }
        }

        /// Reads element `index`.
        #[inline(always)]
        pub unsafe fn read(self, index: impl Offset) -> T {
            // SAFETY: the caller keeps `index` within the array.
            unsafe { self.at(index).get() }
        }

        /// Writes element `index`.
        #[inline(always)]
        pub unsafe fn write(self, index: impl Offset, value: T) {
            // SAFETY: the caller keeps `index` within the array, and alone uses that element.
            unsafe { self.at(index).set(value) }
        }

        /// Reads 16 aligned bytes in one access.
        #[inline(always)]
        pub unsafe fn load16<V: Pod>(self) -> V {
            // SAFETY: the caller's 16 bytes are live and aligned, and any bits are a `Pod`.
            bytemuck::must_cast(unsafe { $space::load16(self.0) })
        }

        /// Writes 16 aligned bytes in one access.
        #[inline(always)]
        pub unsafe fn store16<V: Pod>(self, value: V) {
            // SAFETY: the caller's 16 bytes are live and aligned, and nobody else uses them meanwhile.
            unsafe { $space::store16(self.0, bytemuck::must_cast(value)) }
        }
    };
}

/// The address of `T`s in a block's shared memory or a warp's scratch.
#[derive(Clone, Copy)]
pub struct Local<T>(usize, PhantomData<fn() -> T>);

impl<T: Copy> Local<T> {
    /// Wraps a shared-memory address, which on the CPU is a host address.
    #[inline(always)]
    pub const fn new(address: usize) -> Self {
        Self(address, PhantomData)
    }

    /// The same address as another type.
    #[inline(always)]
    pub fn cast<U: Copy>(self) -> Local<U> {
        Local::new(self.0)
    }

    /// The same address, from which others follow only where they are used.
    #[inline(always)]
    pub(crate) fn anew(self) -> Self {
        Self::new(shared::anew(self.0))
    }

    accessors!(shared);
}

/// See [`Ptr::once`].
#[derive(Clone, Copy)]
pub struct Once<T>(usize, PhantomData<fn() -> T>);

impl<T: Copy> Once<T> {
    #[inline(always)]
    fn new(address: usize) -> Self {
        Self(address, PhantomData)
    }

    accessors!(once);
}

impl Local<u32> {
    /// How many of the `len` words come before the first for which `before` is false.
    #[inline(always)]
    pub(crate) unsafe fn partition_point(self, len: u32, before: impl Fn(u32) -> bool) -> u32 {
        // SAFETY: the caller's words are live.
        search(len, |at| before(unsafe { self.read(at) }))
    }

    /// Adds one atomically.
    #[inline(always)]
    pub unsafe fn increment(self) {
        // SAFETY: the caller's word is live and aligned in this block's scratch.
        unsafe { shared::increment(self.0) }
    }

    /// Adds one atomically, and returns the old word.
    #[inline(always)]
    pub unsafe fn fetch_increment(self) -> u32 {
        // SAFETY: the caller's word is live and aligned in this block's scratch.
        unsafe { shared::fetch_increment(self.0) }
    }
}

/// The address of `T`s in the memory of the device that runs the kernel. Null means "not given".
#[repr(transparent)]
pub struct Ptr<T>(usize, PhantomData<fn() -> T>);

impl<T> Clone for Ptr<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> Copy for Ptr<T> {}
// SAFETY: a `Ptr` is one integer, and every access through it is unsafe.
unsafe impl<T> Zeroable for Ptr<T> {}
// SAFETY: as for `Zeroable`.
unsafe impl<T: 'static> Pod for Ptr<T> {}

impl<T> Ptr<T> {
    /// The absent pointer.
    pub const NULL: Self = Self::new(0);

    /// Wraps a device address, or a host address whose provenance is exposed.
    #[inline(always)]
    pub const fn new(address: usize) -> Self {
        Self(address, PhantomData)
    }

    /// The address.
    #[inline(always)]
    pub fn address(self) -> usize {
        self.0
    }

    /// Whether the pointer is absent.
    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    accessors!(memory);

    /// The same address as another type.
    #[inline(always)]
    pub fn cast<U>(self) -> Ptr<U> {
        Ptr::new(self.0)
    }

    /// As a raw pointer, for example to address a field.
    #[inline(always)]
    pub fn raw(self) -> *mut T {
        core::ptr::with_exposed_provenance_mut(address_anew(self.0))
    }

    /// The same address, for data that is read or written once and should not push other data out
    /// of the caches.
    #[inline(always)]
    pub fn once(self) -> Once<T> {
        Once(self.0, PhantomData)
    }

    /// Asks for the first element to be brought into cache.
    #[inline(always)]
    pub unsafe fn prefetch(self) {
        // SAFETY: a `Ptr` addresses global memory, which the caller keeps live.
        unsafe { memory::prefetch(self.0) }
    }

    /// How many of the `len` elements come before the first for which `before` is false.
    #[inline(always)]
    pub unsafe fn partition_point(self, len: u32, before: impl Fn(Ptr<T>) -> bool) -> u32 {
        search(len, |at| before(self.at(at)))
    }

    /// Reads 8 aligned bytes in one access.
    #[inline(always)]
    pub(crate) unsafe fn load8(self) -> [u32; 2] {
        // SAFETY: the caller's 8 bytes are live and aligned.
        unsafe { memory::load8(self.0) }
    }
}

/// A binary search of `0..len`.
#[inline(always)]
pub(crate) fn search(len: u32, before: impl Fn(u32) -> bool) -> u32 {
    let (mut low, mut high) = (0, len);
    while low < high {
        let middle = low + (high - low) / 2;
        if before(middle) { low = middle + 1 } else { high = middle }
    }
    low
}

/// The address of a field of the struct behind a [`Ptr`]: `field!(pointer, name)`.
#[macro_export]
macro_rules! field {
    ($pointer:expr, $name:ident) => {
        $crate::Ptr::from_raw(&raw mut (*$pointer.raw()).$name)
    };
}

impl<T> Ptr<T> {
    /// Wraps a raw pointer.
    #[inline(always)]
    pub fn from_raw(pointer: *mut T) -> Self {
        Self::new(pointer.expose_provenance())
    }
}

macro_rules! atomics {
    ($t:ty, $module:ident) => {
        /// Relaxed atomics on global memory, at device scope. Order them with [`atomic::fence`].
        impl Ptr<$t> {
            /// Reads a word that other lanes may be writing.
            #[inline(always)]
            pub unsafe fn load(self) -> $t {
                // SAFETY: the caller's word is live and aligned, and others use it only atomically.
                unsafe { atomic::$module::load(self.0) }
            }

            /// Writes a word that other lanes may be reading.
            #[inline(always)]
            pub unsafe fn store(self, value: $t) {
                // SAFETY: the caller's word is live and aligned, and others use it only atomically.
                unsafe { atomic::$module::store(self.0, value) }
            }

            /// Replaces `expected` by `new`, and returns what was there.
            #[inline(always)]
            pub unsafe fn compare_swap(self, expected: $t, new: $t) -> $t {
                // SAFETY: the caller's word is live and aligned, and others use it only atomically.
                unsafe { atomic::$module::compare_swap(self.0, expected, new) }
            }

            atomics!(@ $t, $module, fetch_add "Adds, wrapping,", fetch_min "Lowers to `value`", fetch_max "Raises to `value`");
        }
    };
    (@ $t:ty, $module:ident, $($name:ident $doc:literal),+) => {$(
        #[doc = concat!($doc, " and returns the old word.")]
        #[inline(always)]
        pub unsafe fn $name(self, value: $t) -> $t {
            // SAFETY: the caller's word is live and aligned, and others use it only atomically.
            unsafe { atomic::$module::$name(self.0, value) }
        }
    )+};
}
atomics!(u32, word);
atomics!(u64, double);

impl Ptr<u32> {
    /// Adds one after this lane's earlier writes, and returns the old word.
    #[inline(always)]
    pub(crate) unsafe fn increment_release(self) -> u32 {
        // SAFETY: the caller's word is live and aligned, and others use it only atomically.
        unsafe { atomic::increment_release(self.0) }
    }

    /// Reads four aligned words that other lanes may be writing. Any may be out of date.
    #[inline(always)]
    pub(crate) unsafe fn load_changing(self) -> [u32; 4] {
        // SAFETY: the caller's 16 bytes are live and aligned. PTX lets a plain load race, and Rust does not.
        unsafe {
            if cfg!(target_arch = "nvptx64") {
                self.load16()
            } else {
                [0_u32, 1, 2, 3].map(|word| self.at(word).load())
            }
        }
    }
}

impl Ptr<u64> {
    /// As [`load`](Self::load), and sees what its writer wrote before a release.
    #[inline(always)]
    pub unsafe fn load_acquire(self) -> u64 {
        // SAFETY: the caller's word is live and aligned, and others use it only atomically.
        unsafe { atomic::load_acquire(self.0) }
    }

    /// As [`store`](Self::store), after this lane's earlier writes.
    #[inline(always)]
    pub unsafe fn store_release(self, value: u64) {
        // SAFETY: the caller's word is live and aligned, and others use it only atomically.
        unsafe { atomic::store_release(self.0, value) }
    }

    /// Reads two aligned words that other lanes may be writing. Either may be out of date.
    #[inline(always)]
    pub unsafe fn load_changing(self) -> [u64; 2] {
        // SAFETY: the caller's 16 bytes are live and aligned. PTX lets a plain load race, and Rust does not.
        unsafe {
            if cfg!(target_arch = "nvptx64") {
                self.load16()
            } else {
                [self.load(), self.at(1_u32).load()]
            }
        }
    }
}
