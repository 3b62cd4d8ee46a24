//! Admission after a minimum count: keys wait in a second table, whose rows are only a count.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::lookup::Lookup;
use warpstore_kernels::embedding::row::Numbers;
use warpstore_kernels::embedding::usage::{Release, Touch};

use super::admission::Purpose;
use super::batch::Layout;
use super::{Accessor, Optimizer, Table, TableConfig};
use crate::device::Scratch;
use crate::{Result, Stream};

/// The keys that training pulls have seen, but not yet often enough.
pub(super) struct Waiting {
    table: Table,
    min_count: u32,
    barred: Scratch<u8>,
    rows: Scratch<u32>,
    slots: Scratch<u64>,
}

impl TableConfig {
    /// The settings of the table of waiting keys, if there is one.
    pub(crate) fn waiting(&self) -> Option<Self> {
        (self.min_count > 1).then(|| {
            let mut config = Self::plain(vec![0; self.spaces.len()], Optimizer::Sgd, 0.0);
            let is_ctr = matches!(self.accessor, Accessor::Ctr(_));
            for (space, own) in config.spaces.iter_mut().zip(&self.spaces) {
                space.padding_key = if is_ctr { Some(0) } else { own.padding_key };
            }
            config.track_usage = true;
            config
        })
    }
}

impl Waiting {
    pub fn new(stream: &Stream, config: &TableConfig) -> Result<Option<Box<Self>>> {
        let Some(own) = config.waiting() else { return Ok(None) };
        Ok(Some(Box::new(Self {
            table: Table::new(stream, own)?,
            min_count: config.min_count,
            barred: Scratch::default(),
            rows: Scratch::default(),
            slots: Scratch::default(),
        })))
    }

    /// Counts the keys that `lookup` will miss, and returns a flag for each position that must not
    /// get a row yet.
    ///
    /// # Safety
    /// As for [`Table::admit`].
    pub unsafe fn count(
        &mut self,
        stream: &Stream,
        lookup: Lookup,
        layout: &Layout,
    ) -> Result<Ptr<u8>> {
        stream.refuse_capture("admission after a minimum count")?;
        let (Lookup { batch, keys, .. }, threads) = (lookup, layout.threads());
        let len = batch.len as usize;
        let (barred, slots) = (self.barred.get(stream, len)?, self.slots.get(stream, len)?);
        let rows = self.rows.get(stream, len)?.cast();
        let table = self.table.storage.write(stream)?;
        let output = Numbers { start: Ptr::NULL, ..lookup.output };
        let bare = Lookup { kept_keys: Ptr::NULL, found: Ptr::NULL, rows, output, ..lookup };
        let touch = Touch { table, batch, rows };
        // SAFETY: the caller's contract. Both tables have the same key spaces, and the scratch has
        // an element for each position.
        unsafe {
            stream.launch(Lookup { found: barred, ..bare }, threads)?;
            self.table.admit(
                stream,
                Lookup { table, barred, ..bare },
                layout,
                Purpose::Training,
            )?;
            stream.launch(touch, threads)?;
            let min_count = self.min_count;
            stream.launch(Release { touch, keys, barred, slots, min_count }, threads)?;
            self.table.vacate(stream, slots, batch.len)?;
        }
        Ok(barred)
    }
}

impl Table {
    /// The number of keys that are being counted towards [`min_count`](TableConfig::min_count).
    /// Waits for the device.
    pub fn waiting_keys(&self, stream: &Stream) -> Result<usize> {
        self.members().nth(1).map_or(Ok(0), |waiting| waiting.len(stream))
    }

    /// Forgets the counts of those keys, and frees their memory.
    pub fn forget_waiting_keys(&mut self, stream: &Stream) -> Result<()> {
        self.enter_uncaptured(stream, "forgetting counts")?;
        self.waiting = Waiting::new(stream, &self.config)?;
        Ok(())
    }

    /// This table, and then that of its waiting keys if it has one: all that a checkpoint holds.
    pub(crate) fn members(&self) -> impl Iterator<Item = &Table> {
        std::iter::once(self).chain(self.waiting.as_ref().map(|waiting| &waiting.table))
    }

    /// One of the [`members`](Table::members).
    pub(crate) fn member_mut(&mut self, index: usize) -> &mut Table {
        match index {
            0 => self,
            _ => &mut self.waiting.as_mut().expect("the table has waiting keys").table,
        }
    }
}
