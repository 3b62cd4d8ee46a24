//! A saved model: a table's checkpoint, whose metadata says how to read data for it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use warpstore::checkpoint::Checkpoint;
use warpstore::cluster::Cluster;
use warpstore::data::{Dataset, Schema};
use warpstore::embedding::TableConfig;
use warpstore::models::FactorizationMachine;

use crate::flags::{ColumnArguments, Placement};

/// A checkpoint's metadata. Like the rest of the format, it only ever gains optional fields.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Absent in an imported table, until it has been trained.
    pub schema: Option<Schema>,
    pub epochs: u64,
    pub batch_size: Option<usize>,
    pub holdout: Option<f64>,
}

pub struct Saved {
    pub checkpoint: Checkpoint,
    pub notes: Notes,
    /// The settings to load the table with.
    pub config: TableConfig,
}

impl Notes {
    /// The notes of a checkpoint. One that another program saved has none.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let Some(notes) = checkpoint.metadata().get("model") else { return Ok(Self::default()) };
        Self::deserialize(notes).context("the checkpoint's notes on its model are not warpstore's")
    }

    pub fn to_metadata(&self) -> serde_json::Value {
        serde_json::json!({ "model": self })
    }
}

impl Saved {
    pub fn open(folder: &Path) -> Result<Self> {
        let checkpoint = Checkpoint::open(folder).context("cannot open the model")?;
        let (config, notes) = (checkpoint.table()?.config.clone(), Notes::of(&checkpoint)?);
        Ok(Self { checkpoint, notes, config })
    }

    /// The model's columns. If it has none, it takes those of `data`.
    pub fn schema(&mut self, data: &[PathBuf], flags: &ColumnArguments) -> Result<Schema> {
        let flags = flags.to_columns();
        let Some(schema) = &mut self.notes.schema else {
            let schema = Dataset::open(data, &flags)?.schema().clone();
            ensure!(
                schema.shared_keys && self.config.spaces.len() == 1,
                "the model has no columns, so it needs one key space and MultiSlot data; \
                 to give it another model's columns, import it with --like"
            );
            self.config.slots = vec![0; schema.slots.len()];
            return Ok(self.notes.schema.insert(schema).clone());
        };
        let own = &mut schema.requested;
        let lists = [
            ("--ignore", &flags.ignore, &own.ignore),
            ("--numeric", &flags.numeric, &own.numeric),
            ("--slots", &flags.slots, &own.slots),
        ];
        for (flag, given, own) in lists {
            let differs = !given.is_empty() && given != own;
            ensure!(!differs, "the model was trained with another {flag}; leave the flag out");
        }
        own.label = flags.label.or(own.label.take());
        Ok(schema.clone())
    }

    pub fn load(self, cluster: &Cluster, placement: &Placement) -> Result<FactorizationMachine> {
        placement.model(cluster, self.config, Some(&self.checkpoint))
    }
}
