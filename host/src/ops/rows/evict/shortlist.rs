//! The lowest ranks of a table's rows.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::evict::{
    BEYOND, BINS, Keep, LocateRanked, Nominate, Order, Rank, Tally,
};

use super::search::{Cut, Histogram, search};
use crate::device::{Call, Span};
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::rows::edit::vacate;
use crate::ops::rows::keyed::KeyedRows;
use crate::ops::rows::stamp::Stamp;
use crate::ops::rows::sweep::Selection;
use crate::{Buffer, Device, MAX_BATCH, Result};

/// At least the `count` lowest ranks of a table's selected rows. It allocates only when it is made.
pub struct Shortlist {
    count: usize,
    ranks: Buffer<Rank>,
    len: usize,
    /// It has every selected row up to this rank, and no other.
    last: Rank,
    /// Takes `count` ranks, or an index slot for each rank of the list.
    spare: Buffer<Rank>,
    /// Takes a [`Histogram`], or a number for each pool.
    sums: Buffer<u64>,
    counter: Buffer<u32>,
    /// Takes the weight of the frozen rows.
    frozen: Buffer<u64>,
    table: Stamp,
    spaces: usize,
}

impl Shortlist {
    /// The largest count whose list takes only a few bytes for each of a table's `len` rows.
    pub fn modest_count(device: &Device, len: usize) -> usize {
        (len / 8).clamp(least_room(device), MAX_BATCH / 3)
    }

    /// An empty list for `rows`, which has `len` rows.
    pub fn new(call: &Call, rows: &KeyedRows, len: usize, count: usize) -> Result<Self> {
        let (stream, count) = (call.stream(), count.min(len).max(1));
        // With a place for each row and one more, it is never cut down.
        let room = (3 * count).max(len / 16).max(least_room(call.device())).min(len + 1).max(2);
        ensure_at_most("the number of rows that are ranked at once", room, MAX_BATCH)?;
        Ok(Self {
            count,
            ranks: rows.pools().sweep_scratch(stream, room)?,
            len: 0,
            last: BEYOND,
            spare: rows.pools().sweep_scratch(stream, count.max(room.div_ceil(3)))?,
            sums: Buffer::uninit(stream, Histogram::WORDS.max(rows.pools().count()))?,
            counter: Buffer::uninit(stream, 1)?,
            frozen: Buffer::uninit(stream, 1)?,
            table: rows.identity(),
            spaces: rows.pools().widths().len(),
        })
    }

    /// Lists the rows anew, and reads each once. Whenever the list fills up, it is cut down to the
    /// lowest ranks, and from then on takes only lower ones.
    ///
    /// Given a weight for each key space, it returns that of the frozen rows.
    pub fn fill(
        &mut self,
        call: &Call,
        (rows, selection): (&KeyedRows, &Selection),
        order: Order,
        weights: Option<Span<u32>>,
    ) -> Result<u64> {
        assert!(self.table == rows.identity());
        let weights = self.checked(weights)?;
        call.fill(self.frozen.span_mut(call)?, 0)?;
        assert!(order == Order::Key || rows.pools().format().tracks_usage());
        let (room, slots, mut start) = (self.ranks.len(), rows.index_slots(), 0);
        let takes_all = rows.lengths(call)?.iter().sum::<usize>() < room;
        (self.len, self.last) = (0, BEYOND);
        call.fill(self.counter.span_mut(call)?, 0)?;
        while start < slots {
            if !takes_all && 2 * self.len > room + self.count {
                self.cut_down(call, rows)?;
            }
            let len = (slots - start).min(if takes_all { MAX_BATCH } else { room - self.len });
            let nominate = Nominate {
                table: rows.read(call)?,
                skip_mask: selection.mask(call, rows)?,
                ranks: self.ranks.span_mut(call)?.ptr(),
                listed: self.counter.span_mut(call)?.ptr(),
                weights,
                frozen: self.frozen.span_mut(call)?.ptr(),
                last: self.last,
                start: start as u64,
                len: len as u32,
                order,
            };
            // SAFETY: the range lies in the index, the mask covers it, its rows have the quantity, and
            // the list has room for them after the counter's.
            unsafe { call.stream().launch(nominate, len)? };
            self.len = call.download(self.counter.span(call)?)?[0] as usize;
            start += len;
        }
        if weights.is_null() { Ok(0) } else { Ok(call.download(self.frozen.span(call)?)?[0]) }
    }

    /// Null, or a weight for each key space.
    fn checked(&self, weights: Option<Span<u32>>) -> Result<Ptr<u32>> {
        let Some(weights) = weights else { return Ok(Ptr::NULL) };
        ensure_len("the list of weights", weights.len(), self.spaces).map(|()| weights.ptr())
    }

    /// The rank up to which it has every selected row. It is [`BEYOND`] if it has them all.
    pub fn last(&self) -> Rank {
        self.last
    }

    /// Waits for a histogram. A row weighs 1, unless there is a weight for each key space.
    pub fn tally(
        &mut self,
        call: &Call,
        Cut { window, word, shift }: Cut,
        weights: Option<Span<u32>>,
    ) -> Result<Histogram> {
        let weights = self.checked(weights)?;
        let mut sums = self.sums.span_mut(call)?.slice(0..Histogram::WORDS);
        call.fill(sums.reborrow(), 0)?;
        let tally = Tally {
            ranks: self.ranks.span(call)?.ptr(),
            weights,
            bins: sums.ptr(),
            extremes: sums.ptr().at(BINS),
            window,
            len: self.len as u32,
            word: word as u32,
            shift,
        };
        // SAFETY: the ranks are of key spaces that have a weight, and a cut has no more bins than the sums.
        unsafe { call.stream().launch(tally, self.len)? };
        call.download(sums.as_span()).map(Histogram)
    }

    /// Waits for each pool's number of ranks up to `last`.
    pub fn count_up_to(&mut self, call: &Call, rows: &KeyedRows, last: Rank) -> Result<Vec<usize>> {
        self.keep(call, rows, last, false)?;
        let counts = call.download(self.sums.span(call)?.slice(0..rows.pools().count()))?;
        Ok(counts.into_iter().map(|count| count as usize).collect())
    }

    /// Erases the keys whose ranks are up to `last`, from any table that has them. It allocates
    /// nothing if that has [grown its free stacks](KeyedRows::grow_free_stacks).
    pub fn erase(&mut self, call: &Call, rows: &mut KeyedRows, last: Rank) -> Result<()> {
        rows.grow_free_stacks(call)?;
        let mut slots = self.spare.span_mut(call)?.cast::<u64>().slice(0..self.len);
        let (table, ranks) = (rows.read(call)?, self.ranks.span(call)?.ptr());
        let locate = LocateRanked { table, ranks, found: slots.ptr(), last, len: self.len as u32 };
        // SAFETY: there is a slot for each rank, and the kernel writes only occupied slots and `NO_SLOT`.
        unsafe {
            call.stream().launch(locate, self.len)?;
            vacate(call, rows, slots)
        }
    }

    /// Leaves the `count` lowest ranks, of which it has more.
    fn cut_down(&mut self, call: &Call, rows: &KeyedRows) -> Result<()> {
        let last = search(self.count as u64, |cut| self.tally(call, cut, None))?;
        self.last = last.expect("the list has ranks");
        self.keep(call, rows, self.last, true)?;
        // No two rows have the same rank, so there are exactly that many.
        self.len = self.count;
        let (from, to) = (self.spare.span(call)?, self.ranks.span_mut(call)?);
        call.copy(from.slice(0..self.len), to.slice(0..self.len))
    }

    /// Counts the ranks up to `last` by pool, and may copy them to the spare list and count them again.
    fn keep(&mut self, call: &Call, rows: &KeyedRows, last: Rank, copies: bool) -> Result<()> {
        assert!(self.table == rows.identity());
        let (mut sums, mut counter) = (self.sums.span_mut(call)?, self.counter.span_mut(call)?);
        call.fill(sums.reborrow(), 0)?;
        call.fill(counter.reborrow(), 0)?;
        let keep = Keep {
            spaces: rows.read(call)?.spaces,
            ranks: self.ranks.span(call)?.ptr(),
            kept: self.spare.span_mut(call)?.ptr(),
            taken: counter.ptr(),
            by_pool: sums.ptr(),
            last,
            len: self.len as u32,
            room: if copies { self.count as u32 } else { 0 },
        };
        // SAFETY: the ranks are of this table, whose pools each have a sum, and the spare list has that room.
        unsafe { call.stream().launch(keep, self.len) }
    }
}

/// A list is no shorter, unless the table is. A GPU reads this many rows in the time of a few waits.
fn least_room(device: &Device) -> usize {
    if device.is_cuda() { 1 << 20 } else { 1 << 7 }
}
