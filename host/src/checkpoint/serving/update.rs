//! Bringing a serving table to a checkpoint. A load is the first such update.

use std::path::Path;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::id::SaveId;
use crate::checkpoint::layers::Layers;
use crate::checkpoint::part::malformed;
use crate::checkpoint::position::{CatchUp, Position};
use crate::checkpoint::source::RowSource;
use crate::embedding::{Encoding, Provenance, ServingTable};
use crate::ops::rows::serving::{Draft, Written};
use crate::{Result, Stream};

/// # Loading for a server
impl Checkpoint {
    /// The saved keys and values as a read-only table on the stream's device. The optimizer's state
    /// and the waiting keys never reach the device.
    ///
    /// The saved memory limit, eviction and device memory are a trainer's, and do not apply.
    pub fn load_serving(&self, stream: &Stream, encoding: Encoding) -> Result<ServingTable> {
        let table = ServingTable::empty(stream, &self.table()?.config, encoding)?;
        self.update(&table).map(|_| table)
    }

    fn update(&self, table: &ServingTable) -> Result<bool> {
        let _span = tracing::info_span!("update", folder = %self.folder.display()).entered();
        let (saved, spaces) = (self.table()?, table.config().spaces.len());
        if let Some(why) = table.config().served_difference(&saved.config) {
            return Err(self.unsuitable(why));
        }
        let (mut draft, last) = table.draft();
        let saves = [self.manifest.save, self.manifest.position().0].map(|id| id.map(|id| id.0));
        if last.version > 0 && last.saves == saves {
            return Ok(false);
        }
        let first = self.first_new_layer(&last).filter(|_| draft.can_continue());
        let layers = Layers::open(self, first.unwrap_or(0))?;
        let keeps_others = self.manifest.lacks_base() && last.version > 0 && draft.can_continue();
        if first.is_none() && !keeps_others {
            draft.start_again((0..spaces).map(|space| layers.fewest_keys(space)).sum())?;
        } else {
            for space in 0..spaces {
                draft.erase(space, &Vec::from_iter(layers.erased(space)))?;
            }
        }
        self.write_rows(&layers, spaces, &mut draft)?;
        if saved.config.spaces.len() == spaces {
            self.ensure_key_count(draft.len())?;
        }
        let (version, steps, metadata) = (last.version + 1, saved.steps, self.metadata().clone());
        draft.commit(Provenance { version, saves, steps, metadata }).map(|()| true)
    }

    /// The first layer that a table lacks, if this checkpoint continues the one that it has.
    fn first_new_layer(
        &self,
        Provenance { saves: [_, position], .. }: &Provenance,
    ) -> Option<usize> {
        // Every checkpoint that started empty continues an empty one, so that proves nothing.
        match self.manifest.catch_up(Position(Some(SaveId((*position)?)))) {
            CatchUp::FromLayer(first) => Some(first),
            CatchUp::StartAgain => None,
        }
    }

    /// Writes the rows of the first so many lists. The others are gained key spaces and waiting keys.
    fn write_rows(
        &self,
        layers: &Layers,
        spaces: usize,
        draft: &mut Draft<Provenance>,
    ) -> Result<()> {
        layers.for_each_saved_rows(|list, rows| {
            if list < spaces && draft.write(list, &rows.keys, &rows.values)? == Written::Repeated {
                return Err(self.error(malformed(format!("a file has a key of list {list} twice"))));
            }
            Ok(())
        })
    }
}

/// # Updating
impl ServingTable {
    /// Takes up the checkpoint that a folder has now, and returns whether it was a new one. Other
    /// threads go on looking up meanwhile. They see the old version, and then all of the new one.
    ///
    /// It reads only the saves that the table has not seen, or everything after a new base or full
    /// save. The table then has the rows of a fresh load, except that deltas without a base add to it.
    /// Key spaces and slots that the trainer has gained since the load are left out.
    ///
    /// After an error the old version is still being served. It returns once the calls and the queued
    /// lookups on the old version are done, so do not call it from within an export.
    pub fn update(&self, folder: impl AsRef<Path>) -> Result<bool> {
        Checkpoint::open(folder)?.update(self)
    }
}
