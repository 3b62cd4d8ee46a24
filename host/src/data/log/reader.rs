//! Goes through the rows of one file, taking some and passing over others.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use super::file::Files;
use super::layout::Syntax;
use super::libsvm;
use super::raw::{NumberedBlock, RawRows};
use crate::data::error::{Cause, DataError};
use crate::data::source::blocks::{BlockReader, Decoders};
use crate::data::source::lines::Lines;

/// The most text in a batch. With [`MAX_BATCH_CELLS`](super::stream::MAX_BATCH_CELLS), it keeps
/// offsets within 32 bits.
pub const MAX_BATCH_BYTES: usize = 1 << 30;

pub struct Reader {
    file: usize,
    rows: Rows,
}

enum Rows {
    Lines(Lines),
    Blocks(Box<Blocks>),
}

struct Blocks {
    reader: BlockReader,
    /// The rows to decode at once.
    block_rows: usize,
    current: Option<Arc<NumberedBlock>>,
    /// Earlier blocks, whose memory is used again once their rows have been parsed.
    earlier: VecDeque<Arc<NumberedBlock>>,
    /// The rows of the file that have been taken or passed over.
    passed: u64,
}

impl Reader {
    /// A typed file is decoded about `block_cells` cells at a time.
    pub fn open(
        files: &Files,
        file: usize,
        decoders: &Decoders,
        block_cells: usize,
    ) -> Result<Self, DataError> {
        let log = &files.files[file];
        if log.layout.syntax != Syntax::Parquet {
            return Ok(Self::of_lines(file, log.lines(&files.schema)?));
        }
        let fields = Vec::from_iter(log.uses().fields());
        let block_rows = (block_cells / fields.len()).max(1);
        let reader = BlockReader::open(&log.input, Some(fields), decoders)?;
        let blocks =
            Blocks { reader, block_rows, current: None, earlier: VecDeque::new(), passed: 0 };
        Ok(Self { file, rows: Rows::Blocks(Box::new(blocks)) })
    }

    pub fn of_lines(file: usize, lines: Lines) -> Self {
        Self { file, rows: Rows::Lines(lines) }
    }

    /// The rows of the whole file, if its format states them.
    pub fn stated_rows(&self) -> Option<u64> {
        match &self.rows {
            Rows::Lines(_) => None,
            Rows::Blocks(blocks) => Some(blocks.reader.rows()),
        }
    }

    /// The number of a text file's next line.
    pub fn next_line(&self) -> Option<u64> {
        match &self.rows {
            Rows::Lines(lines) => Some(lines.next_number()),
            Rows::Blocks(_) => None,
        }
    }

    /// Goes on by `count` rows, and adds them to `to` if that is given. Returns their number, which
    /// is lower only at the end of the file.
    pub fn advance(
        &mut self,
        files: &Files,
        count: u64,
        mut to: Option<&mut RawRows>,
    ) -> Result<u64, DataError> {
        let (log, mut done) = (&files.files[self.file], 0);
        while done < count {
            done += match &mut self.rows {
                Rows::Lines(lines) => {
                    let Some(line) = lines.next_line()? else { break };
                    if log.layout.syntax == Syntax::Libsvm && !libsvm::is_row(line.text) {
                        continue;
                    }
                    to.iter_mut().for_each(|raw| raw.push_line(self.file, line));
                    1
                }
                Rows::Blocks(blocks) => {
                    match blocks.advance(self.file, count - done, to.as_deref_mut())? {
                        0 => break,
                        rows => rows,
                    }
                }
            };
            if let Some(raw) = to.as_ref().filter(|raw| raw.bytes() > MAX_BATCH_BYTES) {
                return Err(raw.at_start(files, Cause::BatchTooLarge { limit: MAX_BATCH_BYTES }));
            }
        }
        Ok(done)
    }
}

impl Blocks {
    /// As [`Reader::advance`], but may stop at the end of a block.
    fn advance(
        &mut self,
        file: usize,
        count: u64,
        to: Option<&mut RawRows>,
    ) -> Result<u64, DataError> {
        let before = self.passed;
        self.earlier.extend(self.current.take_if(|it| it.before + it.block.rows as u64 == before));
        if self.current.is_none() && to.is_none() && count >= self.block_rows as u64 {
            self.passed += self.reader.skip(count.min(self.reader.rows() - before))?;
            return Ok(self.passed - before);
        }
        if self.current.is_none() {
            while let Some(free) = self.earlier.pop_front_if(|it| Arc::strong_count(it) == 1) {
                Arc::into_inner(free).into_iter().for_each(|it| self.reader.recycle(it.block));
            }
            let Some(block) = self.reader.next_block(self.block_rows)? else { return Ok(0) };
            self.current = Some(Arc::new(NumberedBlock { block, before, hash: OnceLock::new() }));
        }
        let current = self.current.as_ref().expect("it has just been read");
        let start = (before - current.before) as usize;
        let rows = count.min((current.block.rows - start) as u64);
        to.into_iter().for_each(|raw| raw.push_block(file, current, start..start + rows as usize));
        self.passed += rows;
        Ok(rows)
    }
}
