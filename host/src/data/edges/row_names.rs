//! Recognises the row numbers that R writes, for which its header has no name.

use std::collections::HashSet;

use super::head::{Fault, Head, column, is_numeric, used};
use super::names;
use super::options::Options;
use crate::data::error::{Cause, listing};
use crate::data::source::cell::Cell;
use crate::data::source::header::Row;

/// The header, which is the head's row `at`, with its names above their columns.
pub fn aligned(head: &Head, at: usize, options: &Options) -> Result<Row, Fault> {
    let (mut header, below) = (head.rows[at].clone(), &head.rows[at + 1..]);
    let shifted = names::choose_ends(&header.cells).unwrap_or([0, 1]).map(|end| end + 1);
    let is_id = |cell: &str| Cell::Text(cell.as_bytes()).node_id().is_ok();
    let may_be_ids = |&end: &usize| match options.has_text_ids {
        true => !column(below, end).all(|cell| is_numeric(cell) && !is_id(cell)),
        false => column(below, end).all(is_id),
    };
    let are_possible = lacks_first_name(&header, below)
        && options.numbered_ends().is_none()
        && (options.ends.is_some() || shifted.iter().all(may_be_ids));
    let count_from = |one| column(below, 0).zip(one..).all(|(cell, at)| cell.parse() == Ok(at));
    if options.text.row_numbers
        || are_quoted(head, at)
        || are_possible && below.len() > 1 && (count_from(0_u64) || count_from(1))
    {
        header.cells.insert(0, String::new());
    } else if are_possible && column(below, 0).all(is_id) {
        let reason = "the rows have one field more than the header, perhaps a row number";
        let (found, example) = (listing(&header.cells), "1,2 or --columns 2,3".to_owned());
        return Err((header.number, Cause::UnclearColumns { reason, found, example }));
    }
    Ok(header)
}

/// Whether the head's row `at` is a header above rows whose names are in quotes, as is R's default.
pub fn are_quoted(head: &Head, at: usize) -> bool {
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
