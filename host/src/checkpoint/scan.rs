//! Reading a saved table's rows without loading it.

use foldhash::{HashMap, HashSet};

use super::Checkpoint;
use super::block::Block;
use super::layers::Layers;
use super::part::{Extent, Part, read_parts};
use super::source::RowSource;
use crate::Result;
use crate::embedding::{RowLayout, Rows};

/// # Reading rows without a table
///
/// These need no device, and hold only a few of the files in memory at a time.
impl Checkpoint {
    /// Gives `each` the rows that a load would have, with their key space, some tens of megabytes
    /// at a time and in no fixed order. Meanwhile it keeps the keys that increments or deltas have
    /// changed.
    pub fn for_each_rows(&self, mut each: impl FnMut(usize, Rows) -> Result<()>) -> Result<()> {
        let (layers, spaces) = (Layers::open(self, 0)?, self.table()?.config.spaces.len());
        // How many rows of a key are still to come. Only the last one counts.
        let mut versions = vec![HashMap::<u64, u32>::default(); layers.layouts().len()];
        if self.manifest.layers.len() > 1 {
            layers.for_each_keys(Extent::Keys, |block| {
                let versions = &mut versions[block.list];
                for key in block.keys {
                    match versions.get_mut(&key) {
                        Some(count) => *count += 1,
                        None if block.is_in_oldest_layer => {}
                        None => _ = versions.insert(key, 1),
                    }
                }
                Ok(())
            })?;
        }
        let mut keys = 0;
        layers.for_each_rows(|list, mut rows| {
            if list >= spaces {
                return Ok(());
            }
            for at in (0..rows.keys.len()).rev() {
                if let Some(count @ 2..) = versions[list].get_mut(&rows.keys[at]) {
                    *count -= 1;
                    rows.swap_remove(at, layers.layouts()[list]);
                }
            }
            keys += rows.keys.len();
            if rows.keys.is_empty() { Ok(()) } else { each(list, rows) }
        })?;
        self.ensure_key_count(keys)
    }

    /// The rows that a load would have for some keys of a key space, in no fixed order. It reads
    /// the rest of a file only if the file's keys include one of them.
    pub fn find_rows(&self, space: usize, keys: &[u64]) -> Result<Rows> {
        self.table()?.config.ensure_space(space)?;
        let layouts = Layers::open(self, self.manifest.layers.len())?.layouts().to_vec();
        let (mut wanted, mut holders) = (HashSet::from_iter(keys.iter().copied()), Vec::new());
        for layer in self.manifest.layers.iter().rev().filter(|_| !keys.is_empty()) {
            // The rows of a layer outrank its erasures.
            let files = Vec::from_iter(layer.files().rev());
            self.read_list(&files, (space, &layouts), Extent::Keys, |file, block| {
                block.erased.iter().for_each(|key| _ = wanted.remove(key));
                let own = block.rows.keys.into_iter().filter(|key| wanted.remove(key));
                let own = HashSet::from_iter(own);
                holders.extend((!own.is_empty()).then_some((files[file], own)));
            })?;
            if wanted.is_empty() {
                break;
            }
        }
        let (files, mut found) = (Vec::from_iter(holders.iter().map(|it| it.0)), Rows::default());
        self.read_list(&files, (space, &layouts), Extent::All, |file, Block { rows, .. }| {
            let own = (0..rows.keys.len()).filter(|&at| holders[file].1.contains(&rows.keys[at]));
            own.for_each(|at| found.push(&rows, at, layouts[space]));
        })?;
        Ok(found)
    }

    /// Gives `each` the blocks that `files` have of a list, with the file's position.
    fn read_list(
        &self,
        files: &[&Part],
        (list, layouts): (usize, &[RowLayout]),
        extent: Extent,
        mut each: impl FnMut(usize, Block),
    ) -> Result<()> {
        let mut file = 0;
        read_parts(&self.folder, files.iter().copied(), extent, |path, tensors| {
            let mut blocks = Block::of(tensors, layouts, extent).map_err(|why| why.at(path))?;
            blocks.remove(&list).into_iter().for_each(|block| each(file, block));
            file += 1;
            Ok(())
        })
    }
}
