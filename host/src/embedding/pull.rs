//! Reading rows: training pulls, which create the missing ones, and inference lookups.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::batch::Batch;
use warpstore_kernels::embedding::distinct::{Compact, Elect, Flag};
use warpstore_kernels::embedding::lookup::{AlignedLookup, Lookup};
use warpstore_kernels::embedding::pooling::PoolBags;
use warpstore_kernels::embedding::row::Numbers;

use super::admission::Purpose;
use super::batch::{Election, Kind, Layout, Workspace};
use super::{Bags, Distinct, Element, Keys, Pulled, Table};
use crate::error::{ensure_at_most, ensure_len};
use crate::{Error, MAX_BATCH, Output, Result, Stream};

/// Everything that a pull writes.
pub(crate) struct Outputs<'a, T> {
    pub rows: Option<Output<'a, T>>,
    pub bags: Option<Bags<'a>>,
    /// The restore index and the counts.
    pub distinct: Option<(Output<'a, u32>, Output<'a, u32>)>,
    pub found: Option<Output<'a, u8>>,
}

impl<'a, T> Outputs<'a, T> {
    pub const NONE: Self = Self { rows: None, bags: None, distinct: None, found: None };

    pub fn positions(rows: impl Into<Output<'a, T>>) -> Self {
        Self { rows: Some(rows.into()), ..Self::NONE }
    }

    pub fn pooled(bags: Bags<'a>, rows: impl Into<Output<'a, T>>) -> Self {
        Self { bags: Some(bags), ..Self::positions(rows) }
    }

    pub fn distinct(Distinct { rows, restore, counts }: Distinct<'a, T>) -> Self {
        Self { distinct: Some((restore, counts)), ..Self::positions(rows) }
    }
}

/// The table, borrowed for training or for inference.
enum Mode<'a> {
    Train(&'a mut Table),
    Infer(&'a Table),
}

/// # Training pulls
///
/// A key that the table lacks gets a new row. At the memory limit new keys are admitted in
/// first-appearance order; the others pull zeros, get no push, and are reported by the next
/// [`check`](Table::check). A training pull never returns faults itself, so that its handle is not lost.
impl Table {
    /// Writes one row for each position: for each slot a row-major `[keys, width]` matrix, one
    /// after another.
    pub fn pull<'a, T: Element>(
        &mut self,
        stream: &Stream,
        keys: Keys<'a>,
        output: impl Into<Output<'a, T>>,
    ) -> Result<Pulled> {
        self.pull_to(stream, keys, Outputs::positions(output))
    }

    /// Writes one row for each bag.
    pub fn pull_pooled<'a, T: Element>(
        &mut self,
        stream: &Stream,
        keys: Keys<'a>,
        bags: Bags<'a>,
        output: impl Into<Output<'a, T>>,
    ) -> Result<Pulled> {
        self.pull_to(stream, keys, Outputs::pooled(bags, output))
    }

    /// Writes one row for each distinct key of each slot. Its push takes one gradient for each of
    /// those rows, and ignores the rest of a slot's part.
    pub fn pull_distinct<'a, T: Element>(
        &mut self,
        stream: &Stream,
        keys: Keys<'a>,
        output: Distinct<'a, T>,
    ) -> Result<Pulled> {
        self.pull_to(stream, keys, Outputs::distinct(output))
    }

    pub(crate) fn pull_to<T: Element>(
        &mut self,
        stream: &Stream,
        keys: Keys<'_>,
        outputs: Outputs<'_, T>,
    ) -> Result<Pulled> {
        let _span = tracing::debug_span!("pull", keys = keys.values.len()).entered();
        Ok(Mode::Train(self).run(stream, keys, outputs)?.0)
    }
}

/// # Inference lookups
///
/// These mirror the pulls but change nothing: a key that the table lacks gives zeros. Several
/// threads may look up at once.
impl Table {
    /// As [`pull`](Table::pull).
    pub fn lookup<'a, T: Element>(
        &self,
        stream: &Stream,
        keys: Keys<'a>,
        output: impl Into<Output<'a, T>>,
    ) -> Result<()> {
        self.lookup_to(stream, keys, Outputs::positions(output))
    }

    /// As [`lookup`](Table::lookup), and sets `found` to 1 for each position whose key is stored
    /// and to 0 for the others.
    pub fn lookup_found<'a, T: Element>(
        &self,
        stream: &Stream,
        keys: Keys<'a>,
        output: impl Into<Output<'a, T>>,
        found: impl Into<Output<'a, u8>>,
    ) -> Result<()> {
        self.lookup_to(
            stream,
            keys,
            Outputs { found: Some(found.into()), ..Outputs::positions(output) },
        )
    }

    /// As [`pull_pooled`](Table::pull_pooled).
    pub fn lookup_pooled<'a, T: Element>(
        &self,
        stream: &Stream,
        keys: Keys<'a>,
        bags: Bags<'a>,
        output: impl Into<Output<'a, T>>,
    ) -> Result<()> {
        self.lookup_to(stream, keys, Outputs::pooled(bags, output))
    }

    /// As [`pull_distinct`](Table::pull_distinct).
    pub fn lookup_distinct<'a, T: Element>(
        &self,
        stream: &Stream,
        keys: Keys<'a>,
        output: Distinct<'a, T>,
    ) -> Result<()> {
        self.lookup_to(stream, keys, Outputs::distinct(output))
    }

    pub(crate) fn lookup_to<T: Element>(
        &self,
        stream: &Stream,
        keys: Keys<'_>,
        outputs: Outputs<'_, T>,
    ) -> Result<()> {
        let _span = tracing::debug_span!("lookup", keys = keys.values.len()).entered();
        let (_, waited) = Mode::Infer(self).run(stream, keys, outputs)?;
        if waited { self.check(stream) } else { Ok(()) }
    }

    /// Checks every argument of a pull.
    pub(super) fn plan_pull<T: Element>(
        &self,
        keys: &Keys<'_>,
        outputs: &Outputs<'_, T>,
    ) -> Result<Pulled> {
        let (len, slots) = (keys.values.len(), self.config.slots.len());
        let mut kind = Kind::Positions;
        if let Some(Bags { offsets, weights, is_mean, is_matrix }) = outputs.bags {
            ensure_at_most("the number of bags", offsets.len().saturating_sub(1), MAX_BATCH)?;
            let samples = offsets.len().saturating_sub(1) / slots;
            if offsets.len() != slots * samples + 1 || (samples == 0 && len > 0) {
                let reason = format!(
                    "there are {}, but {slots} slots with keys need `{slots} * samples + 1`",
                    offsets.len()
                );
                return Err(Error::invalid("offsets", reason));
            }
            weights
                .map_or(Ok(()), |weights| ensure_len("the list of weights", weights.len(), len))?;
            kind = Kind::Pooled {
                samples: samples as u32,
                is_mean,
                is_weighted: weights.is_some(),
                is_matrix,
            };
        }
        if let Some((restore, counts)) = &outputs.distinct {
            ensure_len("the restore index", restore.len(), len)?;
            ensure_len("the list of counts", counts.len(), slots)?;
            kind = Kind::Distinct;
        }
        let pulled = self.lay_out(keys, kind)?;
        let layout = &pulled.work.layout;
        outputs
            .rows
            .iter()
            .try_for_each(|rows| ensure_len("the output", rows.len(), layout.elements))?;
        outputs
            .found
            .iter()
            .try_for_each(|found| ensure_len("the list of found flags", found.len(), len))?;
        if let Some(offsets) = outputs.bags.and_then(|bags| bags.offsets.on_host()) {
            check_offsets(offsets, layout)?;
        }
        Ok(pulled)
    }
}

impl Mode<'_> {
    /// Returns the batch, and whether the call has waited for the device.
    fn run<T: Element>(
        mut self,
        stream: &Stream,
        keys: Keys<'_>,
        outputs: Outputs<'_, T>,
    ) -> Result<(Pulled, bool)> {
        let table: &Table = match &self {
            Self::Train(table) => table,
            Self::Infer(table) => table,
        };
        table.enter(stream)?;
        let counters = table.config.accessor.counters();
        let mut pulled = table.plan_pull(&keys, &outputs)?;
        let (work, is_training) = (&mut pulled.work, matches!(self, Self::Train(_)));
        let view = match &mut self {
            Self::Train(table) => table.storage.write(stream)?,
            Self::Infer(table) => table.storage.read(stream)?,
        };

        let keys = keys.values.stage(stream)?;
        let rows = outputs.rows.map(|rows| rows.stage(stream)).transpose()?;
        let found = outputs.found.map(|found| found.stage(stream)).transpose()?;
        let output = Numbers {
            start: rows.as_ref().map_or(Ptr::NULL, |rows| rows.ptr.cast()),
            format: T::PRECISION.format(),
        };
        let mut lookup = work.lookup(stream, view, keys.ptr)?;
        lookup.found = found.as_ref().map_or(Ptr::NULL, |found| found.ptr);
        if is_training || outputs.bags.is_some() {
            lookup.rows = work.rows(stream)?;
        }
        if is_training && outputs.distinct.is_none() {
            lookup.kept_keys = work.keys(stream)?;
        }

        let (bags, mut waited) = (work.bags(stream, counters)?, false);
        // SAFETY: `plan_pull` checked every length against the layout that the kernels are given.
        unsafe {
            if let Some((restore, counts)) = outputs.distinct {
                waited = deduplicate(stream, work, &mut lookup, restore, counts)?;
            }
            match outputs.bags {
                // The push needs the bags too, and the caller may reuse them before it.
                Some(given) => {
                    given.offsets.copy_to(stream, bags.offsets)?;
                    given
                        .weights
                        .map_or(Ok(()), |weights| weights.copy_to(stream, bags.weights))?;
                }
                None => lookup.output = output,
            }
            match self {
                Self::Train(table) => {
                    table.admit(stream, lookup, &work.layout, Purpose::Training)?
                }
                Self::Infer(table) if table.storage.is_aligned(lookup.output) => {
                    stream.launch(AlignedLookup(lookup), work.layout.threads())?
                }
                Self::Infer(_) => stream.launch(lookup, work.layout.threads())?,
            }
            let (batch, tasks) = (lookup.batch, work.layout.tasks);
            stream.launch(
                PoolBags { table: view, batch, bags, rows: lookup.rows, output, tasks },
                32 * tasks as usize,
            )?;
        }
        waited |= rows.map_or(Ok(false), |rows| rows.finish(stream))?;
        waited |= found.map_or(Ok(false), |found| found.finish(stream))?;
        Ok((pulled, waited))
    }
}

/// Points `lookup` at the distinct keys of each slot. Returns whether it has waited.
///
/// # Safety
/// The lookup and the outputs must have the lengths of the workspace's layout.
pub(super) unsafe fn deduplicate(
    stream: &Stream,
    work: &mut Workspace,
    lookup: &mut Lookup,
    restore: Output<'_, u32>,
    counts: Output<'_, u32>,
) -> Result<bool> {
    let (restore, counts) = (restore.stage(stream)?, counts.stage(stream)?);
    let (keys, len, filled) = (lookup.keys, lookup.batch.len, lookup.batch.filled);
    let batch = Batch { filled: Ptr::NULL, ..lookup.batch };
    let leaders = work.election.prepare(stream, len)?;
    let ranks = work.ranks.get(stream, len as usize + 1)?;
    lookup.keys = work.keys(stream)?;
    let compact = Compact {
        batch,
        leaders,
        ranks,
        keys,
        distinct: lookup.keys,
        restore: restore.ptr,
        counts: filled,
    };
    // SAFETY: the caller's contract; the scratch has the lengths that the kernels ask for.
    unsafe {
        Election::hold(stream, Elect { batch, rows: Ptr::NULL, keys, leaders })?;
        stream.launch(Flag { leaders, flags: ranks, len }, len as usize)?;
        work.scanner.scan(stream, ranks, len)?;
        stream.launch(compact, work.layout.threads().max(1))?;
        stream.copy(filled, counts.ptr, batch.slot_count as usize)?;
    }
    Ok(restore.finish(stream)? | counts.finish(stream)?)
}

/// Offsets on the host are checked before anything changes. The device checks its own.
fn check_offsets(offsets: &[u32], layout: &Layout) -> Result<()> {
    if let Some(at) = offsets.windows(2).position(|pair| pair[0] > pair[1]) {
        return Err(Error::invalid("offsets", format!("they decrease after index {at}")));
    }
    let samples = (offsets.len() - 1) / layout.slots.len();
    let edges = layout.slots.iter().map(|slot| slot.start).chain([layout.len]);
    for (at, edge) in edges.enumerate().map(|(slot, edge)| (slot * samples, edge)) {
        if offsets[at] != edge {
            let reason = format!(
                "index {at} holds {}, but the slots' lengths put a slot's edge at {edge}",
                offsets[at]
            );
            return Err(Error::invalid("offsets", reason));
        }
    }
    Ok(())
}
