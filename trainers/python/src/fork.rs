//! Parallel work in a forked process, where rayon's global pool has no threads.

use std::process;
use std::sync::LazyLock;

use crate::error::{Error, Result};

static IMPORTER: LazyLock<u32> = LazyLock::new(process::id);

/// Notes the process that imports the package.
pub fn register() {
    LazyLock::force(&IMPORTER);
}

/// Runs work that waits for rayon's threads, as building a graph does. A fork gets new ones for it.
pub fn with_workers<R: Send>(work: impl FnOnce() -> Result<R> + Send) -> Result<R> {
    if process::id() == *IMPORTER {
        return work();
    }
    let pool = rayon::ThreadPoolBuilder::new().build();
    pool.map_err(|error| Error::new_err(format!("cannot start threads: {error}")))?.install(work)
}
