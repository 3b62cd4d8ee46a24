//! Parses the rows of tables: delimited text, and blocks of typed columns.

use std::ops::Range;

use super::fields::Role;
use super::sink::{Place, Sink};
use crate::data::error::Cause;
use crate::data::source::block::{Block, BlockColumn};
use crate::data::source::cell::Cell;
use crate::data::source::split::Splitter;

/// What a table's fields are used for.
#[derive(Clone, Copy)]
pub struct Uses<'a> {
    pub roles: &'a [Role],
    pub id: Option<usize>,
}

impl Uses<'_> {
    /// The fields that are read, which are the columns of the file's blocks.
    pub fn fields(self) -> impl Iterator<Item = usize> {
        let is_read =
            move |&field: &usize| self.roles[field] != Role::Ignored || self.id == Some(field);
        (0..self.roles.len()).filter(is_read)
    }

    #[inline]
    pub fn parse_line(
        self,
        splitter: &mut Splitter,
        text: &[u8],
        row: usize,
        sink: &mut impl Sink,
    ) -> Result<(), Cause> {
        let cells = splitter.split(text);
        if cells.len() != self.roles.len() {
            return Err(Cause::FieldCount { found: cells.len(), expected: self.roles.len() });
        }
        for (text, &role) in cells.zip(self.roles) {
            match role {
                Role::Slot(slot) => sink.cell(Place { slot, row }, Cell::Text(text))?,
                Role::Label => sink.label(row, Cell::Text(text))?,
                Role::Ignored => {}
            }
        }
        if let Some(id) = self.id.and_then(|field| splitter.split(text).nth(field)) {
            sink.id(Cell::Text(id));
        }
        Ok(())
    }

    /// Sends `rows` of the block as the sink's rows from `first`. Fails with the first row at fault.
    pub fn parse_block(
        self,
        block: &Block,
        mut rows: Range<usize>,
        first: usize,
        sink: &mut impl Sink,
    ) -> Result<(), (usize, Cause)> {
        let (mut fault, mut text) = (Ok(()), Vec::new());
        for (field, column) in self.fields().zip(&block.columns) {
            let mut pairs = rows.clone().zip(first..);
            let parsed = match self.roles[field] {
                Role::Slot(slot) if !column.is_list() => pairs.try_for_each(|(from, row)| {
                    let cell = column.get(column.items(from).start);
                    sink.cell(Place { slot, row }, cell).map_err(|cause| (from, cause))
                }),
                Role::Slot(slot) => pairs.try_for_each(|(from, row)| {
                    let (at, items) = (Place { slot, row }, column.items(from));
                    match sink.has_bags(slot) {
                        true => sink.list(at, items.map(|item| column.get(item))),
                        false => sink.item(at, 0, whole(column, from, &mut text)),
                    }
                    .map_err(|cause| (from, cause))
                }),
                Role::Label => pairs.try_for_each(|(from, row)| {
                    sink.label(row, whole(column, from, &mut text)).map_err(|cause| (from, cause))
                }),
                Role::Ignored => Ok(()),
            };
            if let Err((row, cause)) = parsed {
                (rows.end, fault) = (row, Err((row, cause)));
            }
            if self.id == Some(field) {
                rows.clone().for_each(|from| sink.id(whole(column, from, &mut text)));
            }
        }
        fault
    }
}

/// A row's cell as one value. A list is joined in `text`, as a text file would have it.
#[inline]
fn whole<'a>(column: &'a BlockColumn, row: usize, text: &'a mut Vec<u8>) -> Cell<'a> {
    let items = column.items(row);
    if items.len() == 1 {
        return column.get(items.start);
    }
    text.clear();
    for cell in items.map(|item| column.get(item)).filter(|cell| !cell.is_empty()) {
        cell.with_text(|item| text.extend_from_slice(item));
        text.push(b'|');
    }
    text.pop();
    Cell::Text(text)
}
