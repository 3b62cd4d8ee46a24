//! Goes through a file row by row, whatever its format, for readers that need no threads.

use super::block::Block;
use super::blocks::{BlockReader, Decoders};
use super::cell::{Cell, CellTexts, parse};
use super::format::Container;
use super::header::Row;
use super::input::Input;
use super::lines::{Lines, RowRules};
use super::options::Delimiter;
use super::split::{Splitter, words};
use crate::data::error::DataError;

const BLOCK_ROWS: usize = 1 << 16;

/// The rows of a file that are neither comments nor empty.
pub struct Rows(Reader);

enum Reader {
    Text(Box<TextRows>),
    Typed { reader: Box<BlockReader>, block: Block, next: usize, number: u64 },
}

struct TextRows {
    lines: Lines,
    is_comment: fn(&[u8]) -> bool,
    /// Those that a line may have. The last is for a line that shows no other.
    splitters: Vec<Splitter>,
    /// The delimiter and the cells of the current line.
    delimiter: Delimiter,
    cells: CellTexts,
}

impl Rows {
    /// Without a `delimiter`, each line of text shows its own, so hand-edited files may mix them.
    pub fn open(
        input: &Input,
        delimiter: Option<Delimiter>,
        is_comment: fn(&[u8]) -> bool,
    ) -> Result<Self, DataError> {
        if Container::of(input)? == Container::Parquet {
            let reader = Box::new(BlockReader::open(input, None, &Decoders::new())?);
            let block = Block { rows: 0, columns: Vec::new() };
            return Ok(Self(Reader::Typed { reader, block, next: 0, number: 0 }));
        }
        let all = delimiter.map_or(Delimiter::KNOWN.to_vec(), |delimiter| vec![delimiter]);
        Ok(Self(Reader::Text(Box::new(TextRows {
            lines: Lines::open(input, None)?,
            is_comment,
            delimiter: all[0],
            splitters: all.into_iter().map(|it| Splitter::new(it, None)).collect(),
            cells: CellTexts::default(),
        }))))
    }

    /// The names of the columns, if the format states them apart from its rows.
    pub fn names(&self) -> Option<&[String]> {
        match &self.0 {
            Reader::Text(_) => None,
            Reader::Typed { reader, .. } => Some(reader.names()),
        }
    }

    /// Lets the later rows of text have quoted cells that span lines, if they are like this row.
    pub fn follow_current(&mut self) {
        if let Reader::Text(text) = &mut self.0 {
            let (delimiter, width) = (Some(text.delimiter), Some(text.cells.len()));
            let rules = RowRules { delimiter, quotes: None, width, keeps_empty: false };
            text.lines.set_rules((text.delimiter != Delimiter::Spaces).then_some(rules));
        }
    }

    /// Moves to the next row, and returns its number.
    pub fn advance(&mut self) -> Result<Option<u64>, DataError> {
        match &mut self.0 {
            Reader::Text(text) => text.advance(),
            Reader::Typed { reader, block, next, number } => {
                if *next == block.rows {
                    let Some(more) = reader.next_block(BLOCK_ROWS)? else { return Ok(None) };
                    (*block, *next) = (more, 0);
                }
                (*next, *number) = (*next + 1, *number + 1);
                Ok(Some(*number))
            }
        }
    }

    /// Moves to the next row, and copies it.
    pub fn next_row(&mut self) -> Result<Option<Row>, DataError> {
        let Some(number) = self.advance()? else { return Ok(None) };
        let text = |cell: Cell| cell.with_text(|text| String::from_utf8_lossy(text).into_owned());
        let delimiter =
            if let Reader::Text(it) = &self.0 { it.delimiter } else { Delimiter::Spaces };
        Ok(Some(Row { number, delimiter, cells: self.cells().map(text).collect() }))
    }

    /// A cell of the current row. A list of several values has none that stands for it.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Cell<'_>> {
        match &self.0 {
            Reader::Text(text) => text.cells.get(index).map(Cell::Text),
            Reader::Typed { block, next, .. } => block.columns.get(index).map(|column| {
                let items = column.items(next - 1..*next);
                if items.len() == 1 { column.get(items.start) } else { Cell::Missing }
            }),
        }
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        (0..).map_while(|index| self.get(index))
    }
}

impl TextRows {
    fn advance(&mut self) -> Result<Option<u64>, DataError> {
        while let Some(line) = self.lines.next_line()? {
            if (self.is_comment)(line.text.trim_ascii_start()) {
                continue;
            }
            let shown = shown_by(line.text, &self.splitters).unwrap_or(self.splitters.len() - 1);
            let splitter = &mut self.splitters[shown];
            self.delimiter = splitter.delimiter();
            self.cells.clear();
            splitter.split(line.text).for_each(|cell| self.cells.push(cell));
            if !self.cells.are_all_empty() {
                return Ok(Some(line.number));
            }
        }
        Ok(None)
    }
}

/// Which delimiter, other than spaces, comes first in `line`.
fn shown_by(line: &[u8], splitters: &[Splitter]) -> Option<usize> {
    let starts_at = |at: usize| {
        splitters.iter().position(|splitter| match splitter.delimiter() {
            Delimiter::Byte(byte) => line[at] == byte,
            Delimiter::Colons => line[at..].starts_with(b"::"),
            Delimiter::Spaces => false,
        })
    };
    let mut marks = (0..line.len()).filter(|&at| !line[at].is_ascii_alphanumeric());
    let (at, shown) = marks.find_map(|at| Some((at, starts_at(at)?)))?;
    // A delimiter after two ids is inside a further column.
    (words(&line[..at]).take(2).filter_map(parse::<u64>).count() < 2).then_some(shown)
}
