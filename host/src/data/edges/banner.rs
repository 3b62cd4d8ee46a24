//! The first lines of Matrix Market and KONECT files, which say what kind of graph follows.

use super::head::{Fault, Head, integers};
use super::options::Options;
use crate::data::error::{Cause, DataError};
use crate::data::source::header::HeadLine;
use crate::data::source::input::Input;

/// The default is that of a file without a banner.
#[derive(Clone, Copy, Default)]
pub struct Banner {
    pub format: Option<Format>,
    pub is_symmetric: bool,
    pub is_bipartite: bool,
    pub sizes: Option<Sizes>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    MatrixMarket,
    Konect,
}

/// What a file claims to have.
#[derive(Clone, Copy)]
pub struct Sizes {
    line: u64,
    edges: u64,
    /// The highest id in each column. Ids count from 1.
    pub nodes: [u64; 2],
}

impl Banner {
    pub fn of(head: &Head, options: &Options) -> Result<Self, Fault> {
        for (at, (line, text)) in head.comments.iter().enumerate() {
            let words = words(text);
            let banner = match &Vec::from_iter(words.iter().map(String::as_str))[..] {
                ["matrixmarket", words @ ..]
                    if text.starts_with(b"%%") || words.first() == Some(&"matrix") =>
                {
                    Self::of_matrix(*line, &words[..words.len().min(4)], head, options)?
                }
                [kind @ ("sym" | "asym" | "bip"), rest @ ..] if rest.len() <= 1 => {
                    Self::of_konect(kind, head.comments.get(at + 1))
                }
                _ => continue,
            };
            if banner.is_symmetric && options.is_bipartite {
                return Err((*line, Cause::SymmetricBipartite));
            }
            return Ok(banner);
        }
        Ok(Self::default())
    }

    pub fn is_matrix(&self) -> bool {
        self.format == Some(Format::MatrixMarket)
    }

    /// The banner, with its sizes in the order of the columns `ends`.
    pub fn for_ends(mut self, ends: [usize; 2]) -> Self {
        self.sizes.iter_mut().filter(|_| ends == [1, 0]).for_each(|sizes| sizes.nodes.reverse());
        self
    }

    /// What the format calls its columns.
    pub fn names(&self) -> Option<Vec<String>> {
        let names: &[_] = match self.format? {
            Format::MatrixMarket => &["row", "column", "weight"],
            Format::Konect => &["source", "target", "weight", "time"],
        };
        Some(names.iter().map(|&name| name.to_owned()).collect())
    }

    /// A matrix must have the entries that it claims. KONECT counts its edges in several ways.
    pub fn check_edges(&self, input: &Input, found: u64) -> Result<(), DataError> {
        match self.sizes.filter(|sizes| self.is_matrix() && sizes.edges != found) {
            Some(Sizes { edges, nodes: [rows, columns], line }) => {
                let counts = format!("{rows} {columns} {edges}");
                Err(Cause::EdgeCount { counts, found }.at(&input.name, line))
            }
            None => Ok(()),
        }
    }

    fn of_matrix(line: u64, words: &[&str], head: &Head, options: &Options) -> Result<Self, Fault> {
        let is_symmetric = match words {
            [_, "array", ..] => {
                return Err((line, Cause::OtherFormat { format: "a Matrix Market array" }));
            }
            [.., "skew-symmetric"] if options.weights.is_some() => {
                return Err((line, Cause::SkewWeights));
            }
            ["matrix", "coordinate", .., "general"] => false,
            ["matrix", "coordinate", .., "symmetric" | "skew-symmetric" | "hermitian"] => true,
            _ => return Err((line, Cause::MatrixMarket)),
        };
        let row = head.rows.first().ok_or((line, Cause::MatrixMarket))?;
        match integers(&row.cells).as_deref() {
            Some(&[rows, columns, edges]) if rows == columns || !is_symmetric => Ok(Self {
                format: Some(Format::MatrixMarket),
                is_symmetric,
                is_bipartite: rows != columns,
                sizes: Some(Sizes { line: row.number, edges, nodes: [rows, columns] }),
            }),
            _ => Err((row.number, Cause::MatrixMarket)),
        }
    }

    fn of_konect(kind: &str, next: Option<&HeadLine>) -> Self {
        let sizes = next.and_then(|(line, text)| match integers(&words(text))?[..] {
            [edges, rows, columns] => Some(Sizes { line: *line, edges, nodes: [rows, columns] }),
            _ => None,
        });
        let (is_symmetric, is_bipartite) = (kind == "sym", kind == "bip");
        Self { format: Some(Format::Konect), is_symmetric, is_bipartite, sizes }
    }
}

/// The words of a comment that starts with `%`, in lower case, even if a spreadsheet has saved it.
fn words(comment: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(comment).to_lowercase();
    let text = text.trim_start_matches([' ', '\t', '"']).strip_prefix('%').unwrap_or_default();
    let words = text.split(|c: char| c.is_whitespace() || "%\",;".contains(c));
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}
