//! Turns cells into the keys, numbers and labels of a batch.

use super::batch::Batch;
use super::builder::{Builder, Order};
use super::keys::{BucketKeys, MISSING_KEY, text_key};
use super::label::label;
use super::scales::{ScaleIndex, Scales, damped};
use super::schema::Schema;
use super::sink::{Fault, Place, Sink, open_slots};
use super::spelling::{is_missing, is_plain};
use crate::data::error::Cause;
use crate::data::source::block::Dictionary;
use crate::data::source::cell::Cell;
use crate::data::source::number::{Marks, Reading, is_exact};

/// A schema, in the form that is quickest to apply.
pub struct Rules {
    schema: Schema,
    slots: Vec<SlotRule>,
    /// The numbers in a row.
    numbers: usize,
    scale: Option<ScaleIndex>,
    late_decimals: LateDecimals,
}

/// What becomes of a decimal in a column of whole numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum LateDecimals {
    /// The rows are those that the schema came from, and would have made the column numeric.
    Refused,
    /// It is one more category.
    Unseen,
}

struct SlotRule {
    has_bags: bool,
    kind: Kind,
}

enum Kind {
    Category { whole_numbers: bool },
    Number { first: usize, count: usize, buckets: BucketKeys },
}

impl Rules {
    pub fn new(schema: &Schema, late_decimals: LateDecimals) -> Self {
        let (mut slots, mut numbers) = (Vec::new(), 0);
        for (slot, (column, has_bags)) in schema.slots.iter().zip(open_slots(schema)).enumerate() {
            let kind = match column.numbers() {
                0 => Kind::Category { whole_numbers: column.whole_numbers },
                count => {
                    Kind::Number { first: numbers, count, buckets: BucketKeys::new(schema, slot) }
                }
            };
            numbers += column.numbers();
            slots.push(SlotRule { has_bags, kind });
        }
        let scale = schema.scales.as_ref().map(Scales::index);
        Self { schema: schema.clone(), slots, numbers, scale, late_decimals }
    }

    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub fn has_bags(&self, slot: usize) -> bool {
        self.slots[slot].has_bags
    }

    /// The key of the value at this position of a cell, and its number if the slot is numeric.
    #[inline]
    pub fn key(
        &self,
        slot: usize,
        position: usize,
        cell: Cell,
        marks: Marks,
    ) -> Result<(u64, Option<f64>), Cause> {
        let category = |cell: Cell| (cell.with_text(|text| self.schema.category_key(text)), None);
        match self.slots[slot].kind {
            Kind::Number { ref buckets, .. } => {
                let value = cell.number_or_nan(marks);
                let value = value.ok_or_else(|| self.refusal(slot, cell, marks))?;
                let key = match position {
                    0 => buckets.key(value),
                    _ => self.schema.number_key(slot, position, value),
                };
                Ok((key, Some(value)))
            }
            Kind::Category { whole_numbers: true } => {
                let reading = cell.number(marks);
                if reading.has_fraction() && self.late_decimals == LateDecimals::Refused {
                    return Err(self.refusal(slot, cell, marks));
                }
                Ok(category(ungrouped(cell, reading)))
            }
            Kind::Category { .. } => Ok(category(cell)),
        }
    }

    #[cold]
    pub fn refusal(&self, slot: usize, cell: Cell, marks: Marks) -> Cause {
        let (column, value) = (self.schema.slots[slot].name.clone(), cell.excerpt());
        match cell.number(marks) {
            Reading::Number(_) => Cause::LateDecimals { column, value },
            Reading::Ambiguous => Cause::AmbiguousNumber { column, value },
            _ => Cause::BadNumber { column, value },
        }
    }
}

pub struct Encoder<'a> {
    rules: &'a Rules,
    marks: Marks,
    /// The numbers of a column.
    values: Vec<f64>,
    pub builder: Builder,
}

impl<'a> Encoder<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        Self { rules, marks: Marks::PLAIN, values: Vec::new(), builder: Builder::default() }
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
        } else if values.iter().any(|&value| damped(value) != value) {
            scaled.extend(values.iter().copied().map(damped));
        }
    }

    /// Takes one by one the cells of a column that were not done with the others.
    fn redo<'c>(
        &mut self,
        start: Place,
        mut cells: impl Iterator<Item = (usize, Cell<'c>)>,
    ) -> Result<(), Fault> {
        cells.try_for_each(|(down, cell)| {
            self.builder.column(start).0[down] = 0;
            self.cell(start.down(down), cell).map_err(|cause| (down, cause))
        })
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
        let (Rules { slots, numbers, .. }, marks) = (self.rules, self.marks);
        let (keys, all_numbers) = self.builder.column(start);
        let unusual = match &slots[start.slot].kind {
            Kind::Category { whole_numbers: true } => {
                let key = |cell: Cell| match cell {
                    Cell::Text(text) if may_be_fraction(text) => None,
                    _ if are_plain => key_among_plain(cell),
                    _ => plain_key(cell),
                };
                convert(cells, keys, key).1
            }
            Kind::Category { .. } if are_plain => convert(cells, keys, key_among_plain).1,
            Kind::Category { .. } => convert(cells, keys, plain_key).1,
            Kind::Number { first, buckets, .. } => {
                self.values.resize(keys.len().max(self.values.len()), 0.0);
                let number = move |cell: Cell| cell.number_or_nan(marks);
                let (count, unusual) = convert(cells, &mut self.values, number);
                let (values, rows) =
                    (&mut self.values[..count], &mut all_numbers[start.row * numbers..]);
                unusual.iter().for_each(|&(down, _)| values[down] = f64::NAN);
                buckets.fill(values, keys);
                let rows = rows.chunks_exact_mut(*numbers).zip(values);
                rows.for_each(|(row, value)| row[*first] = *value as f32);
                unusual
            }
        };
        self.redo(start, unusual.into_iter())
    }

    fn coded_column(
        &mut self,
        start: Place,
        dictionary: &Dictionary,
        codes: impl Iterator<Item = Option<u32>>,
    ) -> Result<(), Fault> {
        let Kind::Category { whole_numbers } = self.rules.slots[start.slot].kind else {
            return self.column(start, codes.map(|code| dictionary.cell(code)), false);
        };
        // 0 is for a text that may be a bag or an error.
        let keys = dictionary.keys(|text| match () {
            () if whole_numbers && may_be_fraction(text) => 0,
            () if is_plain(text) => text_key(text.trim_ascii()),
            () if whole_numbers || text.contains(&b'|') => 0,
            () => self.rules.schema.category_key(text),
        });
        let key = move |code: Option<u32>| {
            Some(code.map_or(MISSING_KEY, |code| keys[code as usize])).filter(|&key| key != 0)
        };
        let (_, unusual) = convert(codes, self.builder.column(start).0, key);
        self.redo(start, unusual.into_iter().map(|(down, code)| (down, dictionary.cell(code))))
    }

    fn item(&mut self, at: Place, position: usize, cell: Cell) -> Result<(), Cause> {
        let Rules { slots, numbers, .. } = self.rules;
        let (key, value) = self.rules.key(at.slot, position, cell, self.marks)?;
        if let (Some(value), &Kind::Number { first, count, .. }) = (value, &slots[at.slot].kind)
            && position < count
        {
            self.builder.numbers[at.row * numbers + first + position] = value as f32;
        }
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
        self.rules.has_bags(slot)
    }
}

/// Writes what `quick` makes of each item to `out`. Returns the number of items, and those that it
/// made nothing of, with their places. As a function of its own, it keeps its state in registers.
#[inline(never)]
fn convert<T: Copy, U>(
    items: impl Iterator<Item = T>,
    out: &mut [U],
    quick: impl Fn(T) -> Option<U>,
) -> (usize, Vec<(usize, T)>) {
    let (mut count, mut unusual) = (0, Vec::new());
    for (item, out) in items.zip(out) {
        match quick(item) {
            Some(made) => *out = made,
            None => unusual.push((count, item)),
        }
        count += 1;
    }
    (count, unusual)
}

/// A whole number without the marks between its thousands. Any other cell stays as it is.
fn ungrouped(cell: Cell, reading: Reading) -> Cell {
    let has_marks = cell
        .with_text(|text| matches!(text, [b'-' | b'1'..=b'9', .., b'0'..=b'9']) && !is_plain(text));
    match reading {
        Reading::Number(value) if has_marks && is_exact(value) => Cell::Signed(value as i64),
        _ => cell,
    }
}

/// Whether `text` ends as `5%` or `1e-05` do, which have decimals but no mark for them.
#[inline(always)]
fn may_be_fraction(text: &[u8]) -> bool {
    matches!(text, [.., b'%'] | [_, .., b'-', _] | [_, .., b'-', _, _])
}

/// The key of a cell that no rule but the hash applies to.
#[inline(always)]
fn plain_key(cell: Cell) -> Option<u64> {
    match cell {
        Cell::Text(text) => is_plain(text).then(|| text_key(text.trim_ascii())),
        Cell::Signed(_) | Cell::Unsigned(_) | Cell::Missing => Some(cell.with_text(text_key)),
        Cell::Single(_) | Cell::Double(_) => None,
    }
}

/// As [`plain_key`], for one of the cells that [`are_plain`](super::spelling::are_plain).
#[inline(always)]
fn key_among_plain(cell: Cell) -> Option<u64> {
    match cell {
        Cell::Text(text) => (!is_missing(text)).then(|| text_key(text)),
        _ => plain_key(cell),
    }
}
