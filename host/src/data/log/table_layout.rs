//! Recognises delimited text from its first lines: its delimiter, titles and header.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::criteo;
use super::fields::{Fields, NameIndex};
use super::label::is_label;
use super::layout::{Layout, Request, Syntax};
use super::schema::{KeyRules, MAX_COLUMNS};
use crate::data::error::{Cause, listing};
use crate::data::source::header::{HeadLine, MAX_TITLE_LINES, Row, find_start};
use crate::data::source::lines::RowRules;
use crate::data::source::number::{Marks, finite};
use crate::data::source::options::Delimiter;
use crate::data::source::split::Splitter;

/// A layout, or the line at fault and the cause.
pub type Found = Result<Layout, (u64, Cause)>;

/// The first lines of a file, and what it is opened for.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub lines: &'a [HeadLine],
    pub request: Request<'a>,
}

impl Head<'_> {
    /// The table that has a header, or Criteo's layout, with a delimiter other than spaces.
    pub fn with_marked_cells(&self) -> Option<Found> {
        self.with_header(&self.delimiters()).or_else(|| self.criteo())
    }

    /// Titles and other formats have spaces too, so these are tried last.
    pub fn with_spaces(&self) -> Option<Found> {
        self.request
            .columns
            .text
            .delimiter
            .is_none()
            .then(|| self.with_header(&[Delimiter::Spaces]))?
    }

    /// The table of `--no-header`.
    pub fn numbered(&self) -> Found {
        let (delimiter, width) = self.steadiest_delimiter();
        let rows = Vec::from_iter(self.top().map(|line| self.split(line, delimiter)));
        let is_title = |row: &&Row| {
            let is_words = row.filled() == 1 && finite(row.cells[0].as_bytes()).is_none();
            row.cells.len() != width && is_words || row.cells[0].starts_with("# ")
        };
        let titles = rows.iter().take_while(is_title).count().min(rows.len() - 1);
        let (first, label) = (&rows[titles], self.request.columns.label());
        let expected = self.request.schema.and_then(|schema| schema.width).unwrap_or(width);
        let mut names = Vec::from_iter((1..=expected).map(|number| number.to_string()));
        if !self.request.is_labelled && width + 1 == expected {
            names.retain(|name| name != label);
        }
        let mut fields =
            named_fields(names, self.request).map_err(|cause| (first.number, cause))?;
        if criteo::is_row(&first.cells) && expected == width {
            fields.numeric[1..=criteo::NUMBERS].fill(true);
        }
        Ok(self.layout(delimiter, fields, titles, first.number))
    }

    /// Why no layout fits.
    pub fn missing_header(&self) -> (u64, Cause) {
        let rows = self.rows(&self.delimiters(), "");
        let widest = rows.iter().rev().max_by_key(|row| row.filled()).expect("a head has lines");
        let (label, found) = (self.request.columns.label().to_owned(), listing(&widest.cells));
        match self.first_slot() {
            Some(name) => (widest.number, Cause::NoSuchColumn { name: name.to_owned(), found }),
            None => (widest.number, Cause::NoLabel { label, found }),
        }
    }

    /// The name by which the header of a file that may lack the label is found.
    fn first_slot(&self) -> Option<&str> {
        let schema = self.request.schema.filter(|_| !self.request.is_labelled)?;
        Some(&schema.slots.first()?.name)
    }

    fn with_header(&self, delimiters: &[Delimiter]) -> Option<Found> {
        let mut names = self.first_slot().into_iter().chain([self.request.columns.label()]);
        names.find_map(|name| self.with_header_that_has(name, delimiters))
    }

    fn with_header_that_has(&self, name: &str, delimiters: &[Delimiter]) -> Option<Found> {
        let rows = self.rows(delimiters, name);
        let start = find_start(rows.iter().cloned().map(Ok), |above, row| {
            let below = &rows[above.len() + 1..];
            let is_wider_header = |row: &Row| row.filled() > 1 && column(row, name).is_some();
            let is_title = row.filled() == 1 && below.iter().any(is_wider_header);
            // R leaves the row numbers out of the header.
            let fits =
                |next: &Row| matches!(next.cells.len().checked_sub(row.cells.len()), Some(0 | 1));
            let is_prose = row.delimiter == Delimiter::Spaces && !below.first().is_none_or(fits);
            column(row, name).filter(|_| !is_title && !is_prose)
        });
        let start = start.ok()?;
        let (header, at) = start.found?;
        if self.request.is_labelled && is_data(&header, at, &start.above) {
            return Some(Err((header.number, Cause::HeaderIsData { name: name.to_owned() })));
        }
        Some(self.below(header, start.above.len()))
    }

    /// The layout of the rows below `header`, which is line `at` of the head.
    fn below(&self, mut header: Row, at: usize) -> Found {
        let (rows, expected) = (&self.lines[at + 1..], header.cells.len());
        let cells =
            Vec::from_iter(rows.iter().map(|line| self.split(line, header.delimiter).cells));
        let are_wider = cells.len() > 1 && cells.iter().all(|row| row.len() == expected + 1);
        let are_numbered = || {
            let numbers = cells.iter().filter_map(|row| row[0].parse::<u64>().ok());
            HashSet::<u64>::from_iter(numbers).len() == cells.len()
        };
        if self.request.columns.text.row_numbers {
            header.cells.insert(0, String::new());
        } else if are_wider && cells.iter().all(|row| row[expected].is_empty()) {
            header.cells.push(String::new());
        } else if are_wider && are_numbered() {
            return Err((rows[0].0, Cause::RowNumbers { found: expected + 1, expected }));
        }
        let fields =
            named_fields(header.cells, self.request).map_err(|cause| (header.number, cause))?;
        Ok(self.layout(header.delimiter, fields, at + 1, header.number + 1))
    }

    /// Criteo's files have no header, and its test file has no label either.
    fn criteo(&self) -> Option<Found> {
        let mut rows = self.rows(&self.delimiters(), "");
        let has_label = self.request.is_labelled || !criteo::are_features(&rows[0].cells);
        let width = usize::from(has_label) + criteo::FEATURES;
        let is_padded = rows.iter().all(|row| row.cells.iter().skip(width).all(String::is_empty));
        let at = rows.iter().position(|row| {
            let trailing = usize::from(is_padded && row.cells.len() == width + 1);
            !has_label || criteo::is_row(&row.cells[..row.cells.len() - trailing])
        })?;
        // A damaged first row is no title: leave it for the parser to report.
        let is_title = |row: &&Row| row.filled() <= 3 && !is_label(&row.cells[0]);
        let titles = rows[..at].iter().take_while(is_title).count();
        let (first_line, row) = (rows[titles].number, rows.swap_remove(at));
        let label = has_label.then(|| self.request.columns.label().to_owned());
        let mut names = Vec::from_iter(label.into_iter().chain(criteo::features()));
        names.resize(row.cells.len(), String::new());
        let fields = named_fields(names, self.request).map_err(|cause| (row.number, cause));
        Some(fields.map(|fields| self.layout(row.delimiter, fields, titles, first_line)))
    }

    /// The layout of rows that start at line `at` of the head.
    fn layout(&self, delimiter: Delimiter, fields: Fields, at: usize, first_line: u64) -> Layout {
        let text = &self.request.columns.text;
        let rules = RowRules {
            delimiter: Some(delimiter),
            quotes: text.quotes,
            width: Some(fields.names.len()),
            keeps_empty: !self.request.is_labelled,
        };
        let marks = text.decimal.map(Marks::stated).unwrap_or_else(|| {
            // The first rules went by the delimiter alone.
            let lines =
                self.lines[at..].iter().filter(|_| self.request.columns.rules != KeyRules::V1);
            let rows = Vec::from_iter(lines.map(|it| self.split(it, delimiter)));
            Marks::shown_by(delimiter, rows.iter().flat_map(|row| &row.cells).map(String::as_str))
        });
        Layout { syntax: Syntax::Delimited(delimiter, rules), fields, first_line, marks }
    }

    /// The delimiter that gives the most lines one number of cells, and that number.
    fn steadiest_delimiter(&self) -> (Delimiter, usize) {
        let usual_width = |delimiter| {
            let lines = self.lines.iter().take(2 * MAX_TITLE_LINES + 1);
            let mut widths = Vec::from_iter(lines.map(|it| self.split(it, delimiter).cells.len()));
            widths.sort_unstable();
            let usual = widths.chunk_by(usize::eq).max_by_key(|same| same.len());
            let usual = usual.expect("a head has lines");
            (delimiter, usual[0], usual.len())
        };
        let stated = self.request.columns.text.delimiter;
        let all = stated.map_or(Delimiter::KNOWN.to_vec(), |delimiter| vec![delimiter]);
        let tables = all.into_iter().map(usual_width).filter(|&(_, width, _)| width > 1);
        match tables.min_by_key(|&(it, _, lines)| (it == Delimiter::Spaces, Reverse(lines))) {
            Some((delimiter, width, _)) => (delimiter, width),
            None => (stated.unwrap_or(Delimiter::Byte(b',')), 1),
        }
    }

    /// Those that a header may have. Among equals the comma wins, as in a header of one name.
    fn delimiters(&self) -> Vec<Delimiter> {
        let others = Delimiter::KNOWN.into_iter().filter(|&it| it != Delimiter::Spaces);
        match self.request.columns.text.delimiter {
            Some(stated) => vec![stated],
            None => [Delimiter::Byte(b',')].into_iter().chain(others).collect(),
        }
    }

    fn top(&self) -> impl Iterator<Item = &HeadLine> {
        self.lines.iter().take(MAX_TITLE_LINES + 1)
    }

    /// The top lines, each split so that it has the cell `name`, and otherwise the most cells.
    fn rows(&self, delimiters: &[Delimiter], name: &str) -> Vec<Row> {
        let best = |line| {
            let rows = delimiters.iter().map(|&delimiter| self.split(line, delimiter));
            rows.min_by_key(|row| Reverse((column(row, name).is_some(), row.cells.len())))
        };
        self.top().filter_map(best).collect()
    }

    fn split(&self, (number, text): &HeadLine, delimiter: Delimiter) -> Row {
        let mut splitter = Splitter::new(delimiter, self.request.columns.text.quotes);
        Row::new(*number, delimiter, splitter.split(text).take(MAX_COLUMNS + 1))
    }
}

/// The fields of a table, in text or not, whose columns have these names.
pub fn named_fields(names: Vec<String>, request: Request) -> Result<Fields, Cause> {
    let label = NameIndex::new(&names).find(request.columns.label());
    if label.is_none() && request.is_labelled {
        return Err(Cause::NoLabel {
            label: request.columns.label().to_owned(),
            found: listing(&names),
        });
    }
    let mut fields = Fields::new(names, label.filter(|_| request.is_labelled))?;
    criteo::recognise(&mut fields);
    Ok(fields)
}

fn column(row: &Row, name: &str) -> Option<usize> {
    NameIndex::new(&row.cells).find(name).filter(|_| !name.is_empty())
}

/// Whether `header`, whose cell `at` is the label's name, is more likely a row. pandas numbers the
/// columns of a frame that has no names.
fn is_data(header: &Row, at: usize, above: &[Row]) -> bool {
    let numbers = header.cells.iter().skip_while(|cell| cell.is_empty());
    let numbers = Option::<Vec<usize>>::from_iter(numbers.map(|cell| cell.parse().ok()));
    let counts = numbers
        .is_some_and(|all| all[0] <= 1 && all.iter().copied().eq((all[0]..).take(all.len())));
    let is_row = |row: &Row| row.cells.len() == header.cells.len() && is_label(&row.cells[at]);
    finite(header.cells[at].as_bytes()).is_some() && !counts || above.iter().any(is_row)
}
