//! Turns the cells of rows into edges.

use super::layout::Layout;
use super::options::Options;
use super::time::Time;
use crate::data::error::{Cause, DataError, excerpt};
use crate::data::source::block::Block;
use crate::data::source::cell::{Cell, CellTexts};
use crate::data::source::input::Input;
use crate::data::source::number::Reading;

/// The edges of some adjacent rows.
#[derive(Default)]
pub struct Parsed {
    /// The ids in each of the two columns, unless they are text.
    pub ends: [Vec<u64>; 2],
    /// Otherwise both ids of each edge in turn, in UTF-8.
    pub texts: CellTexts,
    pub weights: Vec<f32>,
    pub times: Vec<i64>,
    /// The first line whose time is a number, and the first whose time is a date.
    pub first_times: [Option<u64>; 2],
}

/// The columns that an edge is read from, in the order of [`Layout::fields`].
#[derive(Clone, Copy)]
pub enum Field {
    End(usize),
    Weight,
    Time,
}

pub struct Parser<'a> {
    pub layout: &'a Layout,
    pub has_text_ids: bool,
    time_decimals: u8,
}

impl<'a> Parser<'a> {
    pub fn new(layout: &'a Layout, options: &Options) -> Self {
        Self { layout, has_text_ids: options.has_text_ids, time_decimals: options.time_decimals }
    }

    /// Has room for the ids of this many rows.
    pub fn start(&self, rows: usize) -> Parsed {
        let rows = if self.has_text_ids { 0 } else { rows };
        Parsed { ends: [(); 2].map(|()| Vec::with_capacity(rows)), ..Parsed::default() }
    }

    /// The columns of `block` are the layout's fields, and its first row has the number `first`.
    pub fn block(&self, input: &Input, first: u64, block: &Block) -> Result<Parsed, DataError> {
        let mut parsed = self.start(block.rows);
        for (row, number) in (0..block.rows).zip(first..) {
            let cell = |field| match field {
                Field::End(side) => block.columns[side].cell(row),
                Field::Weight => block.columns[2].cell(row),
                Field::Time => block.columns[block.columns.len() - 1].cell(row),
            };
            self.row(number, cell, &mut parsed).map_err(|cause| cause.at(&input.name, number))?;
        }
        Ok(parsed)
    }

    /// The index of a field in a row of text.
    #[inline(always)]
    pub fn index(&self, field: Field) -> usize {
        match field {
            Field::End(side) => self.layout.ends[side],
            Field::Weight => self.layout.weights.unwrap_or_default(),
            Field::Time => self.layout.times.unwrap_or_default(),
        }
    }

    /// Adds the edge of one row, or else leaves `to` as it was.
    #[inline(always)]
    pub fn row<'c>(
        &self,
        line: u64,
        cell: impl Fn(Field) -> Cell<'c>,
        to: &mut Parsed,
    ) -> Result<(), Cause> {
        let (a, b) = (cell(Field::End(0)), cell(Field::End(1)));
        let ids = match self.has_text_ids {
            true => self.check_texts([a, b]).map(|()| None)?,
            false => Some([self.id(a, 0)?, self.id(b, 1)?]),
        };
        let weight = match self.layout.weights {
            Some(_) => Some(self.weight(cell(Field::Weight))?),
            None => None,
        };
        if self.layout.times.is_some() {
            let (kind, time) =
                match Time::of(self.ungrouped(cell(Field::Time))?, self.time_decimals)? {
                    Time::Number(time) => (0, time),
                    Time::Date(time) => (1, time),
                };
            to.first_times[kind].get_or_insert(line);
            to.times.push(time);
        }
        if let Some(weight) = weight {
            to.weights.push(weight);
        }
        match ids {
            Some([a, b]) => {
                to.ends[0].push(a);
                to.ends[1].push(b);
            }
            None => [a, b].iter().for_each(|id| id.with_text(|text| to.texts.push(text))),
        }
        Ok(())
    }

    #[inline(always)]
    fn id(&self, cell: Cell, side: usize) -> Result<u64, Cause> {
        if matches!(cell, Cell::Missing) {
            return Err(Cause::MissingId { column: self.layout.ends[side] + 1 });
        }
        match (self.ungrouped(cell)?.node_id()?, self.layout.sizes) {
            (id, Some(sizes)) if id == 0 || id > sizes[side] => {
                Err(Cause::OutsideMatrix { id, size: sizes[side] })
            }
            (id, _) => Ok(id),
        }
    }

    /// Where commas may be decimal marks, `1.000` may be a thousand.
    #[inline(always)]
    fn ungrouped<'c>(&self, cell: Cell<'c>) -> Result<Cell<'c>, Cause> {
        match cell {
            Cell::Text(text)
                if self.layout.marks.expects_commas
                    && text.contains(&b'.')
                    && !cell.may_be_rounded() =>
            {
                match self.layout.marks.read(text) {
                    Reading::Number(value) => Ok(Cell::Double(value)),
                    Reading::Ambiguous => Err(Cause::AmbiguousMark { value: cell.excerpt() }),
                    Reading::Missing | Reading::Other => Ok(cell),
                }
            }
            _ => Ok(cell),
        }
    }

    fn check_texts(&self, ids: [Cell; 2]) -> Result<(), Cause> {
        for (side, id) in ids.into_iter().enumerate() {
            id.with_text(|text| match str::from_utf8(text) {
                Ok("") => Err(Cause::EmptyId { column: self.layout.ends[side] + 1 }),
                Ok(_) => Ok(()),
                Err(_) => Err(Cause::BadEncoding { encoding: "UTF-8", value: excerpt(text) }),
            })?;
            // A large float may stand for several ids.
            let is_float = matches!(id, Cell::Single(_) | Cell::Double(_));
            if self.layout.sizes.is_some() || is_float && id.integer::<i64>().is_none() {
                self.id(id, side)?;
            }
        }
        let is_name = |(id, name): (&Cell, &String)| id.with_text(|text| text == name.as_bytes());
        match &self.layout.end_names {
            Some(names) if ids.iter().zip(names).all(is_name) => Err(Cause::RepeatedHeader),
            _ => Ok(()),
        }
    }

    #[inline]
    fn weight(&self, cell: Cell) -> Result<f32, Cause> {
        match cell.number(self.layout.marks) {
            Reading::Number(weight) if weight >= 0.0 && (weight as f32).is_finite() => {
                Ok(weight as f32)
            }
            Reading::Ambiguous => Err(Cause::AmbiguousMark { value: cell.excerpt() }),
            _ => Err(Cause::BadWeight { value: cell.excerpt() }),
        }
    }
}
