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
    rows: usize,
    text: Vec<u8>,
    /// Each line's number, and where it ends in the text.
    lines: Vec<(u64, usize)>,
    /// The values of the lists in the blocks.
    items: usize,
}

/// Rows of one file: some lines, or some rows of a block.
struct Piece {
    file: usize,
    block: Option<Arc<NumberedBlock>>,
    rows: Range<usize>,
}

pub struct NumberedBlock {
    pub block: Block,
    /// The rows of its file that come before it.
    pub before: u64,
    pub hash: OnceLock<u64>,
}

impl RawRows {
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Its size as text, or for lists the least that they would take as text.
    pub fn bytes(&self) -> usize {
        self.text.len() + 2 * self.items
    }

    pub fn clear(&mut self) {
        self.pieces.clear();
        self.text.clear();
        self.lines.clear();
        (self.rows, self.items) = (0, 0);
    }

    #[inline]
    pub fn push_line(&mut self, file: usize, line: Line) {
        self.text.extend_from_slice(line.text);
        self.lines.push((line.number, self.text.len()));
        self.rows += 1;
        match self.pieces.last_mut() {
            Some(piece) if piece.file == file => piece.rows.end += 1,
            _ => {
                let rows = self.lines.len() - 1..self.lines.len();
                self.pieces.push(Piece { file, block: None, rows });
            }
        }
    }

    /// Adds `rows`, which must not be empty.
    pub fn push_block(&mut self, file: usize, block: &Arc<NumberedBlock>, rows: Range<usize>) {
        for list in block.block.columns.iter().filter(|column| column.is_list()) {
            self.items += list.items(rows.end - 1).end - list.items(rows.start).start;
        }
        self.rows += rows.len();
        self.pieces.push(Piece { file, block: Some(Arc::clone(block)), rows });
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
                match &piece.block {
                    Some(block) => file.uses().parse_block(&block.block, rows, first, sink),
                    None => self.parse_lines(files, file, rows, first, sink),
                }
                .map_err(|(row, cause)| {
                    self.at(files, piece, piece.rows.start + start + row, cause)
                })?;
            }
            before += piece.rows.len();
        }
        Ok(())
    }

    /// A hash of the rows, and of what their files' headers say about them.
    pub fn hash(&self, files: &Files) -> u64 {
        let mut hasher = Xxh3::new();
        hasher.update(&self.text);
        self.lines.iter().for_each(|&(_, end)| hasher.write_usize(end));
        for Piece { file, block, rows } in &self.pieces {
            let of_block = block.as_ref().map(|it| it.hash.get_or_init(|| hash_of(&it.block)));
            (&files.files[*file].roles, of_block, rows).hash(&mut hasher);
        }
        hasher.finish()
    }

    fn parse_lines(
        &self,
        files: &Files,
        file: &LogFile,
        lines: Range<usize>,
        first: usize,
        sink: &mut impl Sink,
    ) -> Result<(), Fault> {
        let start = |line: usize| line.checked_sub(1).map_or(0, |before| self.lines[before].1);
        let texts = lines.clone().map(|line| &self.text[start(line)..self.lines[line].1]);
        let encoded = match self.text[start(lines.start)..start(lines.end)].is_ascii() {
            true => Ok(()),
            false => each(texts.clone(), |_, text| file.ensure_encoding(text, &files.schema)),
        };
        let texts = texts.take(encoded.as_ref().err().map_or(usize::MAX, |&(line, _)| line));
        let mut paddle = multislot::Parser::new(&files.schema, &file.roles);
        let (names, is_labelled) = (&file.fields_by_name, file.fields().label.is_some());
        match file.layout.syntax {
            Syntax::Delimited(delimiter, rules) => {
                file.uses().parse_lines(Splitter::new(delimiter, rules.quotes), texts, first, sink)
            }
            Syntax::Counted => each(texts, |at, text| paddle.counted(text, first + at, sink)),
            Syntax::Pairs => each(texts, |at, text| paddle.pairs(text, names, first + at, sink)),
            Syntax::Libsvm => {
                each(texts, |at, text| libsvm::parse_line(text, is_labelled, first + at, sink))
            }
            Syntax::Parquet => unreachable!("a Parquet file has no lines"),
        }
        .and(encoded)
    }

    fn at(&self, files: &Files, piece: &Piece, row: usize, cause: Cause) -> DataError {
        let number = match &piece.block {
            Some(block) => block.before + row as u64 + 1,
            None => self.lines[row].0,
        };
        cause.at(&files.files[piece.file].input.name, number)
    }
}

fn hash_of(block: &Block) -> u64 {
    let mut hasher = Xxh3::new();
    block.hash(&mut hasher);
    hasher.finish()
}
