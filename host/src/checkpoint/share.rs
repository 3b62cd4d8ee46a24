//! One process's share of a save.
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
use crate::embedding::{Parts, RowStream};
use crate::{Error, Result, Stream};

/// What every process needs to know to write its share of a save.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavePlan {
    pub folder: PathBuf,
    pub id: SaveId,
    pub kind: LayerKind,
    /// The layers under the new one.
    pub kept: Vec<Layer>,
}

/// What one process has written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share {
    pub table: TableInfo,
    pub layer: Layer,
}

impl SavePlan {
    /// Writes the rows of the parts in this process, which `table` describes.
    pub fn write(
        &self,
        store: &(impl Parts + ?Sized),
        stream: &Stream,
        table: TableInfo,
        save: Save,
    ) -> Result<Share> {
        let _span = tracing::debug_span!("write_share").entered();
        let (thresholds, layouts) = (save.thresholds()?, table.config.list_layouts());
        let mut parts = store.row_streams(stream);
        let mut blocks = BlockWriter::new(PartWriter::new(&self.folder, self.id, store.process()));
        let mut layer = Layer { rows: vec![0; layouts.len()], ..Layer::new(self.kind) };
        layer.erasures = blocks.write_erasures(self.compare(store, &mut parts)?)?;
        for mut part in parts {
            thresholds.map_or(Ok(()), |thresholds| part.select(thresholds))?;
            part.for_each(PART_BYTES, thresholds.is_none(), |list, rows, fingerprints| {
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
        store: &(impl Parts + ?Sized),
        parts: &mut [RowStream<'_>],
    ) -> Result<Vec<HashSet<u64>>> {
        let (spaces, layouts) = (store.config().spaces.len(), store.config().list_layouts());
        let mut gone = vec![HashSet::default(); layouts.len()];
        let each = |path: &Path, tensors| {
            let blocks = Block::of(tensors, &layouts, Extent::Keys).map_err(|why| why.at(path))?;
            for (list, Block { rows, fingerprints, erased }) in blocks {
                let (space, mut is_stored) = (list % spaces, vec![0; rows.keys.len()]);
                // A row without a fingerprint counts as changed.
                let fingerprints = Some(&fingerprints[..]).filter(|all| !all.is_empty());
                for part in &mut *parts {
                    part.compare(list, &erased, None)?;
                    let found = part.compare(list, &rows.keys, fingerprints)?;
                    is_stored.iter_mut().zip(found).for_each(|(any, found)| *any |= found);
                }
                erased.iter().for_each(|key| _ = gone[list].remove(key));
                let absent = rows.keys.into_iter().zip(is_stored).filter(|&(_, found)| found == 0);
                let is_own = |&key: &u64| store.part_of(space, key).is_some();
                gone[list].extend(absent.map(|(key, _)| key).filter(is_own));
            }
            Ok(())
        };
        read_parts(&self.folder, self.kept.iter().flat_map(Layer::files), Extent::Keys, each)?;
        Ok(gone)
    }
}

/// The parts in this process, as one table.
pub fn describe(store: &(impl Parts + ?Sized), stream: &Stream) -> Result<TableInfo> {
    combine(store.row_streams(stream).iter().map(|part| {
        let ((steps, powers), keys) = (part.clock()?, part.size()?.keys as u64);
        Ok(TableInfo { config: part.config(), shards: Some(1), keys, steps, powers })
    }))
}

pub fn combine(mut shards: impl Iterator<Item = Result<TableInfo>>) -> Result<TableInfo> {
    let first = shards.next().unwrap_or_else(|| Err(Error::invalid("shards", "there are none")))?;
    shards.try_fold(first, |sum, shard| match shard? {
        shard if (&shard.config, shard.steps) == (&sum.config, sum.steps) => {
            let shards = sum.shards.zip(shard.shards).map(|(sum, more)| sum + more);
            Ok(TableInfo { shards, keys: sum.keys + shard.keys, ..sum })
        }
        _ => Err(Error::invalid("shards", "they differ in their settings or number of pushes")),
    })
}
