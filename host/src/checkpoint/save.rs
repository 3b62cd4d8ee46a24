//! Saving tables.
//!
//! A save has three steps, so that several processes can share one: the writer makes a [`Plan`],
//! each process [writes](Plan::write) the rows of its shards, and the writer commits their shares.
//!
//! An increment keeps no record of changes in the table. It compares each row with the
//! fingerprint that the folder has for it, so training pays nothing and a restart loses nothing.

use std::path::{Path, PathBuf};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::block::{Block, BlockWriter, layouts};
use super::id::SaveId;
use super::manifest::Layer;
use super::part::{Extent, PART_BYTES, PartWriter, read_parts};
use super::{Contents, LayerInfo, LayerKind, TableInfo, Writer};
use crate::embedding::{Selection, Serving, Table, TableConfig};
use crate::{Error, Result, Stream};

/// What a save writes, and what it then does to the table. A save that fails does nothing to it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Save {
    /// Everything, in place of the folder's checkpoint.
    #[default]
    Full,
    /// The rows and erased keys by which the table differs from the folder's checkpoint, on top
    /// of it. A full save if the folder has none with such rows.
    Increment,
    /// A full save, and then [`Table::end_day`].
    EndOfDay,
    /// The `ctr` rows that are worth serving, in place of the folder's base and deltas. Their
    /// delta scores become zero, in the files too.
    Base(Serving),
    /// Those of them with a high enough delta score, on top of the folder's base and deltas if it
    /// has any. Their delta scores then become zero.
    Delta(Serving),
}

/// What every process needs to know to write its share of a save.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    folder: PathBuf,
    id: SaveId,
    kind: LayerKind,
    /// The layers that stay.
    kept: Vec<Layer>,
}

/// What one process has written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Share {
    table: TableInfo,
    layer: Layer,
}

/// # Saving tables
///
/// A save waits for the table's queued work, and streams its rows in bounded memory. Once it has
/// succeeded it [checks](Table::check) the table, so [`Error::Faults`] means that it has saved.
impl Writer {
    /// A [full](Save::Full) save.
    pub fn save(&mut self, stream: &Stream, table: &Table) -> Result<LayerInfo> {
        let info = self.write_alone(&[(stream, table)], Save::Full)?;
        table.check(stream).map(|()| info)
    }

    /// Any kind of save.
    pub fn save_as(&mut self, stream: &Stream, table: &mut Table, save: Save) -> Result<LayerInfo> {
        self.save_shards(&mut [(stream, table)], save)
    }

    /// Saves several tables as one. They must have the same settings and number of pushes, and no
    /// key in common.
    pub fn save_shards(
        &mut self,
        shards: &mut [(&Stream, &mut Table)],
        save: Save,
    ) -> Result<LayerInfo> {
        let borrowed: Vec<_> = shards.iter().map(|(stream, table)| (*stream, &**table)).collect();
        let info = self.write_alone(&borrowed, save)?;
        shards.iter_mut().try_for_each(|(stream, table)| save.take_effect(stream, table))?;
        shards.iter().try_for_each(|(stream, table)| table.check(stream)).map(|()| info)
    }

    fn write_alone(&mut self, shards: &[(&Stream, &Table)], save: Save) -> Result<LayerInfo> {
        let _span = tracing::info_span!("save", folder = %self.folder.display()).entered();
        let plan = self.plan(&describe(shards)?.config, save)?;
        let share = plan.write(0, shards, save, &|_, _| true);
        self.commit_shares(plan, share.map(|share| vec![share]))
    }

    /// Starts a save, which [`commit_shares`](Writer::commit_shares) ends.
    pub(crate) fn plan(&mut self, config: &TableConfig, save: Save) -> Result<Plan> {
        let is_for_serving = save.serving().is_some();
        let (mut kind, mut kept) = (LayerKind::Full, Vec::new());
        let mut stackable = None;
        if let Some(current) = &self.current {
            let Contents::Table(old) = &current.contents else {
                return Err(self.refuse("it holds a graph, which a table would replace"));
            };
            if is_for_serving && !current.is_for_serving() {
                return Err(self
                    .refuse("it holds a full checkpoint, which a save for serving would replace"));
            }
            let is_alike = layouts(&old.config) == layouts(config)
                && old.config.spaces.len() == config.spaces.len()
                && old.config.memory_limit == config.memory_limit
                && current.is_for_serving() == is_for_serving;
            stackable = is_alike.then_some(&current.layers);
        }
        match (save, stackable) {
            (Save::Increment, Some(layers)) => {
                (kind, kept) = (LayerKind::Increment, layers.clone())
            }
            (Save::Delta(_), Some(layers)) => (kind, kept) = (LayerKind::Delta, layers.clone()),
            (Save::Delta(_), None) if self.current.is_some() => {
                return Err(self.refuse("it holds the rows of a table with other settings"));
            }
            (Save::Delta(_), None) => kind = LayerKind::Delta,
            (Save::Base(_), _) => kind = LayerKind::Base,
            (Save::Full | Save::Increment | Save::EndOfDay, _) => {}
        }
        Ok(Plan { folder: self.folder.clone(), id: self.begin()?, kind, kept })
    }

    /// Commits the share of every process, or gives the save up if one of them failed.
    pub(crate) fn commit_shares(
        &mut self,
        plan: Plan,
        shares: Result<Vec<Share>>,
    ) -> Result<LayerInfo> {
        let written = shares.and_then(|shares| {
            let table = combine(shares.iter().map(|share| Ok(share.table.clone())))?;
            let mut layer = Layer::new(plan.kind);
            for Share { layer: share, .. } in shares {
                layer.rows.resize(share.rows.len(), 0);
                layer.rows.iter_mut().zip(share.rows).for_each(|(sum, rows)| *sum += rows);
                layer.erasures.extend(share.erasures);
                layer.parts.extend(share.parts);
            }
            // A process on another machine may have written to a folder that is not this one.
            layer.files().try_for_each(|part| part.ensure_present(&self.folder))?;
            Ok((Contents::Table(table), plan.kept.into_iter().chain([layer]).collect()))
        });
        self.end(plan.id, written)
    }
}

impl Save {
    /// What follows a committed save, on each shard.
    pub(crate) fn take_effect(self, stream: &Stream, table: &mut Table) -> Result<()> {
        match (self, self.serving()) {
            (Self::EndOfDay, _) => table.end_day(stream),
            (_, Some(serving)) => table.mark_served(stream, serving),
            (_, None) => Ok(()),
        }
    }

    fn serving(self) -> Option<Serving> {
        match self {
            Self::Base(serving) => Some(Serving { min_delta_score: 0.0, ..serving }),
            Self::Delta(serving) => Some(serving),
            Self::Full | Self::Increment | Self::EndOfDay => None,
        }
    }
}

impl Plan {
    /// Writes the rows of `shards`, as process number `writer`. `owns` tells by key space and key
    /// whether a key would be on one of them.
    pub fn write(
        &self,
        writer: usize,
        shards: &[(&Stream, &Table)],
        save: Save,
        owns: &dyn Fn(usize, u64) -> bool,
    ) -> Result<Share> {
        let table = describe(shards)?;
        if save == Save::EndOfDay {
            shards[0].1.ensure_ctr()?;
        }
        let (spaces, layouts) = (table.config.spaces.len(), layouts(&table.config));
        let mut sources = Vec::new();
        for &(stream, shard) in shards {
            // Waiting keys are of no use for serving.
            let members = shard.members().take(if save.serving().is_some() { 1 } else { 2 });
            for (member, table) in members.enumerate() {
                let selection = match save.serving() {
                    Some(serving) => table.select_served(stream, serving)?,
                    None => Selection::ALL,
                };
                sources.push(Source { stream, table, member, selection });
            }
        }

        let mut blocks = BlockWriter::new(PartWriter::new(&self.folder, self.id, writer));
        let mut layer = Layer { rows: vec![0; layouts.len()], ..Layer::new(self.kind) };
        if self.kind == LayerKind::Increment {
            let gone = self.compare(&table.config, &mut sources, owns)?;
            for (list, keys) in gone.into_iter().enumerate() {
                for erased in Vec::from_iter(keys).chunks(PART_BYTES / 8) {
                    blocks.add(list, Block { erased: erased.to_vec(), ..Block::default() })?;
                }
            }
            layer.erasures = blocks.finish()?;
        }
        for Source { stream, table, member, selection } in sources {
            table.for_each_rows(stream, &selection, PART_BYTES, |space, rows, fingerprints| {
                let list = member * spaces + space;
                layer.rows[list] += rows.keys.len() as u64;
                let mut block = Block { rows, fingerprints, erased: Vec::new() };
                if self.kind.is_for_serving() {
                    block.fingerprints.clear();
                }
                if self.kind == LayerKind::Base {
                    block.rows.state.iter_mut().step_by(layouts[list].state).for_each(|s| *s = 0.0);
                }
                blocks.add(list, block)
            })?;
        }
        layer.parts = blocks.finish()?;
        Ok(Share { table, layer })
    }

    /// Deselects the rows that the kept layers have as they are. Returns, for each list, the keys
    /// that those layers have and the table lacks.
    fn compare(
        &self,
        config: &TableConfig,
        sources: &mut [Source<'_>],
        owns: &dyn Fn(usize, u64) -> bool,
    ) -> Result<Vec<HashSet<u64>>> {
        let (spaces, layouts) = (config.spaces.len(), layouts(config));
        let mut gone = vec![HashSet::default(); layouts.len()];
        let each = |path: &Path, tensors| {
            let blocks = Block::of(tensors, &layouts, Extent::Keys).map_err(|why| why.at(path))?;
            for (list, Block { rows, fingerprints, erased }) in blocks {
                let (space, mut is_stored) = (list % spaces, vec![0; rows.keys.len()]);
                for source in sources.iter_mut().filter(|source| source.member == list / spaces) {
                    let Source { stream, table, selection, .. } = source;
                    table.compare(stream, selection, space, &erased, None)?;
                    let found =
                        table.compare(stream, selection, space, &rows.keys, Some(&fingerprints))?;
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

/// The rows of one shard, or its waiting keys.
struct Source<'a> {
    stream: &'a Stream,
    table: &'a Table,
    member: usize,
    selection: Selection,
}

fn describe(shards: &[(&Stream, &Table)]) -> Result<TableInfo> {
    combine(shards.iter().map(|&(stream, table)| {
        let (clock, config) = (table.clock(stream)?, table.config().clone());
        let keys = table.lengths(stream)?.iter().sum::<usize>() as u64;
        Ok(TableInfo { config, keys, steps: clock.steps, powers: clock.powers })
    }))
}

fn combine(mut shards: impl Iterator<Item = Result<TableInfo>>) -> Result<TableInfo> {
    let first = shards.next().unwrap_or_else(|| Err(Error::invalid("shards", "there are none")))?;
    shards.try_fold(first, |sum, shard| match shard? {
        shard if (&shard.config, shard.steps) == (&sum.config, sum.steps) => {
            Ok(TableInfo { keys: sum.keys + shard.keys, ..sum })
        }
        _ => Err(Error::invalid("shards", "they differ in their settings or number of pushes")),
    })
}
