//! What the commands keep in a checkpoint's metadata, beside what other programs keep there.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use warpstore::checkpoint::{Checkpoint, Writer};
use warpstore::data::{Column, Columns, Schema};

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
    /// Present in place of a schema, in vectors that were imported without a model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_start: Option<WarmStart>,
    /// The latest names that `--day` has given, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub days: Vec<String>,
    /// Whether a run has shrunk the table.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_shrunk: bool,
    /// The model's latest save for serving.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published: Option<Publication>,
    /// The rest of the metadata that the model was saved with.
    #[serde(skip)]
    pub others: Map<String, Value>,
}

/// What is known of vectors that wait for their first training.
#[derive(Clone, Serialize, Deserialize)]
pub struct WarmStart {
    /// For each key space, the column that it is meant for.
    pub columns: Vec<Option<String>>,
    /// Whether the keys were made from cells, which were taken for categories.
    pub has_values: bool,
}

/// Names a save for serving. The model and the folder for serving both keep it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Publication {
    /// How many the model has had.
    pub count: u64,
    /// The model's epochs and its digest at the time.
    pub epochs: u64,
    pub digest: String,
    /// The lowest score of the rows that it took.
    pub min_score: f32,
    /// The folder of `--save`.
    pub from: String,
}

impl WarmStart {
    /// Columns that make keys of cells as categories do, or else take any keys as they are.
    pub fn stand_in(&self) -> Schema {
        let column = |name: &Option<String>| Column {
            name: name.clone().unwrap_or_default(),
            ..Column::default()
        };
        Schema {
            requested: Columns::default(),
            slots: self.columns.iter().map(column).collect(),
            shared_keys: !self.has_values,
            has_values: false,
            scales: None,
            width: None,
        }
    }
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
        Self {
            epochs: 0,
            days: Vec::new(),
            has_shrunk: false,
            published: None,
            others: Map::new(),
            ..self
        }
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
