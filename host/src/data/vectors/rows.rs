//! Turns the cells of a file of vectors into a table's rows.

use super::fields::Field;
use super::files::Cells;
use crate::data::error::{Cause, DataError, listing};
use crate::data::log::fields::NameIndex;
use crate::data::log::lookup::CellKeys;
use crate::data::log::schema::Schema;
use crate::data::source::block::BlockColumn;
use crate::data::source::cell::Cell;
use crate::data::source::number::Marks;
use crate::embedding::{Accessor, TableConfig};

/// The table that rows are read for.
pub struct Target<'a> {
    pub config: &'a TableConfig,
    cells: Option<CellKeys>,
    /// The names that a row may give, which are those of the slots if there is a schema.
    names: Vec<String>,
    index: NameIndex,
    default_name: Option<&'a str>,
}

/// Where a row belongs.
#[derive(Clone, Copy)]
struct Place {
    space: usize,
    slot: Option<usize>,
}

impl<'a> Target<'a> {
    pub fn new(
        config: &'a TableConfig,
        schema: Option<&Schema>,
        default_name: Option<&'a str>,
    ) -> Self {
        let names: Vec<_> = match schema {
            Some(schema) => schema.slots.iter().map(|column| column.name.clone()).collect(),
            None => config.spaces.iter().map(|it| it.name.clone().unwrap_or_default()).collect(),
        };
        let cells = schema.map(|schema| CellKeys::new(schema, None));
        Self { config, cells, index: NameIndex::new(&names), names, default_name }
    }

    pub fn schema(&self) -> Option<&Schema> {
        self.cells.as_ref().map(CellKeys::schema)
    }

    /// The key space and the key of each row.
    pub fn keys(&self, cells: &Cells) -> Result<Vec<(usize, u64)>, DataError> {
        let (keys, values) = (cells.column(Field::Key), cells.column(Field::Value));
        let labels = [Field::Column, Field::Space].map(|field| cells.column(field));
        let mut latest = None;
        let each = |row: usize| {
            let label = labels.map(|column| column.map(|column| column.get(row)));
            let place = match latest {
                Some((before, place)) if before == label => place,
                _ => latest.insert((label, self.place(cells, row)?)).1,
            };
            let key = match keys {
                Some(keys) => key(keys.get(row)),
                None => self.key_of_value(place, values.expect("a file has one").get(row)),
            };
            Ok((place.space, key.map_err(|cause| cells.failed(row, cause))?))
        };
        (0..cells.rows()).map(each).collect()
    }

    fn place(&self, cells: &Cells, row: usize) -> Result<Place, DataError> {
        let TableConfig { spaces, slots, .. } = self.config;
        let find = |name: &str| self.index.find(name).ok_or_else(|| name.to_owned());
        let has_names = self.names.iter().any(|name| !name.is_empty());
        let space = match cells.with_name(row, self.default_name, find) {
            Some(Ok(slot)) if self.cells.is_some() => {
                return Ok(Place { space: slots[slot], slot: Some(slot) });
            }
            Some(Ok(space)) => Some(space),
            Some(Err(name)) if has_names => {
                let cause = Cause::UnknownVectorColumn { name, found: listing(&self.names) };
                return Err(cells.failed(row, cause));
            }
            _ => cells.space(row, spaces.len())?.or((spaces.len() == 1).then_some(0)),
        };
        let space = space.ok_or_else(|| cells.failed(row, Cause::UnplacedVector))?;
        let mut own = (0..slots.len()).filter(|&slot| slots[slot] == space);
        Ok(Place { space, slot: own.next().filter(|_| own.next().is_none()) })
    }

    fn key_of_value(&self, place: Place, cell: Cell) -> Result<u64, Cause> {
        if cell == Cell::Missing {
            return Err(bad(Field::Value, cell, "a cell; an empty text stands for an empty one"));
        }
        let Some(cells) = &self.cells else {
            return key(cell)
                .map_err(|_| bad(Field::Value, cell, "a key, as the table has no columns"));
        };
        let (slot, mut count, mut last) = (place.slot.ok_or(Cause::UnplacedVector)?, 0, 0);
        cells.for_each(slot, cell, |_, key| (count, last) = (count + 1, key))?;
        if count == 1 { Ok(last) } else { Err(bad(Field::Value, cell, "one value, and no bag")) }
    }

    /// Appends the values of a row of this key space. Returns whether its vector exists.
    pub fn read_values(
        &self,
        columns: &ValueColumns,
        (row, space): (usize, usize),
        values: &mut Vec<f32>,
    ) -> Result<bool, Cause> {
        let ValueColumns { vector, head, has_vector } = columns;
        let mut exists = true;
        if let Accessor::Ctr(ctr) = self.config.accessor {
            exists = has_vector.map_or(Ok(true), |column| flag(column.get(row)))?;
            // A row without counts has just earned its vector, so that ageing does not take it at once.
            let earned = Some(ctr.vector_threshold / ctr.show_score).filter(|it| it.is_finite());
            let defaults = [earned.unwrap_or(0.0), 0.0, 0.0];
            for ((field, column), default) in Field::HEAD.into_iter().zip(head).zip(defaults) {
                values.push(column.map_or(Ok(default), |it| number(field, it.get(row)))?);
            }
        }
        let (items, expected) = (vector.items(row..row + 1), self.config.spaces[space].dim);
        if items.len() != expected {
            return Err(match items.len() {
                0 => Cause::NoVector { expected },
                found => Cause::VectorLength { found, expected },
            });
        }
        let start = values.len();
        if !vector.append_floats(items.clone(), values)
            || !values[start..].iter().all(|number| number.is_finite())
        {
            values.truncate(start);
            for item in items {
                values.push(number(Field::Vector, vector.get(item))?);
            }
        }
        // A vector that someone has filled in exists, whatever the flag says.
        Ok(exists || values[start..].iter().any(|&number| number != 0.0))
    }
}

/// The columns that give a row's values.
pub struct ValueColumns<'a> {
    vector: &'a BlockColumn,
    head: [Option<&'a BlockColumn>; 3],
    has_vector: Option<&'a BlockColumn>,
}

impl<'a> ValueColumns<'a> {
    pub fn of(cells: &Cells<'a>) -> Self {
        Self {
            vector: cells.column(Field::Vector).expect("every file has vectors"),
            head: Field::HEAD.map(|field| cells.column(field)),
            has_vector: cells.column(Field::HasVector),
        }
    }
}

/// A negative key stands for the unsigned one with the same bits.
fn key(cell: Cell) -> Result<u64, Cause> {
    let key = cell.integer::<u64>().or_else(|| cell.integer::<i64>().map(i64::cast_unsigned));
    let expected = match cell {
        Cell::Single(_) | Cell::Double(_) => "an integer of 64 bits, which a float cannot hold",
        Cell::Text(_) => "an integer of 64 bits; a column of raw cells is named `value`",
        _ => "an integer of 64 bits",
    };
    key.filter(|_| !cell.may_be_rounded()).ok_or_else(|| bad(Field::Key, cell, expected))
}

fn number(field: Field, cell: Cell) -> Result<f32, Cause> {
    let number = cell.number_or_nan(Marks::PLAIN).map(|number| number as f32);
    match (number.filter(|number| number.is_finite()), field) {
        (Some(..0.0), Field::Show | Field::Click) => Err(bad(field, cell, "a count")),
        (Some(number), _) => Ok(number),
        (None, _) => Err(bad(field, cell, "a finite number that fits 32 bits")),
    }
}

fn flag(cell: Cell) -> Result<bool, Cause> {
    cell.with_text(|text| match text {
        b"true" | b"1" => Ok(true),
        b"false" | b"0" => Ok(false),
        _ => Err(bad(Field::HasVector, cell, "true or false")),
    })
}

fn bad(field: Field, cell: Cell, expected: &'static str) -> Cause {
    let found = match cell {
        Cell::Missing => "a null".to_owned(),
        Cell::Single(number) => format!("{number:?}"),
        Cell::Double(number) => format!("{number:?}"),
        _ => format!("`{}`", cell.excerpt()),
    };
    Cause::BadVectorCell { column: field.name(), found, expected }
}
