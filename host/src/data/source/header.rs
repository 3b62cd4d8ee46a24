//! Finds where the data of a file starts, below any titles.

use super::input::Input;
use super::lines::{Lines, RowRules};
use super::options::{Delimiter, TextFormat};
use crate::data::error::{Cause, DataError};

/// How many lines may stand above the one that [`find_start`] looks for.
pub const MAX_TITLE_LINES: usize = 20;
/// How much of a file [`read_head`] reads.
const HEAD_LINES: usize = 1000;
const HEAD_BYTES: usize = 4 << 20;

/// A line's number and text.
pub type HeadLine = (u64, Vec<u8>);

/// A line near the top of a file, divided into cells.
#[derive(Clone)]
pub struct Row {
    pub number: u64,
    pub delimiter: Delimiter,
    pub cells: Vec<String>,
}

/// The result of [`find_start`].
pub struct Start<T> {
    /// The rows that were passed over.
    pub above: Vec<Row>,
    /// The row that was recognised, and what was made of it.
    pub found: Option<(Row, T)>,
}

impl Row {
    pub fn new<'a>(
        number: u64,
        delimiter: Delimiter,
        cells: impl Iterator<Item = &'a [u8]>,
    ) -> Self {
        let cells = cells.map(|cell| String::from_utf8_lossy(cell).into_owned()).collect();
        Self { number, delimiter, cells }
    }

    /// The number of cells that are not empty.
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

/// Looks for the header or the first row of data: the first of `rows` that `recognise` accepts,
/// given the rows above it. It takes no row after that one, so a reader can go on from there.
pub fn find_start<T>(
    rows: impl Iterator<Item = Result<Row, DataError>>,
    mut recognise: impl FnMut(&[Row], &Row) -> Option<T>,
) -> Result<Start<T>, DataError> {
    let mut above = Vec::new();
    for row in rows.take(MAX_TITLE_LINES + 1) {
        let row = row?;
        match recognise(&above, &row) {
            Some(made) => return Ok(Start { above, found: Some((row, made)) }),
            None => above.push(row),
        }
    }
    Ok(Start { above, found: None })
}

/// The rules for a file's first lines, whose delimiter may not be known yet.
pub fn head_rules(format: &TextFormat) -> Option<RowRules> {
    let TextFormat { delimiter, quotes, .. } = *format;
    Some(RowRules { delimiter, quotes, width: None, keeps_empty: true })
}

/// The first lines of a file that are not blank, of which there is at least one.
pub fn read_head(input: &Input, format: &TextFormat) -> Result<Vec<HeadLine>, DataError> {
    let mut lines = Lines::open(input, format.encoding.as_deref())?;
    let head = next_lines(&mut lines, format)?;
    if head.is_empty() { Err(input.failed(Cause::Empty)) } else { Ok(head) }
}

/// As [`read_head`], from where `lines` stands. There may be none.
pub fn next_lines(lines: &mut Lines, format: &TextFormat) -> Result<Vec<HeadLine>, DataError> {
    lines.set_rules(head_rules(format));
    let (mut head, mut bytes) = (Vec::new(), 0);
    while head.len() < HEAD_LINES && bytes < HEAD_BYTES {
        let line = match lines.next_line() {
            Ok(Some(line)) => line,
            // That quote may follow a delimiter which is not the file's.
            Err(DataError { cause: Cause::UnclosedQuote, .. }) if !head.is_empty() => break,
            Err(error) => return Err(error),
            Ok(None) => break,
        };
        bytes += line.text.len();
        head.push((line.number, line.text.to_vec()));
    }
    Ok(head)
}
