//! What a table remembers of the checkpoint that it took up last.

use std::path::PathBuf;

use crate::ops::rows::Stamp;

/// A checkpoint that a table has loaded or merged. Only checkpoints give it a meaning.
#[derive(Clone)]
pub struct Origin {
    /// Its folder, as it was given and in its canonical form.
    pub folders: [PathBuf; 2],
    /// Its newest save that wrote a file.
    pub save: Option<u64>,
    pub is_for_serving: bool,
    /// If the table then held exactly the checkpoint's rows, the number of its parts.
    pub copied_to: Option<usize>,
}

pub struct TakenUp {
    pub origin: Origin,
    /// The contents of the rows and of the waiting keys just afterwards.
    pub stamps: Vec<Stamp>,
}
