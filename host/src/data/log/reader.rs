//! Goes through the rows of one file, taking some and passing over others.

use std::collections::VecDeque;
use std::sync::Arc;

use rayon::ThreadPool;
use rayon::prelude::*;

use super::file::Files;
use super::layout::Syntax;
use super::raw::{Chunk, ChunkRows, RawRows, TextRows};
use super::sections::TextSection;
use crate::data::error::{Cause, DataError};
use crate::data::source::blocks::{BlockReader, Decoders};
use crate::data::source::lines::Lines;

/// The most text in a batch. With [`MAX_BATCH_CELLS`](super::stream::MAX_BATCH_CELLS), it keeps
/// offsets within 32 bits.
pub const MAX_BATCH_BYTES: usize = 1 << 30;

/// The sections that are read at once.
const SECTIONS_AHEAD: usize = 16;

pub struct Reader {
    file: usize,
    rows: Rows,
}

enum Rows {
    Lines(Box<Lines>),
    Chunks(Box<Chunks>),
}

/// Rows that several threads load, a chunk at a time. Batches refer to the chunks, and copy nothing.
struct Chunks {
    loader: Loader,
    loaded: VecDeque<Arc<Chunk>>,
    /// Those before, whose memory is used again once their rows have been parsed.
    earlier: VecDeque<Arc<Chunk>>,
    /// The rows of the file that have been taken or passed over.
    passed: u64,
}

enum Loader {
    /// Decodes this many rows at once.
    Blocks(Box<BlockReader>, usize),
    Sections(VecDeque<TextSection>, Arc<ThreadPool>),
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
        let fields = Vec::from_iter(log.uses(&files.schema).fields());
        let block_rows = (block_cells / fields.len()).max(1);
        let reader = BlockReader::open(&log.input, Some(fields), decoders)?;
        Ok(Self::of_chunks(file, Loader::Blocks(Box::new(reader), block_rows)))
    }

    pub fn of_lines(file: usize, lines: Lines) -> Self {
        Self { file, rows: Rows::Lines(Box::new(lines)) }
    }

    pub fn of_sections(file: usize, sections: &[TextSection], decoders: &Decoders) -> Self {
        Self::of_chunks(file, Loader::Sections(sections.to_vec().into(), decoders.pool()))
    }

    fn of_chunks(file: usize, loader: Loader) -> Self {
        let (loaded, earlier) = Default::default();
        Self { file, rows: Rows::Chunks(Box::new(Chunks { loader, loaded, earlier, passed: 0 })) }
    }

    /// The rows of the whole file, if its format states them.
    pub fn stated_rows(&self) -> Option<u64> {
        let Rows::Chunks(chunks) = &self.rows else { return None };
        let Loader::Blocks(reader, _) = &chunks.loader else { return None };
        Some(reader.rows())
    }

    /// Goes on by `count` rows, and adds them to `to` if that is given. Returns their number, which
    /// is lower only at the end of the file.
    pub fn advance(
        &mut self,
        files: &Files,
        count: u64,
        mut to: Option<&mut RawRows>,
    ) -> Result<u64, DataError> {
        let mut done = 0;
        while done < count {
            done += match &mut self.rows {
                Rows::Lines(lines) => {
                    let Some(line) = lines.next_line()? else { break };
                    to.iter_mut().for_each(|raw| raw.push_line(self.file, line));
                    1
                }
                Rows::Chunks(chunks) => {
                    match chunks.advance(files, self.file, count - done, to.as_deref_mut())? {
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

impl Chunks {
    /// As [`Reader::advance`], but may stop at the end of a chunk.
    fn advance(
        &mut self,
        files: &Files,
        file: usize,
        count: u64,
        to: Option<&mut RawRows>,
    ) -> Result<u64, DataError> {
        let before = self.passed;
        self.earlier.extend(self.loaded.pop_front_if(|it| it.before + it.len() as u64 == before));
        if let Loader::Blocks(reader, block_rows) = &mut self.loader
            && self.loaded.is_empty()
            && to.is_none()
            && count >= *block_rows as u64
        {
            self.passed += reader.skip(count.min(reader.rows() - before))?;
            return Ok(self.passed - before);
        }
        while self.loaded.is_empty() && self.load(files, file)? {}
        let Some(chunk) = self.loaded.front() else { return Ok(0) };
        let start = (before - chunk.before) as usize;
        let rows = count.min((chunk.len() - start) as u64);
        to.into_iter().for_each(|raw| raw.push_chunk(file, chunk, start..start + rows as usize));
        self.passed += rows;
        Ok(rows)
    }

    /// Returns false at the end of the file.
    fn load(&mut self, files: &Files, file: usize) -> Result<bool, DataError> {
        let mut spare = || {
            let free = self.earlier.pop_front_if(|chunk| Arc::strong_count(chunk) == 1);
            free.and_then(Arc::into_inner).map(|chunk| chunk.rows)
        };
        let loaded: Vec<_> = match &mut self.loader {
            Loader::Blocks(reader, block_rows) => {
                while let Some(ChunkRows::Block(block)) = spare() {
                    reader.recycle(block);
                }
                reader.next_block(*block_rows)?.map(ChunkRows::Block).into_iter().collect()
            }
            Loader::Sections(sections, pool) => {
                let with_buffer = |section| match spare() {
                    Some(ChunkRows::Text(text)) => (section, text),
                    _ => (section, TextRows::default()),
                };
                let next = sections.drain(..sections.len().min(SECTIONS_AHEAD)).map(with_buffer);
                let read = |(section, mut text): (TextSection, TextRows)| {
                    let mut lines = section.open(files, file)?;
                    text.clear();
                    while let Some(line) = lines.next_line()? {
                        text.push(line);
                    }
                    Ok(ChunkRows::Text(text))
                };
                let reads = Vec::from_iter(next).into_par_iter().map(read);
                pool.install(|| reads.collect::<Result<_, DataError>>())?
            }
        };
        let (has_more, mut before) = (!loaded.is_empty(), self.passed);
        for rows in loaded {
            let chunk = Chunk::new(rows, before);
            before += chunk.len() as u64;
            self.loaded.extend((chunk.len() > 0).then(|| Arc::new(chunk)));
        }
        Ok(has_more)
    }
}
