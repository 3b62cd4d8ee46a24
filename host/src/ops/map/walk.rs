//! Operations that read every slot.

use bytemuck::Pod;
use warpstore_kernels::map::walk::{Displacement, Export};

use super::batch::transfer;
use super::entries::Entries;
use crate::device::{Buffer, Call, SpanMut};
use crate::error::{Result, ensure_len};

/// Copies as many entries as `keys` and `values` hold, in no fixed order.
pub fn export<K: Pod, V: Pod>(
    call: &Call,
    entries: &Entries<K, V>,
    mut keys: SpanMut<K>,
    mut values: SpanMut<V>,
) -> Result<()> {
    ensure_len("the values", values.len(), keys.len())?;
    let mut cursor = Buffer::zeroed(call.stream(), 1)?;
    let kernel = Export {
        slots: entries.view(call)?.slots,
        cursor: cursor.span_mut(call)?.ptr(),
        room: keys.len() as u64,
        keys: keys.ptr().cast(),
        values: values.ptr().cast(),
        transfer: transfer(values.ptr(), 1, None),
        key_bytes: size_of::<K>() as u32,
    };
    // SAFETY: both spans have `room` elements, the cursor is zero, and each slot holds a `V`. A map
    // has entries only if `keys_in` has accepted its type of key.
    unsafe { call.stream().launch(kernel, entries.shape().slots()) }
}

/// Waits for how many slots the lookups of all entries pass before their own: in sum, and at most.
pub fn displacements<K: Pod, V: Pod>(call: &Call, entries: &Entries<K, V>) -> Result<(u64, u64)> {
    let mut result = Buffer::zeroed(call.stream(), 2)?;
    let mut result = result.span_mut(call)?;
    let kernel = Displacement { slots: entries.view(call)?.slots, result: result.ptr() };
    // SAFETY: the result is two words of zero, and the kernel only reads the map.
    unsafe { call.stream().launch(kernel, entries.shape().slots())? };
    let result = call.download(result.as_span())?;
    Ok((result[0], result[1]))
}
