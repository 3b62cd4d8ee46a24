//! One process's share of a save. Every call that a save makes on a table is here.
//!
//! A table keeps no record of its changes. An increment compares each row with the fingerprint
//! that the folder has for it, and a delta looks up the folder's keys. So training pays nothing,
//! and a restart loses nothing.

use std::path::{Path, PathBuf};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::block::{Block, BlockWriter};
use super::id::SaveId;
use super::manifest::{Layer, Manifest};
use super::part::{Extent, PART_BYTES, PartWriter, read_parts};
use super::{LayerKind, Save, TableInfo};
use crate::embedding::{RowStream, Scope, Serving, Table, TableConfig};
use crate::ops::rows::Ageing;
use crate::{Error, Result, Stream};

/// What every process needs to know to write its share of a save.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavePlan {
    pub(super) folder: PathBuf,
    pub(super) id: SaveId,
    pub(super) kind: LayerKind,
    /// The layers under the new one.
    pub(super) kept: Vec<Layer>,
}

/// What one process has written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Share {
    pub(super) table: TableInfo,
    pub(super) layer: Layer,
}

impl SavePlan {
    /// Writes the rows of `shards`, as process number `writer`. `owns` tells by key space and key
    /// whether a key would be on one of them.
    ///
    /// It refuses all that [`Save::take_effect`] would, while the save can still be given up.
    pub fn write(
        &self,
        writer: usize,
        shards: &[(&Stream, &Table)],
        save: Save,
        owns: &dyn Fn(usize, u64) -> bool,
    ) -> Result<Share> {
        let _span = tracing::debug_span!("write_share").entered();
        let table = describe(shards)?;
        let thresholds = save.serving().map(Serving::thresholds).transpose()?;
        if save == Save::EndOfDay || thresholds.is_some() {
            table.config.ensure_ctr()?;
        }
        let (spaces, layouts) = (table.config.spaces.len(), table.config.list_layouts());
        let mut sources = Vec::new();
        for &(stream, shard) in shards {
            // Waiting keys are of no use for serving.
            let members = shard.store.row_streams(stream).into_iter().enumerate();
            sources.extend(members.take(if thresholds.is_some() { 1 } else { 2 }));
        }

        let mut blocks = BlockWriter::new(PartWriter::new(&self.folder, self.id, writer));
        let mut layer = Layer { rows: vec![0; layouts.len()], ..Layer::new(self.kind) };
        layer.erasures =
            blocks.write_erasures(self.compare(&table.config, &mut sources, owns)?)?;
        for (member, mut source) in sources {
            thresholds.map_or(Ok(()), |thresholds| source.select(thresholds))?;
            source.for_each(PART_BYTES, thresholds.is_none(), |space, rows, fingerprints| {
                let list = member * spaces + space;
                layer.rows[list] += rows.keys.len() as u64;
                let mut block = Block { rows, fingerprints, erased: Vec::new() };
                if self.kind == LayerKind::Base {
                    block.rows.state.iter_mut().step_by(layouts[list].state).for_each(|s| *s = 0.0);
                }
                blocks.add(list, block)
            })?;
        }
        layer.parts = blocks.finish()?;
        Ok(Share { table, layer })
    }

    /// Whether the folder has this save, for a process that did not hear from the writer.
    pub fn is_committed(&self) -> bool {
        Manifest::is_from(&self.folder, self.id)
    }

    /// Deselects the rows that the kept layers have as they are. Returns, for each list, the keys
    /// that those layers have and the table lacks.
    fn compare(
        &self,
        config: &TableConfig,
        sources: &mut [(usize, RowStream<'_>)],
        owns: &dyn Fn(usize, u64) -> bool,
    ) -> Result<Vec<HashSet<u64>>> {
        let (spaces, layouts) = (config.spaces.len(), config.list_layouts());
        let mut gone = vec![HashSet::default(); layouts.len()];
        let each = |path: &Path, tensors| {
            let blocks = Block::of(tensors, &layouts, Extent::Keys).map_err(|why| why.at(path))?;
            for (list, Block { rows, fingerprints, erased }) in blocks {
                let (space, mut is_stored) = (list % spaces, vec![0; rows.keys.len()]);
                // A row without a fingerprint counts as changed.
                let fingerprints = Some(&fingerprints[..]).filter(|all| !all.is_empty());
                for (_, source) in sources.iter_mut().filter(|(member, _)| *member == list / spaces)
                {
                    source.compare(space, &erased, None)?;
                    let found = source.compare(space, &rows.keys, fingerprints)?;
                    is_stored.iter_mut().zip(found).for_each(|(any, found)| *any |= found);
                }
                erased.iter().for_each(|key| _ = gone[list].remove(key));
                let absent = rows.keys.into_iter().zip(is_stored).filter(|&(_, found)| found == 0);
                gone[list].extend(absent.map(|(key, _)| key).filter(|&key| owns(space, key)));
            }
            Ok(())
        };
        read_parts(&self.folder, self.kept.iter().flat_map(Layer::files), Extent::Keys, each)?;
        Ok(gone)
    }
}

impl Save {
    /// Changes a shard whose save has been committed.
    ///
    /// This allocates nothing, and [`SavePlan::write`] has checked its arguments. So it fails only
    /// with the device, which the table's next call reports. An error here would have the caller
    /// repeat a save that has been made.
    pub(crate) fn take_effect(self, stream: &Stream, table: &mut Table) {
        let result = match (self, self.serving()) {
            (Self::EndOfDay, _) => table.end_day(stream),
            (_, Some(serving)) => serving
                .thresholds()
                .and_then(|own| table.store.age(stream, Ageing::ClearDelta(own))),
            (_, None) => Ok(()),
        };
        if let Err(error) = result {
            tracing::error!(%error, save = ?self, "the table was saved, but then not updated");
        }
    }
}

pub fn describe(shards: &[(&Stream, &Table)]) -> Result<TableInfo> {
    combine(shards.iter().map(|&(stream, table)| {
        let (clock, keys) = table.call(stream, Scope::AllRows("a save"), |store, call| {
            Ok((store.rows().pools().clock(&call)?, store.len(&call)? as u64))
        })?;
        let config = table.config().clone();
        Ok(TableInfo { config, keys, steps: clock.steps, powers: clock.powers })
    }))
}

pub fn combine(mut shards: impl Iterator<Item = Result<TableInfo>>) -> Result<TableInfo> {
    let first = shards.next().unwrap_or_else(|| Err(Error::invalid("shards", "there are none")))?;
    shards.try_fold(first, |sum, shard| match shard? {
        shard if (&shard.config, shard.steps) == (&sum.config, sum.steps) => {
            Ok(TableInfo { keys: sum.keys + shard.keys, ..sum })
        }
        _ => Err(Error::invalid("shards", "they differ in their settings or number of pushes")),
    })
}
