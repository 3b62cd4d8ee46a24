//! The columns of Criteo's click logs.

use super::fields::{Fields, NameIndex};
use super::label::is_label;
use crate::data::source::number::{Marks, Reading};

pub const NUMBERS: usize = 13;
const CATEGORIES: usize = 26;
pub const FEATURES: usize = NUMBERS + CATEGORIES;

/// The names of the feature columns.
pub fn features() -> impl Iterator<Item = String> {
    let numbers = (1..=NUMBERS).map(|column| format!("I{column}"));
    numbers.chain((1..=CATEGORIES).map(|column| format!("C{column}")))
}

/// Whether `cells` are as many as the features, and start with numbers.
pub(super) fn are_features(cells: &[String]) -> bool {
    let is_number = |text: &String| Marks::PLAIN.read(text.as_bytes()) != Reading::Other;
    cells.len() == FEATURES && cells[..NUMBERS].iter().all(is_number)
}

pub(super) fn is_row(cells: &[String]) -> bool {
    matches!(cells, [label, rest @ ..] if is_label(label) && are_features(rest))
}

/// If `fields` have the names of Criteo's numbers, makes those numeric and leaves out `Id`.
/// Extracts of the data often drop categorical columns.
pub(super) fn recognise(fields: &mut Fields) {
    let index = NameIndex::new(&fields.names);
    let numbers = features().take(NUMBERS).map(|name| index.find(&name));
    if let Some(numbers) = numbers.collect::<Option<Vec<_>>>() {
        numbers.into_iter().for_each(|field| fields.numeric[field] = true);
        fields.row_ids.extend(index.find("id"));
    }
}
