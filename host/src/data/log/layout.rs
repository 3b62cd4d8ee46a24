//! What the start of a file says about the rest.

use super::fields::Fields;
use super::schema::{Columns, Schema};
use crate::data::source::lines::RowRules;
use crate::data::source::number::Marks;
use crate::data::source::options::Delimiter;

/// How a file's rows are divided into fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// Cells between delimiters.
    Delimited(Delimiter, RowRules),
    /// For each slot, a count and that many values.
    Counted,
    /// `slot:value` pairs.
    Pairs,
    /// A label, and then `index:value` or `field:index:value` terms.
    Libsvm,
    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    Parquet,
}

#[derive(Debug)]
pub struct Layout {
    pub syntax: Syntax,
    pub fields: Fields,
    /// The number of the first line that may be a row.
    pub first_line: u64,
    pub marks: Marks,
}

/// What a file is opened for.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub columns: &'a Columns,
    /// The slots to fill, unless this file decides them.
    pub schema: Option<&'a Schema>,
    /// If not, the file is only predicted.
    pub is_labelled: bool,
}

impl Syntax {
    pub fn has_shared_keys(self) -> bool {
        !matches!(self, Self::Delimited(..) | Self::Parquet)
    }
}

impl Layout {
    /// That of a file which a program wrote, with rows from its first line.
    pub fn plain(syntax: Syntax, fields: Fields) -> Self {
        Self { syntax, fields, first_line: 1, marks: Marks::PLAIN }
    }
}
