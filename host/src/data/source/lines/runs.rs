//! Cuts text into runs of whole lines, which other threads can parse.

use std::io;

use memchr::{memchr, memchr_iter, memrchr2};

use super::{Lines, RowRules};
use crate::data::error::DataError;
use crate::data::source::input::Input;

/// With the places of its cells, a run fits the second cache.
const RUN_BYTES: usize = 48 << 10;

/// Adjacent lines, with their endings.
pub struct Run {
    /// The number of the first.
    pub first_line: u64,
    text: Vec<u8>,
    is_plain: bool,
    rules: Option<RowRules>,
}

impl Lines {
    /// The next lines, blank ones too. A quoted cell never spans two runs.
    pub fn next_run(&mut self) -> Result<Option<Run>, DataError> {
        let (first_line, rules) = (self.next_number, self.rows);
        let pending = &self.buffer[self.start..self.end.min(self.start + RUN_BYTES)];
        // A last CR may be half of an ending.
        let pending = pending.strip_suffix(b"\r").unwrap_or(pending);
        let whole = &pending[..memrchr2(b'\n', b'\r', pending).map_or(0, |last| last + 1)];
        if !whole.is_empty() && is_plain(whole) {
            let text = whole.to_vec();
            self.start += text.len();
            self.next_number += memchr_iter(b'\n', &text).count() as u64;
            return Ok(Some(Run { first_line, text, is_plain: true, rules }));
        }
        let (mut text, wanted) = (Vec::new(), whole.len().max(1));
        while text.len() < wanted {
            let Some((_, line)) = self.advance()? else { break };
            text.extend_from_slice(&self.buffer[line.start..self.start]);
        }
        Ok((!text.is_empty()).then_some(Run { first_line, text, is_plain: false, rules }))
    }
}

impl Run {
    /// Its text, if that has no quote, and every line ends in LF or CRLF.
    pub fn plain(&self) -> Option<&[u8]> {
        self.is_plain.then_some(&self.text)
    }

    pub fn into_lines(self, input: &Input) -> Lines {
        let empty = Lines::of(input, Box::new(io::empty()), 0, self.first_line);
        let (end, buffer) = (self.text.len(), self.text);
        Lines { exhausted: true, buffer, end, rows: self.rules, ..empty }
    }
}

fn is_plain(text: &[u8]) -> bool {
    let has_lone_return = || {
        let pairs = text.iter().zip(&text[1..]);
        pairs.fold(false, |found, (&byte, &next)| found | (byte == b'\r') & (next != b'\n'))
    };
    text.ends_with(b"\n")
        && memchr(b'"', text).is_none()
        && (memchr(b'\r', text).is_none() || !has_lone_return())
}
