//! Counts the rows of a data set and keeps a sample of them, without parsing the rest.
//!
//! The sample is runs of consecutive rows at even distances. It depends only on the rows' numbers,
//! so it is the same however the rows are saved or divided among files.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::file::Files;
use super::raw::RawRows;
use super::reader::Reader;
use super::sections::TextSection;
use crate::data::error::DataError;
use crate::data::source::blocks::Decoders;

/// A sample has between half of this many runs and all, or else every row.
const RUNS: u64 = 128;
const MAX_RUN_ROWS: u64 = 256;
const MAX_SAMPLE_KEYS: f64 = (1 << 22) as f64;
/// The most threads that sample one typed file, each at least a million of its rows.
const TYPED_PARTS: u64 = 4;

pub struct Survey {
    pub rows: u64,
    /// Some rows, after the number of the first, in order.
    pub sample: Vec<(u64, RawRows)>,
    /// Those of each file. Only plain text has any.
    pub sections: Arc<Vec<Vec<TextSection>>>,
}

/// A part of a file that can be read by itself, and whose rows are known.
struct Part {
    file: usize,
    rows: Range<u64>,
    start: Start,
}

enum Start {
    Section(TextSection),
    /// So many rows into a typed file.
    After(u64),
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
        let mut survey = Self { rows: 0, sample: Vec::new(), sections: Arc::default() };
        let (mut parts, mut all_sections) = (Vec::new(), Vec::new());
        for file in 0..files.files.len() {
            let mut add = |rows, start| {
                parts.push(Part { file, rows: survey.rows..survey.rows + rows, start });
                survey.rows += rows;
            };
            let sections = TextSection::all_of(files, file).unwrap_or_default();
            sections.iter().for_each(|section| add(section.rows, Start::Section(section.clone())));
            if sections.is_empty() {
                let mut reader = surveyor.open(file)?;
                match reader.stated_rows() {
                    Some(rows) => {
                        let ends =
                            (0..rows).step_by(rows.div_ceil(TYPED_PARTS).max(1 << 20) as usize);
                        let ends = Vec::from_iter(ends.chain([rows]));
                        ends.windows(2)
                            .for_each(|ends| add(ends[1] - ends[0], Start::After(ends[0])));
                    }
                    None => surveyor.read_through(&mut reader, &mut survey)?,
                }
            }
            all_sections.push(sections);
        }
        survey.sections = Arc::new(all_sections);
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
        let fields = self.files.files[file].uses(&self.files.schema).fields().count();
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

    /// Reads what `part` has of the sample's runs.
    fn fetch(&self, part: &Part, stride: u64) -> Result<Vec<(u64, RawRows)>, DataError> {
        let Range { start: mut row, end } = part.rows;
        let (mut reader, mut runs) = (None, Vec::new());
        for run in (row - row % stride..end).step_by(stride as usize) {
            let (start, stop) = (run.max(row), end.min(run + self.run_rows));
            if start >= stop {
                continue;
            }
            let reader = match (&mut reader, &part.start) {
                (Some(reader), _) => reader,
                (none, Start::Section(section)) => {
                    none.insert(Reader::of_lines(part.file, section.open(self.files, part.file)?))
                }
                (none, &Start::After(rows)) => {
                    let reader = none.insert(self.open(part.file)?);
                    reader.advance(self.files, rows, None).map(|_| reader)?
                }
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
