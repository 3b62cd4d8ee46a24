//! Refuses files that may be parts of one table, of which only some have its header.

use std::collections::HashSet;

use super::text::TextFile;
use crate::data::error::{Cause, DataError, listing};

/// The numbers of cells in the files so far: in those without a header, and in those whose header
/// has the ends elsewhere than first.
#[derive(Default)]
pub struct Widths([HashSet<usize>; 2]);

impl Widths {
    /// Fails if a file of the other kind is as wide.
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
