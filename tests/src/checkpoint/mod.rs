//! Checkpoints.

mod damage;
mod format;
mod graphs;
mod kills;
mod tables;

use std::fs;
use std::path::{Path, PathBuf};

use warpstore::Stream;
use warpstore::checkpoint::Checkpoint;
use warpstore::embedding::Table;

fn load(stream: &Stream, folder: impl AsRef<Path>) -> Table {
    Checkpoint::open(folder).unwrap().load_table(stream).unwrap()
}

/// The folder's files whose names end in `ending`, sorted.
fn files(folder: impl AsRef<Path>, ending: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.to_str().unwrap().ends_with(ending)).collect();
    paths.sort();
    paths
}
