//! Large blocks of host memory on huge pages.
//!
//! On small pages, filling such a block spends most of its time on page faults, and reading it at
//! random on page walks.

use bytemuck::Pod;

/// Zeros. The pages of a large array are not touched, so that many threads can share that work.
pub fn zeroed_vec<T: Pod>(len: usize) -> Vec<T> {
    let values = vec![T::zeroed(); len];
    prefer_huge_pages(values.as_ptr().addr(), size_of_val(&values[..]));
    values
}

/// An empty vector with room for this many values.
pub fn huge_vec<T>(capacity: usize) -> Vec<T> {
    let values = Vec::<T>::with_capacity(capacity);
    prefer_huge_pages(values.as_ptr().addr(), capacity * size_of::<T>());
    values
}

/// Asks for huge pages for an allocation, if it is large.
pub fn prefer_huge_pages(_address: usize, _bytes: usize) {
    #[cfg(all(target_os = "linux", not(miri)))]
    if _bytes >= 4 << 20 {
        let start = _address & !4095;
        let first = std::ptr::without_provenance_mut(start);
        // SAFETY: this advice does not change the contents of any page. A refusal is harmless.
        unsafe { libc::madvise(first, _address + _bytes - start, libc::MADV_HUGEPAGE) };
    }
}
