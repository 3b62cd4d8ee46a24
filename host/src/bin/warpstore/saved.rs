//! A saved model: a table's checkpoint, whose metadata says how to read data for it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use warpstore::checkpoint::Checkpoint;
use warpstore::cluster::Cluster;
use warpstore::data::{Columns, DataError, Dataset, KeyRules, Schema};
use warpstore::embedding::TableConfig;
use warpstore::models::FactorizationMachine;
use xxhash_rust::xxh3::xxh3_64;

use crate::flags::Placement;
use crate::notes::Notes;
use crate::output::{Output, is_same};

const MANIFEST: &str = "manifest.json";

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

    /// Opens `data` with the model's columns, by way of `open`. If the model has none, it takes
    /// those of the data.
    pub fn dataset(
        &mut self,
        data: &[PathBuf],
        flags: Columns,
        open: fn(&[PathBuf], &Schema) -> Result<Dataset, DataError>,
    ) -> Result<Dataset> {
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
