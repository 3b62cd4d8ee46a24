//! Refuses text files whose ids may not be in the columns that would be read.

use std::collections::HashSet;

use super::layout::Layout;
use super::options::Options;
use super::text::TextFile;
use super::{evidence, matrix, time};
use crate::data::error::{Cause, DataError, listing};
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

/// The numbers of cells in the files so far: in those without a header, and in those whose header
/// has the ends elsewhere than first.
#[derive(Default)]
pub struct Widths([HashSet<usize>; 2]);

impl Widths {
    /// Fails if the files may be parts of one table, of which only some have its header.
    pub fn add(&mut self, file: &TextFile) -> Result<(), DataError> {
        let TextFile { input, options, banner, layout, first, named, .. } = file;
        let (kind, width) = (usize::from(*named > 0), first.cells.len());
        if options.ends.is_some() || banner.format.is_some() || kind == 1 && layout.ends == [0, 1] {
            return Ok(());
        } else if self.0[1 - kind].contains(&width) {
            let reason = "only some files have a header, and it does not start with an edge's ends";
            let (found, example) = (listing(&first.cells), "2,3".into());
            return Err(
                Cause::UnclearColumns { reason, found, example }.at(&input.name, first.number)
            );
        }
        self.0[kind].insert(width);
        Ok(())
    }
}
