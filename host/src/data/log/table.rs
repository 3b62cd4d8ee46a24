//! Parses the rows of tables: delimited text, and blocks of typed columns.

use std::ops::Range;

use super::fields::Role;
use super::schema::Column;
use super::sink::{Fault, Place, Sink, each};
use super::spelling::are_plain;
use crate::data::error::Cause;
use crate::data::source::block::{Block, BlockColumn};
use crate::data::source::cell::Cell;
use crate::data::source::split::Splitter;
use crate::data::source::tile::Tile;

/// What a table's fields are used for.
#[derive(Clone, Copy)]
pub struct Uses<'a> {
    pub roles: &'a [Role],
    pub id: Option<usize>,
    pub slots: &'a [Column],
}

impl Uses<'_> {
    /// The fields that are read, which are the columns of the file's blocks.
    pub fn fields(self) -> impl Iterator<Item = usize> {
        (0..self.roles.len()).filter(move |&field| self.is_read(field))
    }

    pub fn is_read(self, field: usize) -> bool {
        self.roles[field] != Role::Ignored || self.id == Some(field)
    }

    /// Sends `lines` as the sink's rows from `first`.
    pub fn parse_lines<'a>(
        self,
        splitter: Splitter,
        lines: impl Iterator<Item = &'a [u8]>,
        first: usize,
        sink: &mut impl Sink,
    ) -> Result<(), Fault> {
        let (expected, mut lines) = (self.roles.len(), lines.peekable());
        let (mut tile, mut done) = (Tile::new(splitter, expected), 0);
        while lines.peek().is_some() {
            tile.clear();
            let mut pushed = Ok(());
            while let Some(line) = lines.next_if(|_| pushed.is_ok() && !tile.is_full()) {
                pushed = tile.push(line);
            }
            let plain = tile.joined().is_some_and(|(text, mark)| are_plain(text, Some(mark)));
            let parsed =
                self.by_columns(tile.rows(), |_, field, rows| match self.is_numeric(field) {
                    true => {
                        self.send(field, || tile.numbers(field, rows), false, first + done, sink)
                    }
                    false => {
                        self.send(field, || tile.column(field, rows), plain, first + done, sink)
                    }
                });
            parsed.map_err(|(row, cause)| (done + row, cause))?;
            done += tile.rows();
            pushed.map_err(|found| (done, Cause::FieldCount { found, expected }))?;
        }
        Ok(())
    }

    /// Sends `rows` of the block as the sink's rows from `first`.
    pub fn parse_block(
        self,
        block: &Block,
        rows: Range<usize>,
        first: usize,
        sink: &mut impl Sink,
    ) -> Result<(), Fault> {
        self.by_columns(rows.len(), |column, field, count| {
            let (column, rows) = (&block.columns[column], rows.start..rows.start + count);
            if !column.is_list() {
                let start = self.only_slot(field).map(|slot| Place { slot, row: first });
                if let Some((start, (dictionary, codes))) = start.zip(column.coded(rows.clone())) {
                    return sink.coded_column(start, dictionary, codes);
                }
                let numbers = column.integers(rows.clone()).filter(|_| self.is_numeric(field));
                if let Some((start, numbers)) = start.zip(numbers) {
                    return sink.column(start, numbers, false);
                }
                let plain = column.text(rows.clone()).is_some_and(|text| are_plain(text, None));
                let cells = || {
                    rows.clone().map(
                        #[inline(always)]
                        |row| column.get(row),
                    )
                };
                return self.send(field, cells, plain, first, sink);
            }
            let joined = || Vec::from_iter(rows.clone().map(|row| joined(column, row)));
            match self.roles[field] {
                Role::Slot(slot) if sink.has_bags(slot) => {
                    if self.id == Some(field) {
                        joined().iter().for_each(|text| sink.id(Cell::Text(text)));
                    }
                    each(rows.clone(), |down, row| {
                        let items = column.items(row..row + 1).map(|item| column.get(item));
                        sink.list(Place { slot, row: first + down }, items)
                    })
                }
                _ => {
                    let texts = joined();
                    self.send(
                        field,
                        || texts.iter().map(|text| Cell::Text(text)),
                        false,
                        first,
                        sink,
                    )
                }
            }
        })
    }

    /// The slot of a field, if nothing else needs its cells.
    fn only_slot(self, field: usize) -> Option<usize> {
        let Role::Slot(slot) = self.roles[field] else { return None };
        (self.id != Some(field)).then_some(slot)
    }

    fn is_numeric(self, field: usize) -> bool {
        self.only_slot(field).is_some_and(|slot| self.slots[slot].numeric)
    }

    /// Calls `parse` with the number of each column that is read, its field, and the rows to parse.
    /// Fails with the first row at fault in any of them.
    fn by_columns(
        self,
        mut rows: usize,
        mut parse: impl FnMut(usize, usize, usize) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut first = Ok(());
        for (column, field) in self.fields().enumerate() {
            if let Err(fault) = parse(column, field, rows) {
                (rows, first) = (fault.0, Err(fault));
            }
        }
        first
    }

    /// Sends the cells of one field as the sink's rows from `first`.
    #[inline]
    fn send<'a, Cells: Iterator<Item = Cell<'a>>>(
        self,
        field: usize,
        cells: impl Fn() -> Cells,
        are_plain: bool,
        first: usize,
        sink: &mut impl Sink,
    ) -> Result<(), Fault> {
        if self.id == Some(field) {
            cells().for_each(|cell| sink.id(cell));
        }
        match self.roles[field] {
            Role::Slot(slot) => sink.column(Place { slot, row: first }, cells(), are_plain),
            Role::Label => each(cells(), |down, cell| sink.label(first + down, cell)),
            Role::Ignored => Ok(()),
        }
    }
}

/// A row's list as one cell, as a text file would have it.
fn joined(column: &BlockColumn, row: usize) -> Vec<u8> {
    let cells =
        column.items(row..row + 1).map(|item| column.get(item)).filter(|cell| !cell.is_empty());
    Vec::from_iter(cells.map(|cell| cell.with_text(<[u8]>::to_vec))).join(&b'|')
}
