//! Tells comments from rows whose first cell starts with `#` or `%`, such as `#rust` or `#ff0000`.

use super::options::Options;

/// What the first cell of a row is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FirstCell {
    /// An id that is a number, and so has no mark.
    Number,
    /// Anything, before ids that are numbers.
    Other,
    /// Anything, where ids are text.
    Text,
}

impl FirstCell {
    /// That of rows with ids in the columns `ends`.
    pub fn of(ends: [usize; 2], options: &Options) -> Self {
        match (options.has_text_ids, ends.contains(&0)) {
            (true, _) => Self::Text,
            (_, true) => Self::Number,
            _ => Self::Other,
        }
    }

    /// Whether the line is a comment, whatever its number of cells.
    pub fn is_comment(self, line: &[u8]) -> bool {
        has_comment_mark(line) && !self.may_start(unquoted_start(line))
    }

    fn may_start(self, line: &[u8]) -> bool {
        let text = &line[line.iter().take_while(|byte| b"#%".contains(byte)).count()..];
        let words: [&[u8]; 4] = [b"matrixmarket", b"sym ", b"asym ", b"bip "];
        let is_banner = words.iter().any(|word| {
            text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        });
        let mut first_word = text.iter().take_while(|byte| !byte.is_ascii_whitespace());
        let is_tag =
            !is_banner && first_word.any(|it| it.is_ascii_alphanumeric() || !it.is_ascii());
        let later = line.split(|byte| b"\x01\t ,;|:\"".contains(byte)).skip(1);
        let mut numbers = later.filter(|cell| cell.first().is_some_and(u8::is_ascii_digit));
        match self {
            Self::Number => false,
            Self::Other => is_tag && numbers.nth(1).is_some(),
            Self::Text => is_tag,
        }
    }
}

/// A spreadsheet's error values also begin with `#`, but stand for a damaged id.
pub fn has_comment_mark(line: &[u8]) -> bool {
    const ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];
    let line = unquoted_start(line);
    matches!(line, [b'#' | b'%', ..]) && !ERRORS.iter().any(|it| line.starts_with(it.as_bytes()))
}

fn unquoted_start(line: &[u8]) -> &[u8] {
    let line = line.trim_ascii_start();
    line.strip_prefix(b"\"").unwrap_or(line)
}
