//! One process's share of a save.
//!
//! A table keeps no record of its changes. An increment or a `plain` delta compares each row
//! with the fingerprint that the folder has for it, and a `ctr` delta looks up the folder's keys. So
//! training pays nothing, and a restart loses nothing.

use std::path::{Path, PathBuf};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::block::{Block, BlockWriter, file_layouts};
use super::id::SaveId;
use super::manifest::{Layer, Manifest};
use super::part::{Extent, PART_BYTES, PartWriter, malformed, read_parts};
use super::{LayerKind, Save, TableInfo};
use crate::embedding::{Parts, RowLayout, RowStream};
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
        let (thresholds, mut parts) = (save.thresholds(&table.config)?, store.row_streams(stream));
        let layouts = file_layouts(&table.config, save.is_for_serving());
        if save.is_for_serving() && thresholds.is_none() {
            parts.iter_mut().for_each(RowStream::leave_out_state);
        }
        let mut blocks = BlockWriter::new(PartWriter::new(&self.folder, self.id, store.process()));
        let mut layer = Layer { rows: vec![0; layouts.len()], ..Layer::new(self.kind) };
        layer.erasures = blocks.write_erasures(self.compare(store, &layouts, &mut parts)?)?;
        for mut part in parts {
            thresholds.map_or(Ok(()), |thresholds| part.select(thresholds))?;
            part.for_each(PART_BYTES, thresholds.is_none(), |list, rows, fingerprints| {
                layer.rows[list] += rows.keys.len() as u64;
                let mut block = Block { rows, fingerprints, erased: Vec::new() };
                if self.kind == LayerKind::Base && thresholds.is_some() {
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
        layouts: &[RowLayout],
        parts: &mut [RowStream<'_>],
    ) -> Result<Vec<HashSet<u64>>> {
        let spaces = store.config().spaces.len();
        let mut gone = vec![HashSet::default(); layouts.len()];
        let each = |path: &Path, tensors| {
            let blocks = Block::of(tensors, layouts, Extent::Keys).map_err(|why| why.at(path))?;
            for (list, Block { rows, fingerprints, erased }) in blocks {
                if list >= spaces && self.kind.is_for_serving() {
                    return Err(malformed("a save for serving has waiting keys").at(path));
                }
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
    combine(store.parts(stream).iter().map(|(stream, part)| TableInfo::of_part(stream, part)))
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
