//! Lookups. A miss gets flag 0, and leaves its part of the output as it is.

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::map::get::{Get, GetWords};

use super::batch::{keys_in, transfer};
use super::entries::Entries;
use crate::device::{Call, Span, SpanMut};
use crate::error::{Result, ensure_len};

/// Copies the value of each key.
pub fn get<K: Pod, V: Pod>(
    call: &Call,
    entries: &Entries<K, V>,
    keys: Span<K>,
    mut values: SpanMut<V>,
    mut found: SpanMut<u8>,
) -> Result<()> {
    let len = keys.len();
    ensure_len("the output", values.len(), len)?;
    ensure_len("the found flags", found.len(), len)?;
    let (keys, map, values, found) =
        (keys_in(keys)?, entries.view(call)?, values.ptr(), found.ptr());
    let (stream, transfer) = (call.stream(), transfer(values, 1, None));
    // SAFETY: the spans have a value and a flag for each key, each slot holds a `V`, and the
    // transfer's unit suits both. The kernels only read the map.
    unsafe {
        if transfer.is_one_word() {
            return stream.launch(GetWords { map, keys, values: values.cast(), found }, len);
        }
        stream
            .launch(Get { map, keys, pool: Ptr::NULL, values: values.cast(), transfer, found }, len)
    }
}

/// Copies the row of `pool`, `width` elements, that each key's value numbers.
pub fn get_rows<K: Pod, T: Pod>(
    call: &Call,
    entries: &Entries<K, u64>,
    keys: Span<K>,
    pool: Span<T>,
    width: usize,
    mut rows: SpanMut<T>,
    mut found: SpanMut<u8>,
) -> Result<()> {
    let len = keys.len();
    ensure_len("the output", rows.len(), len.saturating_mul(width))?;
    ensure_len("the found flags", found.len(), len)?;
    entries.ensure_within_pool(pool.len(), width)?;
    let kernel = Get {
        map: entries.view(call)?,
        keys: keys_in(keys)?,
        pool: pool.ptr().cast(),
        values: rows.ptr().cast(),
        transfer: transfer(rows.ptr(), width, Some(pool.ptr())),
        found: found.ptr(),
    };
    // SAFETY: the spans have a row and a flag for each key, the pool covers every value in the map,
    // and the transfer's unit suits both arrays. The kernel only reads the map and the pool.
    unsafe { call.stream().launch(kernel, len) }
}
