//! Reads edge lists.

use std::path::Path;

use super::delimited::Splitter;
use super::error::{excerpt, listing};
use super::{Cause, DataError, Lines};
use crate::graph::EdgeList;

const DELIMITERS: [u8; 4] = *b"\t,;|";
/// How many lines that are no comments may stand above the first edge.
const PREAMBLE_LINES: usize = 20;
const SOURCE_NAMES: [&str; 3] = ["source", "src", "from"];
const TARGET_NAMES: [&str; 4] = ["target", "dst", "to", "destination"];

/// What a line `a b` of an edge list means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// `b` is a neighbour of `a`, as in Paddle.
    #[default]
    Forward,
    /// `a` is a neighbour of `b`, as in DGL.
    Reverse,
    /// Each is a neighbour of the other. A self-loop is kept once.
    Undirected,
}

/// How to read an edge list.
#[derive(Clone, Debug, Default)]
pub struct EdgeFormat {
    /// What a line means.
    pub direction: Direction,
    /// The column of weights, by its name in the header or its number from 1. Without it, further
    /// columns are ignored.
    pub weights: Option<String>,
}

/// Reads edge lists, plain or gzipped, one after another. `docs/graphs.md` describes the files.
///
/// ```
/// use warpstore::data::{EdgeFormat, read_edges};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("edges.csv");
/// std::fs::write(&path, "# who follows whom\nuser,follows,since\n1,2,2019\n1,3,2021\n")?;
/// let edges = read_edges(&[path], &EdgeFormat::default())?;
/// assert_eq!((edges.nodes, edges.neighbors), (vec![1, 1], vec![2, 3]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn read_edges(paths: &[impl AsRef<Path>], format: &EdgeFormat) -> Result<EdgeList, DataError> {
    let _span = tracing::info_span!("read_edges", files = paths.len()).entered();
    let first = paths.first().ok_or(Cause::NoFiles)?;
    let mut edges =
        EdgeList { weights: format.weights.as_ref().map(|_| Vec::new()), ..EdgeList::default() };
    paths.iter().try_for_each(|path| read_file(path.as_ref(), format, &mut edges))?;
    if edges.nodes.is_empty() { Err(Cause::NoEdges.in_file(first.as_ref())) } else { Ok(edges) }
}

fn read_file(path: &Path, format: &EdgeFormat, edges: &mut EdgeList) -> Result<(), DataError> {
    let (mut lines, mut cells) = (Lines::open(path)?, Cells::new());
    let (mut preamble, mut layout) = (Preamble::default(), None::<Layout>);
    while let Some(line) = lines.next_line()? {
        let (number, text) = (line.number, line.text);
        if layout.is_none() && text.contains(&0) {
            return Err(Cause::NotText.in_file(path));
        } else if text.starts_with(b"%%MatrixMarket") {
            return Err(Cause::MatrixMarket.in_file(path));
        } else if is_comment(text.trim_ascii_start()) {
            continue;
        }
        let delimiter = cells.split(text);
        if cells.iter().all(<[u8]>::is_empty) {
            continue;
        }
        let is_first = layout.is_none();
        if is_first {
            layout = preamble
                .take(number, &cells, format)
                .map_err(|(line, cause)| cause.at(path, line))?;
        }
        let Some(layout) = &layout else { continue };
        layout.parse(&cells, format.direction, edges).map_err(|cause| cause.at(path, number))?;
        if let Some(delimiter) = delimiter.filter(|_| is_first) {
            lines.set_delimiter(delimiter);
        }
    }
    match preamble.lines.get(1) {
        // Several rows of words and no edge: these are names where ids should be.
        Some((line, cells)) if layout.is_none() && preamble.named().is_none() => {
            Err(bad_id(cells).at(path, *line))
        }
        _ => Ok(()),
    }
}

/// The cells of one line. Each line shows its own delimiter, so hand-edited files may mix them.
struct Cells {
    splitters: [Splitter; 4],
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Cells {
    fn new() -> Self {
        Self { splitters: DELIMITERS.map(Splitter::new), text: Vec::new(), ends: Vec::new() }
    }

    /// Splits at the line's first delimiter, which it returns, or else at runs of white space.
    fn split(&mut self, line: &[u8]) -> Option<u8> {
        fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
            text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
        }
        let kind = |byte| DELIMITERS.iter().position(|&delimiter| delimiter == byte);
        let first = line.iter().enumerate().find_map(|(at, &byte)| Some((at, kind(byte)?)));
        // A delimiter after two ids is inside a further column.
        let first = first.filter(|&(at, _)| words(&line[..at]).take(2).filter_map(id).count() < 2);
        self.text.clear();
        self.ends.clear();
        let mut keep = |cell: &[u8]| {
            self.text.extend_from_slice(cell);
            self.ends.push(self.text.len());
        };
        match first {
            Some((_, kind)) => self.splitters[kind].split(line).for_each(keep),
            None => words(line).for_each(|word| keep(unquoted(word))),
        }
        first.map(|(_, kind)| DELIMITERS[kind])
    }

    fn get(&self, index: usize) -> Option<&[u8]> {
        let start = index.checked_sub(1).map_or(Some(&0), |before| self.ends.get(before))?;
        Some(&self.text[*start..*self.ends.get(index)?])
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..).map_while(|index| self.get(index))
    }
}

/// The titles and the header above the first edge: each line's number and cells.
#[derive(Default)]
struct Preamble {
    lines: Vec<(u64, Vec<String>)>,
}

impl Preamble {
    /// The layout if this line is the first edge. Otherwise the line joins the preamble.
    fn take(
        &mut self,
        number: u64,
        cells: &Cells,
        format: &EdgeFormat,
    ) -> Result<Option<Layout>, (u64, Cause)> {
        if self.named().is_none()
            && !cells.iter().find(|cell| !cell.is_empty()).is_some_and(is_numeric)
        {
            let cells = cells.iter().map(|cell| String::from_utf8_lossy(cell).into_owned());
            self.lines.push((number, cells.collect()));
            let too_long = self.lines.get(1).filter(|_| self.lines.len() > PREAMBLE_LINES);
            return too_long.map_or(Ok(None), |(line, cells)| Err((*line, bad_id(cells))));
        }
        let (line, header) =
            self.lines.last().map_or((number, &[][..]), |(line, cells)| (*line, cells));
        // A word and a number are a damaged edge, unless a header follows to make them a title.
        if self.named().is_none()
            && matches!(header, [a, b, ..] if !a.is_empty() && is_numeric(b.as_bytes()))
        {
            return Err((line, bad_id(header)));
        }
        // Data frames write their row numbers first, under no name.
        let skipped =
            usize::from(matches!(header, [a, _, _, ..] if a.is_empty() || a == "Unnamed: 0"));
        let ends = self.named().unwrap_or([skipped, skipped + 1]);
        let weights = format.weights.as_ref().map(|name| {
            let by_number = name.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            match by_number.or_else(|| column(header, &[name])) {
                Some(index) if ends.contains(&index) => {
                    Err(Cause::WeightsAreIds { name: name.clone() })
                }
                Some(index) => Ok(index),
                None if header.is_empty() => Err(Cause::NoHeader { name: name.clone() }),
                None => Err(Cause::NoSuchColumn { name: name.clone(), found: listing(header) }),
            }
        });
        Ok(Some(Layout { ends, weights: weights.transpose().map_err(|cause| (line, cause))? }))
    }

    /// The columns of the two ids, if the last line names them.
    fn named(&self) -> Option<[usize; 2]> {
        let (_, header) = self.lines.last()?;
        // A title such as "Links from users to pages" is words between spaces too.
        let ends = [column(header, &SOURCE_NAMES)?, column(header, &TARGET_NAMES)?];
        (ends[0].abs_diff(ends[1]) == 1 || !header[ends[0]].eq_ignore_ascii_case("from"))
            .then_some(ends)
    }
}

/// The columns that are read.
struct Layout {
    ends: [usize; 2],
    weights: Option<usize>,
}

impl Layout {
    fn parse(
        &self,
        cells: &Cells,
        direction: Direction,
        edges: &mut EdgeList,
    ) -> Result<(), Cause> {
        let cell = |index: usize| {
            cells
                .get(index)
                .ok_or(Cause::MissingColumn { column: index + 1, found: cells.ends.len() })
        };
        let (a, b) = (node_id(cell(self.ends[0])?)?, node_id(cell(self.ends[1])?)?);
        let pairs: &[_] = match direction {
            Direction::Reverse => &[(b, a)],
            Direction::Undirected if a != b => &[(a, b), (b, a)],
            Direction::Forward | Direction::Undirected => &[(a, b)],
        };
        if let Some((index, weights)) = self.weights.zip(edges.weights.as_mut()) {
            let text = cell(index)?;
            let weight = parse::<f32>(text).filter(|weight| *weight >= 0.0 && weight.is_finite());
            let weight = weight.ok_or_else(|| Cause::BadWeight { value: excerpt(text) })?;
            weights.extend(pairs.iter().map(|_| weight));
        }
        edges.nodes.extend(pairs.iter().map(|pair| pair.0));
        edges.neighbors.extend(pairs.iter().map(|pair| pair.1));
        Ok(())
    }
}

pub(super) fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

pub(super) fn node_id(text: &[u8]) -> Result<u64, Cause> {
    id(text).ok_or_else(|| Cause::BadNodeId { value: excerpt(text) })
}

fn id(text: &[u8]) -> Option<u64> {
    parse(text)
}

fn bad_id(cells: &[String]) -> Cause {
    let value = cells.iter().find(|cell| id(cell.as_bytes()).is_none());
    Cause::BadNodeId { value: excerpt(value.map_or(&[], |cell| cell.as_bytes())) }
}

/// A spreadsheet's error values also begin with `#`, but stand for a damaged id.
fn is_comment(line: &[u8]) -> bool {
    const ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];
    let line = line.strip_prefix(b"\"").unwrap_or(line);
    matches!(line, [b'#' | b'%', ..])
        && !ERRORS.iter().any(|error| line.starts_with(error.as_bytes()))
}

/// Whether a cell is meant as a number, valid or not.
fn is_numeric(cell: &[u8]) -> bool {
    matches!(cell, [b'0'..=b'9', ..] | [b'-' | b'+', b'0'..=b'9', ..])
}

fn unquoted(word: &[u8]) -> &[u8] {
    if let [b'"', inner @ .., b'"'] = word { inner } else { word }
}

fn column(header: &[String], names: &[impl AsRef<str>]) -> Option<usize> {
    header.iter().position(|cell| names.iter().any(|name| cell.eq_ignore_ascii_case(name.as_ref())))
}
