//! Cuts the files into a batch's worth of rows at a time: first the training rows, then the rest.

use std::sync::Arc;

use super::file::Files;
use super::holdout::{Holdout, Run};
use super::raw::RawRows;
use super::reader::Reader;
use super::sections::TextSection;
use super::survey::Survey;
use crate::data::error::{Cause, DataError};
use crate::data::source::blocks::Decoders;

/// Enough work to share among threads, in a few tens of megabytes.
const BLOCK_CELLS: usize = 1 << 21;
/// The rows among which even a small batch may be scattered.
const SPAN_ROWS: u64 = 1 << 14;

pub struct Cutter {
    files: Files,
    holdout: Holdout,
    /// The rows of the data. They are known if any are held out.
    rows: Option<u64>,
    sections: Arc<Vec<Vec<TextSection>>>,
    decoders: Decoders,
    file: usize,
    reader: Option<Reader>,
    /// The rows of the files that have been taken or passed over.
    row: u64,
    is_held_out: bool,
}

impl Cutter {
    pub fn new(files: Files, holdout: Holdout, survey: Option<&Survey>) -> Self {
        let (rows, decoders) = (survey.map(|survey| survey.rows), Decoders::new());
        let sections = survey.map(|survey| Arc::clone(&survey.sections)).unwrap_or_default();
        Self {
            files,
            holdout,
            rows,
            sections,
            decoders,
            file: 0,
            reader: None,
            row: 0,
            is_held_out: false,
        }
    }

    /// Puts up to `size` rows of one kind in the empty `raw`, and none at the end. Returns whether
    /// they are held out.
    pub fn cut(&mut self, size: usize, raw: &mut RawRows) -> Result<bool, DataError> {
        // A batch keeps all that its rows were loaded with in memory, so they must lie close.
        let (span, mut start) = ((8 * size as u64).max(SPAN_ROWS), self.row);
        while raw.len() < size && (raw.len() == 0 || self.row < start + span) {
            if raw.len() == 0 {
                start = self.row;
            }
            let Run { is_held_out, rows } = self.holdout.run_from(self.row, self.rows.unwrap_or(0));
            let is_wanted = is_held_out == self.is_held_out;
            let has_more = match (is_wanted, self.holdout.is_scattered()) {
                (true, _) => self.advance(rows.min((size - raw.len()) as u64), Some(raw))?,
                (false, true) => self.advance(rows, None)?,
                (false, false) => false,
            };
            if has_more {
                continue;
            } else if raw.len() > 0 || self.is_held_out || self.holdout == Holdout::NONE {
                break;
            }
            self.is_held_out = true;
            // Scattered rows take a second pass.
            if self.holdout.is_scattered() {
                (self.file, self.row) = (0, 0);
            }
        }
        Ok(self.is_held_out)
    }

    /// Goes on by up to `count` rows. Returns false at the end of the last file.
    fn advance(&mut self, count: u64, to: Option<&mut RawRows>) -> Result<bool, DataError> {
        if self.file == self.files.files.len() {
            return match self.rows.filter(|&rows| rows != self.row) {
                Some(before) => Err(Cause::Changed { before, after: self.row }.into()),
                None => Ok(false),
            };
        }
        let mut reader = self.reader.take().map_or_else(|| self.open(), Ok)?;
        let done = reader.advance(&self.files, count, to)?;
        self.row += done;
        self.reader = (done == count).then_some(reader);
        self.file += usize::from(done < count);
        Ok(true)
    }

    fn open(&self) -> Result<Reader, DataError> {
        let (files, file) = (&self.files, self.file);
        match self.sections.get(file).filter(|sections| sections.len() > 1) {
            Some(sections) if files.files[file].input.has_its_size() => {
                Ok(Reader::of_sections(file, sections, &self.decoders))
            }
            _ => Reader::open(files, file, &self.decoders, BLOCK_CELLS),
        }
    }
}
