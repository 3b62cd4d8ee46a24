//! Making the next version.

use std::sync::{Arc, MutexGuard};

use foldhash::HashSet;
use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::index::Index;
use warpstore_kernels::embedding::row::Row;
use warpstore_kernels::embedding::serving::{
    CopyIndex, Encode, Outcome, Phase, Replace, Settle, Sight,
};
use warpstore_kernels::slots::NO_SLOT;

use super::memory::{IndexSlots, Memory, Segments, steps};
use super::version::{Ledger, ServedRows, Version};
use crate::Result;
use crate::device::{Call, lock};
use crate::error::ensure_len;

/// The most keys, and the most values, in one step. The device is never busy with one for long.
const STEP_KEYS: usize = 1 << 16;
const STEP_VALUES: usize = 1 << 20;

/// The next version, which starts as the current one. Dropping it undoes it.
pub struct Draft<'a, Note> {
    rows: &'a ServedRows<Note>,
    ledger: MutexGuard<'a, Ledger>,
    current: Memory,
    next: Memory,
    /// The slots of the next index that are not vacant.
    occupied: usize,
    /// Whether it has started again, and so shares no memory with the current version.
    is_apart: bool,
    pools: Vec<Changed>,
    /// The slots of the current index in which the two versions differ.
    touched: Vec<u64>,
}

/// What a draft has done with the rows of one pool.
#[derive(Clone, Default)]
struct Changed {
    /// How many of the ledger's spare rows it has not taken.
    spare_left: usize,
    /// The current version's rows that it has replaced or erased.
    released: Vec<Row>,
    /// Its own rows that it has replaced again. No reader has seen them.
    unseen: Vec<Row>,
    /// The rows of the current version, spare ones included, come before this.
    first_new: usize,
    /// The spare rows that it has taken.
    reused: HashSet<u32>,
}

impl Changed {
    fn release(&mut self, row: Row) {
        let is_own = row.0 as usize >= self.first_new || self.reused.contains(&row.0);
        if is_own { &mut self.unseen } else { &mut self.released }.push(row);
    }
}

/// What a write has found among its keys.
#[must_use]
#[derive(Clone, Copy, PartialEq)]
pub enum Written {
    Distinct,
    /// A key occurs twice. The draft may now have it twice, and is good for nothing.
    Repeated,
}

impl<Note> ServedRows<Note> {
    /// Waits until no other thread is updating.
    pub fn draft(&self) -> Draft<'_, Note> {
        let (ledger, current) = (lock(&self.ledger), self.current().memory.clone());
        let mut next = current.clone();
        next.served.sight = current.served.sight.other();
        let unchanged = |(spare, pool): (&Vec<Row>, &Segments)| Changed {
            spare_left: spare.len(),
            first_new: pool.used,
            ..Changed::default()
        };
        Draft {
            rows: self,
            pools: ledger.spare.iter().zip(&current.pools).map(unchanged).collect(),
            current,
            next,
            occupied: ledger.occupied,
            is_apart: false,
            touched: Vec::new(),
            ledger,
        }
    }
}

impl<Note> Draft<'_, Note> {
    /// Whether it can build on the current version. After a failure of the device it must [start
    /// again](Draft::start_again).
    pub fn can_continue(&self) -> bool {
        self.ledger.is_settled
    }

    /// Leaves the current rows behind, and makes room for about this many keys.
    pub fn start_again(&mut self, keys: usize) -> Result<()> {
        let (stream, shapes) = (&self.rows.stream, self.next.pools.iter().map(|pool| pool.shape));
        let index = IndexSlots::vacant(stream, keys)?;
        self.next = Memory { index, ..Memory::new(stream, shapes, self.next.served)? };
        (self.occupied, self.is_apart) = (0, true);
        self.pools.fill(Changed::default());
        Ok(())
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.next.len
    }

    /// Removes those of some distinct keys that are stored.
    pub fn erase(&mut self, space: usize, keys: &[u64]) -> Result<()> {
        let call = &Call::new(&self.rows.stream);
        keys.chunks(STEP_KEYS).try_for_each(|keys| self.replace(call, space, keys, None).map(drop))
    }

    /// Gives keys the rows that are nearest to `values`.
    pub fn write(&mut self, space: usize, keys: &[u64], values: &[f32]) -> Result<Written> {
        let pool = self.rows.description.pool_of[space];
        let (shape, codes) = (self.next.pools[pool].shape, self.next.served.codes);
        let width = shape.width() as usize;
        ensure_len("the list of values", values.len(), keys.len() * width)?;
        let step = (STEP_VALUES / width.max(1)).clamp(1, STEP_KEYS);
        for (keys, first) in keys.chunks(step).zip((0..).step_by(step)) {
            let (call, len) = (&Call::new(&self.rows.stream), keys.len());
            self.make_room(len)?;
            let rows = self.take_rows(pool, len)?;
            let places = Vec::from_iter(rows.iter().map(|&row| self.next.pools[pool].values(row)));
            let from = call.input(&values[first * width..][..len * width])?.ptr();
            let encode =
                Encode { from, to: call.input(&places)?.ptr(), shape, codes, len: len as u32 };
            // SAFETY: each row has its columns, and a place that no version has an entry for.
            unsafe { call.stream().launch(encode, len * width.div_ceil(8))? };
            if self.replace(call, space, keys, Some(&rows))? == Written::Repeated {
                return Ok(Written::Repeated);
            }
        }
        Ok(Written::Distinct)
    }

    /// Makes it the current version, and waits until the old one is no longer read.
    pub fn commit(mut self, note: Note) -> Result<()> {
        let (rows, was_shared) = (self.rows, self.is_shared());
        let next = Version::new(&rows.stream, self.next.clone(), &rows.description, note)?;
        // From here on there is nothing to undo.
        let touched = std::mem::take(&mut self.touched);
        self.current = self.next.clone();
        for (spare, changed) in self.ledger.spare.iter_mut().zip(&self.pools) {
            spare.truncate(changed.spare_left);
            spare.extend(changed.released.iter().chain(&changed.unseen));
        }
        (self.ledger.occupied, self.ledger.is_settled) = (self.occupied, false);
        let settled = rows.replace(next).and_then(|()| {
            let (index, sight) = (self.next.index.view, self.next.served.sight);
            // SAFETY: the slots are this index's if it was shared, and nothing reads the old version.
            unsafe { self.settle(index, if was_shared { &touched } else { &[] }, sight) }
        });
        // An error would say that the update has not been made. The device's next call reports it.
        match settled {
            Ok(()) => self.ledger.is_settled = true,
            Err(error) => tracing::error!(%error, "the table was updated, but then not tidied"),
        }
        Ok(())
    }

    /// Whether the next version's index is the one that is being read.
    fn is_shared(&self) -> bool {
        Arc::ptr_eq(&self.current.index, &self.next.index)
    }

    /// Makes room in the index for this many more entries. A new index leaves the dead ones behind.
    fn make_room(&mut self, more: usize) -> Result<()> {
        if self.occupied + more <= self.next.index.capacity() {
            return Ok(());
        }
        let _span = tracing::debug_span!("rebuild_index", keys = self.next.len).entered();
        let (stream, sight) = (&self.rows.stream, self.next.served.sight);
        let (from, rebuilt) =
            (self.next.index.view, IndexSlots::vacant(stream, self.next.len + more)?);
        for range in steps(from) {
            let (start, len) = (range.start as u64, range.len() as u32);
            // SAFETY: the range lies in the old index. Nobody reads the new one, which has room.
            unsafe {
                stream
                    .launch(CopyIndex { from, to: rebuilt.view, start, len, sight }, range.len())?
            };
            stream.synchronize()?;
        }
        (self.next.index, self.occupied) = (rebuilt, self.next.len);
        Ok(())
    }

    /// Rows that no version uses.
    fn take_rows(&mut self, pool: usize, count: usize) -> Result<Vec<Row>> {
        let Changed { spare_left, unseen, reused, .. } = &mut self.pools[pool];
        let (mut rows, end) = (unseen.split_off(unseen.len().saturating_sub(count)), *spare_left);
        *spare_left = end.saturating_sub(count - rows.len());
        let spare = &self.ledger.spare[pool][*spare_left..end];
        reused.extend(spare.iter().map(|row| row.0));
        rows.extend(spare);
        rows.extend(self.next.pools[pool].take_new(&self.rows.stream, count - rows.len())?);
        Ok(rows)
    }

    /// Hides the entries of some keys and, if they are given rows, adds new ones, for which there is room.
    fn replace(
        &mut self,
        call: &Call,
        space: usize,
        keys: &[u64],
        rows: Option<&[Row]>,
    ) -> Result<Written> {
        assert!(self.is_apart || self.can_continue());
        let (pool, is_shared) = (self.rows.description.pool_of[space], self.is_shared());
        let mut outcomes = call.temporary::<Outcome>(keys.len())?;
        let replace = Replace {
            index: self.next.index.view,
            keys: call.input(keys)?.ptr(),
            rows: rows.map_or(Ok(Ptr::NULL), |rows| call.input(rows).map(|rows| rows.ptr()))?,
            outcomes: outcomes.ptr(),
            space: space as u32,
            len: keys.len() as u32,
            next: self.next.served.sight,
            phase: Phase::Hide,
            is_shared,
        };
        // Until the outcomes are known, the change could not be undone.
        let was_settled = self.ledger.is_settled;
        self.ledger.is_settled &= !is_shared;
        let phases = [Phase::Hide, Phase::Insert, Phase::Check];
        for &phase in &phases[..if rows.is_some() { 3 } else { 1 }] {
            // SAFETY: each array has an element for each key, the rows are written, the index has
            // room, and nothing reads the next version yet.
            unsafe { call.stream().launch(Replace { phase, ..replace }, keys.len())? };
        }
        // A copy that waits inside the driver would keep other threads' copies waiting too.
        call.stream().synchronize()?;
        let outcomes = call.download(outcomes.as_span())?;

        let released = outcomes.iter().map(|outcome| outcome.old_row).filter(|row| row.exists());
        self.next.len = self.next.len + rows.map_or(0, <[Row]>::len) - released.clone().count();
        released.for_each(|row| self.pools[pool].release(row));
        self.occupied += outcomes.iter().filter(|outcome| outcome.was_vacant != 0).count();
        if is_shared {
            let slots = outcomes.iter().flat_map(|outcome| outcome.slots);
            self.touched.extend(slots.filter(|&slot| slot != NO_SLOT));
            self.ledger.occupied = self.occupied;
        }
        self.ledger.is_settled = was_settled;
        let is_repeated = outcomes.iter().any(|outcome| outcome.is_repeated != 0);
        Ok(if is_repeated { Written::Repeated } else { Written::Distinct })
    }

    /// Makes both versions of an index the one that is `kept`.
    ///
    /// # Safety
    /// The slots must be touched ones of that index, and nothing may be reading the other version.
    unsafe fn settle(&mut self, index: Index, touched: &[u64], kept: Sight) -> Result<()> {
        let call = &Call::new(&self.rows.stream);
        for chunk in touched.chunks(self.ledger.slots.len()) {
            let mut slots = self.ledger.slots.span_mut(call)?.slice(0..chunk.len());
            call.copy_input(chunk.into(), slots.reborrow())?;
            let settle = Settle { index, slots: slots.ptr(), len: chunk.len() as u32, kept };
            // SAFETY: our caller vouches for the slots and the readers.
            unsafe { call.stream().launch(settle, chunk.len())? };
            call.stream().synchronize()?;
        }
        Ok(())
    }
}

impl<Note> Drop for Draft<'_, Note> {
    fn drop(&mut self) {
        let (touched, Memory { index, served, .. }) =
            (std::mem::take(&mut self.touched), &self.current);
        // SAFETY: the slots are the current index's, and the next version has never been read.
        let undone = unsafe { self.settle(index.view, &touched, served.sight) };
        if let Err(error) = undone.and_then(|()| self.next.release(&self.rows.stream)) {
            tracing::error!(%error, "an update could not be undone");
            self.ledger.is_settled = false;
        }
    }
}
