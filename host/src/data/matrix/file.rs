//! Opens a matrix, and reads its rows on several threads.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

use super::layout::Layout;
use super::value::{MatrixValue, Misfit, converter};
use super::{npy, tensors};
use crate::data::error::{Cause, DataError, excerpt};
use crate::data::source::input::{Input, Section};
use crate::graph::DenseFeatures;
use crate::{Error, Placement, Stream};

/// Enough for any header of a `.npy` file that NumPy itself would read.
const START_BYTES: u64 = 16 << 10;
/// The values that a thread reads at a time, unless one row has more.
const TASK_VALUES: usize = 1 << 19;
/// The tasks whose rows are copied to a device together.
const BLOCK_TASKS: usize = 32;

/// Files that users take for a matrix, by their first bytes.
const OTHER_FORMATS: [(&[u8], &str); 8] = [
    (b"PK\x03\x04", "a zip archive, as an .npz file and one from torch.save are"),
    (b"\x80\x02", "a pickle"),
    (b"\x80\x03", "a pickle"),
    (b"\x80\x04", "a pickle"),
    (b"\x80\x05", "a pickle"),
    (b"\x89HDF", "HDF5"),
    (b"\x1f\x8b", "compressed with gzip"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
];

/// An array of one or two dimensions in a `.npy` or safetensors file, which is told by its contents.
///
/// Its values can be read as any [`MatrixValue`]. They are rounded to the nearest float, and one
/// that the type cannot hold is an error. `docs/node-features.md` is the manual.
///
/// ```
/// use warpstore::data::MatrixFile;
/// use warpstore::{Device, Placement, f16};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("features.npy");
/// # let header = b"\x93NUMPY\x01\0\x37\0{'descr': '|u1', 'fortran_order': False, 'shape':(2,3)}";
/// # std::fs::write(&path, [&header[..], &[1, 2, 3, 4, 5, 6]].concat())?;
/// let file = MatrixFile::open(&path)?; // from numpy.save(path, [[1, 2, 3], [4, 5, 6]])
/// assert_eq!((file.rows(), file.width()), (2, 3));
/// let stream = Device::auto()?.stream()?;
/// let features = file.load::<f16>(&stream, Placement::Device)?;
/// let row = features.gather(&stream, &[1])?.to_vec(&stream)?;
/// assert_eq!(row, [4.0, 5.0, 6.0].map(f16::from_f32));
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct MatrixFile {
    input: Input,
    file: Arc<File>,
    layout: Layout,
}

impl MatrixFile {
    /// Reads the header of a file with one array.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, DataError> {
        Self::find(path.as_ref(), None)
    }

    /// Reads the header of a safetensors file, and chooses one of its tensors.
    pub fn open_tensor(path: impl AsRef<Path>, name: &str) -> Result<Self, DataError> {
        Self::find(path.as_ref(), Some(name))
    }

    fn find(path: &Path, name: Option<&str>) -> Result<Self, DataError> {
        if path.is_dir() {
            return Err(Cause::NotMatrix { found: "a folder" }.in_file(path));
        }
        let input = Input::single(path)?;
        let file = input.open()?;
        let layout = layout(&file, input.bytes, name).map_err(|cause| input.failed(cause))?;
        converter::<f64>(layout.dtype).map_err(|cause| input.failed(cause))?;
        Ok(Self { input, file, layout })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layout.rows
    }

    /// The values in a row, which is 1 for an array of one dimension.
    pub fn width(&self) -> usize {
        self.layout.width
    }

    /// All values, row after row, in host memory.
    pub fn read<T: MatrixValue>(&self) -> Result<Vec<T>, DataError> {
        let mut values = self.room_for(self.rows())?;
        self.read_rows(0, &mut values).map(|()| values)
    }

    /// The rows as node features. They are read a block at a time, so no other copy is held.
    pub fn load<T: MatrixValue>(
        &self,
        stream: &Stream,
        placement: Placement,
    ) -> Result<DenseFeatures<T>, DataError> {
        let (rows, width) = (self.rows(), self.width());
        let mut features = DenseFeatures::zeroed(stream, rows, width, placement)
            .map_err(|error| self.not_stored(error))?;
        let block_rows = BLOCK_TASKS * self.task_rows();
        let mut block = self.room_for(block_rows.min(rows))?;
        for first in (0..rows).step_by(block_rows) {
            block.truncate((rows - first) * width);
            self.read_rows(first, &mut block)?;
            features.write_rows(stream, first, &block).map_err(|error| self.not_stored(error))?;
        }
        Ok(features)
    }

    fn room_for<T: MatrixValue>(&self, rows: usize) -> Result<Vec<T>, DataError> {
        let (len, mut values) = (rows * self.width(), Vec::new());
        let refusal = Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) };
        values.try_reserve_exact(len).map_err(|_| self.not_stored(refusal))?;
        values.par_extend(rayon::iter::repeat_n(T::zeroed(), len));
        Ok(values)
    }

    fn not_stored(&self, error: Error) -> DataError {
        self.input.failed(Cause::NotStored(Box::new(error)))
    }

    fn task_rows(&self) -> usize {
        (TASK_VALUES / self.width()).max(1)
    }

    /// Fills `to` with the rows from number `first` on.
    fn read_rows<T: MatrixValue>(&self, first: usize, to: &mut [T]) -> Result<(), DataError> {
        let tasks = to.par_chunks_mut(self.task_rows() * self.width()).enumerate();
        let failure = tasks
            .find_map_first(|(task, to)| self.read_task(first + task * self.task_rows(), to).err());
        failure.map_or(Ok(()), |cause| Err(self.input.failed(cause)))
    }

    /// Likewise, on one thread. The file has the rows in one run, or in a run for each column.
    fn read_task<T: MatrixValue>(&self, first: usize, to: &mut [T]) -> Result<(), Cause> {
        let Layout { start, rows, width, dtype, is_big_endian, is_by_column } = self.layout;
        let (convert, size) = (converter(dtype)?, self.layout.value_bytes());
        let runs = if is_by_column { width } else { 1 };
        let mut bytes = vec![0; to.len() / runs * size];
        for run in 0..runs {
            let offset = if is_by_column { run * rows + first } else { first * width };
            let read =
                Section::from(&self.file, start + (offset * size) as u64).read_exact(&mut bytes);
            read.map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => Cause::TableChanged,
                _ => Cause::Io(error),
            })?;
            if is_big_endian != cfg!(target_endian = "big") {
                bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
            }
            convert(&bytes, &mut to[run..], runs).map_err(|Misfit { at, value }| {
                let (place, value) = (run + at * runs, excerpt(value.as_bytes()));
                let (row, column) = (first + place / width, place % width);
                Cause::MatrixValue { value, row, column, target: T::NAME }
            })?;
        }
        Ok(())
    }
}

/// The array with this name, or the only one, in a file of `bytes`.
fn layout(file: &Arc<File>, bytes: u64, name: Option<&str>) -> Result<Layout, Cause> {
    let mut start = Vec::new();
    Section::new(file, 0..START_BYTES).read_to_end(&mut start)?;
    if start.is_empty() {
        return Err(Cause::Empty);
    }
    if start.starts_with(npy::MAGIC) {
        let unnamed = |name: &str| Err(Cause::UnnamedArray { name: name.into() });
        return name.map_or_else(|| npy::layout(&start, bytes), unnamed);
    }
    if let Some(len) = tensors::header_bytes(&start) {
        return tensors::layout(Section::from(file, tensors::HEADER_START), len, bytes, name);
    }
    let other = OTHER_FORMATS.iter().find(|(magic, _)| start.starts_with(magic));
    Err(Cause::NotMatrix { found: other.map_or("of another format", |(_, name)| name) })
}
