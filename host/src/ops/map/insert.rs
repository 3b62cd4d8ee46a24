//! Inserting: making room, adding keys, and giving repeated ones their last value.

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::map::choose::{Condition, Keep};
use warpstore_kernels::map::insert::{Claim, FlagNew};
use warpstore_kernels::map::update::{Miss, Overwrite, Targets};
use warpstore_kernels::map::values::{Transfer, Unit, Values};

use super::batch::{choose, copies_of, keys_in};
use super::entries::{Entries, Stores};
use super::regional::RegionPlan;
use super::shape::Shape;
use crate::device::{Call, Scratch, Span};
use crate::error::{Result, ensure_at_most, ensure_len};
use crate::ops::scan::Scanner;
use crate::ops::unique::set_cells;

/// What an insert stores under its keys.
pub enum NewValues<'a, V> {
    /// One value for each key.
    Copies(Span<'a, V>),
    /// The row numbers from this one on, in a map whose values are 64-bit words.
    RowsFrom(usize),
}

/// The shape that a batch needs, as far as the memory limit allows.
struct Room<'a> {
    shape: Shape,
    quota: Option<Quota<'a>>,
}

/// Which new keys get in when not all fit.
#[derive(Clone, Copy)]
struct Quota<'a> {
    /// For each position, and for the end, how many new keys have appeared before it.
    ranks: Span<'a, u32>,
    admitted: u32,
}

/// Stores the last value of each key. New keys past the memory limit are skipped, and recorded as
/// faults. The entries and their shape change only once nothing needs more memory.
pub fn insert<K: Pod, V: Pod>(
    call: &Call,
    entries: &mut Entries<K, V>,
    keys: Span<K>,
    values: NewValues<V>,
    cells: &mut Scratch<u32>,
    words: &mut Scratch<u64>,
    scanner: &mut Scanner,
) -> Result<()> {
    let (len, (values, stores)) = (keys.len(), values.checked(keys.len())?);
    if len == 0 {
        return Ok(());
    }
    // This refuses a stream of another device, before any scratch is allocated there.
    let faults = entries.faults().sink(call.stream())?;
    let Room { shape, quota } = find_room(call, entries, keys, cells, words, scanner)?;
    let keys = keys_in(keys)?;
    let plan = RegionPlan::new(call.device(), shape, keys, values).filter(|_| quota.is_none());
    let mut cells = cells.span_mut(call, plan.map_or(0, RegionPlan::words).max(set_cells(len)))?;
    entries.grow(call, shape)?;

    let (map, overwrites) = entries.view_to_insert(call, len, stores)?;
    let (ranks, claims) = quota.map_or((Ptr::NULL, keys.len), |it| (it.ranks.ptr(), it.admitted));
    let claim = Claim { map, keys, values, overwrites, ranks, claims };
    // SAFETY: the keys are a span's, and `checked` has found one of the map's values for each. The
    // map has the shape that `find_room` chose, in which the new keys or the quota of them fit. The
    // plan was made for these arguments. The choice gives each entry one writer.
    unsafe {
        match plan {
            Some(plan) => plan.claim(call, claim, cells.reborrow())?,
            None => call.stream().launch(claim, len)?,
        }
        // Refused keys must be reported even if no key was present.
        let condition = if quota.is_some() { Condition::ALWAYS } else { overwrites };
        let choice = choose(call, keys, Keep::Last, condition, cells)?;
        let targets = Targets { map, pool: Ptr::NULL, faults, miss: Miss::NoRoom };
        call.stream().launch(Overwrite { targets, choice, values }, len)
    }
}

impl<V: Pod> NewValues<'_, V> {
    fn checked(self, keys: usize) -> Result<(Values, Stores)> {
        match self {
            Self::Copies(values) => {
                ensure_len("the values", values.len(), keys)?;
                Ok((copies_of(values, 1, None), Stores::Anything))
            }
            Self::RowsFrom(start) => {
                assert_eq!(size_of::<V>(), 8);
                ensure_at_most("the first row", start, usize::MAX - keys)?;
                let transfer = Transfer::new(8, Unit::Bytes8);
                let numbers = Values { data: Ptr::NULL, start: start as u64, transfer };
                Ok((numbers, Stores::RowsBelow(start + keys)))
            }
        }
    }
}

/// Waits only if the batch may not fit, and then only exact counts decide, so that timing changes
/// no result.
fn find_room<'a, K: Pod, V: Pod>(
    call: &'a Call,
    entries: &mut Entries<K, V>,
    keys: Span<K>,
    cells: &mut Scratch<u32>,
    words: &'a mut Scratch<u64>,
    scanner: &mut Scanner,
) -> Result<Room<'a>> {
    let (mut shape, batch, keys) = (entries.shape(), keys.len(), keys_in(keys)?);
    if entries.len_bound() + batch <= shape.capacity() {
        return Ok(Room { shape, quota: None });
    }
    let len = entries.tighten_len_bound(call)?;
    if len + batch <= shape.capacity() {
        return Ok(Room { shape, quota: None });
    }

    let (map, cells) = (entries.view(call)?, cells.span_mut(call, set_cells(batch))?);
    let mut ranks = words.span_mut(call, batch / 2 + 1)?.cast::<u32>().slice(0..batch + 1);
    // SAFETY: the keys are a span's, and there is a word for the flag of each. The kernel only reads
    // the map.
    unsafe {
        let firsts = choose(call, keys, Keep::First, Condition::ALWAYS, cells)?;
        call.stream().launch(FlagNew { map, firsts, flags: ranks.ptr() }, batch)?;
    }
    scanner.scan(call, ranks.reborrow())?;
    let ranks = ranks.into_span();
    let needed = len + call.download(ranks.slice(batch..batch + 1))?[0] as usize;
    if needed > shape.capacity() {
        // At least doubling keeps the cost of all rehashes linear.
        shape = entries.shape_for(needed.max(shape.slots()));
    }
    let quota = || Quota { ranks, admitted: (shape.capacity() - len) as u32 };
    Ok(Room { shape, quota: (needed > shape.capacity()).then(quota) })
}
