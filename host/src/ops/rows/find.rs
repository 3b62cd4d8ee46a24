//! Finding the rows of a batch, and copying or pooling them into an output.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::batch::{Mode, Slot};
use warpstore_kernels::embedding::cache::FindCached;
use warpstore_kernels::embedding::erase::Refind;
use warpstore_kernels::embedding::lookup::{AlignedLookup, Lookup};
use warpstore_kernels::embedding::pooling::{PoolRows, Pooling};
use warpstore_kernels::embedding::row::{Format, Numbers};
use warpstore_kernels::embedding::table::TableView;

use super::batch::Batch;
use super::keyed::KeyedRows;
use super::layout::Layout;
use super::numbers::RowsOut;
use super::pools::Pools;
use crate::Result;
use crate::device::{Call, Span, SpanMut};
use crate::error::ensure_len;

/// What the launch that finds rows also writes.
#[derive(Default)]
pub struct Direct<'a> {
    /// Each position's row, or what the batch's bags make of them.
    pub rows: Option<RowsOut<'a>>,
    /// Whether each position has a row, unless the batch has bags.
    pub found: Option<SpanMut<'a, u8>>,
}

impl Direct<'_> {
    /// The two outputs, or nulls, checked against `layout`.
    pub(in crate::ops) fn checked(self, layout: &Layout) -> Result<(Numbers, Ptr<u8>)> {
        assert!(self.found.is_none() || layout.bagging().is_none());
        let none = Numbers { start: Ptr::NULL, format: Format::F32 };
        let found = |mut found: SpanMut<u8>| {
            ensure_len("the list of found flags", found.len(), layout.len()).map(|()| found.ptr())
        };
        let rows = self.rows.map_or(Ok(none), |rows| rows.numbers(layout))?;
        Ok((rows, self.found.map_or(Ok(Ptr::NULL), found)?))
    }
}

/// Finds the rows of the batch's keys, which are `given` unless it has kept some.
pub fn find(
    call: &Call,
    rows: &KeyedRows,
    batch: &mut Batch,
    given: Option<Span<u64>>,
    direct: Direct,
) -> Result<()> {
    let (table, threads) = (rows.read(call)?, batch.layout().threads());
    // SAFETY: the lookup is launched next. `lookup` has checked its arrays against the layout and
    // the layout against the table, and the aligned kernel gets only an aligned output.
    unsafe {
        let lookup = lookup(call, (table, rows.pools()), batch, given, direct)?;
        if rows.pools().is_on_host() {
            let (search, bags) =
                (unpooled(call, rows.pools(), batch, lookup)?, batch.checked_bags(call)?);
            call.stream().launch(FindCached { search, bags }, threads)?;
            return pool_after(call, rows.pools(), batch, Lookup { rows: search.rows, ..lookup });
        }
        if is_pooled(batch, lookup) {
            return Pooler::new(call, rows.pools(), batch, lookup)?.pool(call, lookup, false);
        }
        match rows.pools().is_aligned(lookup.output) {
            true => call.stream().launch(AlignedLookup(lookup), threads),
            false => call.stream().launch(lookup, threads),
        }
    }
}

/// Whether a lookup's output is made of bags.
pub(super) fn is_pooled(batch: &Batch, lookup: Lookup) -> bool {
    batch.layout().bagging().is_some() && !lookup.output.start.is_null()
}

/// The part of a lookup that comes before any pooling, which a cached table does apart.
///
/// # Safety
/// As for [`lookup`].
pub(super) unsafe fn unpooled(
    call: &Call,
    pools: &Pools,
    batch: &mut Batch,
    lookup: Lookup,
) -> Result<Lookup> {
    if !is_pooled(batch, lookup) {
        return Ok(lookup);
    }
    // SAFETY: our caller launches the lookup, which writes every position's row in these pools.
    let rows = unsafe { batch.rows_mut(call, pools.numbering())? }.ptr();
    Ok(Lookup { rows, output: Numbers { start: Ptr::NULL, ..lookup.output }, ..lookup })
}

/// The rest of such a lookup.
///
/// # Safety
/// Its arrays must be sized for the batch, and its rows must have been found.
pub(super) unsafe fn pool_after(
    call: &Call,
    pools: &Pools,
    batch: &mut Batch,
    lookup: Lookup,
) -> Result<()> {
    if !is_pooled(batch, lookup) {
        return Ok(());
    }
    let lookup = Lookup { keys: Ptr::NULL, kept_keys: Ptr::NULL, ..lookup };
    // SAFETY: our caller vouches for the lookup.
    unsafe { Pooler::new(call, pools, batch, lookup)?.pool(call, lookup, false) }
}

/// The arguments of a lookup that bars no key.
///
/// # Safety
/// The caller must launch it, since the batch counts as filled.
pub(super) unsafe fn lookup(
    call: &Call,
    (table, pools): (TableView, &Pools),
    batch: &mut Batch,
    given: Option<Span<u64>>,
    direct: Direct,
) -> Result<Lookup> {
    match direct.rows {
        Some(_) => pools.assert_fits(batch.layout()),
        None => pools.assert_has_spaces(batch.layout()),
    }
    let (output, found) = direct.checked(batch.layout())?;
    let (view, keys) = (batch.view(call)?, batch.keys(call, given)?.ptr());
    let kept_keys = batch.keys_to_keep(call)?;
    // SAFETY: our caller launches the lookup, which writes every position's row in these pools.
    let rows = unsafe { batch.rows_to_keep(call, pools.numbering())? };
    Ok(Lookup { table, batch: view, keys, kept_keys, rows, found, output, barred: Ptr::NULL })
}

/// Brings the rows of a batch that kept its keys up to date. A position that had no row gets none.
/// In a pass, one that has lost its row is a fault.
pub fn refind(call: &Call, rows: &KeyedRows, batch: &mut Batch, is_pass: bool) -> Result<()> {
    if batch.is_current(rows.pools()) {
        return Ok(());
    }
    rows.pools().assert_fits(batch.layout());
    assert!(batch.old_rows(call)?.is_some(), "the batch's rows were never found");
    let (table, view, keys) = (rows.read(call)?, batch.view(call)?, batch.keys(call, None)?.ptr());
    let threads = batch.layout().threads();
    // SAFETY: the kept keys and the rows have an element for each position. The kernel replaces
    // every real row by the key's current one, and the other values stand for no row.
    unsafe {
        let rows = batch.rows_mut(call, rows.pools().numbering())?.ptr();
        call.stream().launch(Refind { table, batch: view, keys, rows, is_pass }, threads)
    }
}

/// Writes the output of a batch with bags, whose rows are current.
pub fn pool_found(call: &Call, pools: &Pools, batch: &mut Batch, output: RowsOut) -> Result<()> {
    pools.assert_fits(batch.layout());
    let lookup = Lookup {
        table: pools.read(call)?,
        batch: batch.view(call)?,
        keys: Ptr::NULL,
        kept_keys: Ptr::NULL,
        rows: batch.rows(call, pools)?.ptr(),
        found: Ptr::NULL,
        output: output.numbers(batch.layout())?,
        barred: Ptr::NULL,
    };
    // SAFETY: the rows are real, and the output has the layout's length.
    unsafe { Pooler::new(call, pools, batch, lookup)?.pool(call, lookup, false) }
}

/// The pooling of a batch's bags.
pub(in crate::ops) struct Pooler {
    pub pooling: Pooling,
    pub threads: usize,
    pub is_aligned: bool,
}

impl Pooler {
    /// A launch that usually has nothing to do gets about as many threads as a GPU runs at once.
    const RESOLVING_THREADS: usize = 1 << 17;

    /// # Safety
    /// The caller must pool the bags, or stop using the batch.
    pub unsafe fn new(
        call: &Call,
        pools: &Pools,
        batch: &mut Batch,
        Lookup { output, .. }: Lookup,
    ) -> Result<Self> {
        assert!(!output.start.is_null(), "bags need an output");
        let shape = |slot: &Slot| pools.shape(pools.pool_of(slot.space as usize));
        let is_aligned = output.start.address().is_multiple_of(4 * output.format.bytes() as usize)
            && batch
                .layout()
                .slots()
                .iter()
                .all(|slot| slot.mode == Mode::LEFT_OUT || shape(slot).has_quads());
        // SAFETY: our caller has the same obligation.
        let (pooling, threads) = unsafe { batch.pooling(call, pools)? };
        Ok(Self { pooling, threads, is_aligned })
    }

    /// Launches a [`PoolRows`].
    ///
    /// # Safety
    /// The lookup must be the one that this was made for, with arrays that are sized for its batch.
    pub unsafe fn pool(self, call: &Call, lookup: Lookup, resolves: bool) -> Result<()> {
        let Self { pooling, threads, is_aligned } = self;
        let threads = if resolves { threads.min(Self::RESOLVING_THREADS) } else { threads };
        // SAFETY: the bags are checked, and the aligned kernel gets only aligned rows and outputs.
        unsafe {
            match is_aligned {
                true => {
                    call.stream().launch(PoolRows::<true> { lookup, pooling, resolves }, threads)
                }
                false => {
                    call.stream().launch(PoolRows::<false> { lookup, pooling, resolves }, threads)
                }
            }
        }
    }
}
