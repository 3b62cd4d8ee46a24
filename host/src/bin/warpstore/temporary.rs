//! Files and folders that are removed even when a signal ends the command.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

/// What a signal must remove, or `None` while signals are not watched. The thread that handles one
/// keeps this lock until the process has ended.
static PATHS: Mutex<Option<Vec<PathBuf>>> = Mutex::new(None);

/// Extends a value that removes its path when dropped, since a signal drops nothing.
pub struct Temporary<T> {
    value: T,
    /// Dropped after `value`, so that the path is listed for as long as it exists.
    listing: Listing,
}

struct Listing(PathBuf);

impl<T> Temporary<T> {
    pub fn new(create: impl FnOnce() -> Result<T>, path_of: fn(&T) -> &Path) -> Result<Self> {
        let mut paths = watched()?;
        let value = create()?;
        let path = path_of(&value).to_owned();
        paths.get_or_insert_default().push(path.clone());
        Ok(Self { value, listing: Listing(path) })
    }

    /// Runs `keep`, which makes the path's contents permanent. A signal waits for it.
    pub fn keep(self, keep: impl FnOnce(T) -> Result<()>) -> Result<()> {
        let Self { value, listing } = self;
        let mut paths = lock();
        paths.get_or_insert_default().retain(|path| *path != listing.0);
        keep(value)
    }
}

impl<T> Deref for Temporary<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        lock().get_or_insert_default().retain(|path| *path != self.0);
    }
}

/// Makes a signal wait until `work` is done.
pub fn uninterrupted(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let _paths = watched()?;
    work()
}

fn lock() -> MutexGuard<'static, Option<Vec<PathBuf>>> {
    PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn watched() -> Result<MutexGuard<'static, Option<Vec<PathBuf>>>> {
    let mut paths = lock();
    if paths.is_none() {
        #[cfg(unix)]
        signals::watch().context("cannot watch for signals")?;
        *paths = Some(Vec::new());
    }
    Ok(paths)
}

#[cfg(unix)]
mod signals {
    use std::ffi::c_int;
    use std::path::Path;
    use std::{fs, io, thread};

    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    use signal_hook::iterator::Signals;
    use signal_hook::low_level::emulate_default_handler;

    /// Other threads may still be adding files to a folder, which makes its removal fail.
    const REMOVAL_TRIES: usize = 1000;

    pub fn watch() -> io::Result<()> {
        let fatal = [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter();
        let mut signals = Signals::new(fatal.filter(|&signal| !is_ignored(signal)))?;
        thread::spawn(move || {
            for signal in &mut signals {
                let paths = super::lock();
                paths.iter().flatten().for_each(|path| remove(path));
                // The shell learns that the signal ended the command.
                _ = emulate_default_handler(signal);
            }
        });
        Ok(())
    }

    fn remove(path: &Path) {
        for _ in 0..REMOVAL_TRIES {
            _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            if !path.exists() {
                return;
            }
        }
    }

    /// Whether the command was started with the signal ignored, as `nohup` does. It must stay so.
    fn is_ignored(signal: c_int) -> bool {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
        mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
    }
}
