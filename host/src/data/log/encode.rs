//! Turns cells into the keys, numbers and labels of a batch.

use super::batch::Batch;
use super::builder::{Builder, Order};
use super::keys::{BucketKeys, MISSING_KEY, is_plain, text_key};
use super::label::label;
use super::scales::{ScaleIndex, Scales};
use super::schema::Schema;
use super::sink::{Fault, Place, Sink, open_slots};
use crate::data::error::Cause;
use crate::data::source::block::Dictionary;
use crate::data::source::cell::Cell;
use crate::data::source::number::{Marks, Reading};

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
    Number { first: usize, count: usize, buckets: BucketKeys },
}

impl Rules {
    /// `whole_numbers` marks the slots that are categorical only because no decimals were seen.
    pub fn new(schema: &Schema, whole_numbers: &[bool]) -> Self {
        let (mut slots, mut numbers) = (Vec::new(), 0);
        for (slot, (column, has_bags)) in schema.slots.iter().zip(open_slots(schema)).enumerate() {
            let kind = match column.numbers() {
                0 => Kind::Category { refuses_decimals: whole_numbers.get(slot) == Some(&true) },
                count => {
                    Kind::Number { first: numbers, count, buckets: BucketKeys::new(schema, slot) }
                }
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

pub struct Encoder<'a> {
    rules: &'a Rules,
    marks: Marks,
    pub builder: Builder,
}

impl<'a> Encoder<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        Self { rules, marks: Marks::PLAIN, builder: Builder::default() }
    }

    pub fn start(&mut self, rows: usize, order: Order) {
        self.builder.start(rows, self.rules.slots(), self.rules.numbers, order);
    }

    pub fn finish(&mut self, batch: &mut Batch) {
        self.builder.finish(batch);
        let Batch { keys, values, scaled, .. } = batch;
        scaled.clear();
        if let Some(scale) = &self.rules.scale {
            let values = values.iter().chain(std::iter::repeat(&1.0));
            scaled.extend(keys.iter().zip(values).map(|(&key, &value)| scale.scaled(key, value)));
        }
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

impl Sink for Encoder<'_> {
    fn set_marks(&mut self, marks: Marks) {
        self.marks = marks;
    }

    #[inline]
    fn label(&mut self, row: usize, cell: Cell) -> Result<(), Cause> {
        self.builder.labels[row] = label(cell, self.marks, self.rules.schema.requested.threshold)?;
        Ok(())
    }

    /// Does the usual cells at once, and leaves the others to [`Sink::cell`].
    #[inline]
    fn column<'a>(
        &mut self,
        start: Place,
        cells: impl Iterator<Item = Cell<'a>>,
        are_plain: bool,
    ) -> Result<(), Fault> {
        let Rules { slots, numbers, .. } = self.rules;
        let mut cells = cells.enumerate();
        loop {
            let (keys, all_numbers) = self.builder.column(start);
            let unusual = match &slots[start.slot].kind {
                Kind::Category { .. } => cells.find(|&(down, cell)| {
                    keys[down] = match cell {
                        Cell::Text(text) if are_plain => text_key(text),
                        Cell::Text(text) if is_plain(text) => text_key(text.trim_ascii()),
                        Cell::Signed(_) | Cell::Unsigned(_) | Cell::Missing => {
                            cell.with_text(text_key)
                        }
                        _ => return true,
                    };
                    false
                }),
                Kind::Number { first, buckets, .. } => cells.find(|&(down, cell)| {
                    let Some(value) = cell.number_or_nan(self.marks) else { return true };
                    keys[down] = buckets.key(value);
                    all_numbers[(start.row + down) * numbers + first] = value as f32;
                    false
                }),
            };
            let Some((down, cell)) = unusual else { return Ok(()) };
            self.cell(start.down(down), cell).map_err(|cause| (down, cause))?;
        }
    }

    fn coded_column(
        &mut self,
        start: Place,
        dictionary: &Dictionary,
        codes: impl Iterator<Item = Option<u32>>,
    ) -> Result<(), Fault> {
        let Kind::Category { refuses_decimals } = self.rules.slots[start.slot].kind else {
            return self.column(start, codes.map(|code| dictionary.cell(code)), false);
        };
        // 0 is for a text that may be a bag or an error.
        let keys = dictionary.keys(|text| match () {
            () if is_plain(text) => text_key(text.trim_ascii()),
            () if refuses_decimals || text.contains(&b'|') => 0,
            () => self.rules.schema.category_key(text),
        });
        let mut codes = codes.enumerate();
        loop {
            let (out, _) = self.builder.column(start);
            let unusual = codes.find(|&(down, code)| {
                out[down] = code.map_or(MISSING_KEY, |code| keys[code as usize]);
                out[down] == 0
            });
            let Some((down, code)) = unusual else { return Ok(()) };
            self.cell(start.down(down), dictionary.cell(code)).map_err(|cause| (down, cause))?;
        }
    }

    fn item(&mut self, at: Place, position: usize, cell: Cell) -> Result<(), Cause> {
        let Rules { schema, slots, numbers, .. } = self.rules;
        let key = match slots[at.slot].kind {
            Kind::Number { first, count, ref buckets } => {
                let value = cell.number_or_nan(self.marks);
                let value = value.ok_or_else(|| self.refusal(at.slot, cell))?;
                if position < count {
                    self.builder.numbers[at.row * numbers + first + position] = value as f32;
                }
                if position == 0 {
                    buckets.key(value)
                } else {
                    schema.number_key(at.slot, position, value)
                }
            }
            Kind::Category { refuses_decimals: true } if cell.number(self.marks).has_fraction() => {
                return Err(self.refusal(at.slot, cell));
            }
            Kind::Category { .. } => cell.with_text(|text| schema.category_key(text)),
        };
        self.builder.push(at, key);
        Ok(())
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
