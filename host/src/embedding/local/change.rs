//! Changing the settings of a local table.

use super::origin::Origin;
use super::row_stream::{Changes, RowSink, RowStream};
use super::store::Local;
use crate::device::Call;
use crate::embedding::clocks::Clocks;
use crate::embedding::conversion::Conversion;
use crate::embedding::rate::{Rate, RateChange};
use crate::ops::merge::{set_factors, set_space_clocks};
use crate::ops::rows::{Selection, for_each_entries};
use crate::{Error, Result, Stream};

/// The size of the rows that a conversion moves at a time.
const CHUNK_BYTES: usize = 32 << 20;

impl Local {
    /// A factor takes one launch, however many key spaces there are.
    pub(in crate::embedding) fn set_rate(&mut self, call: &Call, change: RateChange) -> Result<()> {
        if let Rate::Table | Rate::Space(_) = change.of {
            return self.change_rate(call, change);
        }
        self.settings.change_rate(change);
        set_factors(call, &mut self.rows, self.settings.config().factors())
    }

    pub(in crate::embedding) fn set_frozen(
        &mut self,
        call: &Call,
        space: usize,
        frozen: bool,
    ) -> Result<()> {
        self.settings.set_frozen(space, frozen);
        self.rows.configure(call, self.settings.config().kernel_spaces())
    }

    /// Waits for the counts of pushes.
    pub(crate) fn clocks(&self, call: &Call) -> Result<Clocks> {
        let pools = self.rows.pools();
        Ok(Clocks { table: pools.clock(call)?, spaces: pools.space_clocks(call)? })
    }

    pub(crate) fn set_clocks(&mut self, call: &Call, clocks: &Clocks) -> Result<()> {
        self.set_clock(call, clocks.table)?;
        set_space_clocks(call, &mut self.rows, &clocks.spaces)
    }

    /// Gives this new table the rows, the waiting keys and the clocks of `old`.
    pub(in crate::embedding) fn fill_from(
        &mut self,
        stream: &Stream,
        old: &Self,
        conversion: &Conversion,
    ) -> Result<()> {
        let call = &Call::new(stream);
        let clocks = conversion.clocks(&old.clocks(call)?);
        self.set_clocks(call, &clocks)?;
        self.settings.follow_as(&old.settings);
        let source = RowStream::new(stream.clone(), old);
        let (spaces, mut changes) =
            (old.config().spaces.len(), Changes::none(self.config().list_layouts().len()));
        for (member, (rows, _)) in old.members().enumerate() {
            for_each_entries(stream, rows, &Selection::default(), |entries| {
                let lists =
                    entries.list().iter().map(|entry| member * spaces + entry.space as usize);
                lists
                    .filter_map(|list| conversion.list(list))
                    .for_each(|list| changes.lists[list].added += 1);
                Ok(())
            })?;
        }
        let mut sink = RowSink::new(stream.clone(), self);
        let mut staging = sink.prepare(&changes)?;
        sink.begin(&mut staging, &changes)?;
        source.for_each(CHUNK_BYTES, false, |list, rows, _| {
            let converted = conversion
                .rows(list, rows, clocks.table.steps)
                .map_err(|reason| Error::invalid("settings", reason))?;
            converted.map_or(Ok(()), |(list, rows)| sink.write(&mut staging, list, &rows))
        })?;
        // It still follows that folder, but is no copy of any save in it.
        if let Some(origin) = source.origin() {
            sink.set_origin(Origin { save: None, copied_to: None, ..origin.clone() });
        }
        Ok(())
    }
}
