//! Recognises a file's layout from its first lines.

use std::path::Path;

use super::error::{Cause, DataError, listing};
use super::schema::{Columns, Fields, MAX_COLUMNS, NameIndex, Schema};
use super::text::header::{HeadLine, MAX_TITLE_LINES, Row, find_start, read_head};
use super::text::split::{DELIMITERS, Splitter, Syntax};
use super::{cell, multislot};

pub(super) const CRITEO_NUMBERS: usize = 13;
const CRITEO_CATEGORIES: usize = 26;

/// What the start of a file says about the rest.
#[derive(Debug)]
pub(super) struct Layout {
    pub syntax: Syntax,
    pub fields: Fields,
    /// How many lines that are not blank come before the rows.
    pub preamble: usize,
}

impl Layout {
    pub fn detect(path: &Path, columns: &Columns) -> Result<Self, DataError> {
        let head = read_head(path)?;
        let Some((number, first)) = head.first() else { return Err(Cause::Empty.in_file(path)) };
        if first.contains(&0) {
            return Err(Cause::NotText.in_file(path));
        }
        let rows: Vec<_> = head.iter().take(MAX_TITLE_LINES + 1).map(split_widest).collect();
        let label = columns.label.as_deref().unwrap_or("label");
        let start = find_start(rows.iter().cloned().map(Ok), |above, row| {
            let below = &rows[above.len() + 1..];
            if let Some(label) = label_column(row, label, below) {
                return Some(with_header(row, label, above.len()));
            }
            // A damaged first row is no title: leave it for the parser to report.
            let titles = above.iter().take_while(|row| is_title(row)).count();
            is_criteo(row, below).then(|| criteo_without_header(row, titles))
        })?;
        if let Some((row, layout)) = start.found {
            return layout.map_err(|cause| cause.at(path, row.number));
        }
        if let Some(syntax) = multislot::syntax_of(first) {
            let fields = multislot::fields(syntax, &head, columns)
                .map_err(|(line, cause)| cause.at(path, line))?;
            return Ok(Self { syntax, fields, preamble: 0 });
        }
        let (found, line) = match rows.iter().rev().max_by_key(|row| row.filled()) {
            Some(widest) => (listing(&widest.cells), widest.number),
            None => (String::new(), *number),
        };
        Err(Cause::NoLabel { label: label.to_owned(), found }.at(path, line))
    }

    /// As [`detect`](Layout::detect), but delimited text need not have a label, and none is read.
    pub fn detect_unlabelled(path: &Path, schema: &Schema) -> Result<Self, DataError> {
        let own = Self::detect(path, &schema.requested);
        let (Some(column), false) = (schema.slots.first(), schema.shared_keys) else { return own };
        let is_delimited = |layout: &Self| matches!(layout.syntax, Syntax::Delimited(_));
        let by_feature = Columns { label: Some(column.name.clone()), ..Columns::default() };
        let mut layout = match Self::detect(path, &by_feature).ok().filter(is_delimited) {
            Some(layout) => layout,
            None => match (own, criteo_without_label(path)?) {
                (Ok(layout), _) if is_delimited(&layout) => layout,
                (_, Some(layout)) => layout,
                (Err(DataError { cause: Cause::NoLabel { found, .. }, .. }), None) => {
                    let name = column.name.clone();
                    return Err(Cause::NoSuchColumn { name, found }.in_file(path));
                }
                (other, None) => return other,
            },
        };
        layout.fields.label = layout.fields.names.len();
        Ok(layout)
    }
}

/// Splits a line at whichever delimiter gives the most cells, and among equals at the first.
fn split_widest((number, text): &HeadLine) -> Row {
    let split_at = |delimiter| {
        let mut splitter = Splitter::new(delimiter);
        Row::new(*number, Some(delimiter), splitter.split(text).take(MAX_COLUMNS + 1))
    };
    let [first, others @ ..] = DELIMITERS.map(split_at);
    let wider = |best: Row, row: Row| if row.cells.len() > best.cells.len() { row } else { best };
    others.into_iter().fold(first, wider)
}

/// Where the label is, if `row` is the header of the rows `below`.
fn label_column(row: &Row, label: &str, below: &[Row]) -> Option<usize> {
    let title_only = row.filled() == 1 && below.iter().any(|row| row.filled() > 1);
    NameIndex::new(&row.cells).find(label).filter(|_| !title_only)
}

fn starts_with_label(row: &Row) -> bool {
    row.cells.first().is_some_and(|first| cell::label(first.as_bytes()).is_ok())
}

fn is_title(row: &Row) -> bool {
    row.filled() <= 3 && !starts_with_label(row)
}

/// Whether `row` is in Criteo's layout. It may end in a delimiter if those `below` do.
fn is_criteo(row: &Row, below: &[Row]) -> bool {
    const WIDTH: usize = 1 + CRITEO_NUMBERS + CRITEO_CATEGORIES;
    let is_padded = |row: &Row| row.cells.iter().skip(WIDTH).all(String::is_empty);
    let trailing = row.cells.len() == WIDTH + 1 && below.iter().chain([row]).all(is_padded);
    let is_number = |text: &String| text.is_empty() || cell::number(text.as_bytes()).is_some();
    (row.cells.len() == WIDTH || trailing)
        && starts_with_label(row)
        && row.cells[1..=CRITEO_NUMBERS].iter().all(is_number)
}

fn with_header(row: &Row, label: usize, titles: usize) -> Result<Layout, Cause> {
    let mut fields = Fields::new(row.cells.clone(), label)?;
    let index = NameIndex::new(&fields.names);
    // Extracts of the Criteo data often drop categorical columns.
    let numbers = criteo_features().take(CRITEO_NUMBERS);
    if let Some(numbers) = numbers.map(|name| index.find(&name)).collect::<Option<Vec<_>>>() {
        numbers.into_iter().for_each(|field| fields.numeric[field] = true);
        fields.row_id = index.find("id");
    }
    let delimiter = row.delimiter.expect("`split_widest` always takes a delimiter");
    Ok(Layout { syntax: Syntax::Delimited(delimiter), fields, preamble: titles + 1 })
}

fn criteo_without_header(row: &Row, titles: usize) -> Result<Layout, Cause> {
    let mut cells: Vec<_> = ["label".to_owned()].into_iter().chain(criteo_features()).collect();
    cells.resize(row.cells.len(), String::new());
    Ok(Layout { preamble: titles, ..with_header(&Row { cells, ..*row }, 0, 0)? })
}

/// Criteo's test file has neither a header nor a label.
fn criteo_without_label(path: &Path) -> Result<Option<Layout>, DataError> {
    let Some(line) = read_head(path)?.into_iter().next() else { return Ok(None) };
    let (mut row, names) = (split_widest(&line), Vec::from_iter(criteo_features()));
    row.cells.insert(0, "0".to_owned());
    let fits = row.cells.len() == 1 + names.len() && is_criteo(&row, &[]);
    let layout = with_header(&Row { cells: names, ..row }, 0, 0).ok().filter(|_| fits);
    Ok(layout.map(|layout| Layout { preamble: 0, ..layout }))
}

/// The names of the feature columns of Criteo's layout.
pub(super) fn criteo_features() -> impl Iterator<Item = String> {
    let numbers = (1..=CRITEO_NUMBERS).map(|column| format!("I{column}"));
    numbers.chain((1..=CRITEO_CATEGORIES).map(|column| format!("C{column}")))
}
