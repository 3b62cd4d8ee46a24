//! Rows that have been read but not parsed, on their way to another thread.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use xxhash_rust::xxh3::Xxh3;

use super::file::{Files, LogFile};
use super::layout::Syntax;
use super::sink::{Fault, Sink, each};
use super::{libsvm, multislot};
use crate::data::error::{Cause, DataError};
use crate::data::source::block::Block;
use crate::data::source::lines::Line;
use crate::data::source::split::Splitter;

/// Rows of any files, in order.
#[derive(Default)]
pub struct RawRows {
    pieces: Vec<Piece>,
    own: TextRows,
    rows: usize,
    bytes: usize,
}

/// Rows of one file: some of a chunk's, or else of the own lines.
struct Piece {
    file: usize,
    chunk: Option<Arc<Chunk>>,
    rows: Range<usize>,
}

/// Rows that several batches share.
pub struct Chunk {
    pub rows: ChunkRows,
    /// The rows of its file that come before it.
    pub before: u64,
    hash: OnceLock<u64>,
}

pub enum ChunkRows {
    Text(TextRows),
    Block(Block),
}

/// Lines, joined.
#[derive(Default)]
pub struct TextRows {
    text: Vec<u8>,
    /// Each line's number, and where it ends in the text.
    lines: Vec<(u64, usize)>,
}

/// Where the rows of a piece are.
enum Source<'a> {
    Text(&'a TextRows),
    Block(&'a Block, &'a Chunk),
}

impl Chunk {
    pub fn new(rows: ChunkRows, before: u64) -> Self {
        Self { rows, before, hash: OnceLock::new() }
    }

    pub fn len(&self) -> usize {
        match &self.rows {
            ChunkRows::Text(text) => text.lines.len(),
            ChunkRows::Block(block) => block.rows,
        }
    }
}

impl RawRows {
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Its size as text, or for lists the least that they would take as text.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn clear(&mut self) {
        self.pieces.clear();
        self.own.clear();
        (self.rows, self.bytes) = (0, 0);
    }

    #[inline]
    pub fn push_line(&mut self, file: usize, line: Line) {
        let at = self.own.lines.len();
        self.own.push(line);
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + line.text.len());
        match self.pieces.last_mut() {
            Some(piece) if piece.file == file => piece.rows.end += 1,
            _ => self.pieces.push(Piece { file, chunk: None, rows: at..at + 1 }),
        }
    }

    pub fn push_chunk(&mut self, file: usize, chunk: &Arc<Chunk>, rows: Range<usize>) {
        self.bytes += match &chunk.rows {
            ChunkRows::Text(text) => text.joined(rows.clone()).len(),
            ChunkRows::Block(block) => {
                let lists = block.columns.iter().filter(|column| column.is_list());
                lists.map(|list| 2 * list.items(rows.clone()).len()).sum()
            }
        };
        self.rows += rows.len();
        self.pieces.push(Piece { file, chunk: Some(Arc::clone(chunk)), rows });
    }

    /// Places `cause` at the first row.
    pub fn at_start(&self, files: &Files, cause: Cause) -> DataError {
        match self.pieces.first() {
            Some(piece) => self.at(files, piece, piece.rows.start, cause),
            None => cause.into(),
        }
    }

    /// Sends these of its rows to `sink`, as far as the first that is at fault.
    pub fn parse(
        &self,
        files: &Files,
        wanted: Range<usize>,
        sink: &mut impl Sink,
    ) -> Result<(), DataError> {
        let mut before = 0;
        for piece in &self.pieces {
            let [start, end] = [wanted.start, wanted.end]
                .map(|row| row.saturating_sub(before).min(piece.rows.len()));
            if start < end {
                let (file, first) = (&files.files[piece.file], before + start - wanted.start);
                let rows = piece.rows.start + start..piece.rows.start + end;
                sink.set_marks(file.layout.marks);
                match self.source(piece) {
                    Source::Text(text) => text.parse(files, file, rows.clone(), first, sink),
                    Source::Block(block, _) => {
                        file.uses(&files.schema).parse_block(block, rows.clone(), first, sink)
                    }
                }
                .map_err(|(row, cause)| self.at(files, piece, rows.start + row, cause))?;
            }
            before += piece.rows.len();
        }
        Ok(())
    }

    /// A hash of the rows, and of what their files' headers say about them.
    pub fn hash(&self, files: &Files) -> u64 {
        let mut hasher = Xxh3::new();
        for piece @ Piece { file, rows, .. } in &self.pieces {
            (&files.files[*file].roles, rows).hash(&mut hasher);
            match self.source(piece) {
                Source::Text(text) => {
                    hasher.update(text.joined(rows.clone()));
                    text.lines[rows.clone()].iter().for_each(|&(_, end)| hasher.write_usize(end));
                }
                Source::Block(block, chunk) => hasher.write_u64(*chunk.hash.get_or_init(|| {
                    let mut hasher = Xxh3::new();
                    block.hash(&mut hasher);
                    hasher.finish()
                })),
            }
        }
        hasher.finish()
    }

    fn source<'a>(&'a self, piece: &'a Piece) -> Source<'a> {
        match piece.chunk.as_deref() {
            None => Source::Text(&self.own),
            Some(Chunk { rows: ChunkRows::Text(text), .. }) => Source::Text(text),
            Some(chunk @ Chunk { rows: ChunkRows::Block(block), .. }) => {
                Source::Block(block, chunk)
            }
        }
    }

    fn at(&self, files: &Files, piece: &Piece, row: usize, cause: Cause) -> DataError {
        let number = match self.source(piece) {
            Source::Text(text) => text.lines[row].0,
            Source::Block(_, chunk) => chunk.before + row as u64 + 1,
        };
        cause.at(&files.files[piece.file].input.name, number)
    }
}

impl TextRows {
    pub fn clear(&mut self) {
        self.text.clear();
        self.lines.clear();
    }

    #[inline]
    pub fn push(&mut self, line: Line) {
        self.text.extend_from_slice(line.text);
        self.lines.push((line.number, self.text.len()));
    }

    #[inline]
    fn joined(&self, lines: Range<usize>) -> &[u8] {
        let start = |line: usize| line.checked_sub(1).map_or(0, |before| self.lines[before].1);
        &self.text[start(lines.start)..start(lines.end)]
    }

    /// Sends `lines` as the sink's rows from `first`.
    fn parse(
        &self,
        files: &Files,
        file: &LogFile,
        lines: Range<usize>,
        first: usize,
        sink: &mut impl Sink,
    ) -> Result<(), Fault> {
        let texts = lines.clone().map(|line| self.joined(line..line + 1));
        let encoded = match self.joined(lines).is_ascii() {
            true => Ok(()),
            false => each(texts.clone(), |_, text| file.ensure_encoding(text, &files.schema)),
        };
        let texts = texts.take(encoded.as_ref().err().map_or(usize::MAX, |&(line, _)| line));
        let mut paddle = multislot::Parser::new(&files.schema, &file.roles);
        let (names, is_labelled) = (&file.fields_by_name, file.fields().label.is_some());
        match file.layout.syntax {
            Syntax::Delimited(delimiter, rules) => file.uses(&files.schema).parse_lines(
                Splitter::new(delimiter, rules.quotes),
                texts,
                first,
                sink,
            ),
            Syntax::Counted => each(texts, |at, text| paddle.counted(text, first + at, sink)),
            Syntax::Pairs => each(texts, |at, text| paddle.pairs(text, names, first + at, sink)),
            Syntax::Libsvm => {
                each(texts, |at, text| libsvm::parse_line(text, is_labelled, first + at, sink))
            }
            Syntax::Parquet => unreachable!("a Parquet file has no lines"),
        }
        .and(encoded)
    }
}
