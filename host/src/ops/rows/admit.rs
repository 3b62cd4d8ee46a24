//! Counting the new keys of a batch, and creating their rows.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::admit::{Admission, Admit, CountNew, Resolve};
use warpstore_kernels::embedding::cache::FindCached;
use warpstore_kernels::embedding::lookup::Lookup;
use warpstore_kernels::embedding::pooling::PoolAdmitted;
use warpstore_kernels::first::{FirstSet, VACANT};

use super::batch::Batch;
use super::find::{Direct, Pooler, is_pooled, lookup, pool_after, unpooled};
use super::format::KernelAccessor;
use super::keyed::KeyedRows;
use super::stamp::Stamp;
use crate::device::{Call, Scratch, Span};
use crate::error::ensure_len;
use crate::ops::unique::{set_cells, vacant_set};
use crate::{Buffer, Result};

/// The keys of a batch that may get a row.
#[derive(Clone, Copy)]
pub struct Candidates<'a> {
    /// The keys, unless the batch has kept some.
    pub given: Option<Span<'a, u64>>,
    /// Present in training. An assignment gives every key a row.
    pub barred: Option<Barred<'a>>,
}

/// The keys that training gives no row: those of frozen key spaces, and those at any flagged positions.
#[derive(Clone, Copy)]
pub struct Barred<'a>(Option<Span<'a, u8>>);

impl<'a> Candidates<'a> {
    /// The keys of a training batch. The flags must not change until the rows are created.
    pub fn in_training(given: Option<Span<'a, u64>>, flags: Option<Span<'a, u8>>) -> Self {
        Self { given, barred: Some(Barred(flags)) }
    }

    fn addresses(self) -> [Option<usize>; 2] {
        [
            self.given.map(|keys| keys.ptr().address()),
            self.barred.map(|Barred(flags)| flags.map_or(0, |flags| flags.ptr().address())),
        ]
    }
}

/// Why the new keys of a batch fit.
pub enum Room {
    /// They would even if every position had one. In a capture, that is left to each replay.
    ForAll,
    Counted(Counted),
}

/// The exact number of a batch's new keys.
pub struct Counted {
    /// Each pool's length now, and with the keys that get a row.
    before: Vec<usize>,
    after: Vec<usize>,
    /// For each pool, the position from which no row is created.
    cutoffs: Option<Buffer<u32>>,
    /// What was counted: the table's keys, the batch, and the addresses of its candidates.
    subject: (Stamp, Stamp, [Option<usize>; 2]),
}

impl Counted {
    pub fn before(&self) -> &[usize] {
        &self.before
    }

    pub fn after(&self) -> &[usize] {
        &self.after
    }
}

/// The scratch that counts new keys.
#[derive(Default)]
pub struct NewKeyCounter(Scratch<u32>);

impl NewKeyCounter {
    /// Allocates for a batch of `len` positions.
    pub fn reserve(&mut self, call: &Call, rows: &KeyedRows, len: usize) -> Result<()> {
        self.0.reserve(call, set_cells(len) + rows.pools().count())
    }

    /// Waits for the number of new keys. If `fits` refuses the lengths that they would give, they are
    /// taken in first-appearance order instead, each pool's up to the first that `fits` refuses.
    pub fn count(
        &mut self,
        call: &Call,
        rows: &KeyedRows,
        (batch, candidates): (&Batch, Candidates),
        fits: impl Fn(&[usize]) -> bool,
    ) -> Result<Counted> {
        let (pools, layout) = (rows.pools(), batch.layout());
        pools.assert_has_spaces(layout);
        let (keys, barred) = (batch.keys(call, candidates.given)?.ptr(), flags(batch, candidates)?);
        let mut counts = self.0.span_mut(call, set_cells(layout.len()) + pools.count())?;
        let mut cells = counts.take(set_cells(layout.len()));
        let set = vacant_set(call, cells.reborrow())?;
        call.fill(counts.reborrow(), 0)?;
        let ((output, found), table) = (Direct::default().checked(layout)?, rows.read(call)?);
        let (kept_keys, view) = (Ptr::NULL, batch.view(call)?);
        let lookup =
            Lookup { table, batch: view, keys, kept_keys, rows: Ptr::NULL, found, output, barred };
        let is_training = candidates.barred.is_some();
        // SAFETY: the keys and the flags have an element for each position, the set is vacant with
        // room for all, and there is a zero for each pool.
        unsafe {
            call.stream().launch(
                CountNew { lookup, set, counts: counts.ptr(), is_training },
                layout.threads(),
            )?
        };
        let (new, before) = (call.download(counts.as_span())?, rows.lengths(call)?);
        let after = before.iter().zip(new).map(|(len, new)| len + new as usize).collect();
        let subject = (rows.keys_stamp(), batch.stamp(), candidates.addresses());
        let mut counted = Counted { before, after, cutoffs: None, subject };
        if fits(&counted.after) {
            return Ok(counted);
        }

        let lengths = &mut counted.after;
        lengths.clone_from(&counted.before);
        let fits_one_more = |lengths: &mut [usize], pool: usize| {
            lengths[pool] += 1;
            let does = fits(lengths);
            lengths[pool] -= 1;
            does
        };
        let mut cutoffs = vec![0; pools.count()];
        if (0..pools.count()).any(|pool| fits_one_more(lengths, pool)) {
            let mut firsts = call.download(cells.as_span())?;
            firsts.retain(|&position| position != VACANT);
            firsts.sort_unstable();
            cutoffs.fill(u32::MAX);
            let slots = batch.placed_slots(call)?;
            for position in firsts {
                let slot = slots.partition_point(|slot| slot.start <= position) - 1;
                let pool = pools.pool_of(slots[slot].space as usize);
                match position < cutoffs[pool] && fits_one_more(lengths, pool) {
                    true => lengths[pool] += 1,
                    false => cutoffs[pool] = cutoffs[pool].min(position),
                }
            }
        }
        counted.cutoffs = Some(Buffer::from_slice(call.stream(), &cutoffs)?);
        Ok(counted)
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

/// As [`find`](super::find), and creates the rows that it misses.
///
/// # Panics
/// If the room is not for these keys, or the table does not have it.
pub fn admit(
    call: &Call,
    rows: &mut KeyedRows,
    (batch, candidates): (&mut Batch, Candidates),
    room: Room,
    direct: Direct,
) -> Result<()> {
    let no_set = FirstSet { cells: Ptr::NULL, len: 0 };
    // SAFETY: new rows get their values, and the set has no cell.
    unsafe { create_rows(call, rows, (batch, candidates), room, direct, (Ptr::NULL, no_set)) }
}

/// As [`admit`], with the `created` flags and the set that the kernels of an assignment take.
///
/// # Safety
/// Unless the flags are null, they must have an element for each position, and the caller must give
/// the created rows their values next. The set must be the call's to write.
pub(super) unsafe fn create_rows(
    call: &Call,
    rows: &mut KeyedRows,
    (batch, candidates): (&mut Batch, Candidates),
    room: Room,
    direct: Direct,
    (created, vacate): (Ptr<u8>, FirstSet),
) -> Result<()> {
    rows.pools().assert_has_spaces(batch.layout());
    let (offered, barred) =
        (rows.pools().by_pool(batch.layout().offers()), flags(batch, candidates)?);
    assert!(candidates.barred.is_none() || created.is_null(), "an assignment bars no key");
    let mut cutoffs = Ptr::NULL;
    match &room {
        Room::ForAll => assert!(
            call.stream().is_capturing() || batch.layout().len() == 0 || rows.has_room(&offered)
        ),
        Room::Counted(counted) => {
            assert!(counted.subject == (rows.keys_stamp(), batch.stamp(), candidates.addresses()));
            assert!(rows.holds(counted.after.iter().copied()) && !call.stream().is_capturing());
            if let Some(positions) = &counted.cutoffs {
                cutoffs = positions.span(call)?.ptr();
            }
        }
    }
    let (stream, threads, table) = (call.stream(), batch.layout().threads(), rows.write(call)?);
    // SAFETY: the lookup is launched next. `lookup` has checked its arrays against the layout and
    // the layout against the table, the room is checked above, the accessor is the one that shaped
    // the pools, and the aligned kernel gets only an aligned output.
    unsafe {
        let lookup = lookup(call, (table, rows.pools()), batch, candidates.given, direct)?;
        assert!(!lookup.rows.is_null(), "a batch that creates rows keeps them");
        // An assignment has few keys that are cached, and takes the usual way.
        if rows.pools().is_on_host() && created.is_null() {
            let bags = batch.checked_bags(call)?;
            let admission = Admission {
                lookup: Lookup { barred, ..unpooled(call, rows.pools(), batch, lookup)? },
                cutoffs,
            };
            let (format, has_usage) = (rows.pools().format(), rows.pools().format().tracks_usage());
            rows.begin_admission(call, &offered)?;
            macro_rules! launch {
                ($accessor:ident) => {{
                    let search = Admit { admission, created, has_usage, accessor: $accessor };
                    stream.launch(FindCached { search, bags }, threads)?
                }};
            }
            match format.accessor {
                KernelAccessor::Plain(plain) => launch!(plain),
                KernelAccessor::Ctr(ctr) => launch!(ctr),
            }
            stream.launch(Resolve { admission, vacate }, threads)?;
            return pool_after(call, rows.pools(), batch, lookup);
        }
        let pooler = is_pooled(batch, lookup)
            .then(|| Pooler::new(call, rows.pools(), batch, lookup))
            .transpose()?;
        rows.begin_admission(call, &offered)?;
        let admission = Admission { lookup: Lookup { barred, ..lookup }, cutoffs };
        let (has_usage, is_aligned) = (
            rows.pools().format().tracks_usage(),
            pooler
                .as_ref()
                .map_or(rows.pools().is_aligned(lookup.output), |pooler| pooler.is_aligned),
        );
        macro_rules! launch {
            ($accessor:ident, $aligned:literal) => {{
                let admit =
                    Admit::<_, $aligned> { admission, created, has_usage, accessor: $accessor };
                match pooler {
                    Some(Pooler { pooling, threads, .. }) => {
                        stream.launch(PoolAdmitted { admit, pooling }, threads)?
                    }
                    None => stream.launch(admit, threads)?,
                }
            }};
        }
        match rows.pools().format().accessor {
            KernelAccessor::Plain(plain) if is_aligned => launch!(plain, true),
            KernelAccessor::Plain(plain) => launch!(plain, false),
            KernelAccessor::Ctr(ctr) => launch!(ctr, false),
        }
        match pooler {
            Some(pooler) => pooler.pool(call, admission.lookup, true),
            None => stream.launch(Resolve { admission, vacate }, threads),
        }
    }
}

/// The candidates' flags, or null.
fn flags(batch: &Batch, candidates: Candidates) -> Result<Ptr<u8>> {
    let Some(Barred(Some(barred))) = candidates.barred else { return Ok(Ptr::NULL) };
    ensure_len("the list of flags", barred.len(), batch.layout().len()).map(|()| barred.ptr())
}
