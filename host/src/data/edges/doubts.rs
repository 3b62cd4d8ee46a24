//! Refuses text files whose ids may not be in the columns that would be read.

use super::layout::Layout;
use super::options::Options;
use super::{evidence, matrix, time};
use crate::data::error::{Cause, listing};
use crate::data::source::header::Row;
use crate::data::source::options::Delimiter;

/// Fails if the rows seem not to start with the two ends of an edge. `header` may be empty.
pub fn ensure_pairs(header: &[String], rows: &[Row], options: &Options) -> Result<(), Cause> {
    let are_triples = header.is_empty() && options.has_text_ids && evidence::may_be_triples(rows);
    let (reason, example) = match matrix::form(header, rows) {
        Some(form) => (form, "1,2"),
        None if are_triples => ("the second column may be a relation", "1,3 or --columns 1,2"),
        None => return Ok(()),
    };
    Err(Cause::UnclearColumns { reason, found: listing(&rows[0].cells), example: example.into() })
}

/// Fails if a date and its time of day share one of the header's `named` names, and so move an end.
pub fn ensure_aligned(
    first: &Row,
    named: usize,
    layout: &Layout,
    options: &Options,
) -> Result<(), Cause> {
    let is_wider = first.delimiter == Delimiter::Spaces && (1..first.cells.len()).contains(&named);
    let mut pairs = first.cells.windows(2).take(layout.ends[0].max(layout.ends[1]));
    let is_parted = pairs.any(|it| time::continues(it[0].as_bytes(), it[1].as_bytes(), false));
    if is_wider && is_parted && options.numbered_ends().is_none() {
        let reason = "a date and its time of day are two columns with one name";
        return Err(Cause::UnclearColumns {
            reason,
            found: listing(&first.cells),
            example: "3,4".into(),
        });
    }
    Ok(())
}
