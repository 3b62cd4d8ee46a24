//! Follows one column through the row groups, and holds the rows that it has decoded.

use std::{io, mem};

use parquet::errors::Result;

use super::super::block::{BlockColumn, Bounds};
use super::chunk::Chunk;
use super::damage::contain;
use super::footer::ParquetFile;
use super::kind::Kind;
use super::values;

/// The most rows to decode at once, so that the crate's buffers stay in the cache.
const MAX_STEP: usize = 2048;

/// A row of a file.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub group: usize,
    pub row: usize,
}

pub struct Column {
    field: usize,
    chunk: Option<Chunk>,
    /// The first row that is not decoded.
    next: Position,
    /// The rows before `next` that no block has taken.
    decoded: BlockColumn,
    /// The rows to decode at once. It starts small, since the rows may be huge.
    step: usize,
}

impl Column {
    pub fn new(file: &ParquetFile, field: usize) -> Self {
        let column = file.metadata.file_metadata().schema_descr().column(field);
        let decoded = BlockColumn {
            lists: (column.max_rep_level() > 0).then(Bounds::default),
            items: Bounds::default(),
            values: values::empty(Kind::of(&column)),
        };
        Self { field, chunk: None, next: Position::default(), decoded, step: 1 }
    }

    /// Decodes until it holds `rows` rows from `start` on, or at least one row and `bytes` bytes.
    /// Returns how many of those rows it holds.
    pub fn fill(
        &mut self,
        file: &ParquetFile,
        start: Position,
        rows: usize,
        bytes: usize,
    ) -> io::Result<usize> {
        contain(format_args!("the Parquet column `{}`", file.names[self.field]), || {
            let mut chunk = self.seek(file, start, bytes)?;
            self.decode(&mut chunk, rows, bytes)?;
            // A few rows, such as those of a sample, must not keep a large dictionary alive.
            if rows < MAX_STEP {
                values::decode(&mut self.decoded.values)?;
            }
            self.chunk = Some(chunk);
            Ok(self.decoded.rows().min(rows))
        })
    }

    pub fn take(&mut self, rows: usize) -> BlockColumn {
        let rest = self.decoded.split_off(rows);
        mem::replace(&mut self.decoded, rest)
    }

    /// Decodes the next rows into the memory of `used`, if it is of this column's type.
    pub fn recycle(&mut self, mut used: BlockColumn) {
        let shape = |it: &BlockColumn| (it.is_list(), mem::discriminant(&it.values));
        if self.decoded.rows() == 0 && shape(&used) == shape(&self.decoded) {
            used.clear();
            self.decoded = used;
        }
    }

    /// Passes the rows before `start`, and takes the chunk out, so that an error drops it.
    fn seek(&mut self, file: &ParquetFile, start: Position, bytes: usize) -> Result<Chunk> {
        let mut chunk = match self.chunk.take() {
            Some(chunk) if self.next.group == start.group => chunk,
            _ => {
                self.keep_last(0);
                self.next = Position { row: 0, ..start };
                let group = file.metadata.row_group(start.group);
                Chunk::open(&file.file, group.column(self.field), group.num_rows() as usize)?
            }
        };
        self.keep_last(self.next.row.saturating_sub(start.row));
        while self.next.row < start.row {
            let rows = start.row - self.next.row;
            // The crate's skipping never ends if a list's levels are cut short.
            if self.decoded.is_list() {
                self.decode(&mut chunk, rows, bytes)?;
                self.keep_last(0);
            } else {
                chunk.skip(rows)?;
                self.next = start;
            }
        }
        Ok(chunk)
    }

    fn keep_last(&mut self, rows: usize) {
        if rows == 0 {
            self.decoded.clear();
        } else if rows < self.decoded.rows() {
            self.take(self.decoded.rows() - rows);
        }
    }

    fn decode(&mut self, chunk: &mut Chunk, rows: usize, bytes: usize) -> Result<()> {
        while self.decoded.rows() < rows && self.decoded.size() < bytes {
            let (step, before) = (self.step.min(rows - self.decoded.rows()), self.decoded.size());
            chunk.read(step, &mut self.decoded)?;
            self.next.row += step;
            // A step should add no more than a quarter of `bytes`.
            let row_bytes = (self.decoded.size() - before).div_ceil(step);
            self.step = (bytes / 4 / row_bytes).clamp(1, MAX_STEP.min(4 * self.step));
        }
        Ok(())
    }
}
