//! What the commands keep in a checkpoint's metadata, beside what other programs keep there.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use warpstore::checkpoint::{Checkpoint, Writer};
use warpstore::data::Schema;

/// The metadata's key for the notes.
const MODEL: &str = "model";
/// The key for metadata that was not an object, and so had no room for the notes.
const OTHER: &str = "other";

/// The notes on a model. Like the rest of the format, they only ever gain optional fields.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Absent in an imported table, until it has been trained.
    pub schema: Option<Schema>,
    pub epochs: u64,
    /// Absent while each run takes the default for its data.
    pub batch_size: Option<usize>,
    /// The default only for a resumed run that saves nothing.
    pub holdout: Option<f64>,
    /// Whether the last run shuffled, and so held out scattered rows.
    pub shuffle: bool,
    /// Whether one of the table's keys is the model's bias.
    pub has_bias: bool,
    /// The rest of the metadata that the model was saved with.
    #[serde(skip)]
    pub others: Map<String, Value>,
}

impl Notes {
    /// The notes of a checkpoint. One that another program saved has none.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let mut others = entries(checkpoint);
        let notes = others.remove(MODEL).map(Self::deserialize).transpose();
        let notes = notes.context("the checkpoint's notes on its model are not warpstore's")?;
        Ok(Self { others, ..notes.unwrap_or_default() })
    }

    /// The notes of a new model with the same columns and settings.
    pub fn for_new_model(self) -> Self {
        Self { epochs: 0, others: Map::new(), ..self }
    }

    /// Makes the next save of `writer` keep the notes, and the other keys that its `folder` has.
    pub fn give_to(&self, writer: &mut Writer, folder: &Path) {
        // A folder that is empty, or too damaged to open, has nothing to keep.
        let mut metadata = Checkpoint::open(folder).as_ref().map(entries).unwrap_or_default();
        metadata.extend(self.others.clone());
        metadata.insert(MODEL.to_owned(), json!(self));
        writer.set_metadata(metadata.into());
    }
}

fn entries(checkpoint: &Checkpoint) -> Map<String, Value> {
    match checkpoint.metadata().clone() {
        Value::Null => Map::new(),
        Value::Object(entries) => entries,
        other => Map::from_iter([(OTHER.to_owned(), other)]),
    }
}
