//! Turns cells into the keys, numbers and labels of a batch.

use std::sync::Arc;

use super::batch::Batch;
use super::builder::Builder;
use super::keys::{is_plain, text_key};
use super::label::label;
use super::scales::{ScaleIndex, Scales};
use super::schema::Schema;
use super::sink::{Place, Sink, open_slots};
use crate::data::error::Cause;
use crate::data::source::cell::Cell;
use crate::data::source::number::{Marks, Reading};

/// Most counts are below this, and a look-up is cheaper than finding their bucket.
const SMALL_COUNTS: usize = 256;

/// A schema, in the form that is quickest to apply.
pub struct Rules {
    schema: Schema,
    slots: Vec<SlotRule>,
    /// The numbers in a row.
    numbers: usize,
    scale: Option<ScaleIndex>,
}

struct SlotRule {
    has_bags: bool,
    kind: Kind,
}

enum Kind {
    Category { refuses_decimals: bool },
    Number { first: usize, count: usize, small: Box<[u64; SMALL_COUNTS]> },
}

impl Rules {
    /// `whole_numbers` marks the slots that are categorical only because no decimals were seen.
    pub fn new(schema: &Schema, whole_numbers: &[bool]) -> Self {
        let (mut slots, mut numbers) = (Vec::new(), 0);
        for (slot, (column, has_bags)) in schema.slots.iter().zip(open_slots(schema)).enumerate() {
            let key = |count| schema.number_key(slot, 0, count as f64);
            let kind = match column.numbers() {
                0 => Kind::Category { refuses_decimals: whole_numbers.get(slot) == Some(&true) },
                count => Kind::Number {
                    first: numbers,
                    count,
                    small: Box::new(std::array::from_fn(key)),
                },
            };
            numbers += column.numbers();
            slots.push(SlotRule { has_bags, kind });
        }
        let scale = schema.scales.as_ref().map(Scales::index);
        Self { schema: schema.clone(), slots, numbers, scale }
    }

    pub fn slots(&self) -> usize {
        self.slots.len()
    }
}

pub struct Encoder {
    rules: Arc<Rules>,
    marks: Marks,
    pub builder: Builder,
}

impl Encoder {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self { rules, marks: Marks::PLAIN, builder: Builder::default() }
    }

    pub fn start(&mut self, rows: usize) {
        self.builder.start(rows, self.rules.slots(), self.rules.numbers);
    }

    pub fn finish(&mut self, batch: &mut Batch) {
        self.builder.finish(batch);
        let Batch { keys, values, scaled, .. } = batch;
        scaled.clear();
        if let Some(scale) = &self.rules.scale {
            let values = values.iter().chain(std::iter::repeat(&1.0));
            scaled.extend(keys.iter().zip(values).map(|(&key, value)| value / scale.of(key)));
        }
    }

    /// Returns false if the cell is neither a number nor missing, or the slot is not numeric.
    #[inline]
    fn number(&mut self, at: Place, position: usize, cell: Cell) -> bool {
        let Rules { schema, slots, numbers, .. } = &*self.rules;
        let Kind::Number { first, count, small } = &slots[at.slot].kind else { return false };
        let value = match cell.number(self.marks) {
            Reading::Number(value) => value,
            Reading::Missing => f64::NAN,
            Reading::Ambiguous | Reading::Other => return false,
        };
        let key = match position == 0 && f64::from(value as u8) == value {
            true => small[usize::from(value as u8)],
            false => schema.number_key(at.slot, position, value),
        };
        self.builder.push(at, key);
        if position < *count {
            self.builder.numbers[at.row * numbers + first + position] = value as f32;
        }
        true
    }

    #[cold]
    fn refusal(&self, slot: usize, cell: Cell) -> Cause {
        let (column, value) = (self.rules.schema.slots[slot].name.clone(), cell.excerpt());
        match cell.number(self.marks) {
            Reading::Number(_) => Cause::LateDecimals { column, value },
            Reading::Ambiguous => Cause::AmbiguousNumber { column, value },
            _ => Cause::BadNumber { column, value },
        }
    }
}

impl Sink for Encoder {
    fn set_marks(&mut self, marks: Marks) {
        self.marks = marks;
    }

    #[inline]
    fn label(&mut self, row: usize, cell: Cell) -> Result<(), Cause> {
        self.builder.labels[row] = label(cell, self.marks, self.rules.schema.requested.threshold)?;
        Ok(())
    }

    #[inline(always)]
    fn cell(&mut self, at: Place, cell: Cell) -> Result<(), Cause> {
        match (&self.rules.slots[at.slot].kind, cell) {
            (Kind::Category { .. }, Cell::Text(text)) if is_plain(text) => {
                self.builder.push(at, text_key(text.trim_ascii()));
            }
            (Kind::Category { .. }, Cell::Signed(_) | Cell::Unsigned(_) | Cell::Missing) => {
                self.builder.push(at, cell.with_text(text_key));
            }
            _ => return if self.number(at, 0, cell) { Ok(()) } else { self.split_cell(at, cell) },
        }
        Ok(())
    }

    fn item(&mut self, at: Place, position: usize, cell: Cell) -> Result<(), Cause> {
        let is_taken = match self.rules.slots[at.slot].kind {
            Kind::Number { .. } => self.number(at, position, cell),
            Kind::Category { refuses_decimals: true } if cell.number(self.marks).has_fraction() => {
                false
            }
            Kind::Category { .. } => {
                self.builder.push(at, cell.with_text(|text| self.rules.schema.category_key(text)));
                true
            }
        };
        if is_taken { Ok(()) } else { Err(self.refusal(at.slot, cell)) }
    }

    #[inline]
    fn key(&mut self, at: Place, key: u64, value: Option<f32>) {
        match value {
            Some(value) => self.builder.push_valued(at, key, value),
            None => self.builder.push(at, key),
        }
    }

    fn id(&mut self, cell: Cell) {
        cell.with_text(|text| self.builder.ids.push(text));
    }

    fn has_bags(&self, slot: usize) -> bool {
        self.rules.slots[slot].has_bags
    }
}
