//! Counts the rows of a data set and keeps a sample of them, without parsing the rest.
//!
//! The sample is runs of consecutive rows at even distances. It depends only on the rows' numbers,
//! so it is the same however the rows are saved or divided among files.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;

use rayon::prelude::*;

use super::file::Files;
use super::raw::RawRows;
use super::reader::Reader;
use crate::data::error::DataError;
use crate::data::source::blocks::Decoders;
use crate::data::source::input::Section;
use crate::data::source::lines::Lines;

/// A sample has between half of this many runs and all, or else every row.
const RUNS: u64 = 128;
const MAX_RUN_ROWS: u64 = 256;
const MAX_SAMPLE_KEYS: f64 = (1 << 22) as f64;
/// Plain text is counted by several threads, in sections of about this size.
const SECTION_BYTES: u64 = 2 << 20;

pub struct Survey {
    pub rows: u64,
    /// Some rows, after the number of the first, in order.
    pub sample: Vec<(u64, RawRows)>,
}

/// A part of a file that can be read by itself, and whose rows are known.
struct Part {
    file: usize,
    rows: Range<u64>,
    /// For text, its bytes and the number of its first line.
    section: Option<(Range<u64>, u64)>,
}

struct Surveyor<'a> {
    files: &'a Files,
    decoders: Decoders,
    run_rows: u64,
}

impl Survey {
    /// Wider rows make for a smaller sample.
    pub fn of(files: &Files, keys_per_row: f64) -> Result<Self, DataError> {
        let _span = tracing::info_span!("survey").entered();
        let run_rows = ((MAX_SAMPLE_KEYS / keys_per_row) as u64 / RUNS).clamp(1, MAX_RUN_ROWS);
        let surveyor = Surveyor { files, decoders: Decoders::new(), run_rows };
        let (mut survey, mut parts) = (Self { rows: 0, sample: Vec::new() }, Vec::new());
        for file in 0..files.files.len() {
            let (mut reader, start) = (surveyor.open(file)?, survey.rows);
            let whole = |rows| vec![Part { file, rows: start..start + rows, section: None }];
            match reader.stated_rows().map(whole).or_else(|| surveyor.sections(file, start)) {
                Some(counted) => {
                    survey.rows = counted.last().map_or(start, |part| part.rows.end);
                    parts.extend(counted);
                }
                None => surveyor.read_through(&mut reader, &mut survey)?,
            }
        }
        let stride = surveyor.stride(survey.rows);
        survey.sample.retain(|(row, _)| row % stride < run_rows);
        let fetched: Vec<_> = parts.par_iter().map(|part| surveyor.fetch(part, stride)).collect();
        fetched.into_iter().try_for_each(|runs| runs.map(|runs| survey.sample.extend(runs)))?;
        survey.sample.sort_by_key(|(row, _)| *row);
        Ok(survey)
    }
}

impl Surveyor<'_> {
    /// The rows from the start of one run to that of the next, in data of this many.
    fn stride(&self, rows: u64) -> u64 {
        self.run_rows * rows.div_ceil(RUNS * self.run_rows).next_power_of_two()
    }

    fn open(&self, file: usize) -> Result<Reader, DataError> {
        let fields = self.files.files[file].uses().fields().count();
        Reader::open(self.files, file, &self.decoders, self.run_rows as usize * fields)
    }

    /// Counts a file that can only be read in order. The stride only doubles as the count rises, so
    /// the runs that are kept include all that will be wanted.
    fn read_through(&self, reader: &mut Reader, survey: &mut Survey) -> Result<(), DataError> {
        loop {
            let (row, stride) = (survey.rows, self.stride(survey.rows + 1));
            let (count, mut raw) = (self.run_rows - row % self.run_rows, RawRows::default());
            let is_kept = row % stride < self.run_rows;
            let done = reader.advance(self.files, count, is_kept.then_some(&mut raw))?;
            survey.rows += done;
            if raw.len() > 0 {
                survey.sample.retain(|(row, _)| row % stride < self.run_rows);
                survey.sample.push((row, raw));
            }
            if done < count {
                return Ok(());
            }
        }
    }

    /// Counts plain text in sections, of which the first starts at row `start`. Gives up at any
    /// error, since a section may have begun in a quoted cell. If so, the one before it ends in one.
    fn sections(&self, file: usize, start: u64) -> Option<Vec<Part>> {
        let log = &self.files.files[file];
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
            let mut reader = self.section(file, ends[0]..ends[1], first_line).ok()?;
            let rows = reader.advance(self.files, u64::MAX, None).ok()?;
            let next = reader.next_line().filter(|&next| next >= log.layout.first_line)?;
            Some((ends[0]..ends[1], rows, next - first_line))
        };
        let counts: Vec<_> = starts.par_windows(2).map(count).collect::<Option<_>>()?;
        let (mut row, mut line) = (start, 1);
        let part = |(bytes, rows, lines)| {
            let part = Part { file, rows: row..row + rows, section: Some((bytes, line)) };
            (row, line) = (row + rows, line + lines);
            part
        };
        Some(counts.into_iter().map(part).collect())
    }

    fn section(
        &self,
        file: usize,
        bytes: Range<u64>,
        first_line: u64,
    ) -> Result<Reader, DataError> {
        let log = &self.files.files[file];
        let lines = Lines::section(&log.input, bytes, first_line)?;
        Ok(Reader::of_lines(file, log.only_rows(lines, &self.files.schema)?))
    }

    /// Reads what `part` has of the sample's runs.
    fn fetch(&self, part: &Part, stride: u64) -> Result<Vec<(u64, RawRows)>, DataError> {
        let Range { start: mut row, end } = part.rows;
        let (mut reader, mut runs) = (None, Vec::new());
        for run in (row - row % stride..end).step_by(stride as usize) {
            let (start, stop) = (run.max(row), end.min(run + self.run_rows));
            if start >= stop {
                continue;
            }
            let reader = match (&mut reader, part.section.clone()) {
                (Some(reader), _) => reader,
                (none, Some((bytes, line))) => none.insert(self.section(part.file, bytes, line)?),
                (none, None) => none.insert(self.open(part.file)?),
            };
            let mut raw = RawRows::default();
            reader.advance(self.files, start - row, None)?;
            reader.advance(self.files, stop - start, Some(&mut raw))?;
            runs.push((start, raw));
            row = stop;
        }
        Ok(runs)
    }
}
