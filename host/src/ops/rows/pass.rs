//! Lending rows of a table in host memory to a table on a device, and taking them back.
//!
//! The lent rows lie on the device in the order of their keys. So the device neither gathers nor
//! scatters: the host does, into page-locked memory, while the previous piece is on the bus.

use std::ops::Range;

use rayon::prelude::*;
use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::pass::{Place, ReportOutsiders};
use warpstore_kernels::embedding::row::Row;

use super::batch::{Batch, Intent};
use super::find::{Direct, find};
use super::keyed::KeyedRows;
use super::layout::SlotMode;
use super::stamp::Stamp;
use crate::device::{Call, Scratch, Staging};
use crate::ops::unique::DistinctSlice;
use crate::{Device, Result};

/// Keys in one lookup on the host.
const CHUNK: usize = 1 << 22;

/// The rows of one pass: where they are on the host, and the means to move them.
pub struct Loan {
    staging: Staging,
    keys: Scratch<u64>,
    batch: Batch,
    /// For each pool, the host row of each device row.
    lent: Vec<Vec<Row>>,
    /// The numberings of both tables, while the rows are out.
    numberings: Option<[Stamp; 2]>,
}

/// The host rows of some keys.
pub struct Located<'a> {
    /// For each key space.
    keys: Vec<DistinctSlice<'a>>,
    rows: Vec<Vec<Row>>,
    numbering: Stamp,
}

impl Located<'_> {
    /// For each key space, the keys that have no row.
    pub fn missing(&self) -> Vec<Vec<u64>> {
        self.keys.iter().zip(&self.rows).map(|(keys, rows)| those(keys, rows, false)).collect()
    }
}

/// The keys that have a row, or those that have none.
fn those(keys: &[u64], rows: &[Row], have_one: bool) -> Vec<u64> {
    if rows.par_chunks(1 << 14).all(|rows| rows.iter().all(|row| row.exists() != have_one)) {
        return Vec::new();
    }
    keys.par_iter()
        .zip(rows)
        .filter(|(_, row)| row.exists() == have_one)
        .map(|(&key, _)| key)
        .collect()
}

impl Loan {
    pub fn new(device: &Device) -> Result<Self> {
        let (keys, batch) = (Scratch::default(), Batch::default());
        Ok(Self { staging: Staging::new(device)?, keys, batch, lent: Vec::new(), numberings: None })
    }

    /// Allocates all that lending needs on the device, for up to `len` keys of each key space.
    pub fn reserve(&mut self, call: &Call, len: usize) -> Result<()> {
        self.keys.reserve(call, len)
    }

    /// Finds the host rows of each key space's keys.
    pub fn locate<'k>(
        &mut self,
        host: (&Call, &KeyedRows),
        keys: Vec<DistinctSlice<'k>>,
    ) -> Result<Located<'k>> {
        let rows = keys.iter().enumerate().map(|(space, keys)| self.rows_of(host, space, keys));
        Ok(Located {
            rows: rows.collect::<Result<_>>()?,
            keys,
            numbering: host.1.pools().numbering(),
        })
    }

    /// Looks again for the keys that had no row.
    pub fn locate_missing(
        &mut self,
        host: (&Call, &KeyedRows),
        located: &mut Located,
    ) -> Result<()> {
        assert!(located.numbering == host.1.pools().numbering());
        for (space, missing) in located.missing().iter().enumerate() {
            let found = self.rows_of(host, space, missing)?;
            let gaps = located.rows[space].iter_mut().filter(|row| !row.exists());
            found.into_iter().zip(gaps).for_each(|(found, gap)| *gap = found);
        }
        Ok(())
    }

    fn rows_of(
        &mut self,
        (call, host): (&Call, &KeyedRows),
        space: usize,
        keys: &[u64],
    ) -> Result<Vec<Row>> {
        let (mut rows, widths) = (vec![Row(0); keys.len()], host.pools().widths());
        for (keys, rows) in keys.chunks(CHUNK).zip(rows.chunks_mut(CHUNK)) {
            let slots = [(space, keys.len())].into_iter();
            self.batch.lay_out(widths, slots, SlotMode::Positions, Intent::Edit)?;
            self.batch.send(call)?;
            find(call, host, &mut self.batch, Some(call.input(keys)?), Direct::default())?;
            call.download_into(self.batch.rows(call, host.pools())?, rows)?;
        }
        Ok(rows)
    }

    /// Replaces the contents of `device` by the located keys that have a row.
    ///
    /// # Panics
    /// Unless the host's table is in host memory and has the device's shapes, and that has room.
    pub fn lend(
        &mut self,
        host: (&Call, &KeyedRows),
        (call, device): (&Call, &mut KeyedRows),
        located: Located,
    ) -> Result<()> {
        assert!(located.numbering == host.1.pools().numbering());
        assert!(device.lengths(call)?.iter().all(|&len| len == 0), "the table is not empty");
        let mut lent = std::mem::take(&mut self.lent);
        lent.resize(device.pools().count(), Vec::new());
        lent.iter_mut().for_each(Vec::clear);
        let (stream, table) = (call.stream(), device.begin_erase(call)?);
        for (space, (keys, mut rows)) in located.keys.iter().zip(located.rows).enumerate() {
            let is_whole = rows.par_chunks(1 << 14).all(|rows| rows.iter().all(|row| row.exists()));
            let stored = if is_whole { Vec::new() } else { those(keys, &rows, true) };
            let (keys, pool) =
                (if is_whole { keys } else { &stored[..] }, device.pools().pool_of(space));
            if !is_whole {
                rows.retain(|row| row.exists());
            }
            let first = Row(lent[pool].len() as u32);
            if lent[pool].is_empty() {
                lent[pool] = rows
            } else {
                lent[pool].extend(rows)
            }
            assert!(device.holds(lent.iter().map(Vec::len)), "the table has no room for the pass");
            let to = self.keys.span_mut(call, keys.len())?.ptr();
            let place =
                Place { table, keys: to, space: space as u32, first, len: keys.len() as u32 };
            // SAFETY: the scratch has room for the keys, and the staging memory for each range that
            // it asks for. The keys are distinct, the index was empty, and the table has room.
            unsafe {
                self.staging.upload(stream, to.cast(), (keys.len(), 8), |range, to| {
                    let to = std::slice::from_raw_parts_mut(to.cast::<u64>().raw(), range.len());
                    let pieces = to.par_chunks_mut(1 << 14).zip(keys[range].par_chunks(1 << 14));
                    pieces.for_each(|(to, from)| to.copy_from_slice(from));
                })?;
                stream.launch(place, keys.len())?;
            }
        }
        // SAFETY: the loop has placed exactly these rows.
        unsafe { device.set_lengths(call, &Vec::from_iter(lent.iter().map(Vec::len)))? };
        self.lent = lent;
        for array in arrays(host, (call, device))? {
            let rows = &self.lent[array.pool];
            // SAFETY: the rows are real on the host, and the device has room for as many.
            unsafe {
                self.staging.upload(
                    stream,
                    array.device,
                    (rows.len(), array.size),
                    |range, to| array.pair_up(&rows[range], to, |row, staged| (row, staged)),
                )?
            };
        }
        self.numberings = Some([host.1.pools().numbering(), device.pools().numbering()]);
        Ok(())
    }

    /// Copies the rows back to the host.
    ///
    /// # Panics
    /// If either table has erased or moved a row since they were lent.
    pub fn take_back(
        &mut self,
        (host_call, host): (&Call, &mut KeyedRows),
        (call, device): (&Call, &mut KeyedRows),
    ) -> Result<()> {
        assert!(self.numberings == Some([host.pools().numbering(), device.pools().numbering()]));
        host.write(host_call)?;
        for array in arrays((host_call, host), (call, device))? {
            let (rows, from) = (&self.lent[array.pool], array.device);
            // SAFETY: the rows are where `lend` left them on both sides, the host's are those of
            // distinct keys, and the borrow and the wait in `arrays` leave them to us.
            unsafe {
                self.staging.download(
                    call.stream(),
                    from,
                    (rows.len(), array.size),
                    |range, from| array.pair_up(&rows[range], from, |row, staged| (staged, row)),
                )?
            };
        }
        Ok(())
    }
}

/// Records a fault for each key of a batch that has no row.
pub fn report_outsiders(call: &Call, rows: &KeyedRows, batch: &Batch) -> Result<()> {
    let (table, rows) = (rows.read(call)?, batch.rows(call, rows.pools())?.ptr());
    let report = ReportOutsiders { table, batch: batch.view(call)?, rows };
    // SAFETY: there is a row for each position.
    unsafe { call.stream().launch(report, batch.layout().threads()) }
}

/// The values and the state of each pool. The host's are ready for the host to use.
fn arrays(
    (host_call, host): (&Call, &KeyedRows),
    (call, device): (&Call, &mut KeyedRows),
) -> Result<Vec<Array>> {
    host.read(host_call)?;
    host_call.stream().synchronize()?;
    device.write(call)?;
    let (host, device) = (host.pools(), device.pools());
    assert!(!host.device().is_cuda() && host.has_shapes_of(device));
    let arrays = (0..host.count()).flat_map(|pool| {
        let (shape, host, device) = (host.shape(pool), host.arrays(pool), device.arrays(pool));
        let array = |host, device, size: u32| Array { pool, host, device, size: size as usize };
        [
            array(host.values, device.values, shape.value_bytes()),
            array(host.state.cast(), device.state.cast(), 4 * shape.state_words),
        ]
    });
    Ok(arrays.collect())
}

/// One array of rows, on both sides.
struct Array {
    pool: usize,
    host: Ptr<u8>,
    device: Ptr<u8>,
    /// Bytes in a row.
    size: usize,
}

impl Array {
    /// Copies between each of the host's `rows` and consecutive rows from `staged` on. Given the
    /// two addresses, `direction` returns the source and the target.
    ///
    /// # Safety
    /// The rows must be real and distinct, and `staged` must have room for them.
    unsafe fn pair_up(
        &self,
        rows: &[Row],
        staged: Ptr<u8>,
        direction: impl Fn(Ptr<u8>, Ptr<u8>) -> (Ptr<u8>, Ptr<u8>) + Sync,
    ) {
        const TASK_BYTES: usize = 128 << 10;
        /// Cache lines that are asked for ahead of their use.
        const AHEAD: usize = 48;
        let lines: Range<usize> = 0..self.size.min(512);
        let (each, ahead) = (TASK_BYTES / self.size.max(64) + 1, AHEAD / lines.len().div_ceil(64));
        let address = |row: &Row| self.host.at(row.0 as usize * self.size);
        rows.par_chunks(each).enumerate().for_each(|(task, rows)| {
            for (at, row) in rows.iter().enumerate() {
                let (from, to) = direction(address(row), staged.at((task * each + at) * self.size));
                // SAFETY: our caller vouches for both rows, and a prefetch touches nothing.
                unsafe {
                    if let Some(next) = rows.get(at + ahead).map(address) {
                        let offsets = lines.clone().step_by(64).chain([lines.end - 1]);
                        offsets.for_each(|offset| next.at(offset).prefetch());
                    }
                    to.raw().copy_from_nonoverlapping(from.raw(), self.size);
                }
            }
        });
    }
}
