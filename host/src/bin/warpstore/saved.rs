//! A saved model: a table's checkpoint, whose metadata says how to read data for it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use warpstore::checkpoint::Checkpoint;
use warpstore::cluster::Cluster;
use warpstore::data::{CellKeys, Columns, DataError, Dataset, KeyRules, Schema};
use warpstore::embedding::{Encoding, ReadOnly, TableConfig};
use warpstore::models::{BIAS_KEY, FactorizationMachine};
use xxhash_rust::xxh3::xxh3_64;

use crate::flags::Placement;
use crate::notes::{Notes, WarmStart};
use crate::output::{Output, is_same};

/// The place of the weight among a `ctr` row's values. The vector follows it.
pub const WEIGHT: usize = 2;
const MANIFEST: &str = "manifest.json";

/// Chooses one of a table's key spaces.
#[derive(clap::Args)]
pub struct SpaceChoice {
    /// A column of the model's data, or the name of a key space.
    #[arg(long, value_name = "NAME")]
    pub column: Option<String>,
    /// The number of a key space, from 0.
    #[arg(long, value_name = "N", conflicts_with = "column")]
    pub space: Option<usize>,
}

impl SpaceChoice {
    /// The key space, if one is chosen.
    pub fn find(&self, saved: &Saved) -> Result<Option<usize>> {
        let count = saved.config.spaces.len();
        ensure!(self.space < Some(count), "the model's key spaces are 0 to {}", count - 1);
        let Some(name) = &self.column else { return Ok(self.space) };
        let has_names = |schema: &Schema| schema.slots.iter().any(|it| !it.name.is_empty());
        if let Some(schema) = saved.schema().filter(has_names) {
            return Ok(Some(saved.config.slots[CellKeys::new(&schema, None).slot(name)?]));
        }
        Ok(Some(saved.config.space_named(name).context("the table has no columns; see --space")?))
    }
}

pub struct Saved {
    folder: PathBuf,
    pub checkpoint: Checkpoint,
    pub notes: Notes,
    /// The settings to load the table with.
    pub config: TableConfig,
}

impl Saved {
    pub fn open(folder: &Path) -> Result<Self> {
        let checkpoint = Checkpoint::open(folder).context("cannot open the model")?;
        let (config, notes) = (checkpoint.table()?.config.clone(), Notes::of(&checkpoint)?);
        Ok(Self { folder: folder.to_owned(), checkpoint, notes, config })
    }

    /// The columns by which its cells have become keys.
    pub fn schema(&self) -> Option<Schema> {
        let schema = self.notes.schema.clone();
        let imported = |start: &WarmStart| {
            // Only MultiSlot's cells are keys themselves, and its exports name no column.
            let shared_keys = !start.has_values && start.columns.iter().all(Option::is_none);
            Schema { shared_keys, ..start.stand_in() }
        };
        let schema = schema.or_else(|| self.notes.warm_start.as_ref().map(imported));
        schema.filter(|schema| schema.slots.len() == self.config.slots.len())
    }

    /// For each key space, the name of the only column that feeds it.
    pub fn space_names(&self) -> Vec<Option<String>> {
        let mut columns = vec![Vec::new(); self.config.spaces.len()];
        let slots = self.schema().into_iter().flat_map(|schema| schema.slots);
        slots.zip(&self.config.slots).for_each(|(column, &space)| columns[space].push(column.name));
        let only = |names: Vec<String>| <[_; 1]>::try_from(names).ok().map(|[name]| name);
        columns.into_iter().map(|names| only(names).filter(|name| !name.is_empty())).collect()
    }

    /// The key space that has the bias.
    pub fn bias_space(&self) -> Option<usize> {
        self.config.slots.last().copied().filter(|_| self.notes.has_bias)
    }

    pub fn bias(&self) -> Result<Option<f32>> {
        let Some(space) = self.bias_space() else { return Ok(None) };
        Ok(self.checkpoint.find_rows(space, &[BIAS_KEY])?.values.get(WEIGHT).copied())
    }

    /// Opens `data` with the model's columns, by way of `open`. If the model has none, it takes
    /// those of the data.
    pub fn dataset(
        &mut self,
        data: &[PathBuf],
        flags: Columns,
        open: fn(&[PathBuf], &Schema) -> Result<Dataset, DataError>,
    ) -> Result<Dataset> {
        ensure!(
            self.notes.warm_start.is_none(),
            "the model has only imported vectors; train it with --resume, or import them with --like"
        );
        let Some(schema) = &mut self.notes.schema else {
            // Later rules depend on the training rows, so a table that came without any has these.
            let dataset = Dataset::open(data, &Columns { rules: KeyRules::V1, ..flags })?;
            let schema = self.notes.schema.insert(dataset.schema().clone());
            ensure!(
                schema.shared_keys && !schema.has_values && self.config.spaces.len() == 1,
                "the model has no columns, so it needs one key space and MultiSlot data; \
                 to give it another model's columns, import it with --like"
            );
            self.config.slots = vec![0; schema.slots.len()];
            return Ok(dataset);
        };
        let own = &mut schema.requested;
        let lists = [
            ("--ignore", &flags.ignore, &own.ignore),
            ("--numeric", &flags.numeric, &own.numeric),
            ("--categorical", &flags.categorical, &own.categorical),
            ("--slots", &flags.slots, &own.slots),
        ];
        for (flag, given, own) in lists {
            let differs = !given.is_empty() && given != own;
            ensure!(!differs, "the model was trained with another {flag}; leave the flag out");
        }
        ensure!(
            own.no_header || !flags.no_header,
            "the model was trained without --no-header, and finds its columns by name"
        );
        own.label = flags.label.or(own.label.take());
        own.threshold = flags.threshold.or(own.threshold);
        (own.id, own.text) = (flags.id, flags.text);
        Ok(open(data, schema)?)
    }

    pub fn load(self, cluster: &Cluster, placement: &Placement) -> Result<FactorizationMachine> {
        if cluster.ranks() > 1 {
            // The manifest has the checksum of every other file.
            let manifest = fs::read(self.folder.join(MANIFEST)).context("cannot open the model")?;
            cluster.ensure_same("its saved model (a hash of the manifest)", &xxh3_64(&manifest))?;
        }
        placement.model(cluster, self.config, Some(&self.checkpoint))
    }

    /// The model over a serving table.
    pub fn serve(
        self,
        cluster: &Cluster,
        encoding: Encoding,
    ) -> Result<FactorizationMachine<ReadOnly>> {
        ensure!(cluster.shard_count() == 1, "--serve-as works with one shard and one rank only");
        let stream = &cluster.callers()[0];
        Ok(FactorizationMachine::over(stream, self.checkpoint.load_serving(stream, encoding)?)?)
    }
}

/// Whether `path` is a file of the model in `folder`, through any link, or would be a file of the
/// checkpoint in its own folder.
pub fn is_model_file(path: &Path, folder: &Path) -> bool {
    let mut own = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    own.any(|file| has_checkpoint_name(&file) && is_same(&file, path))
        || matches!(Output::at(path), Ok(Output::File(file))
            if has_checkpoint_name(&file) && file.with_file_name(MANIFEST).exists())
}

fn has_checkpoint_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name == MANIFEST
        || name.ends_with(".safetensors")
        || name.starts_with("warpstore-") && name.ends_with(".lock")
}
