//! What the caller may say about how text is written.

use std::fmt;
use std::str::FromStr;

use crate::data::error::Cause;

/// How text files are written. What is left unset is recognised in each file, or is an error.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TextFormat {
    /// The encoding of files without a byte-order mark, such as `latin1`. By default UTF-8.
    pub encoding: Option<String>,
    /// What stands between two cells.
    pub delimiter: Option<Delimiter>,
    /// What a quote at the start of a cell means. By default it is as in CSV, unless the cell would
    /// take in lines that look like rows.
    pub quotes: Option<Quotes>,
    /// Which mark comes before a number's fraction. The other one separates thousands.
    pub decimal: Option<DecimalMark>,
    /// Whether each row starts with a cell that the header has no name for, as R writes them.
    pub row_numbers: bool,
}

/// What stands between two cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Delimiter {
    /// One ASCII character.
    Byte(u8),
    /// `::`, as in MovieLens.
    Colons,
    /// Any run of spaces and tabs.
    Spaces,
}

/// What a quote at the start of a cell means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Quotes {
    /// The cell goes on to the closing quote, over any delimiters and line ends.
    Csv,
    /// Likewise, and a backslash escapes a quote within it, as Spark and MySQL write.
    Backslash,
    /// It is a character like any other.
    None,
}

/// What comes before a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// As in `1,234.5`.
    Point,
    /// As in `1.234,5`.
    Comma,
}

impl Delimiter {
    /// Those that are recognised. One that is rarer inside a cell comes first.
    pub(in crate::data) const KNOWN: [Self; 7] = [
        Self::Byte(1),
        Self::Byte(b'\t'),
        Self::Byte(b';'),
        Self::Byte(b','),
        Self::Colons,
        Self::Byte(b'|'),
        Self::Spaces,
    ];

    /// Whether `byte` is the delimiter or a part of it.
    pub(in crate::data) fn has(self, byte: u8) -> bool {
        match self {
            Self::Byte(own) => byte == own,
            Self::Colons => byte == b':',
            Self::Spaces => byte == b' ' || byte == b'\t',
        }
    }
}

/// Takes the delimiter itself, `tab` or `space`.
impl FromStr for Delimiter {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        match text.as_bytes() {
            b"tab" | br"\t" => Ok(Self::Byte(b'\t')),
            b"space" | b" " => Ok(Self::Spaces),
            b"::" => Ok(Self::Colons),
            &[byte] if !b"\"\r\n".contains(&byte) => Ok(Self::Byte(byte)),
            _ => Err(Cause::BadDelimiter),
        }
    }
}

impl fmt::Display for Delimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Byte(b'\t') => f.write_str("tabs"),
            Self::Byte(b',') => f.write_str("commas"),
            Self::Byte(b';') => f.write_str("semicolons"),
            Self::Byte(byte) => write!(f, "`{}`", byte.escape_ascii()),
            Self::Colons => f.write_str("`::`"),
            Self::Spaces => f.write_str("spaces"),
        }
    }
}
