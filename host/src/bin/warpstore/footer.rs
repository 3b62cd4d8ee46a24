//! What a file of vectors keeps of the model that it came from.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use warpstore::data::VectorFiles;
use warpstore::embedding::TableConfig;

use crate::notes::Notes;
use crate::saved::Saved;

/// All that a new model needs besides its rows. It only ever gains optional fields.
#[derive(Serialize, Deserialize)]
pub struct Footer {
    pub config: TableConfig,
    #[serde(rename = "model")]
    pub notes: Notes,
    pub bias: Option<f32>,
}

impl Footer {
    pub fn of(saved: &Saved) -> Result<Self> {
        let (mut config, shards) = (saved.config.clone(), saved.checkpoint.table()?.shards);
        // The limit was each shard's.
        config.memory_limit = config.memory_limit.map(|it| it.saturating_mul(shards.unwrap_or(1)));
        Ok(Self { config, notes: saved.notes.clone().for_new_model(), bias: saved.bias()? })
    }

    /// That of the files which `export` wrote, if there are any.
    pub fn in_files(files: &VectorFiles) -> Result<Option<Self>> {
        let mut all = files.metadata().filter(|metadata| !metadata["config"].is_null());
        let Some(first) = all.next() else { return Ok(None) };
        let kind = |of: &serde_json::Value| json!([of["config"]["spaces"], of["model"]["schema"]]);
        ensure!(
            all.all(|other| kind(other) == kind(first)),
            "the files come from models with different columns or settings; choose one with --like"
        );
        Self::deserialize(first).map(Some).context("the file's settings cannot be read; add --like")
    }
}
