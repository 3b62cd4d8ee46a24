//! Recognises the row numbers that R writes, for which its header has no name.

use std::collections::HashSet;

use super::head::{Fault, Head, column, is_numeric, used};
use super::layout::Layout;
use super::names;
use super::options::Options;
use crate::data::error::{Cause, listing};
use crate::data::source::cell::Cell;
use crate::data::source::header::Row;

/// The header, which is the head's row `at`, with its names above their columns.
pub fn aligned(head: &Head, at: usize, options: &Options) -> Result<Row, Fault> {
    let mut header = head.rows[at].clone();
    if options.text.row_numbers || are_quoted(head, at) {
        header.cells.insert(0, String::new());
    } else if are_possible(&header, &head.rows[at + 1..], options) {
        return Err((header.number, Cause::UnnamedField { found: listing(&header.cells) }));
    }
    Ok(header)
}

/// Whether the head's row `at` is no title, but a header that may lack a name for row numbers.
pub fn are_likely(head: &Head, at: usize, options: &Options) -> bool {
    let (header, below) = (&head.rows[at], &head.rows[at + 1..]);
    let count_from = |one| column(below, 0).zip(one..).all(|(cell, at)| cell.parse() == Ok(at));
    let are_counted = below.len() > 1 && (count_from(0_u64) || count_from(1));
    are_quoted(head, at)
        || options.text.row_numbers && lacks_first_name(header, below)
        || are_counted && !names::is_title(&header.cells) && are_possible(header, below, options)
}

/// Whether the rows could be read both with row numbers and without.
fn are_possible(header: &Row, below: &[Row], options: &Options) -> bool {
    let ends = Layout::new(&header.cells, options).map_or([0, 1], |layout| layout.ends);
    let is_id = |cell: &str| Cell::Text(cell.as_bytes()).node_id().is_ok();
    let may_be_ids = |end: usize| match options.has_text_ids {
        true => !column(below, end).all(|cell| is_numeric(cell) && !is_id(cell)),
        false => column(below, end).all(is_id),
    };
    lacks_first_name(header, below)
        && options.numbered_ends().is_none()
        && column(below, 0).all(is_id)
        && ends.iter().all(|end| may_be_ids(end + 1))
}

/// Whether the head's row `at` is a header above rows whose names are in quotes, as is R's default.
fn are_quoted(head: &Head, at: usize) -> bool {
    head.rows[at..].iter().all(|row| head.starts_with_quote(row))
        && lacks_first_name(&head.rows[at], &head.rows[at + 1..])
}

/// Whether every row below has one more cell, and starts with one of its own.
fn lacks_first_name(header: &Row, below: &[Row]) -> bool {
    let (width, mut seen) = (header.cells.len() + 1, HashSet::new());
    header.filled() > 1
        && !header.cells.iter().any(|cell| is_numeric(cell))
        && below.iter().any(|row| used(row).len() == width)
        && below.iter().all(|row| row.cells.len() == width && seen.insert(&row.cells[0]))
}
