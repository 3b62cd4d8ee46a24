//! Removing keys.

use bytemuck::Pod;
use warpstore_kernels::map::erase::MarkErased;

use super::batch::keys_in;
use super::entries::{Entries, Stores};
use crate::device::{Call, Scratch, Span};
use crate::error::Result;
use crate::ops::index::close_holes;

/// Removes the keys that are present.
pub fn erase<K: Pod, V: Pod>(
    call: &Call,
    entries: &mut Entries<K, V>,
    keys: Span<K>,
    words: &mut Scratch<u64>,
) -> Result<()> {
    let (keys, map) = (keys_in(keys)?, entries.view_mut(call, Stores::Nothing)?);
    let mut holes = words.span_mut(call, keys.len as usize)?;
    // SAFETY: the keys and the holes are spans of one length, and the view is for writing. The
    // marking fills the holes as `close_holes` needs them.
    unsafe {
        call.stream().launch(MarkErased { map, keys, holes: holes.ptr() }, holes.len())?;
        close_holes(call, map, holes)
    }
}
