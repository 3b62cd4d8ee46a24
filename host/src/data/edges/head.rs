//! The top of a text file of edges: its comments, and its first rows.

use std::collections::HashMap;

use super::comments::{FirstCell, has_comment_mark};
use super::options::Options;
use super::{delimiter, foreign};
use crate::data::error::{Cause, DataError};
use crate::data::source::header::{HeadLine, MAX_TITLE_LINES, Row, next_lines};
use crate::data::source::input::Input;
use crate::data::source::lines::Lines;
use crate::data::source::options::Delimiter;
use crate::data::source::split::Splitter;

/// A line, and what is wrong with it.
pub type Fault = (u64, Cause);

/// Comments and empty rows are read past until there are this many rows.
const ENOUGH_ROWS: usize = 100;

pub struct Head {
    /// The first comments above the rows, and the last one.
    pub comments: Vec<HeadLine>,
    /// The rows that are neither comments nor empty.
    pub rows: Vec<Row>,
    /// Why no more rows were read, if the file has more.
    pub fault: Option<DataError>,
    /// Whether a line starts with the mark of a comment, and was not taken for one.
    pub has_tags: bool,
    lines: Vec<HeadLine>,
}

impl Head {
    pub fn read(
        input: &Input,
        first_cell: FirstCell,
        options: &Options,
    ) -> Result<Self, DataError> {
        let open = || Lines::open(input, options.text.encoding.as_deref());
        // A quote in a comment opens no cell, so the comments are read on their own.
        let (mut above, mut comments) = (open()?, Vec::new());
        while let Some(line) = above.next_line()? {
            if !first_cell.is_comment(line.text) {
                break;
            }
            comments.truncate(MAX_TITLE_LINES);
            comments.push((line.number, line.text.to_vec()));
        }
        let mut below = open()?;
        below.skip_to(comments.last().map_or(0, |(number, _)| number + 1))?;
        let (mut later, mut lines, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        let mut has_tags = false;
        let fault = loop {
            let more = match next_lines(&mut below, &options.text) {
                Ok(more) if more.is_empty() => break None,
                Ok(more) => more,
                Err(error) if rows.is_empty() => return Err(error),
                Err(error) => break Some(error),
            };
            let read = lines.len() + more.len();
            let (marked, others) = more.into_iter().partition(|it| first_cell.is_comment(&it.1));
            later.truncate(MAX_TITLE_LINES);
            later.extend::<Vec<_>>(marked);
            lines.extend(others);
            has_tags |= lines.iter().any(|line| has_comment_mark(&line.1));
            if let Some(format) = foreign::format_of(&lines) {
                return Err(input.failed(Cause::OtherFormat { format }));
            }
            rows = split(&lines, options);
            lines.retain(|line| rows.binary_search_by_key(&line.0, |row| row.number).is_ok());
            if rows.len() >= ENOUGH_ROWS || rows.len() == read && read > 1 {
                break None;
            }
        };
        // Empty rows or a title may stand above a banner.
        let first =
            rows.iter().find(|row| row.cells.iter().filter(|it| is_numeric(it)).count() > 1);
        let is_above = |line: &HeadLine| first.is_some_and(|row| line.0 < row.number);
        comments.extend(later.into_iter().filter(is_above));
        Ok(Self { comments, rows, fault, has_tags, lines })
    }

    pub fn starts_with_quote(&self, row: &Row) -> bool {
        let found = self.lines.binary_search_by_key(&row.number, |line| line.0);
        found.is_ok_and(|at| self.lines[at].1.trim_ascii_start().starts_with(b"\""))
    }

    /// The last comment, as a row. SNAP and NumPy write their headers so.
    pub fn commented_row(&self) -> Option<Row> {
        let (number, text) = self.comments.last()?;
        let text = text[text.iter().position(|byte| !b"#% \t".contains(byte))?..].trim_ascii();
        let delimiter = delimiter::usual(&[text]);
        Some(Row::new(*number, delimiter, Splitter::new(delimiter, None).split(text)))
    }
}

fn split(lines: &[HeadLine], options: &Options) -> Vec<Row> {
    let texts = Vec::from_iter(lines.iter().map(|line| &line.1[..]));
    let usual = options.text.delimiter.unwrap_or_else(|| delimiter::usual(&texts));
    let (mut splitters, mut rows) = (HashMap::new(), Vec::new());
    for (number, text) in lines {
        let own = if may_mix_delimiters(options) { delimiter::of_line(text, usual) } else { usual };
        let splitter =
            splitters.entry(own).or_insert_with(|| Splitter::new(own, options.text.quotes));
        rows.push((Row::new(*number, own, splitter.split(text)), has_comment_mark(text)));
    }
    rows.retain(|(row, is_marked)| row.filled() > usize::from(*is_marked));
    let width = usual_width(rows.iter().filter(|(_, is_marked)| !is_marked).map(|it| &it.0));
    rows.retain(|(row, is_marked)| !is_marked || width.is_none_or(|it| it == used(row).len()));
    rows.into_iter().map(|(row, _)| row).collect()
}

/// Text ids may hold what would be another line's delimiter.
pub fn may_mix_delimiters(options: &Options) -> bool {
    !options.has_text_ids && options.text.delimiter.is_none()
}

/// A row's cells, without empty ones at its end, and without a closing remark.
pub fn used(row: &Row) -> &[String] {
    let is_spaced = row.delimiter == Delimiter::Spaces;
    let remark = row.cells.iter().skip(2).position(|it| is_spaced && starts_remark(it.as_bytes()));
    let cells = &row.cells[..remark.map_or(row.cells.len(), |at| at + 2)];
    &cells[..cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)]
}

/// A comment, or the attributes that NetworkX writes.
pub fn starts_remark(cell: &[u8]) -> bool {
    matches!(cell, [b'#' | b'%' | b'{', ..])
}

/// The number of [`used`] cells that is the most frequent. Of several, it is the last to appear.
pub fn usual_width<'a>(rows: impl Iterator<Item = &'a Row>) -> Option<usize> {
    let mut counts = HashMap::new();
    let counted = rows
        .map(|row| used(row).len())
        .map(|width| (width, *counts.entry(width).and_modify(|count| *count += 1).or_insert(1)));
    counted.max_by_key(|&(_, count)| count).map(|(width, _)| width)
}

/// The cells of one column, in the rows that have it.
pub fn column(rows: &[Row], index: usize) -> impl Iterator<Item = &str> + Clone {
    let cells = rows.iter().filter_map(move |row| used(row).get(index));
    cells.map(String::as_str).filter(|cell| !cell.is_empty())
}

/// Whether a cell is meant as a number or a date, valid or not.
pub fn is_numeric(cell: &str) -> bool {
    let cell = cell.strip_prefix(['-', '+']).unwrap_or(cell);
    cell.strip_prefix('.').unwrap_or(cell).starts_with(|c: char| c.is_ascii_digit())
}

/// The cells that are not empty, if all are whole numbers without a sign.
pub fn integers(cells: &[String]) -> Option<Vec<u64>> {
    cells.iter().filter(|cell| !cell.is_empty()).map(|cell| cell.parse().ok()).collect()
}
