//! Divides a line into words or cells.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use memchr::memchr;

/// What may stand between two cells.
pub const DELIMITERS: [u8; 4] = *b",\t;|";

/// How a line is divided into fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// Cells between delimiters.
    Delimited(u8),
    /// For each slot, a count and that many values.
    Counted,
    /// `slot:value` pairs.
    Pairs,
}

/// The parts of `text` between runs of white space.
pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// Divides rows into cells, reusing its buffers.
pub struct Splitter {
    delimiter: u8,
    /// Built for the first row with a quote: most logs have none.
    csv: Option<Box<Reader>>,
    unquoted: Vec<u8>,
    ends: Vec<usize>,
}

impl Splitter {
    pub fn new(delimiter: u8) -> Self {
        Self { delimiter, csv: None, unquoted: Vec::new(), ends: Vec::new() }
    }

    pub fn delimiter(&self) -> u8 {
        self.delimiter
    }

    /// The cells of `row`, unquoted and without surrounding white space.
    pub fn split<'a>(&'a mut self, row: &'a [u8]) -> impl ExactSizeIterator<Item = &'a [u8]> {
        if self.ends.len() < row.len() + 2 {
            self.ends.resize(row.len() + 2, 0);
        }
        let (text, count, gap) = if memchr(b'"', row).is_some() {
            let count = self.unquote(row);
            (&self.unquoted[..], count, 0)
        } else {
            (row, self.find_delimiters(row), 1)
        };
        let mut start = 0;
        self.ends[..count].iter().map(move |&end| {
            let cell = &text[start..end];
            start = end + gap;
            cell.trim_ascii()
        })
    }

    /// Cells are a few bytes of unpredictable length, so a loop without branches beats a search
    /// for each delimiter.
    fn find_delimiters(&mut self, row: &[u8]) -> usize {
        let (ends, mut count) = (&mut self.ends[..], 0);
        for (at, &byte) in row.iter().enumerate() {
            ends[count] = at;
            count += usize::from(byte == self.delimiter);
        }
        ends[count] = row.len();
        count + 1
    }

    fn unquote(&mut self, row: &[u8]) -> usize {
        let build = || Box::new(ReaderBuilder::new().delimiter(self.delimiter).build());
        let csv = self.csv.get_or_insert_with(build);
        csv.reset();
        self.unquoted.resize(row.len() + 1, 0);
        let (result, _, written, count) = csv.read_record(row, &mut self.unquoted, &mut self.ends);
        if result != ReadRecordResult::InputEmpty {
            return count;
        }
        // Empty input tells the reader that the last cell is complete.
        count + csv.read_record(&[], &mut self.unquoted[written..], &mut self.ends[count..]).3
    }
}
