//! A plain or gzipped text file as numbered lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use memchr::{memchr, memchr_iter, memchr3};

use crate::data::error::{Cause, DataError};

/// The longest line that is read.
pub const MAX_LINE_BYTES: usize = 16 << 20;

/// Few system calls, yet a block is still in cache when it is scanned.
const BLOCK_BYTES: usize = 512 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// One line that is not blank.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// Its number in the file, from 1. Blank lines count.
    pub number: u64,
    /// Its bytes, without the line ending.
    pub text: &'a [u8],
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
    delimiter: Option<u8>,
}

/// The extent of the first line of some text.
enum Extent {
    /// The line is `length` bytes, of which `breaks` are quoted newlines; `ending` bytes follow.
    Line { length: usize, ending: usize, breaks: u64 },
    /// The text stops before the line does.
    Unfinished { in_quotes: bool },
}

impl Lines {
    /// Opens a file, which is taken to be gzipped if it starts as gzip does.
    pub fn open(path: &Path) -> Result<Self, DataError> {
        Ok(Self {
            path: path.to_owned(),
            source: open_text(path).map_err(|error| Cause::Io(error).in_file(path))?,
            exhausted: false,
            buffer: vec![0; BLOCK_BYTES],
            start: 0,
            end: 0,
            next_number: 1,
            delimiter: None,
        })
    }

    /// From here on, lines are rows of cells separated by `delimiter`: a quoted cell may span
    /// lines, and a row of empty cells is blank.
    pub fn set_delimiter(&mut self, delimiter: u8) {
        self.delimiter = Some(delimiter);
    }

    /// The next line that is not blank, or `None` at the end of the file.
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>, DataError> {
        loop {
            if self.exhausted && self.start == self.end {
                return Ok(None);
            }
            let pending = &self.buffer[self.start..self.end];
            match self.first_line(pending) {
                Extent::Line { length, ending, breaks } => {
                    let (start, number) = (self.start, self.next_number);
                    let blank = pending[..length].iter().all(|&byte| self.is_filler(byte));
                    self.start += length + ending;
                    self.next_number += 1 + breaks;
                    if !blank {
                        let text = &self.buffer[start..start + length];
                        return Ok(Some(Line { number, text }));
                    }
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
    }

    fn is_filler(&self, byte: u8) -> bool {
        byte.is_ascii_whitespace() || self.delimiter.is_some_and(|d| byte == d || byte == b'"')
    }

    fn first_line(&self, text: &[u8]) -> Extent {
        let (mut at, mut breaks) = (0, 0);
        // Where a quote would be the second of a doubled pair, and so reopen its cell.
        let mut after_closing = None;
        while let Some(skipped) = memchr3(b'\n', b'\r', b'"', &text[at..]) {
            at += skipped;
            match text[at..] {
                [b'"', ..] => {
                    let starts_cell = |delimiter| at == 0 || text[at - 1] == delimiter;
                    if after_closing == Some(at) || self.delimiter.is_some_and(starts_cell) {
                        let Some(length) = memchr(b'"', &text[at + 1..]) else {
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

fn open_text(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    let mut file = BufReader::with_capacity(64 << 10, File::open(path)?);
    let bytes: Box<dyn Read + Send> = match file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        true => Box::new(MultiGzDecoder::new(file)),
        false => Box::new(file),
    };
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}
