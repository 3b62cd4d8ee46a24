//! Which columns are read, and how.

use serde::{Deserialize, Serialize};

use super::scales::Scales;
use crate::data::source::options::TextFormat;

/// The most columns that a file may have.
pub const MAX_COLUMNS: usize = 10_000;

/// What the caller says about the columns of a click log. Names match in any case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    /// The label column. By default `label`; in a Paddle file without one, `click`; and with
    /// [`no_header`](Self::no_header), `1`.
    pub label: Option<String>,
    /// Columns to leave out.
    pub ignore: Vec<String>,
    /// Columns to bucket as numbers, besides those that have decimals.
    pub numeric: Vec<String>,
    /// The names of a MultiSlot file's slots in order, label included. By default the first slot
    /// is the label and the others are `1`, `2` and so on.
    pub slots: Vec<String>,
    /// Columns in which each cell is one category, even if it has decimals or several values.
    #[serde(default)]
    pub categorical: Vec<String>,
    /// Makes labels of this or more 1, and the others 0.
    #[serde(default)]
    pub threshold: Option<f64>,
    /// Whether delimited text starts with data. Its columns are then called `1`, `2` and so on.
    #[serde(default)]
    pub no_header: bool,
    /// How cells become keys.
    #[serde(default = "KeyRules::unstated")]
    pub rules: KeyRules,
    /// A column whose text each batch keeps as its [ids](super::batch::Batch::id). It is not saved.
    #[serde(skip)]
    pub id: Option<String>,
    /// How the text is written. It belongs to the files and not to a model, so it is not saved.
    #[serde(skip)]
    pub text: TextFormat,
}

impl Columns {
    /// The name of a table's label column.
    pub(super) fn label(&self) -> &str {
        self.label.as_deref().unwrap_or(if self.no_header { "1" } else { "label" })
    }
}

/// A threshold that is NaN is refused.
impl Eq for Columns {}

/// A set of rules by which cells become keys. A released one never changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KeyRules {
    /// Those of version 0.1.0: [`category_key`](super::keys::category_key) and
    /// [`number_key`](super::keys::number_key), with nothing learned from the data.
    V1,
    /// Numbers are bucketed by quantiles, and a cell may hold a bag.
    #[default]
    V2,
}

impl KeyRules {
    /// Version 0.1.0 saved schemas without naming their rules.
    fn unstated() -> Self {
        Self::V1
    }
}

/// The columns that a [`Dataset`](super::dataset::Dataset) reads. Keep it with a model: it has the
/// buckets of the numeric columns, so other files get the same keys only if they are opened with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    /// What the caller asked for.
    pub requested: Columns,
    /// One column for each slot, in slot order.
    pub slots: Vec<Column>,
    /// Whether all slots draw on one key space, as in Paddle's formats and libsvm's.
    pub shared_keys: bool,
    /// Whether keys have [values](super::batch::Batch::values), as in libsvm's formats.
    #[serde(default)]
    pub has_values: bool,
    /// What those values are divided by, unless that is 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scales: Option<Scales>,
    /// Without a header, the columns of the first file. One that has a column fewer lacks the label.
    #[serde(default)]
    pub width: Option<usize>,
}

/// A column that feeds a slot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Its name in the header, or the name that its layout gives it.
    pub name: String,
    /// Whether its cells are bucketed as numbers.
    pub numeric: bool,
    /// Whether some of its cells were seen to hold several values.
    #[serde(default)]
    pub has_bags: bool,
    /// Whether it is categorical only because no decimals were seen. A cell such as `1,200` is then
    /// the category `1200`.
    #[serde(default)]
    pub whole_numbers: bool,
    /// The ascending numbers at which a numeric column's next bucket starts: one list for each
    /// position in a cell. Further positions use the last. Empty under [`KeyRules::V1`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bounds: Vec<Vec<f64>>,
}

/// Bounds are never NaN.
impl Eq for Column {}

impl Column {
    /// How many of a row's [numbers](super::batch::Batch::numbers) come from this column.
    pub fn numbers(&self) -> usize {
        if self.numeric { self.bounds.len().max(1) } else { 0 }
    }
}

impl Schema {
    /// How many [numbers](super::batch::Batch::numbers) a row has.
    pub fn numbers(&self) -> usize {
        self.slots.iter().map(Column::numbers).sum()
    }
}
