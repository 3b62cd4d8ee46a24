//! Saves on file systems that refuse or fail a call.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::TryLockError;

use libc::{EACCES, EBADF, EINVAL, EIO, EISDIR, EMFILE, ENOLCK, ENOSPC, ENOSYS, EOPNOTSUPP};

use super::*;
use crate::checkpoint::{Checkpoint, Save};
use crate::embedding::{Ctr, Keys, Table, TableConfig};
use crate::{Device, Stream};

thread_local! {
    /// The code that [`injected`] returns.
    static CODE: Cell<i32> = const { Cell::new(EIO) };
    static HAS_RENAMED: Cell<bool> = const { Cell::new(false) };
}

const REAL: FileSystem = FileSystem::REAL;
const CANNOT_OPEN: FileSystem = FileSystem { open_folder: |_| Err(injected()), ..REAL };
const CANNOT_SYNC: FileSystem = FileSystem { sync: |_| Err(injected()), ..REAL };
const CANNOT_RENAME: FileSystem = FileSystem { rename: |_, _| Err(injected()), ..REAL };

fn injected() -> io::Error {
    io::Error::from_raw_os_error(CODE.get())
}

/// A table of one row, and a folder with a full save of it.
struct Saved {
    folder: tempfile::TempDir,
    stream: Stream,
    table: Table,
}

impl Saved {
    fn new() -> Self {
        let (folder, stream) = (tempfile::tempdir().unwrap(), Device::cpu().stream().unwrap());
        let mut table = Table::new(&stream, TableConfig::ctr([0], Ctr::default())).unwrap();
        table.assign(&stream, Keys::even(&[1]), &[1.0; 3]).unwrap();
        Writer::open(&folder).unwrap().save(&stream, &table).unwrap();
        table.end_day(&stream).unwrap();
        Self { folder, stream, table }
    }

    fn end_day_on(&mut self, system: FileSystem) -> Result<LayerInfo> {
        let mut writer = Writer::open_on(self.folder.path(), system)?;
        writer.save_as(&self.stream, &mut self.table, Save::EndOfDay)
    }

    /// The row's unseen days in the folder and in the table: 0 and 1 at first.
    fn days(&self) -> [u32; 2] {
        let loaded = Checkpoint::open(&self.folder).unwrap().load_table(&self.stream).unwrap();
        [&loaded, &self.table].map(|table| table.export(&self.stream).unwrap()[0].tags[1])
    }

    fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    }
}

#[test]
fn a_folder_that_cannot_be_synced_is_saved_to() {
    let opens = [EACCES, EISDIR].map(|code| (CANNOT_OPEN, code));
    let syncs = [EINVAL, EBADF, EOPNOTSUPP, ENOSYS].map(|code| (CANNOT_SYNC, code));
    for (system, code) in opens.into_iter().chain(syncs) {
        let mut saved = Saved::new();
        CODE.set(code);
        saved.end_day_on(system).unwrap();
        assert_eq!((saved.days(), saved.files().len()), ([1, 2], 4), "code {code}");
    }
}

#[test]
fn a_failure_up_to_the_rename_changes_nothing() {
    let syncs = [EIO, ENOSPC, EACCES].map(|code| (CANNOT_SYNC, code));
    for (system, code) in syncs.into_iter().chain([(CANNOT_OPEN, EMFILE), (CANNOT_RENAME, EIO)]) {
        let mut saved = Saved::new();
        let before = saved.files();
        CODE.set(code);
        match saved.end_day_on(system) {
            Err(Error::Checkpoint { problem: Problem::Io(error), .. }) => {
                assert_eq!(error.raw_os_error(), Some(code));
            }
            other => panic!("code {code}: {other:?}"),
        }
        assert_eq!((saved.days(), saved.files()), ([0, 1], before), "code {code}");
    }
}

#[test]
fn a_failed_sync_after_the_rename_is_a_save_that_keeps_the_old_files() {
    let mut saved = Saved::new();
    let system = FileSystem {
        rename: |from, to| fs::rename(from, to).inspect(|()| HAS_RENAMED.set(true)),
        sync: |_| if HAS_RENAMED.get() { Err(injected()) } else { Ok(()) },
        ..REAL
    };
    saved.end_day_on(system).unwrap();
    assert_eq!((saved.days(), saved.files().len()), ([1, 2], 5));
    Writer::open(&saved.folder).unwrap();
    assert_eq!((saved.days(), saved.files().len()), ([1, 2], 4));
}

#[test]
fn a_rename_that_is_done_but_reports_an_error_is_a_save() {
    let mut saved = Saved::new();
    let rename = |from: &Path, to: &Path| fs::rename(from, to).and(Err(injected()));
    saved.end_day_on(FileSystem { rename, ..REAL }).unwrap();
    assert_eq!((saved.days(), saved.files().len()), ([1, 2], 4));
}

#[test]
fn a_file_system_without_locks_is_named_on_opening() {
    let saved = Saved::new();
    let system = FileSystem { try_lock: |_| Err(TryLockError::Error(injected())), ..REAL };
    let before = saved.files();
    for code in [ENOLCK, ENOSYS, EOPNOTSUPP, EINVAL, 524, EIO] {
        CODE.set(code);
        let error = Writer::open_on(saved.folder.path(), system).unwrap_err();
        let is_named = matches!(error, Error::Checkpoint { problem: Problem::NoLocks(_), .. });
        assert_eq!(is_named, code != EIO, "{error}");
        assert_eq!(is_named, error.to_string().contains("has no file locks"), "{error}");
    }
    assert_eq!(saved.files(), before);
}
