//! Parts: safetensors files of bounded size, which are written and read on background threads.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::Problem;
use super::id::SaveId;
use crate::Result;

/// The size that parts are filled to.
pub const PART_BYTES: usize = 30 << 20;
/// The largest part that is read.
const MAX_PART_BYTES: u64 = 256 << 20;
/// A piece is hashed while it is still in cache.
const PIECE_BYTES: usize = 512 << 10;

/// A part's entry in the manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    pub bytes: u64,
    xxh3: String,
    /// Of the header and the `U64` tensors, which come first and are all that an increment reads.
    keys_xxh3: String,
}

pub struct Tensor {
    pub name: String,
    pub shape: Vec<usize>,
    pub data: Data,
}

pub enum Data {
    U64(Vec<u64>),
    I64(Vec<i64>),
    U32(Vec<u32>),
    F32(Vec<f32>),
    U8(Vec<u8>),
}

/// How much of a part to read.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Keys,
    All,
}

impl Data {
    fn dtype(&self) -> Dtype {
        match self {
            Self::U64(_) => Dtype::U64,
            Self::U32(_) => Dtype::U32,
            Self::F32(_) => Dtype::F32,
            Self::I64(_) => Dtype::I64,
            Self::U8(_) => Dtype::U8,
        }
    }

    fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::U64(words) => bytemuck::cast_slice_mut(words),
            Self::U32(words) => bytemuck::cast_slice_mut(words),
            Self::F32(words) => bytemuck::cast_slice_mut(words),
            Self::I64(words) => bytemuck::cast_slice_mut(words),
            Self::U8(bytes) => bytes,
        }
    }
}

pub fn malformed(error: impl std::fmt::Display) -> Problem {
    Problem::Malformed(error.to_string())
}

pub fn hex(number: u64) -> String {
    format!("{number:016x}")
}

/// Opens a regular file. Opening a pipe would wait for ever.
pub fn open(path: &Path) -> Result<File, Problem> {
    match path.metadata() {
        Ok(metadata) if metadata.is_file() => Ok(File::open(path)?),
        Ok(_) => Err(malformed("it is not a regular file")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Problem::Missing),
        Err(error) => Err(error.into()),
    }
}

impl Part {
    pub fn validate(&self) -> Result<(), Problem> {
        match SaveId::of_part(&self.name) {
            Some(_) if self.bytes <= MAX_PART_BYTES => Ok(()),
            Some(_) => Err(malformed(format!("it gives {} a size of {}", self.name, self.bytes))),
            None => Err(malformed(format!("`{}` is not the name of a part", self.name))),
        }
    }

    /// Fails unless the file is there and has the saved size.
    pub fn ensure_present(&self, folder: &Path) -> Result<()> {
        self.open(folder).map(drop).map_err(|problem| problem.at(&folder.join(&self.name)))
    }

    fn open(&self, folder: &Path) -> Result<File, Problem> {
        let file = open(&folder.join(&self.name))?;
        match file.metadata()?.len() {
            found if found == self.bytes => Ok(file),
            found => Err(Problem::Size { expected: self.bytes, found }),
        }
    }

    fn write(folder: &Path, name: &str, mut tensors: Vec<Tensor>) -> Result<Self, Problem> {
        // Keys come first. Wider elements come before narrower ones, so that all are aligned.
        let place = |dtype: Dtype| (dtype != Dtype::U64, Reverse(dtype.bitsize()));
        tensors.sort_by_key(|tensor| place(tensor.data.dtype()));
        let mut end = 0;
        let describe = |Tensor { name, shape, data }: &mut Tensor| {
            let data_offsets = (end, end + data.bytes().len());
            end = data_offsets.1;
            (name.clone(), TensorInfo { dtype: data.dtype(), shape: shape.clone(), data_offsets })
        };
        let header = Metadata::new(None, tensors.iter_mut().map(describe).collect());
        let mut header = serde_json::to_vec(&header.map_err(malformed)?).map_err(malformed)?;
        header.resize(header.len().next_multiple_of(8), b' ');

        let (mut file, mut hash) = (File::create_new(folder.join(name))?, Xxh3::new());
        let mut put = |bytes: &[u8]| -> io::Result<u64> {
            for piece in bytes.chunks(PIECE_BYTES) {
                hash.update(piece);
                file.write_all(piece)?;
            }
            Ok(hash.digest())
        };
        put(&(header.len() as u64).to_le_bytes())?;
        let mut all = put(&header)?;
        let mut keys = all;
        for mut tensor in tensors {
            all = put(tensor.data.bytes())?;
            if tensor.data.dtype() == Dtype::U64 {
                keys = all;
            }
        }
        file.sync_all()?;
        let bytes = (8 + header.len() + end) as u64;
        Ok(Self { name: name.to_owned(), bytes, xxh3: hex(all), keys_xxh3: hex(keys) })
    }

    fn read(&self, folder: &Path, extent: Extent) -> Result<Vec<Tensor>, Problem> {
        let (mut file, mut hash) = (self.open(folder)?, Xxh3::new());
        let mut get = |bytes: &mut [u8]| {
            let mut pieces = bytes.chunks_mut(PIECE_BYTES);
            pieces.try_for_each(|piece| file.read_exact(piece).map(|()| hash.update(piece)))
        };
        let mut length = [0; 8];
        get(&mut length)?;
        let length = u64::from_le_bytes(length);
        let Some(rest) = self.bytes.checked_sub(length.saturating_add(8)) else {
            return Err(malformed("its header is longer than the file"));
        };
        let mut header = vec![0; length as usize];
        get(&mut header)?;
        // Parsing checks that the tensors tile the data, and that each is as large as its shape.
        let header: Metadata = serde_json::from_slice(&header).map_err(malformed)?;
        if header.data_len() as u64 != rest {
            return Err(malformed("its tensors do not fill the file"));
        }
        let mut infos: Vec<_> = header.tensors().into_iter().collect();
        infos.sort_unstable_by_key(|(_, info)| info.data_offsets);
        let mut tensors = Vec::new();
        for (name, TensorInfo { dtype, shape, data_offsets: (start, end) }) in infos {
            let mut data = match dtype {
                Dtype::U64 => Data::U64(vec![0; (end - start) / 8]),
                _ if extent == Extent::Keys => continue,
                Dtype::U32 => Data::U32(vec![0; (end - start) / 4]),
                Dtype::F32 => Data::F32(vec![0.0; (end - start) / 4]),
                Dtype::I64 => Data::I64(vec![0; (end - start) / 8]),
                Dtype::U8 => Data::U8(vec![0; end - start]),
                other => return Err(malformed(format!("`{name}` has type {other}"))),
            };
            get(data.bytes())?;
            tensors.push(Tensor { name, shape: shape.clone(), data });
        }
        let saved = if extent == Extent::Keys { &self.keys_xxh3 } else { &self.xxh3 };
        if hex(hash.digest()) == *saved { Ok(tensors) } else { Err(Problem::Checksum) }
    }
}

/// Gives `each` the path and the verified tensors of `parts` in order, while later ones are read.
pub fn read_parts<'a>(
    folder: &Path,
    parts: impl Iterator<Item = &'a Part>,
    extent: Extent,
    mut each: impl FnMut(&Path, Vec<Tensor>) -> Result<()>,
) -> Result<()> {
    let mut jobs = Jobs::default();
    for part in parts {
        let (path, folder, part) = (folder.join(&part.name), folder.to_owned(), part.clone());
        if let Some((path, tensors)) = jobs.start(path, move || part.read(&folder, extent))? {
            each(&path, tensors)?;
        }
    }
    while let Some((path, tensors)) = jobs.finish_oldest()? {
        each(&path, tensors)?;
    }
    Ok(())
}

/// Writes the parts of one of the processes that share a save.
pub struct PartWriter {
    folder: PathBuf,
    id: SaveId,
    writer: usize,
    started: usize,
    jobs: Jobs<Part>,
    parts: Vec<Part>,
}

impl PartWriter {
    pub fn new(folder: &Path, id: SaveId, writer: usize) -> Self {
        let folder = folder.to_owned();
        Self { folder, id, writer, started: 0, jobs: Jobs::default(), parts: Vec::new() }
    }

    pub fn write(&mut self, tensors: Vec<Tensor>) -> Result<()> {
        let name = self.id.part_name(self.writer, self.started);
        let (path, folder) = (self.folder.join(&name), self.folder.clone());
        self.started += 1;
        let done = self.jobs.start(path, move || Part::write(&folder, &name, tensors))?;
        self.parts.extend(done.map(|(_, part)| part));
        Ok(())
    }

    /// Waits until the parts since the last call are on disk, and returns them.
    pub fn finish(&mut self) -> Result<Vec<Part>> {
        while let Some((_, part)) = self.jobs.finish_oldest()? {
            self.parts.push(part);
        }
        Ok(std::mem::take(&mut self.parts))
    }
}

/// A few threads that each work on a file. They wait on the disk, so they are not rayon's.
struct Jobs<T>(VecDeque<(PathBuf, JoinHandle<Result<T, Problem>>)>);

impl<T> Default for Jobs<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Send + 'static> Jobs<T> {
    const AT_ONCE: usize = 8;

    /// Starts a job, and finishes the oldest if there are then too many.
    fn start(
        &mut self,
        path: PathBuf,
        job: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<Option<(PathBuf, T)>> {
        let thread = thread::Builder::new().spawn(job).map_err(|io| Problem::Io(io).at(&path))?;
        self.0.push_back((path, thread));
        if self.0.len() > Self::AT_ONCE { self.finish_oldest() } else { Ok(None) }
    }

    fn finish_oldest(&mut self) -> Result<Option<(PathBuf, T)>> {
        let Some((path, thread)) = self.0.pop_front() else { return Ok(None) };
        match thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            Ok(value) => Ok(Some((path, value))),
            Err(problem) => Err(problem.at(&path)),
        }
    }
}

impl<T> Drop for Jobs<T> {
    /// After a failure, no file may appear once the folder has been tidied.
    fn drop(&mut self) {
        self.0.drain(..).for_each(|(_, thread)| drop(thread.join()));
    }
}
