//! A text file as numbered lines.

mod runs;

use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;

use memchr::{memchr_iter, memchr3};

pub use self::runs::Run;
use super::format::Text;
use super::input::{Input, Section};
use super::options::{Delimiter, Quotes};
use super::split::Splitter;
use crate::data::error::{Cause, DataError};

/// The longest line that is read.
pub const MAX_LINE_BYTES: usize = 16 << 20;

/// Few system calls, yet a block is still in cache when it is scanned.
const BLOCK_BYTES: usize = 512 << 10;
/// Sections are many and short, and a buffer of this size needs no new pages.
const SECTION_BLOCK_BYTES: usize = 96 << 10;

/// One line that is not blank.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// Its number in the file, from 1. Blank lines count.
    pub number: u64,
    /// Its bytes, without the line ending.
    pub text: &'a [u8],
}

/// Makes lines the rows of a table, in which a quoted cell may span lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowRules {
    /// `None` while any of the known ones may be the table's.
    pub delimiter: Option<Delimiter>,
    pub quotes: Option<Quotes>,
    /// The cells in a row, if that is known. It shows which quotes are stray.
    pub width: Option<usize>,
    /// Whether a row of empty cells is a row. If not, it is blank.
    pub keeps_empty: bool,
}

/// Reads a file's lines in order, a block at a time. Lines end in LF, CRLF or CR.
pub struct Lines {
    path: PathBuf,
    source: Box<dyn Read + Send>,
    exhausted: bool,
    /// `buffer[start..end]` has been read and not yet returned.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    next_number: u64,
    rows: Option<RowRules>,
    /// Outside a table, a line that starts with this is blank.
    comment: Option<u8>,
}

/// The extent of the first line of some text.
enum Extent {
    /// The line is `length` bytes, of which `breaks` are quoted newlines; `ending` bytes follow.
    Line { length: usize, ending: usize, breaks: u64 },
    /// The text stops before the line does.
    Unfinished { in_quotes: bool },
}

impl RowRules {
    /// Whether a quote that follows the byte `before`, or starts a line, opens a cell.
    fn opens_cell(self, before: Option<u8>) -> bool {
        let follows = |delimiter: Delimiter| {
            delimiter != Delimiter::Colons && before.is_none_or(|byte| delimiter.has(byte))
        };
        let follows_any =
            || Delimiter::KNOWN.into_iter().any(|it| it != Delimiter::Spaces && follows(it));
        self.quotes != Some(Quotes::None) && self.delimiter.map_or_else(follows_any, follows)
    }

    fn is_blank(self, text: &[u8]) -> bool {
        let is_empty_cell = |byte| byte == b'"' || self.delimiter.is_some_and(|it| it.has(byte));
        text.iter().all(|&byte| match is_empty_cell(byte) {
            true => !self.keeps_empty || self.delimiter == Some(Delimiter::Spaces) && byte != b'"',
            false => byte.is_ascii_whitespace(),
        })
    }

    /// Whether the lines of a row with quoted newlines would be whole rows without its quotes.
    fn has_stray_quotes(self, text: &[u8]) -> bool {
        let Self { delimiter: Some(delimiter), quotes: None, width: Some(width @ 2..), .. } = self
        else {
            return false;
        };
        let mut splitter = Splitter::new(delimiter, Some(Quotes::None));
        let lines = text.split(|&byte| byte == b'\n').filter(|line| !self.is_blank(line));
        let widths = Vec::from_iter(lines.map(|line| splitter.split(line).len()));
        let [first, rest @ ..] = &widths[..] else { return false };
        *first >= width && 2 * rest.iter().filter(|&&found| found == width).count() > rest.len()
    }
}

impl Lines {
    pub fn open(input: &Input, encoding: Option<&str>) -> Result<Self, DataError> {
        Ok(Self::of(input, Text::open(input, encoding)?.bytes, BLOCK_BYTES, 1))
    }

    /// The lines in these `bytes` of plain UTF-8, of which the first has the number `first_line`.
    pub fn section(input: &Input, bytes: Range<u64>, first_line: u64) -> Result<Self, DataError> {
        let source = Box::new(Section::new(&input.open()?, bytes));
        Ok(Self::of(input, source, SECTION_BLOCK_BYTES, first_line))
    }

    fn of(input: &Input, source: Box<dyn Read + Send>, block: usize, next_number: u64) -> Self {
        let (path, buffer) = (input.name.clone(), vec![0; block]);
        Self {
            path,
            source,
            exhausted: false,
            buffer,
            start: 0,
            end: 0,
            next_number,
            rows: None,
            comment: None,
        }
    }

    /// From here on, lines follow these rules.
    pub fn set_rules(&mut self, rows: Option<RowRules>) {
        self.rows = rows;
    }

    pub fn set_comment(&mut self, start: u8) {
        self.comment = Some(start);
    }

    /// The number of the line after those that have been read.
    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    /// Passes over the lines before the one with this number.
    pub fn skip_to(&mut self, number: u64) -> Result<(), DataError> {
        while self.next_number < number && self.advance()?.is_some() {}
        Ok(())
    }

    /// The next line that is not blank, or `None` at the end of the file.
    #[inline]
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>, DataError> {
        while let Some((number, bytes)) = self.advance()? {
            let text = &self.buffer[bytes.clone()];
            let Some(rows) = self.rows else {
                match text.trim_ascii_start() {
                    [] => continue,
                    &[first, ..] if self.comment == Some(first) => continue,
                    _ => return Ok(Some(Line { number, text: &self.buffer[bytes] })),
                }
            };
            if self.next_number > number + 1 && rows.has_stray_quotes(text) {
                return Err(Cause::StrayQuote { last: self.next_number - 1 }.at(&self.path, number));
            } else if !rows.is_blank(text) {
                return Ok(Some(Line { number, text: &self.buffer[bytes] }));
            }
        }
        Ok(None)
    }

    /// Passes one line, and returns its number and its place in the buffer.
    #[inline]
    fn advance(&mut self) -> Result<Option<(u64, Range<usize>)>, DataError> {
        while !self.exhausted || self.start < self.end {
            let pending = &self.buffer[self.start..self.end];
            match self.first_line(pending) {
                Extent::Line { length, ending, breaks } => {
                    let (start, number) = (self.start, self.next_number);
                    self.start += length + ending;
                    self.next_number += 1 + breaks;
                    return Ok(Some((number, start..start + length)));
                }
                Extent::Unfinished { in_quotes } => {
                    if self.exhausted || pending.len() > MAX_LINE_BYTES + 1 {
                        let cause = match in_quotes {
                            true => Cause::UnclosedQuote,
                            false => Cause::LineTooLong { limit: MAX_LINE_BYTES },
                        };
                        return Err(cause.at(&self.path, self.next_number));
                    }
                    self.refill().map_err(|io| Cause::Io(io).at(&self.path, self.next_number))?;
                }
            }
        }
        Ok(None)
    }

    #[inline]
    fn first_line(&self, text: &[u8]) -> Extent {
        let (mut at, mut breaks) = (0, 0);
        // Where a quote would be the second of a doubled pair, and so reopen its cell.
        let mut after_closing = None;
        while let Some(skipped) = memchr3(b'\n', b'\r', b'"', &text[at..]) {
            at += skipped;
            match text[at..] {
                [b'"', ..] => {
                    let opens_cell = |rows: RowRules| rows.opens_cell(text[..at].last().copied());
                    if after_closing == Some(at) || self.rows.is_some_and(opens_cell) {
                        let Some(length) = self.closing_quote(&text[at + 1..]) else {
                            return Extent::Unfinished { in_quotes: true };
                        };
                        breaks += memchr_iter(b'\n', &text[at + 1..][..length]).count() as u64;
                        at += length + 1;
                        after_closing = Some(at + 1);
                    }
                    at += 1;
                }
                [b'\r'] if !self.exhausted => break,
                [b'\r', b'\n', ..] => return Extent::Line { length: at, ending: 2, breaks },
                _ => return Extent::Line { length: at, ending: 1, breaks },
            }
        }
        match self.exhausted {
            true => Extent::Line { length: text.len(), ending: 0, breaks },
            false => Extent::Unfinished { in_quotes: false },
        }
    }

    /// Where the quoted cell ends that `text` is the inside of.
    fn closing_quote(&self, text: &[u8]) -> Option<usize> {
        let has_escapes = self.rows.is_some_and(|rows| rows.quotes == Some(Quotes::Backslash));
        let escapes = |at: usize| text[..at].iter().rev().take_while(|&&it| it == b'\\').count();
        memchr_iter(b'"', text).find(|&at| !has_escapes || escapes(at) % 2 == 0)
    }

    /// Reads on until the pending text has doubled, so that rescanning a long line is linear.
    fn refill(&mut self) -> io::Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.end -= self.start;
        self.start = 0;
        let wanted = (2 * self.end + 1).min(MAX_LINE_BYTES + 2);
        if self.buffer.len() < wanted {
            self.buffer.resize(wanted, 0);
        }
        while self.end < wanted && !self.exhausted {
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => self.exhausted = true,
                Ok(count) => self.end += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
