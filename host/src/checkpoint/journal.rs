//! The journal: which files in a folder are ours, and their removal once nothing needs them.
//!
//! It holds lists of save ids, with an id on each line and an empty line between lists. A save
//! records its own id before it creates a file. Before it replaces layers, it records the ids of
//! the whole checkpoint as one list, oldest first. A reader's lock on the files of an id keeps
//! those of the earlier ids in the list as well.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::Problem;
use super::file_system::FileSystem;
use super::id::SaveId;
use super::locks::{READERS, is_locked};
use crate::Result;

const JOURNAL: &str = "warpstore-writer.lock";

/// The journal of a folder. Its lock makes its holder the folder's one writer.
#[derive(Debug)]
pub struct Journal {
    folder: PathBuf,
    file: File,
    system: FileSystem,
}

impl Journal {
    pub fn lock(folder: &Path, system: FileSystem) -> Result<Self, Problem> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(false);
        let file = options.open(folder.join(JOURNAL))?;
        system.lock(&file)?;
        let journal = Self { folder: folder.to_owned(), file, system };
        options.open(folder.join(READERS))?;
        Ok(journal)
    }

    /// Adds a list, and waits until it is on disk.
    pub fn record(&mut self, ids: &[SaveId]) -> Result<()> {
        let recorded = (self.file.seek(SeekFrom::End(0)))
            .and_then(|_| self.file.write_all(to_text(ids).as_bytes()))
            .and_then(|()| self.file.sync_all());
        recorded.map_err(|io| Problem::Io(io).at(&self.folder.join(JOURNAL)))
    }

    /// Removes the files of saves that were never committed, which no reader can have open.
    pub fn discard(&self, ids: &[SaveId]) -> io::Result<()> {
        self.files_of(|id| ids.contains(&id))?.values().try_for_each(|files| remove(files))
    }

    /// Removes the files of the recorded saves, apart from the `current` ones and those that
    /// readers need. A file that cannot be removed stays recorded, and does not stop the others.
    pub fn tidy(&mut self, current: &[SaveId]) -> io::Result<()> {
        if is_locked(&self.folder.join(READERS))? {
            return Ok(());
        }
        let lists = self.read()?;
        if lists.is_empty() {
            return Ok(());
        }
        let mut replaced: HashSet<_> = lists.iter().flatten().copied().collect();
        current.iter().for_each(|id| _ = replaced.remove(id));
        let mut leftovers = self.files_of(|id| replaced.contains(&id))?;

        // What cannot be tested may be in use.
        let is_open = |id: &SaveId| {
            let first = leftovers.get(id).and_then(|files| files.iter().min());
            first.is_some_and(|path| is_locked(path).unwrap_or(true))
        };
        let needed = |list: &Vec<SaveId>| Some(list[..=list.iter().rposition(is_open)?].to_vec());
        let mut kept: BTreeSet<_> = lists.iter().filter_map(needed).collect();
        kept.iter().flatten().for_each(|id| _ = leftovers.remove(id));

        if !leftovers.is_empty() {
            // The files of an old manifest may go only once the new one is on disk.
            self.system.sync_folder(&self.folder)?;
        }
        let mut result = Ok(());
        for (id, files) in leftovers {
            result = result.and(remove(&files).inspect_err(|_| _ = kept.insert(vec![id])));
        }
        self.replace(&kept).and(result)
    }

    /// The folder's files from the saves that `wanted` accepts.
    fn files_of(
        &self,
        wanted: impl Fn(SaveId) -> bool,
    ) -> io::Result<HashMap<SaveId, Vec<PathBuf>>> {
        let mut files = HashMap::<_, Vec<_>>::new();
        for entry in fs::read_dir(&self.folder)? {
            let name = entry?.file_name();
            if let Some(id) = name.to_str().and_then(SaveId::of_file).filter(|&id| wanted(id)) {
                files.entry(id).or_default().push(self.folder.join(name));
            }
        }
        Ok(files)
    }

    /// Lines that an interrupted write has cut are passed over.
    fn read(&mut self) -> io::Result<Vec<Vec<SaveId>>> {
        let mut bytes = Vec::new();
        self.file.rewind()?;
        self.file.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let lists = text.split("\n\n").map(|list| list.lines().filter_map(SaveId::parse).collect());
        Ok(lists.filter(|list: &Vec<_>| !list.is_empty()).collect())
    }

    /// The lock is on this file, so no other can take its place. It is cut last, so that a kill
    /// loses none of `lists`.
    fn replace(&mut self, lists: &BTreeSet<Vec<SaveId>>) -> io::Result<()> {
        let text: String = lists.iter().map(|list| to_text(list)).collect();
        self.file.rewind()?;
        self.file.write_all(text.as_bytes())?;
        self.file.set_len(text.len() as u64)
    }
}

// A child process that is being started shares the file, so closing alone may not unlock it.
impl Drop for Journal {
    fn drop(&mut self) {
        _ = self.file.unlock();
    }
}

fn to_text(list: &[SaveId]) -> String {
    let lines: String = list.iter().map(|id| format!("{id}\n")).collect();
    format!("\n\n{lines}")
}

fn remove(files: &[PathBuf]) -> io::Result<()> {
    files.iter().try_for_each(fs::remove_file)
}
