//! Bringing the rows of a batch from host memory to the device, ahead of their use or beside a step.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::cache::{
    ChooseWays, Exchange, ExchangeRows, INDEX_ORDER_BITS, ListUncached, ROW_ORDER_BITS, Redirect,
    Refill,
};
use warpstore_kernels::embedding::index::Entry;
use warpstore_kernels::embedding::row::team_shift;
use warpstore_kernels::embedding::table::TableView;
use warpstore_kernels::sort::{Pairs, Segment, Segments};

use super::batch::Batch;
use super::keyed::KeyedRows;
use super::pools::Pools;
use super::stamp::Stamp;
use crate::Result;
use crate::device::{Call, Scratch, Span};
use crate::ops::sort::{Extent, Sorter};
use crate::ops::unique::{set_cells, vacant_set};

/// The positions of the smallest batch whose misses are put in the order of their addresses.
const FEWEST_SORTED: usize = 2048;
/// The keys, and the bytes of rows, that a GPU has in flight. More would lie on so many pages that
/// the translations of their addresses displace each other.
const KEYS_IN_FLIGHT: usize = 4096;
const BYTES_IN_FLIGHT: usize = 256 << 10;

/// What moves the rows of a cached table, and its scratch.
#[derive(Default)]
pub struct Refiller {
    round: u32,
    /// The numbering that the latest pull began. While it lasts, only that pull's rows are of it.
    pulled: Option<Stamp>,
    segment: Scratch<Segment>,
    cells: Scratch<u32>,
    entries: Scratch<Entry>,
    exchanges: Scratch<Exchange>,
    orders: Scratch<u32>,
    sorter: Sorter,
}

impl Refiller {
    /// Brings in the rows of a batch that is about to be found. That voids all other row numbers.
    pub fn refill(
        &mut self,
        call: &Call,
        rows: &mut KeyedRows,
        (batch, given): (&Batch, Option<Span<u64>>),
    ) -> Result<()> {
        self.reserve(call, batch.layout().len())?;
        let table = rows.rearrange(call)?;
        (self.round, self.pulled) = (self.round.wrapping_add(1), Some(rows.pools_mut().renumber()));
        // SAFETY: the stream may write the table, and no row number of it is current.
        unsafe { self.run(call, (table, rows.pools_mut()), (batch, given), false) }
    }

    /// Does that for a batch that has kept its keys, on the stream of `aside`, after the table's queued work and before any later but a
    /// [push beside it](beside_moves). If `keeps_pull`, the rows of the latest pull stay where they are.
    pub fn prefetch(
        &mut self,
        (call, aside): (&Call, &Call),
        rows: &mut KeyedRows,
        batch: &Batch,
        keeps_pull: bool,
    ) -> Result<()> {
        self.reserve(aside, batch.layout().len())?;
        let table = rows.rearrange(call)?;
        aside.stream().follow(call.stream())?;
        let pools = rows.pools_mut();
        let is_beside_pull = keeps_pull && self.pulled == Some(pools.numbering());
        if !is_beside_pull {
            self.round = self.round.wrapping_add(1);
            pools.renumber();
        }
        // SAFETY: the stream follows every use of the table, and every later one follows it but for a
        // push of current rows. Those are the latest pull's, which this round leaves alone.
        unsafe { self.run(aside, (table, pools), (batch, None), is_beside_pull) }
    }

    /// Once rows start to move, nothing may fail.
    fn reserve(&mut self, call: &Call, len: usize) -> Result<()> {
        self.segment.reserve(call, 1)?;
        self.cells.reserve(call, set_cells(len))?;
        self.entries.reserve(call, len)?;
        self.exchanges.reserve(call, len)?;
        self.orders.reserve(call, 2 * len)?;
        if len < FEWEST_SORTED {
            Ok(())
        } else {
            self.sorter.reserve(call, extent(len), ROW_ORDER_BITS)
        }
    }

    /// # Safety
    /// The call's stream must be free to move the rows of `table`, which is `pools`: all of them or,
    /// if it is beside a pull, those that have not been used in this round.
    unsafe fn run(
        &mut self,
        call: &Call,
        (table, pools): (TableView, &mut Pools),
        (batch, given): (&Batch, Option<Span<u64>>),
        is_beside_pull: bool,
    ) -> Result<()> {
        let (stream, layout, len) = (call.stream(), batch.layout(), batch.layout().len());
        pools.assert_has_spaces(layout);
        let fetched = pools.ways().expect("the table is cached").begin_moves(stream)?;
        let (view, keys) = (batch.view(call)?, batch.keys(call, given)?.ptr());
        let set = vacant_set(call, self.cells.span_mut(call, set_cells(len))?)?;
        let (mut segment, mut orders) =
            (self.segment.span_mut(call, 1)?, self.orders.span_mut(call, 2 * len)?);
        call.fill(segment.reborrow(), 0)?;
        let refill = Refill {
            table,
            segment: segment.ptr(),
            entries: self.entries.span_mut(call, len)?.ptr(),
            exchanges: self.exchanges.span_mut(call, len)?.ptr(),
            index_order: orders.take(len).ptr(),
            row_order: orders.ptr(),
            round: self.round,
        };
        let words = (0..pools.count()).map(|pool| pools.shape(pool).value_bytes() / 4).max();
        let team_shift = team_shift(words.unwrap_or(0), 4);
        let limit = |most: usize| if call.device().is_cuda() { most } else { usize::MAX };
        let key_threads = len.min(limit(KEYS_IN_FLIGHT));
        let row_threads = (len << team_shift).min(limit(BYTES_IN_FLIGHT / 16));
        let mut sorted = |keys: Ptr<u32>, bits| {
            if len < FEWEST_SORTED {
                return Ok(Pairs { keys, origins: Ptr::NULL });
            }
            let segments = Segments { first: refill.segment, stride: 0, len: 1 };
            // SAFETY: the segment is the listed keys, of which there are no more than positions.
            let sorted =
                unsafe { self.sorter.sort_segments(call, (segments, extent(len), keys), bits) };
            sorted.map(|sorted| Pairs { keys, origins: sorted.origins.ptr() })
        };
        // SAFETY: the lists have room for every position, their length is zero and the set is vacant.
        // Each kernel takes what the one before it has written, in an order that has each entry once.
        unsafe {
            stream.launch(ListUncached { refill, batch: view, keys, set }, layout.threads())?;
            let order = sorted(refill.index_order, INDEX_ORDER_BITS)?;
            stream.launch(ChooseWays { refill, order, is_beside_pull, fetched }, key_threads)?;
            let order = sorted(refill.row_order, ROW_ORDER_BITS)?;
            stream.launch(ExchangeRows { refill, order, team_shift }, row_threads)?;
            let order = sorted(refill.index_order, INDEX_ORDER_BITS)?;
            stream.launch(Redirect { refill, order }, key_threads)
        }
    }

    pub fn bytes(&self) -> usize {
        let lists = self.entries.bytes() + self.exchanges.bytes() + self.orders.bytes();
        lists + self.segment.bytes() + self.cells.bytes() + self.sorter.bytes()
    }
}

/// Lets the kernels that `push` queues run beside a [prefetch](Refiller::prefetch). They may use only
/// current rows of batches, and not the index.
pub(in crate::ops) fn beside_moves<R>(
    rows: &mut KeyedRows,
    push: impl FnOnce(&mut KeyedRows) -> R,
) -> R {
    let allow = |rows: &mut KeyedRows, is_allowed| {
        if let Some(ways) = rows.pools_mut().ways() {
            ways.is_beside_moves = is_allowed;
        }
    };
    allow(rows, true);
    let result = push(rows);
    allow(rows, false);
    result
}

fn extent(len: usize) -> Extent {
    Extent { segments: 1, total: len as u32, longest: len as u32 }
}
