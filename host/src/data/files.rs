//! The files of a data set, once their layouts are known.

use std::path::PathBuf;

use super::error::DataError;
use super::multislot::FieldsByName;
use super::schema::{Role, Schema};
use super::text::lines::Lines;
use super::text::split::Syntax;

/// What the reading threads share.
pub(super) struct Sources {
    pub schema: Schema,
    pub files: Vec<Source>,
}

/// A file, and how its fields map to slots.
pub(super) struct Source {
    pub path: PathBuf,
    pub syntax: Syntax,
    pub roles: Vec<Role>,
    pub fields_by_name: FieldsByName,
    /// How many lines that are not blank come before the rows.
    pub preamble: usize,
}

impl Source {
    /// The file's rows, without its title and header.
    pub fn open(&self) -> Result<Lines, DataError> {
        let mut lines = Lines::open(&self.path)?;
        for _ in 0..self.preamble {
            lines.next_line()?;
        }
        if let Syntax::Delimited(delimiter) = self.syntax {
            lines.set_delimiter(delimiter);
        }
        Ok(lines)
    }
}
