//! Finds the files that a caller's paths stand for.

use std::io::Read;
use std::path::Path;

use walkdir::{DirEntry, WalkDir};

use super::format::Text;
use super::input::Input;
use crate::data::error::{Cause, DataError};

/// At least one file, in order. `-` is standard input.
pub fn inputs(paths: &[impl AsRef<Path>]) -> Result<Vec<Input>, DataError> {
    let mut inputs = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        match path.is_dir() && path != "-" {
            true => inputs.extend(in_folder(path)?),
            false => inputs.push(Input::single(path)?),
        }
    }
    if inputs.is_empty() { Err(Cause::NoFiles.into()) } else { Ok(inputs) }
}

/// Spark and Hadoop leave empty parts, and files such as `_SUCCESS` and `.part-0.crc`.
fn in_folder(folder: &Path) -> Result<Vec<Input>, DataError> {
    let is_data = |entry: &DirEntry| {
        entry.depth() == 0 || !matches!(entry.file_name().as_encoded_bytes(), [b'.' | b'_', ..])
    };
    let by_name = |a: &DirEntry, b: &DirEntry| {
        alphanumeric_sort::compare_os_str(a.file_name(), b.file_name())
    };
    let mut inputs = Vec::new();
    let walk = WalkDir::new(folder).follow_links(true).sort_by(by_name);
    for entry in walk.into_iter().filter_entry(is_data) {
        let entry = entry.map_err(|error| Cause::Io(error.into()).in_file(folder))?;
        if entry.file_type().is_file() {
            inputs.push(Input::single(entry.path())?);
        }
    }
    inputs.retain(|input| !is_empty(input));
    if inputs.is_empty() { Err(Cause::EmptyFolder.in_file(folder)) } else { Ok(inputs) }
}

/// Nothing still takes a few bytes once it is compressed.
fn is_empty(input: &Input) -> bool {
    let ends = |mut text: Text| matches!(text.bytes.read(&mut [0]), Ok(0));
    input.bytes == 0 || input.bytes < 1024 && Text::open(input, None).is_ok_and(ends)
}
