//! Files for tests to read: made on the spot, or real data.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;

/// A folder that is removed at the end of the test.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }
}

pub fn gzip(contents: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(contents.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// A file in the folder `WARPSTORE_DATA`.
///
/// A test that calls this is marked `#[cfg_attr(not(real_data), ignore = "needs WARPSTORE_DATA")]`
/// and has `real_data` in its path, by which the bundle's run script knows it.
pub fn real_data(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("WARPSTORE_DATA").expect("WARPSTORE_DATA is set")).join(name)
}
