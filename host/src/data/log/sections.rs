//! Plain text in sections that start at a line, so that several threads can read it.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;

use rayon::prelude::*;

use super::file::Files;
use crate::data::error::DataError;
use crate::data::source::input::Section;
use crate::data::source::lines::Lines;

const SECTION_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct TextSection {
    bytes: Range<u64>,
    first_line: u64,
    pub rows: u64,
}

impl TextSection {
    /// Cuts a file into sections and counts their rows. Gives up if it is not plain text, and at any
    /// error, since a section may have begun in a quoted cell. If so, the one before it ends in one.
    pub fn all_of(files: &Files, file: usize) -> Option<Vec<Self>> {
        let log = &files.files[file];
        let (text, bytes, handle) = (log.plain_start?, log.input.bytes, log.input.open().ok()?);
        let line_end = |near: u64| {
            let after = Section::from(&handle, near).take(SECTION_BYTES);
            let length = BufReader::with_capacity(1024, after).skip_until(b'\n').ok()? as u64;
            Some(near + length).filter(|&end| length < SECTION_BYTES && end < bytes)
        };
        let nears = (1..bytes.div_ceil(SECTION_BYTES) as usize).into_par_iter();
        let mut starts = vec![text];
        starts.par_extend(nears.filter_map(|at| line_end(at as u64 * SECTION_BYTES)));
        starts.push(u64::MAX);
        let count = |ends: &[u64]| {
            // Only the first section has lines to pass over.
            let first_line = if ends[0] == text { 1 } else { log.layout.first_line };
            let mut section = Self { bytes: ends[0]..ends[1], first_line, rows: 0 };
            let mut lines = section.open(files, file).ok()?;
            while lines.next_line().ok()?.is_some() {
                section.rows += 1;
            }
            let next = Some(lines.next_number()).filter(|&next| next >= log.layout.first_line)?;
            Some((section, next - first_line))
        };
        let counted: Vec<_> = starts.par_windows(2).map(count).collect::<Option<_>>()?;
        let number = |next: &mut u64, (section, lines)| {
            Some(Self { first_line: std::mem::replace(next, *next + lines), ..section })
        };
        Some(counted.into_iter().scan(1, number).collect())
    }

    pub fn open(&self, files: &Files, file: usize) -> Result<Lines, DataError> {
        let log = &files.files[file];
        let lines = Lines::section(&log.input, self.bytes.clone(), self.first_line)?;
        log.only_rows(lines, &files.schema)
    }
}
