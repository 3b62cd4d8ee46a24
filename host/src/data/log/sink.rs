//! Where the parsers of all formats send a row's cells.

use super::fields::named;
use super::schema::{KeyRules, Schema};
use crate::data::error::Cause;
use crate::data::source::block::Dictionary;
use crate::data::source::cell::Cell;
use crate::data::source::number::Marks;

/// Takes the cells of some rows, numbered from 0. They may come row by row or column by column, but
/// each column's come in order.
pub trait Sink {
    /// Says how the following cells write numbers.
    fn set_marks(&mut self, marks: Marks);
    fn label(&mut self, row: usize, cell: Cell) -> Result<(), Cause>;
    /// One value of a cell.
    fn item(&mut self, at: Place, position: usize, cell: Cell) -> Result<(), Cause>;
    /// A key that the file gives as it is, and its value if the format has those.
    fn key(&mut self, at: Place, key: u64, value: Option<f32>);
    fn id(&mut self, cell: Cell);
    /// Whether a cell of this slot may hold several values.
    fn has_bags(&self, slot: usize) -> bool;

    /// The cells of a table's column, from the row `start` down, which may be known to be
    /// [plain](super::spelling::are_plain). Fails with the number of cells before the one at fault.
    fn column<'a>(
        &mut self,
        start: Place,
        cells: impl Iterator<Item = Cell<'a>>,
        _are_plain: bool,
    ) -> Result<(), Fault> {
        each(cells, |down, cell| self.cell(start.down(down), cell))
    }

    /// As [`column`](Self::column), for cells that are in a dictionary or missing.
    fn coded_column(
        &mut self,
        start: Place,
        dictionary: &Dictionary,
        codes: impl Iterator<Item = Option<u32>>,
    ) -> Result<(), Fault> {
        self.column(start, codes.map(|code| dictionary.cell(code)), false)
    }

    /// A table's cell, whose values may stand between bars.
    fn cell(&mut self, at: Place, cell: Cell) -> Result<(), Cause> {
        match cell {
            Cell::Text(text) if text.contains(&b'|') && self.has_bags(at.slot) => {
                self.list(at, text.split(|&byte| byte == b'|').map(Cell::Text))
            }
            _ => self.item(at, 0, cell),
        }
    }

    /// The values of a table's cell. Empty ones are passed over, and a cell with no other is missing.
    fn list<'a>(&mut self, at: Place, cells: impl Iterator<Item = Cell<'a>>) -> Result<(), Cause> {
        let mut is_empty = true;
        for (position, cell) in cells.enumerate().filter(|(_, cell)| !cell.is_empty()) {
            is_empty = false;
            self.item(at, position, cell)?;
        }
        if is_empty { self.item(at, 0, Cell::Missing) } else { Ok(()) }
    }
}

#[derive(Clone, Copy)]
pub struct Place {
    pub slot: usize,
    pub row: usize,
}

impl Place {
    #[inline]
    pub fn down(self, rows: usize) -> Self {
        Self { row: self.row + rows, ..self }
    }
}

/// How many rows come before the one at fault, and the cause.
pub type Fault = (usize, Cause);

/// Calls `take` with each of `rows` and its number, until it fails.
#[inline(always)]
pub fn each<T>(
    rows: impl Iterator<Item = T>,
    mut take: impl FnMut(usize, T) -> Result<(), Cause>,
) -> Result<(), Fault> {
    for (at, row) in rows.enumerate() {
        take(at, row).map_err(|cause| (at, cause))?;
    }
    Ok(())
}

/// For each slot, whether its cells may be bags and its decimals make it numeric. If not, the rules
/// or the caller have settled that it holds categories.
pub fn open_slots(schema: &Schema) -> Vec<bool> {
    let stated = named(schema.slots.iter().map(|slot| &slot.name), &schema.requested.categorical);
    stated.into_iter().map(|stated| !stated && schema.requested.rules != KeyRules::V1).collect()
}
