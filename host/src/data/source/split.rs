//! Divides a line into words or cells.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use memchr::{memchr, memmem};

use super::options::{Delimiter, Quotes};

/// The parts of `text` between runs of white space.
pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// Divides rows into cells, reusing its buffers.
pub struct Splitter {
    delimiter: Delimiter,
    has_quotes: bool,
    /// Built for the first row with a quote: most logs have none.
    csv: Option<Box<Reader>>,
    /// The cells, joined, where they are not slices of the row.
    joined: Vec<u8>,
    ends: Vec<usize>,
}

impl Splitter {
    pub fn new(delimiter: Delimiter, quotes: Option<Quotes>) -> Self {
        let has_quotes = quotes != Some(Quotes::None);
        Self { delimiter, has_quotes, csv: None, joined: Vec::new(), ends: Vec::new() }
    }

    /// The cells of `row`, unquoted and without surrounding white space.
    #[inline]
    pub fn split<'a>(&'a mut self, row: &'a [u8]) -> impl ExactSizeIterator<Item = &'a [u8]> {
        if self.ends.len() < row.len() + 2 {
            self.ends.resize(row.len() + 2, 0);
        }
        let (count, gap) = match (self.delimiter, self.has_quotes && memchr(b'"', row).is_some()) {
            (Delimiter::Byte(byte), false) => (self.find_bytes(row, byte), 1),
            (Delimiter::Byte(byte), true) => (self.unquote(row, byte), 0),
            (Delimiter::Colons, _) => (self.find_colons(row), 2),
            (Delimiter::Spaces, quoted) => (self.join_words(row, quoted), 0),
        };
        let (text, mut start) = (if gap == 0 { &self.joined[..] } else { row }, 0);
        self.ends[..count].iter().map(move |&end| {
            let cell = &text[start..end];
            start = end + gap;
            cell.trim_ascii()
        })
    }

    /// Cells are a few bytes of unpredictable length, so a loop without branches beats a search
    /// for each delimiter.
    fn find_bytes(&mut self, row: &[u8], delimiter: u8) -> usize {
        let (ends, mut count) = (&mut self.ends[..], 0);
        for (at, &byte) in row.iter().enumerate() {
            ends[count] = at;
            count += usize::from(byte == delimiter);
        }
        ends[count] = row.len();
        count + 1
    }

    fn find_colons(&mut self, row: &[u8]) -> usize {
        let found = memmem::find_iter(row, "::").chain([row.len()]);
        found.fold(0, |count, end| {
            self.ends[count] = end;
            count + 1
        })
    }

    /// A quoted cell may have spaces, but no quotes of its own.
    fn join_words(&mut self, row: &[u8], has_quotes: bool) -> usize {
        self.joined.clear();
        let (mut rest, mut count) = (row.trim_ascii(), 0);
        while let Some(word) = words(rest).next() {
            let quoted = rest.strip_prefix(b"\"").filter(|_| has_quotes);
            let (cell, length) = match quoted.and_then(|inner| memchr(b'"', inner)) {
                Some(length) => (&rest[1..=length], length + 2),
                None => (word, word.len()),
            };
            self.joined.extend_from_slice(cell);
            self.ends[count] = self.joined.len();
            (rest, count) = (rest[length..].trim_ascii_start(), count + 1);
        }
        count
    }

    fn unquote(&mut self, row: &[u8], delimiter: u8) -> usize {
        let build = || Box::new(ReaderBuilder::new().delimiter(delimiter).build());
        let csv = self.csv.get_or_insert_with(build);
        csv.reset();
        self.joined.resize(row.len() + 1, 0);
        let (result, _, written, count) = csv.read_record(row, &mut self.joined, &mut self.ends);
        if result != ReadRecordResult::InputEmpty {
            return count;
        }
        // Empty input tells the reader that the last cell is complete.
        count + csv.read_record(&[], &mut self.joined[written..], &mut self.ends[count..]).3
    }
}
