//! A batch's keys and values as kernels take them, and the choice among repeated keys.

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::map::Keys;
use warpstore_kernels::map::choose::{Choice, Choose, ClearChoice, Condition, Keep};
use warpstore_kernels::map::values::{Transfer, Values};

use crate::MAX_BATCH;
use crate::device::{Call, Span, SpanMut};
use crate::error::{Result, ensure_at_most};
use crate::ops::unique::{set_cells, set_in};

/// The alignment of a value within its slot.
const VALUE_ALIGNMENT: usize = 8;

/// Checks that kernels can read the span as keys.
pub fn keys_in<K: Pod>(keys: Span<K>) -> Result<Keys> {
    const { assert!(matches!((size_of::<K>(), align_of::<K>()), (4, 4) | (8, 8))) };
    ensure_at_most("the number of keys", keys.len(), MAX_BATCH)?;
    Ok(Keys { data: keys.ptr().cast(), len: keys.len() as u32, bytes: size_of::<K>() as u32 })
}

/// The copies of `width` elements at a time between an array and either slots or the rows of a pool.
pub fn transfer<T>(array: Ptr<T>, width: usize, pool: Option<Ptr<T>>) -> Transfer {
    let other = pool.map_or(VALUE_ALIGNMENT, Ptr::address);
    Transfer::widest(width * size_of::<T>(), array.address() | other)
}

/// Values of `width` elements that are to be copied to slots, or to the rows of a pool.
pub fn copies_of<T: Pod>(values: Span<T>, width: usize, pool: Option<Ptr<T>>) -> Values {
    Values { data: values.ptr().cast(), start: 0, transfer: transfer(values.ptr(), width, pool) }
}

/// Chooses one position of each distinct key, if the condition holds. The choice lasts until
/// `cells` is next written.
///
/// # Safety
/// The call's stream must be free to read the keys and the condition's word.
///
/// # Panics
/// If there are fewer cells than [`set_cells`] asks for.
pub unsafe fn choose(
    call: &Call,
    keys: Keys,
    keep: Keep,
    condition: Condition,
    cells: SpanMut<u32>,
) -> Result<Choice> {
    let set = set_in(cells.slice(0..set_cells(keys.len as usize)));
    let choice = Choice { keys, set, condition, keep };
    // SAFETY: our caller vouches for the keys and the condition. The set is a span with more cells
    // than there are keys, and is cleared under the same condition under which it is filled.
    unsafe {
        call.stream().launch(ClearChoice(choice), set.len as usize)?;
        call.stream().launch(Choose(choice), keys.len as usize)?;
    }
    Ok(choice)
}
