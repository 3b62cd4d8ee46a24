//! Finding the rows of a batch, and copying or pooling them into an output.

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::erase::Refind;
use warpstore_kernels::embedding::lookup::{AlignedLookup, Lookup};
use warpstore_kernels::embedding::pooling::PoolBags;
use warpstore_kernels::embedding::row::{Format, Numbers};
use warpstore_kernels::embedding::table::TableView;

use super::batch::Batch;
use super::keyed::KeyedRows;
use super::layout::Layout;
use super::pools::Pools;
use crate::Result;
use crate::device::{Call, Span, SpanMut};
use crate::error::ensure_len;

/// Room for rows, in any format.
pub struct RowsOut<'a> {
    bytes: SpanMut<'a, u8>,
    format: Format,
}

impl<'a> RowsOut<'a> {
    /// # Panics
    /// Unless a `T` has the size and alignment of a number in this format.
    pub fn new<T: Pod>(elements: SpanMut<'a, T>, format: Format) -> Self {
        assert!(size_of::<T>() == format.bytes() as usize && align_of::<T>() == size_of::<T>());
        Self { bytes: elements.cast(), format }
    }

    fn numbers(mut self, layout: &Layout) -> Result<Numbers> {
        ensure_len(
            "the output",
            self.bytes.len() / self.format.bytes() as usize,
            layout.elements(),
        )?;
        Ok(Numbers { start: self.bytes.ptr(), format: self.format })
    }
}

/// What the launch that finds rows also writes, for each position.
#[derive(Default)]
pub struct Direct<'a> {
    /// Its row, unless the batch is pooled.
    pub rows: Option<RowsOut<'a>>,
    /// Whether it has one.
    pub found: Option<SpanMut<'a, u8>>,
}

impl Direct<'_> {
    /// The two outputs, or nulls, checked against `layout`.
    pub(in crate::ops) fn checked(self, layout: &Layout) -> Result<(Numbers, Ptr<u8>)> {
        assert!(self.rows.is_none() || layout.pooling().is_none(), "bags are pooled apart");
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
        match rows.pools().is_aligned(lookup.output) {
            true => call.stream().launch(AlignedLookup(lookup), threads),
            false => call.stream().launch(lookup, threads),
        }
    }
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

/// Writes a row for each bag of a pooled batch, whose rows are current.
pub fn pool_bags(call: &Call, pools: &Pools, batch: &mut Batch, output: RowsOut) -> Result<()> {
    pools.assert_fits(batch.layout());
    let (output, tasks) = (output.numbers(batch.layout())?, batch.layout().tasks());
    let (table, bags) = (pools.read(call)?, batch.bags(call, pools.format().counters())?);
    let (rows, batch) = (batch.rows(call, pools)?.ptr(), batch.view(call)?);
    // SAFETY: the rows are real, the bags and the output have the layout's lengths, and the kernel
    // checks the offsets. A batch that is not pooled has no task.
    unsafe {
        call.stream()
            .launch(PoolBags { table, batch, bags, rows, output, tasks }, 32 * tasks as usize)
    }
}
