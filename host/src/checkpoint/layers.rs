//! What some layers of a table's checkpoint come to, taken together.
//!
//! A row that a later layer erases is left out. So a table that takes the rows never holds a key
//! that it will not keep, and needs room only for the result.

use foldhash::{HashMap, HashSet};

use super::block::{Block, file_layouts};
use super::manifest::Layer;
use super::part::{Extent, Part, malformed, read_parts};
use super::source::{KeyBlock, RowSource};
use super::{Checkpoint, TableInfo};
use crate::Result;
use crate::device::map_tasks;
use crate::embedding::{RowLayout, Rows};

/// The keys that one thread compares with the erased ones at a time.
const TASK_KEYS: usize = 1 << 12;

/// The layers of a checkpoint from one of them on. Each file is verified whenever it is read.
pub struct Layers<'a> {
    pub checkpoint: &'a Checkpoint,
    layers: &'a [Layer],
    layouts: Vec<RowLayout>,
    /// For each list, the keys that are erased, with the last layer that does so.
    erased: Vec<HashMap<u64, usize>>,
}

impl<'a> Layers<'a> {
    /// Reads the erasures of the layers from number `first` on.
    pub fn open(checkpoint: &'a Checkpoint, first: usize) -> Result<Self> {
        let all = &checkpoint.manifest.layers;
        let layouts = file_layouts(&checkpoint.table()?.config, checkpoint.is_for_serving());
        if all.is_empty() || !all.iter().all(|layer| holds_its_rows(layer, &layouts)) {
            return Err(checkpoint.error(malformed("it claims more rows than its files can hold")));
        }
        let spaces = checkpoint.table()?.config.spaces.len();
        let has_waiting = |layer: &Layer| layer.rows[spaces..].iter().any(|&rows| rows > 0);
        if checkpoint.is_for_serving() && all.iter().any(has_waiting) {
            return Err(checkpoint.error(malformed("a save for serving has waiting keys")));
        }
        let mut erased = vec![HashMap::default(); layouts.len()];
        let own = Self { checkpoint, layers: &all[first..], layouts, erased: Vec::new() };
        own.read(own.files(|layer| &layer.erasures), Extent::All, |layer, list, block| {
            erased[list].extend(block.erased.into_iter().map(|key| (key, layer)));
            Ok(())
        })?;
        Ok(Self { erased, ..own })
    }

    /// The layout of each list in the files.
    pub fn layouts(&self) -> &[RowLayout] {
        &self.layouts
    }

    /// A number of keys that a list has at least.
    pub fn fewest_keys(&self, list: usize) -> usize {
        let most = self.layers.iter().map(|layer| layer.rows[list] as usize).max();
        most.unwrap_or(0).saturating_sub(self.erased[list].len())
    }

    /// Gives `each` the keys of the rows, newest layer first. It verifies this much of each file.
    pub fn for_each_keys(
        &self,
        extent: Extent,
        mut each: impl FnMut(KeyBlock) -> Result<()>,
    ) -> Result<()> {
        let mut files = self.files(|layer| &layer.parts);
        files.reverse();
        self.read_rows(files, extent, |layer, list, Rows { mut keys, .. }| {
            for at in self.erased_later(layer, list, &keys).into_iter().rev() {
                keys.swap_remove(at);
            }
            each(KeyBlock { list, keys, is_in_oldest_layer: layer == 0 })
        })
    }

    /// Gives `each` the rows as the files have them, with their list, oldest layer first. As a
    /// [`RowSource`], those without state get that of a new row.
    pub fn for_each_saved_rows(
        &self,
        mut each: impl FnMut(usize, Rows) -> Result<()>,
    ) -> Result<()> {
        self.read_rows(self.files(|layer| &layer.parts), Extent::All, |layer, list, mut rows| {
            for at in self.erased_later(layer, list, &rows.keys).into_iter().rev() {
                rows.swap_remove(at, self.layouts[list]);
            }
            each(list, rows)
        })
    }

    /// The positions of the keys that a later layer erases, in ascending order.
    fn erased_later(&self, layer: usize, list: usize, keys: &[u64]) -> Vec<usize> {
        let erased = &self.erased[list];
        if erased.is_empty() {
            return Vec::new();
        }
        let is_erased = |&at: &usize| erased.get(&keys[at]).is_some_and(|&last| last > layer);
        let among = |start: usize| {
            Vec::from_iter((start..keys.len().min(start + TASK_KEYS)).filter(is_erased))
        };
        map_tasks((0..keys.len()).step_by(TASK_KEYS), among).concat()
    }

    /// Some files of each layer, with the layer's number.
    fn files(&self, of: fn(&Layer) -> &Vec<Part>) -> Vec<(usize, &'a Part)> {
        let layers = self.layers.iter().enumerate();
        layers
            .flat_map(|(number, layer)| of(layer).iter().map(move |file| (number, file)))
            .collect()
    }

    /// As [`read`](Layers::read), for all files of rows. They must hold as many as were saved.
    fn read_rows(
        &self,
        files: Vec<(usize, &Part)>,
        extent: Extent,
        mut each: impl FnMut(usize, usize, Rows) -> Result<()>,
    ) -> Result<()> {
        let mut found = vec![vec![0; self.layouts.len()]; self.layers.len()];
        self.read(files, extent, |layer, list, Block { rows, erased, .. }| {
            if !erased.is_empty() {
                return Err(self
                    .checkpoint
                    .error(malformed("it lists a file of erasures as rows")));
            }
            found[layer][list] += rows.keys.len() as u64;
            each(layer, list, rows)
        })?;
        let saved = self.layers.iter().flat_map(|layer| &layer.rows);
        let Some((found, saved)) = found.iter().flatten().zip(saved).find(|(a, b)| a != b) else {
            return Ok(());
        };
        let reason = format!("a layer's files hold {found} rows of a list, but {saved} were saved");
        Err(self.checkpoint.error(malformed(reason)))
    }

    /// Gives `each` the blocks of the files, with their layer and their list.
    fn read(
        &self,
        files: Vec<(usize, &Part)>,
        extent: Extent,
        mut each: impl FnMut(usize, usize, Block) -> Result<()>,
    ) -> Result<()> {
        let (mut layers, parts) =
            (files.iter().map(|file| file.0), files.iter().map(|file| file.1));
        read_parts(&self.checkpoint.folder, parts, extent, |path, tensors| {
            let layer = layers.next().expect("each file is given once, in order");
            let blocks = Block::of(tensors, &self.layouts, extent).map_err(|why| why.at(path))?;
            blocks.into_iter().try_for_each(|(list, block)| each(layer, list, block))
        })
    }
}

impl RowSource for Layers<'_> {
    fn erased(&self, list: usize) -> HashSet<u64> {
        self.erased[list].keys().copied().collect()
    }

    fn verify(&self, each: impl FnMut(KeyBlock) -> Result<()>) -> Result<()> {
        self.for_each_keys(Extent::All, each)
    }

    fn for_each_rows(&self, mut each: impl FnMut(usize, Rows) -> Result<()>) -> Result<()> {
        let TableInfo { config, steps, .. } = self.checkpoint.table()?;
        self.for_each_saved_rows(|list, mut rows| {
            if list < config.spaces.len() && self.layouts[list] != config.row_layout(list) {
                rows.state = config.fresh_state(list).repeat(rows.keys.len());
                rows.tags = config.fresh_tags(*steps).repeat(rows.keys.len());
            }
            each(list, rows)
        })
    }
}

/// Whether the files are large enough, so that memory can be reserved for the rows.
fn holds_its_rows(layer: &Layer, layouts: &[RowLayout]) -> bool {
    let sizes = layer.rows.iter().zip(layouts);
    let bytes: u128 = sizes.map(|(&rows, row)| u128::from(rows) * row.bytes() as u128).sum();
    layer.rows.len() == layouts.len() && bytes <= u128::from(layer.info().bytes)
}
