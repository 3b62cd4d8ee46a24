//! Parses rows of delimited text.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use memchr::memchr;

use super::batch::Rows;
use super::error::excerpt;
use super::schema::{Role, Schema};
use super::{Cause, cell};

/// Divides rows into cells, reusing its buffers.
pub(super) struct Splitter {
    delimiter: u8,
    /// Built for the first row with a quote: most logs have none.
    csv: Option<Box<Reader>>,
    unquoted: Vec<u8>,
    ends: Vec<usize>,
}

impl Splitter {
    pub fn new(delimiter: u8) -> Self {
        Self { delimiter, csv: None, unquoted: Vec::new(), ends: Vec::new() }
    }

    /// The cells of `row`, unquoted and without surrounding white space.
    pub fn split<'a>(&'a mut self, row: &'a [u8]) -> impl ExactSizeIterator<Item = &'a [u8]> {
        if self.ends.len() < row.len() + 2 {
            self.ends.resize(row.len() + 2, 0);
        }
        let (text, count, gap) = if memchr(b'"', row).is_some() {
            let count = self.unquote(row);
            (&self.unquoted[..], count, 0)
        } else {
            (row, self.find_delimiters(row), 1)
        };
        let mut start = 0;
        self.ends[..count].iter().map(move |&end| {
            let cell = &text[start..end];
            start = end + gap;
            cell.trim_ascii()
        })
    }

    /// Cells are a few bytes of unpredictable length, so a loop without branches beats a search
    /// for each delimiter.
    fn find_delimiters(&mut self, row: &[u8]) -> usize {
        let (ends, mut count) = (&mut self.ends[..], 0);
        for (at, &byte) in row.iter().enumerate() {
            ends[count] = at;
            count += usize::from(byte == self.delimiter);
        }
        ends[count] = row.len();
        count + 1
    }

    fn unquote(&mut self, row: &[u8]) -> usize {
        let build = || Box::new(ReaderBuilder::new().delimiter(self.delimiter).build());
        let csv = self.csv.get_or_insert_with(build);
        csv.reset();
        self.unquoted.resize(row.len() + 1, 0);
        let (result, _, written, count) = csv.read_record(row, &mut self.unquoted, &mut self.ends);
        if result != ReadRecordResult::InputEmpty {
            return count;
        }
        // Empty input tells the reader that the last cell is complete.
        count + csv.read_record(&[], &mut self.unquoted[written..], &mut self.ends[count..]).3
    }
}

/// Appends one row, whose fields have the given `roles`, to `rows`.
pub(super) fn parse_row(
    splitter: &mut Splitter,
    text: &[u8],
    roles: &[Role],
    schema: &Schema,
    rows: &mut Rows,
) -> Result<(), Cause> {
    // Spreadsheets write semicolons where the comma is the decimal mark, and the point is not.
    let points_may_group = splitter.delimiter == b';';
    let cells = splitter.split(text);
    if cells.len() != roles.len() {
        return Err(Cause::FieldCount { found: cells.len(), expected: roles.len() });
    }
    let first = rows.keys.len();
    rows.keys.resize(first + schema.slots.len(), 0);
    let keys = &mut rows.keys[first..];
    for (text, &role) in cells.zip(roles) {
        match role {
            Role::Category(slot) => keys[slot] = cell::category_key(text),
            Role::Number(slot) => {
                let column = &schema.slots[slot].name;
                if points_may_group && may_be_thousands(text) {
                    let (column, value) = (column.clone(), excerpt(text));
                    return Err(Cause::AmbiguousNumber { column, value });
                }
                keys[slot] = cell::numeric_cell_key(text, column)?;
            }
            Role::Label => rows.labels.push(cell::label(text)?),
            Role::Ignored => {}
        }
    }
    Ok(())
}

/// Whether a number has the form of `1.382`: one to three digits, a point and three more.
fn may_be_thousands(number: &[u8]) -> bool {
    let digits = number.strip_prefix(b"-").unwrap_or(number);
    digits.len() <= 7 && matches!(digits, [b'1'..=b'9', .., b'.', _, _, _])
}
