//! Recognises a file's layout from its first lines.

use std::path::Path;

use super::delimited::Splitter;
use super::error::listing;
use super::schema::{Columns, Fields, MAX_COLUMNS, NameIndex, Schema};
use super::{Cause, DataError, Lines, cell, multislot};

/// How much of a file is looked at.
const HEAD_LINES: usize = 1000;
const HEAD_BYTES: usize = 4 << 20;
/// How many lines may stand above a header.
const TITLE_LINES: usize = 20;
const DELIMITERS: [u8; 4] = *b",\t;|";

pub(super) const CRITEO_NUMBERS: usize = 13;
const CRITEO_CATEGORIES: usize = 26;

/// How a line is divided into fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    /// Cells between delimiters.
    Delimited(u8),
    /// For each slot, a count and that many values.
    Counted,
    /// `slot:value` pairs.
    Pairs,
}

/// What the start of a file says about the rest.
#[derive(Debug)]
pub(super) struct Layout {
    pub syntax: Syntax,
    pub fields: Fields,
    /// How many lines that are not blank come before the rows.
    pub preamble: usize,
}

/// A line's number and text.
pub(super) type HeadLine = (u64, Vec<u8>);

impl Layout {
    pub fn detect(path: &Path, columns: &Columns) -> Result<Self, DataError> {
        let head = read_head(path)?;
        let Some((number, first)) = head.first() else { return Err(Cause::Empty.in_file(path)) };
        if first.contains(&0) {
            return Err(Cause::NotText.in_file(path));
        }
        let candidates = &head[..head.len().min(TITLE_LINES + 1)];
        let rows: Vec<_> = candidates.iter().map(|(_, text)| Row::split(text)).collect();
        let label = columns.label.as_deref().unwrap_or("label");
        for (at, row) in rows.iter().enumerate() {
            let layout = if let Some(label) = row.label_column(label, &rows[at + 1..]) {
                with_header(row, label, at)
            } else if row.is_criteo(&rows[at + 1..]) {
                // A damaged first row is no title: leave it for the parser to report.
                let titles = rows[..at].iter().take_while(|above| above.is_title()).count();
                criteo_without_header(row, titles)
            } else {
                continue;
            };
            return layout.map_err(|cause| cause.at(path, head[at].0));
        }
        if let Some(syntax) = multislot::syntax_of(first) {
            let fields = multislot::fields(syntax, &head, columns)
                .map_err(|(line, cause)| cause.at(path, line))?;
            return Ok(Self { syntax, fields, preamble: 0 });
        }
        let widest = rows.iter().zip(candidates).rev().max_by_key(|(row, _)| row.filled());
        let (found, line) = match widest {
            Some((row, (line, _))) => (listing(&row.cells), *line),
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

fn read_head(path: &Path) -> Result<Vec<HeadLine>, DataError> {
    let mut lines = Lines::open(path)?;
    let (mut head, mut bytes) = (Vec::new(), 0);
    while head.len() < HEAD_LINES && bytes < HEAD_BYTES {
        let Some(line) = lines.next_line()? else { break };
        bytes += line.text.len();
        head.push((line.number, line.text.to_vec()));
    }
    Ok(head)
}

/// A line, split at whichever delimiter gives the most cells.
struct Row {
    delimiter: u8,
    cells: Vec<String>,
}

impl Row {
    fn split(text: &[u8]) -> Self {
        let split_at = |delimiter| {
            let mut splitter = Splitter::new(delimiter);
            let cells = splitter.split(text).take(MAX_COLUMNS + 1);
            let cells = cells.map(|cell| String::from_utf8_lossy(cell).into_owned()).collect();
            Self { delimiter, cells }
        };
        let [first, others @ ..] = DELIMITERS.map(split_at);
        let wider = |best: Self, row: Self| match row.cells.len() > best.cells.len() {
            true => row,
            false => best,
        };
        others.into_iter().fold(first, wider)
    }

    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Where the label is, if this row is the header of the rows `below`.
    fn label_column(&self, label: &str, below: &[Self]) -> Option<usize> {
        let title_only = self.filled() == 1 && below.iter().any(|row| row.filled() > 1);
        NameIndex::new(&self.cells).find(label).filter(|_| !title_only)
    }

    fn starts_with_label(&self) -> bool {
        self.cells.first().is_some_and(|first| cell::label(first.as_bytes()).is_ok())
    }

    fn is_title(&self) -> bool {
        self.filled() <= 3 && !self.starts_with_label()
    }

    /// Whether this is a row of Criteo's layout. It may end in a delimiter if those `below` do.
    fn is_criteo(&self, below: &[Self]) -> bool {
        const WIDTH: usize = 1 + CRITEO_NUMBERS + CRITEO_CATEGORIES;
        let is_padded = |row: &Self| row.cells.iter().skip(WIDTH).all(String::is_empty);
        let trailing = self.cells.len() == WIDTH + 1 && below.iter().chain([self]).all(is_padded);
        let is_number = |text: &String| text.is_empty() || cell::number(text.as_bytes()).is_some();
        (self.cells.len() == WIDTH || trailing)
            && self.starts_with_label()
            && self.cells[1..=CRITEO_NUMBERS].iter().all(is_number)
    }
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
    Ok(Layout { syntax: Syntax::Delimited(row.delimiter), fields, preamble: titles + 1 })
}

fn criteo_without_header(row: &Row, titles: usize) -> Result<Layout, Cause> {
    let mut cells: Vec<_> = ["label".to_owned()].into_iter().chain(criteo_features()).collect();
    cells.resize(row.cells.len(), String::new());
    Ok(Layout { preamble: titles, ..with_header(&Row { cells, ..*row }, 0, 0)? })
}

/// Criteo's test file has neither a header nor a label.
fn criteo_without_label(path: &Path) -> Result<Option<Layout>, DataError> {
    let Some((_, text)) = read_head(path)?.into_iter().next() else { return Ok(None) };
    let (mut row, names) = (Row::split(&text), Vec::from_iter(criteo_features()));
    row.cells.insert(0, "0".to_owned());
    let fits = row.cells.len() == 1 + names.len() && row.is_criteo(&[]);
    let layout = with_header(&Row { cells: names, ..row }, 0, 0).ok().filter(|_| fits);
    Ok(layout.map(|layout| Layout { preamble: 0, ..layout }))
}

/// The names of the feature columns of Criteo's layout.
pub(super) fn criteo_features() -> impl Iterator<Item = String> {
    let numbers = (1..=CRITEO_NUMBERS).map(|column| format!("I{column}"));
    numbers.chain((1..=CRITEO_CATEGORIES).map(|column| format!("C{column}")))
}
