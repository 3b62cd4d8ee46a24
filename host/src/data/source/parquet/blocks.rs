//! Cuts a file into blocks of rows, and decodes their columns in parallel.

use std::cmp::Reverse;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rayon::ThreadPool;
use rayon::prelude::*;

use super::super::block::Block;
use super::column::{Column, Position};
use super::footer::ParquetFile;

/// A block ends when a column has passed its even share of this.
const BLOCK_BYTES: usize = 64 << 20;

pub struct Blocks {
    file: ParquetFile,
    columns: Vec<Column>,
    /// How long each has lately taken.
    times: Vec<Duration>,
    pool: Arc<ThreadPool>,
    next: Position,
}

impl Blocks {
    /// Reads the columns `fields`, in that order.
    pub fn new(file: ParquetFile, fields: &[usize], pool: Arc<ThreadPool>) -> Self {
        let columns = fields.iter().map(|&field| Column::new(&file, field)).collect();
        let mut blocks = Self {
            file,
            columns,
            times: vec![Duration::ZERO; fields.len()],
            pool,
            next: Position::default(),
        };
        blocks.advance(0);
        blocks
    }

    /// The next rows: at least one, and fewer than `most_rows` at the end of a row group or if
    /// they are large. Where blocks end does not depend on the number of threads.
    pub fn next_block(&mut self, most_rows: usize) -> io::Result<Option<Block>> {
        let Some(left) = self.rows_left_in_group() else { return Ok(None) };
        let wanted = left.min(most_rows.max(1));
        let share = BLOCK_BYTES.div_ceil(self.columns.len().max(1));
        // Columns differ much in cost, and a slow one that started last would keep all waiting.
        let mut columns = Vec::from_iter(self.columns.iter_mut().zip(&mut self.times).enumerate());
        columns.sort_by_key(|(_, (_, time))| Reverse(**time));
        let fill = |(at, (column, time)): (usize, (&mut Column, &mut Duration))| {
            let started = Instant::now();
            let held = column.fill(&self.file, self.next, wanted, share);
            *time = (*time + started.elapsed()) / 2;
            (at, held)
        };
        let mut filled: Vec<_> =
            self.pool.install(|| columns.into_iter().par_bridge().map(fill).collect());
        filled.sort_by_key(|&(at, _)| at);
        let rows =
            filled.into_iter().try_fold(wanted, |rows, (_, held)| held.map(|it| rows.min(it)))?;
        let columns = self.columns.iter_mut().map(|column| column.take(rows)).collect();
        self.advance(rows as u64);
        Ok(Some(Block { rows, columns }))
    }

    /// Lets the next block use the memory of an earlier one. Page faults in new memory would add
    /// half to the time that it takes.
    pub fn recycle(&mut self, block: Block) {
        self.columns.iter_mut().zip(block.columns).for_each(|(column, used)| column.recycle(used));
    }

    /// Passes `rows` rows, or all that are left. The work is left to the next block, which reads
    /// no row group in between, and inflates no page in between except those of lists.
    pub fn skip(&mut self, rows: u64) -> io::Result<()> {
        self.advance(rows);
        Ok(())
    }

    /// Never stops at the end of a row group, nor in an empty one.
    fn advance(&mut self, mut rows: u64) {
        while let Some(left) = self.rows_left_in_group() {
            if rows < left as u64 {
                self.next.row += rows as usize;
                return;
            }
            rows -= left as u64;
            self.next = Position { group: self.next.group + 1, row: 0 };
        }
    }

    fn rows_left_in_group(&self) -> Option<usize> {
        let group = self.file.metadata.row_groups().get(self.next.group)?;
        Some(group.num_rows() as usize - self.next.row)
    }
}
