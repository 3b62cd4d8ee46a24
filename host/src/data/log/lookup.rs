//! The keys of single cells, by the code that makes those of batches.

use super::encode::{LateDecimals, Rules};
use super::fields::NameIndex;
use super::keys::text_key;
use super::schema::Schema;
use super::sink::{Place, Sink};
use crate::data::error::{Cause, DataError, excerpt, listing};
use crate::data::source::cell::Cell;
use crate::data::source::number::{Marks, Reading, unsigned};
use crate::data::source::options::DecimalMark;
use crate::data::source::split::words;

/// Tells the keys that a [`Dataset`](super::dataset::Dataset) with some schema gives a cell.
///
/// ```
/// use warpstore::data::{CellKeys, Columns, Dataset, category_key};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("clicks.csv");
/// std::fs::write(&path, "label,user,tags\n1,ann,red|new\n")?;
/// let dataset = Dataset::open(&[path], &Columns::default())?;
/// let cells = CellKeys::new(dataset.schema(), None);
/// let keys = cells.of_text(cells.slot("tags")?, b"red|new")?;
/// assert_eq!(keys[1], (b"new".to_vec(), category_key(b"new")));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct CellKeys {
    rules: Rules,
    marks: Marks,
}

impl CellKeys {
    /// Without a `decimal` mark, `1.382` has a fraction and `1,382` is refused as ambiguous.
    pub fn new(schema: &Schema, decimal: Option<DecimalMark>) -> Self {
        let marks = decimal.map_or(Marks::PLAIN, Marks::stated);
        Self { rules: Rules::new(schema, LateDecimals::Unseen), marks }
    }

    /// The slot of the column with this name, in any case.
    pub fn slot(&self, name: &str) -> Result<usize, DataError> {
        let names = Vec::from_iter(self.rules.schema().slots.iter().map(|it| it.name.clone()));
        let unknown = || Cause::NoSuchColumn { name: name.to_owned(), found: listing(&names) };
        Ok(NameIndex::new(&names).find(name).ok_or_else(unknown)?)
    }

    /// Each value of a cell with its key. There is one unless the cell is a bag. In MultiSlot and
    /// libsvm data spaces stand between the values, and a libsvm value has no `:value` at its end.
    ///
    /// # Panics
    /// If there is no such slot.
    pub fn of_text(&self, slot: usize, text: &[u8]) -> Result<Vec<(Vec<u8>, u64)>, DataError> {
        let mut values = Vec::new();
        let each = |value: Cell, key| values.push((value.with_text(<[u8]>::to_vec), key));
        self.for_each(slot, Cell::Text(text), each)?;
        Ok(values)
    }

    pub(in crate::data) fn for_each(
        &self,
        slot: usize,
        cell: Cell,
        each: impl FnMut(Cell, u64),
    ) -> Result<(), Cause> {
        let (schema, at) = (self.rules.schema(), Place { slot, row: 0 });
        let mut sink = Visitor { keys: self, each };
        if !schema.shared_keys {
            return sink.cell(at, cell);
        }
        let column = &schema.slots[slot];
        cell.with_text(|text| {
            words(text).enumerate().try_for_each(|(position, word)| {
                let bad = || Cause::BadKey { slot: column.name.clone(), value: excerpt(word) };
                let key = match () {
                    () if column.numeric => return sink.item(at, position, Cell::Text(word)),
                    () if schema.has_values => text_key(word),
                    () => unsigned(word).ok_or_else(bad)?,
                };
                (sink.each)(Cell::Text(word), key);
                Ok(())
            })
        })
    }

    #[cfg(feature = "parquet")]
    pub(in crate::data) fn schema(&self) -> &Schema {
        self.rules.schema()
    }
}

impl Schema {
    /// Fails if `largest`, the largest of some keys for one column, shows that they are ids or row
    /// numbers where the column's keys are hashes. No cell would ever get those keys.
    pub fn ensure_keys_fit(&self, largest: u64) -> Result<(), DataError> {
        // One hash in 2^24 is as small.
        let is_id = largest < 1 << 40;
        let takes_ids = self.shared_keys && !self.has_values;
        if is_id && !takes_ids { Err(Cause::UnhashedKeys { largest }.into()) } else { Ok(()) }
    }
}

/// Takes only the items of cells.
struct Visitor<'a, F> {
    keys: &'a CellKeys,
    each: F,
}

impl<F: FnMut(Cell, u64)> Sink for Visitor<'_, F> {
    fn item(&mut self, at: Place, position: usize, cell: Cell) -> Result<(), Cause> {
        let CellKeys { rules, marks } = self.keys;
        // The rest of a file may have settled what one cell leaves open.
        if rules.schema().slots[at.slot].whole_numbers && cell.number(*marks) == Reading::Ambiguous
        {
            return Err(rules.refusal(at.slot, cell, *marks));
        }
        (self.each)(cell, rules.key(at.slot, position, cell, *marks)?.0);
        Ok(())
    }

    fn has_bags(&self, slot: usize) -> bool {
        self.keys.rules.has_bags(slot)
    }

    fn set_marks(&mut self, _: Marks) {}

    fn label(&mut self, _: usize, _: Cell) -> Result<(), Cause> {
        Ok(())
    }

    fn key(&mut self, _: Place, _: u64, _: Option<f32>) {}

    fn id(&mut self, _: Cell) {}
}
