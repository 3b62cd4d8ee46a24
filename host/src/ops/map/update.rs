//! Where the values of an assignment or an addition go, and the assignment itself.

use std::marker::PhantomData;

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::map::Keys;
use warpstore_kernels::map::choose::{Condition, Keep};
use warpstore_kernels::map::get::GetWords;
use warpstore_kernels::map::update::{Miss, Overwrite, Targets};

use super::batch::{choose, copies_of, keys_in};
use super::entries::{Entries, Stores};
use crate::device::{Call, Scratch, Span, SpanMut};
use crate::error::{Result, ensure_len};
use crate::ops::unique::set_cells;

/// For each position of a batch, `width` elements that may be written, or a miss. Positions share
/// their elements exactly when they have equal [`keys`](Destination::keys).
pub struct Destination<'a, T> {
    targets: Targets,
    keys: Keys,
    width: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T: Pod> Destination<'a, T> {
    /// The values of these keys. A miss is skipped.
    pub fn values<K: Pod>(
        call: &'a Call,
        entries: &'a mut Entries<K, T>,
        keys: Span<'a, K>,
    ) -> Result<Self> {
        let (keys, map) = (keys_in(keys)?, entries.view_mut(call, Stores::Anything)?);
        let faults = entries.faults().sink(call.stream())?;
        let targets = Targets { map, pool: Ptr::NULL, faults, miss: Miss::Skipped };
        Ok(Self { targets, keys, width: 1, borrow: PhantomData })
    }

    /// The rows of `pool` that these keys' values number. A miss is a fault.
    pub fn rows<K: Pod>(
        call: &'a Call,
        entries: &'a mut Entries<K, u64>,
        keys: Span<K>,
        mut pool: SpanMut<'a, T>,
        width: usize,
        words: &'a mut Scratch<u64>,
    ) -> Result<Self> {
        entries.ensure_within_pool(pool.len(), width)?;
        let (keys, map) = (keys_in(keys)?, entries.view_mut(call, Stores::Nothing)?);
        let mut numbers = words.span_mut(call, keys.len as usize)?;
        // The lookup leaves the word of a miss as it is, which makes it `NO_ROW`.
        call.fill(numbers.reborrow(), 0xff)?;
        let lookup = GetWords { map, keys, values: numbers.ptr(), found: Ptr::NULL };
        // SAFETY: the map's values are words, and the span has one for each key.
        unsafe { call.stream().launch(lookup, numbers.len())? };
        let faults = entries.faults().sink(call.stream())?;
        let targets = Targets { map, pool: pool.ptr().cast(), faults, miss: Miss::MissingKey };
        // Several keys may share a row, so from here on the row numbers stand for the keys.
        Ok(Self { targets, keys: keys_in(numbers.into_span())?, width, borrow: PhantomData })
    }

    pub(super) fn targets(&self) -> Targets {
        self.targets
    }

    pub(super) fn keys(&self) -> Keys {
        self.keys
    }

    /// Checks that `values` has elements for each position, and returns how many each has.
    pub(super) fn width_of(&self, values: Span<T>) -> Result<usize> {
        let expected = (self.keys.len as usize).saturating_mul(self.width);
        ensure_len("the values", values.len(), expected).map(|()| self.width)
    }
}

/// Overwrites each destination with the last of its values.
pub fn assign<T: Pod>(
    call: &Call,
    to: Destination<T>,
    values: Span<T>,
    cells: &mut Scratch<u32>,
) -> Result<()> {
    let (targets, keys, len) = (to.targets, to.keys, to.keys.len as usize);
    let pool = (!targets.pool.is_null()).then(|| targets.pool.cast());
    let values = copies_of(values, to.width_of(values)?, pool);
    let cells = cells.span_mut(call, set_cells(len))?;
    // SAFETY: the destination borrows its keys and targets, which are as wide as the values, and
    // there is a value for each key. The choice gives each target one writer.
    unsafe {
        let choice = choose(call, keys, Keep::Last, Condition::ALWAYS, cells)?;
        call.stream().launch(Overwrite { targets, choice, values }, len)
    }
}
