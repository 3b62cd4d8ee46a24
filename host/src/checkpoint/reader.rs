//! Opening a checkpoint for reading.

use std::path::{Path, PathBuf};

use super::locks::ReadLock;
use super::manifest::{MANIFEST, Manifest};
use super::part::{Extent, read_parts};
use super::{Contents, LayerInfo, Problem, TableInfo};
use crate::{Error, Result};

/// A checkpoint that is open for reading.
///
/// While it lives its files stay, even if a writer saves a newer one to the folder. The first
/// save after it is dropped removes them.
#[derive(Debug)]
pub struct Checkpoint {
    pub(super) folder: PathBuf,
    /// Where the folder was when it was opened, whatever happens to links on its path later.
    pub(super) canonical_folder: PathBuf,
    pub(super) manifest: Manifest,
    _locks: Vec<ReadLock>,
}

impl Checkpoint {
    /// Reads the manifest, and checks that every file is there and has its size.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let mut text = Manifest::read_text(folder)?;
        loop {
            let manifest = Manifest::from_text(folder, &text)?;
            let locks = ReadLock::take(folder, &manifest);
            // A save that was committed meanwhile may have looked for these locks too early.
            let latest = Manifest::read_text(folder)?;
            if latest == text {
                manifest.files().try_for_each(|part| part.ensure_present(folder))?;
                let folder = folder.to_owned();
                let canonical_folder = folder.canonicalize().unwrap_or_else(|_| folder.clone());
                return Ok(Self { folder, canonical_folder, manifest, _locks: locks });
            }
            text = latest;
        }
    }

    /// What it holds.
    pub fn contents(&self) -> &Contents {
        &self.manifest.contents
    }

    /// The saved table's description. Fails if the checkpoint holds something else.
    pub fn table(&self) -> Result<&TableInfo> {
        match self.contents() {
            Contents::Table(table) => Ok(table),
            _ => Err(self.error(Problem::Unsuitable("it holds a graph, not a table".into()))),
        }
    }

    /// What was given to [`Writer::set_metadata`](super::Writer::set_metadata), or null.
    pub fn metadata(&self) -> &serde_json::Value {
        &self.manifest.metadata
    }

    /// The saves that it is made of, oldest first. Once there are many, small ones count as one.
    pub fn layers(&self) -> Vec<LayerInfo> {
        self.manifest.layers.iter().map(|layer| layer.info()).collect()
    }

    /// Whether it is made of base and delta saves, which leave rows out.
    pub fn is_for_serving(&self) -> bool {
        self.manifest.is_for_serving()
    }

    /// Reads every file and compares it with its checksum. Loading does so too.
    pub fn verify(&self) -> Result<()> {
        read_parts(&self.folder, self.manifest.files(), Extent::All, |_, _| Ok(()))
    }

    /// An error about the manifest.
    pub(crate) fn error(&self, problem: Problem) -> Error {
        problem.at(&self.folder.join(MANIFEST))
    }
}
