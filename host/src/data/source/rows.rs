//! Goes through a file row by row, whatever its format, for readers that need no threads.

use super::block::Block;
use super::blocks::{BlockReader, Decoders};
use super::cell::{Cell, CellTexts};
use super::format::Container;
use super::input::Input;
use super::lines::Lines;
use super::options::Delimiter;
use super::split::Splitter;
use crate::data::error::DataError;

/// The rows of a typed file that are decoded at once.
pub const BLOCK_ROWS: usize = 1 << 16;

/// The rows of a file that are neither comments nor empty.
pub struct Rows(Reader);

enum Reader {
    Text(Box<TextRows>),
    Typed { reader: Box<BlockReader>, block: Block, next: usize, number: u64 },
}

struct TextRows {
    lines: Lines,
    is_comment: fn(&[u8]) -> bool,
    splitter: Splitter,
    /// The cells of the current line.
    cells: CellTexts,
}

impl Rows {
    pub fn open(
        input: &Input,
        delimiter: Delimiter,
        is_comment: fn(&[u8]) -> bool,
    ) -> Result<Self, DataError> {
        if Container::of(input)? == Container::Parquet {
            let reader = Box::new(BlockReader::open(input, None, &Decoders::new())?);
            let block = Block { rows: 0, columns: Vec::new() };
            return Ok(Self(Reader::Typed { reader, block, next: 0, number: 0 }));
        }
        Ok(Self(Reader::Text(Box::new(TextRows {
            lines: Lines::open(input, None)?,
            is_comment,
            splitter: Splitter::new(delimiter, None),
            cells: CellTexts::default(),
        }))))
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

    /// A cell of the current row.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Cell<'_>> {
        match &self.0 {
            Reader::Text(text) => text.cells.get(index).map(Cell::Text),
            Reader::Typed { block, next, .. } => {
                block.columns.get(index).map(|column| column.cell(next - 1))
            }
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
            self.cells.clear();
            self.splitter.split(line.text).for_each(|cell| self.cells.push(cell));
            if !self.cells.are_all_empty() {
                return Ok(Some(line.number));
            }
        }
        Ok(None)
    }
}
