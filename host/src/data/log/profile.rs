//! What a sample of the rows shows: the kind of each column, its quantiles, and the labels.

use rayon::prelude::*;

use super::buckets::{bounds, bucket_count};
use super::file::Files;
use super::holdout::Holdout;
use super::keys::text_key;
use super::label;
use super::raw::RawRows;
use super::scales::{Scales, damped};
use super::schema::{Column, KeyRules, Schema};
use super::sink::{Place, Sink, open_slots};
use crate::data::error::Cause;
use crate::data::source::cell::Cell;
use crate::data::source::number::{Marks, Reading};

/// The most positions of a numeric cell that have buckets of their own.
const MAX_POSITIONS: usize = 8192;

/// The size of a data set, and what a sample of up to 32,768 rows from all over it shows.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// All rows.
    pub rows: u64,
    /// The rows that are not held out.
    pub training_rows: u64,
    /// The rows of the sample.
    pub sampled_rows: usize,
    /// The mean label of its training rows, with half a click and half a miss added, so that it is
    /// never 0 or 1.
    pub click_rate: f64,
    /// The mean number of keys in a row.
    pub keys_per_row: f64,
    /// The mean sum of the squares of a row's scaled values. Without values it is the number of keys.
    pub squares_per_row: f64,
    /// Whether keys have values.
    pub has_values: bool,
    /// Whether the label changes only once, or a tenth as often as it would in a random order.
    pub is_sorted_by_label: bool,
    /// The values of each slot.
    pub slots: Vec<SlotSummary>,
}

/// The values that a sample has in one slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlotSummary {
    /// How many of them differ.
    pub distinct: usize,
    /// Whether all are whole numbers, which may be amounts as well as ids.
    pub are_whole_numbers: bool,
    /// Whether most look like lists that are not read as bags, such as `[1, 2]` or `{a,b}`.
    pub are_like_lists: bool,
}

impl Summary {
    /// The log-odds of the click rate, at which a model's bias can start.
    pub fn click_logit(&self) -> f32 {
        (self.click_rate / (1.0 - self.click_rate)).ln() as f32
    }
}

/// The cells of some rows.
pub struct Profile {
    /// For each row, whether it trains, and the number in its label's cell.
    rows: Vec<(bool, Option<f64>)>,
    /// The keys of the training rows, beyond the first of each bag.
    further_keys: usize,
    /// The keys of the training rows that have values.
    terms: Vec<(u64, f32)>,
    slots: Vec<SlotProfile>,
    marks: Marks,
}

#[derive(Clone, Default)]
struct SlotProfile {
    is_open: bool,
    /// The hash and the class of each value that is not missing.
    values: Vec<(u64, Class)>,
    /// The numbers of the training rows, by their position in a cell.
    numbers: Vec<Vec<f64>>,
    /// The first value that is no number.
    other: Option<String>,
    /// The first decimal that may be two values with a comma between them.
    doubtful: Option<String>,
    last_row: Option<usize>,
    has_bags: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Whole,
    Decimal,
    /// Such as `12.5 kg`.
    DecimalWithText,
    /// Such as `[1, 2]`.
    List,
    Other,
}

impl Profile {
    /// `sample` has runs of the data's `rows` rows. A row that is at fault ends its run, and is left
    /// for the pass, which reports faults in file order.
    pub fn of(files: &Files, sample: &[(u64, RawRows)], rows: u64, holdout: Holdout) -> Self {
        let open = open_slots(&files.schema);
        let empty = || Self {
            rows: Vec::new(),
            further_keys: 0,
            terms: Vec::new(),
            slots: open
                .iter()
                .map(|&is_open| SlotProfile { is_open, ..Default::default() })
                .collect(),
            marks: Marks::PLAIN,
        };
        let of_run = |(first, raw): &(u64, RawRows)| {
            let trains = |row| (!holdout.run_from(row, rows).is_held_out, None);
            let mut run =
                Self { rows: (*first..).take(raw.len()).map(trains).collect(), ..empty() };
            _ = raw.parse(files, 0..raw.len(), &mut run);
            run
        };
        let runs: Vec<_> = sample.par_iter().map(of_run).collect();
        let mut all = empty();
        all.slots.par_iter_mut().enumerate().for_each(|(at, slot)| {
            runs.iter().for_each(|run| slot.append(&run.slots[at]));
            slot.values.sort_unstable();
            slot.values.dedup();
        });
        for run in runs {
            all.rows.extend(run.rows);
            all.further_keys += run.further_keys;
            all.terms.extend(run.terms);
        }
        all
    }

    pub fn summary(&self, schema: &Schema, rows: u64, holdout: Holdout) -> Summary {
        let label = |value: Option<f64>| {
            let cell = Cell::Double(value?);
            label::label(cell, Marks::PLAIN, schema.requested.threshold).ok().map(f64::from)
        };
        let training = self.rows.iter().filter(|(trains, _)| *trains);
        let clicks: f64 = training.clone().filter_map(|row| label(row.1)).sum();
        let count = training.count() as f64;
        let keys_per_row = self.slots.len() as f64 + self.further_keys as f64 / count.max(1.0);
        let scale = |key| schema.scales.as_ref().map_or(1.0, |scales| scales.of(key));
        let squares =
            self.terms.iter().map(|&(key, value)| f64::from(damped(value / scale(key))).powi(2));
        let squares = squares.sum::<f64>() / count.max(1.0);
        let clicked = Vec::from_iter(self.rows.iter().filter_map(|row| Some(label(row.1)? >= 0.5)));
        let ones = clicked.iter().filter(|&&clicked| clicked).count();
        let changes = clicked.windows(2).filter(|pair| pair[0] != pair[1]).count();
        let [rarer, commoner] = [usize::min, usize::max].map(|of| of(ones, clicked.len() - ones));
        let of_slot = |slot: &SlotProfile| SlotSummary {
            distinct: slot.values.len(),
            are_whole_numbers: slot.values.iter().all(|value| value.1 == Class::Whole),
            are_like_lists: 2 * slot.values.iter().filter(|value| value.1 == Class::List).count()
                > slot.values.len(),
        };
        Summary {
            rows,
            training_rows: holdout.training_rows(rows),
            sampled_rows: self.rows.len(),
            click_rate: (clicks + 0.5) / (count + 1.0),
            keys_per_row,
            squares_per_row: if schema.has_values { squares } else { keys_per_row },
            has_values: schema.has_values,
            is_sorted_by_label: rarer >= 3
                && (changes == 1 || 10 * changes * clicked.len() <= 2 * rarer * commoner),
            slots: self.slots.iter().map(of_slot).collect(),
        }
    }

    /// Settles each column's kind and buckets.
    pub fn settle(self, schema: &mut Schema, training_rows: u64) -> Result<(), Cause> {
        let has = |value| self.rows.iter().any(|row| row.1 == Some(value));
        if has(-1.0) && has(0.0) && schema.requested.threshold.is_none() {
            return Err(Cause::MixedLabels);
        }
        let buckets = (schema.requested.rules != KeyRules::V1).then(|| bucket_count(training_rows));
        schema.scales = Scales::fit(self.terms);
        let is_table = !schema.shared_keys;
        let slots = self.slots.into_par_iter().zip(&mut schema.slots);
        let settled: Vec<_> = slots.map(|(slot, it)| slot.settle(it, is_table, buckets)).collect();
        settled.into_iter().collect()
    }

    /// Counts a key of a row, and returns its slot.
    fn count(&mut self, Place { slot, row }: Place) -> &mut SlotProfile {
        let slot = &mut self.slots[slot];
        let is_further = slot.last_row.replace(row) == Some(row);
        slot.has_bags |= is_further;
        self.further_keys += usize::from(is_further && self.rows[row].0);
        slot
    }
}

impl SlotProfile {
    fn append(&mut self, later: &Self) {
        self.values.extend(&later.values);
        self.numbers.resize(self.numbers.len().max(later.numbers.len()), Vec::new());
        self.numbers.iter_mut().zip(&later.numbers).for_each(|(own, more)| own.extend(more));
        self.other = self.other.take().or_else(|| later.other.clone());
        self.doubtful = self.doubtful.take().or_else(|| later.doubtful.clone());
        self.has_bags |= later.has_bags;
    }

    fn settle(
        mut self,
        column: &mut Column,
        is_table: bool,
        buckets: Option<usize>,
    ) -> Result<(), Cause> {
        let count = |class| self.values.iter().filter(|value| value.1 == class).count();
        let decimals = count(Class::Decimal) + count(Class::DecimalWithText);
        let is_undecided = is_table && self.is_open && !column.numeric;
        match self.other.clone().filter(|_| is_undecided) {
            Some(value) if decimals >= count(Class::Other) + count(Class::List) => {
                return Err(Cause::MixedColumn { column: column.name.clone(), value });
            }
            Some(_) => {}
            None if is_undecided && decimals > 0 => {
                if let Some(value) = self.doubtful {
                    return Err(Cause::AmbiguousNumber { column: column.name.clone(), value });
                }
                column.numeric = true;
            }
            None => {}
        }
        column.has_bags = self.has_bags;
        if let Some(buckets) = buckets.filter(|_| column.numeric) {
            // Each position widens every row's numbers, so one that few cells reach gets none.
            let most = self.numbers.iter().map(Vec::len).max().unwrap_or(0);
            let last = self.numbers.iter().rposition(|values| 8 * values.len() >= most);
            self.numbers.resize(last.unwrap_or(0) + 1, Vec::new());
            column.bounds =
                self.numbers.into_iter().map(|values| bounds(values, buckets)).collect();
        }
        column.whole_numbers = is_undecided && !column.numeric && self.other.is_none();
        Ok(())
    }
}

impl Sink for Profile {
    fn set_marks(&mut self, marks: Marks) {
        self.marks = marks;
    }

    fn label(&mut self, row: usize, cell: Cell) -> Result<(), Cause> {
        self.rows[row].1 = label::value(cell, self.marks);
        Ok(())
    }

    fn item(&mut self, at: Place, position: usize, cell: Cell) -> Result<(), Cause> {
        let (marks, trains) = (self.marks, self.rows[at.row].0);
        let (slot, reading) = (self.count(at), cell.number(marks));
        let class = match reading {
            Reading::Missing => return Ok(()),
            Reading::Number(_) if !reading.has_fraction() => Class::Whole,
            Reading::Ambiguous => Class::Decimal,
            Reading::Number(_) => {
                let has_only_commas = |text: &[u8]| text.contains(&b',') && !text.contains(&b'.');
                if !marks.expects_commas
                    && matches!(cell, Cell::Text(text) if has_only_commas(text))
                {
                    slot.doubtful.get_or_insert_with(|| cell.excerpt());
                }
                Class::Decimal
            }
            Reading::Other => {
                slot.other.get_or_insert_with(|| cell.excerpt());
                cell.with_text(|text| class_of_text(text, marks))
            }
        };
        slot.values.push((cell.with_text(text_key), class));
        if let (Reading::Number(value), true) = (reading, trains && position < MAX_POSITIONS) {
            slot.numbers.resize(slot.numbers.len().max(position + 1), Vec::new());
            slot.numbers[position].push(value);
        }
        Ok(())
    }

    fn key(&mut self, at: Place, key: u64, value: Option<f32>) {
        self.count(at).values.push((key, Class::Whole));
        self.terms.extend(value.filter(|_| self.rows[at.row].0).map(|value| (key, value)));
    }

    fn id(&mut self, _: Cell) {}

    fn has_bags(&self, slot: usize) -> bool {
        self.slots[slot].is_open
    }
}

/// The class of a value that is no number.
fn class_of_text(text: &[u8], marks: Marks) -> Class {
    // Hive writes this byte between the values of a list.
    if matches!(text, [b'[', .., b']'] | [b'{', .., b'}']) || text.contains(&2) {
        return Class::List;
    }
    // A unit or a sign may follow a decimal, and accountants put brackets around one.
    let text = text.strip_prefix(b"(").unwrap_or(text);
    let end = text.iter().rposition(u8::is_ascii_digit).map_or(0, |last| last + 1);
    match end < text.len() && marks.read(&text[..end]).has_fraction() {
        true => Class::DecimalWithText,
        false => Class::Other,
    }
}
