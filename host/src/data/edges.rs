//! Reads edge lists.

use std::iter;
use std::path::Path;

use super::cell::{node_id, parse};
use super::error::{Cause, DataError, excerpt, listing};
use super::text::header::{MAX_TITLE_LINES, Row, Start, find_start};
use super::text::lines::Lines;
use super::text::split::{DELIMITERS, Splitter, words};
use crate::graph::EdgeList;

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
    let (lines, cells) = (Lines::open(path)?, Cells::new());
    let mut reader = Reader { path, lines, cells, is_above_edges: true };
    let rows = iter::from_fn(|| reader.next_row().transpose());
    let Start { above, found } = find_start(rows, |above, row| {
        let first = row.cells.iter().find(|cell| !cell.is_empty());
        (named_ends(above).is_some() || first.is_some_and(|cell| is_numeric(cell))).then_some(())
    })?;
    let Some((first, ())) = found else {
        return match above.get(1) {
            // Several rows of words and no edge: these are names where ids should be.
            Some(row) if above.len() > MAX_TITLE_LINES || named_ends(&above).is_none() => {
                Err(bad_id(&row.cells).at(path, row.number))
            }
            _ => Ok(()),
        };
    };
    let header_line = above.last().unwrap_or(&first).number;
    let layout = Layout::below(&above, format).map_err(|cause| cause.at(path, header_line))?;
    reader.is_above_edges = false;
    if let Some(delimiter) = first.delimiter {
        reader.lines.set_delimiter(delimiter);
    }
    let mut line = Some(first.number);
    while let Some(number) = line {
        let parsed = layout.parse(&reader.cells, format.direction, edges);
        parsed.map_err(|cause| cause.at(path, number))?;
        line = reader.advance()?;
    }
    Ok(())
}

/// Goes through the lines of a file that are neither comments nor empty.
struct Reader<'a> {
    path: &'a Path,
    lines: Lines,
    /// Those of the current line.
    cells: Cells,
    is_above_edges: bool,
}

impl Reader<'_> {
    /// Moves to the next line, and returns its number.
    fn advance(&mut self) -> Result<Option<u64>, DataError> {
        while let Some(line) = self.lines.next_line()? {
            if self.is_above_edges && line.text.contains(&0) {
                return Err(Cause::NotText.in_file(self.path));
            } else if line.text.starts_with(b"%%MatrixMarket") {
                return Err(Cause::MatrixMarket.in_file(self.path));
            } else if is_comment(line.text.trim_ascii_start()) {
                continue;
            }
            self.cells.split(line.text);
            if !self.cells.iter().all(<[u8]>::is_empty) {
                return Ok(Some(line.number));
            }
        }
        Ok(None)
    }

    fn next_row(&mut self) -> Result<Option<Row>, DataError> {
        Ok(self.advance()?.map(|number| Row::new(number, self.cells.delimiter, self.cells.iter())))
    }
}

/// The cells of one line. Each line shows its own delimiter, so hand-edited files may mix them.
struct Cells {
    splitters: [Splitter; DELIMITERS.len()],
    delimiter: Option<u8>,
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Cells {
    fn new() -> Self {
        let splitters = DELIMITERS.map(Splitter::new);
        Self { splitters, delimiter: None, text: Vec::new(), ends: Vec::new() }
    }

    /// Splits at the line's first delimiter, or else at runs of white space.
    fn split(&mut self, line: &[u8]) {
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
        self.delimiter = first.map(|(_, kind)| DELIMITERS[kind]);
    }

    fn get(&self, index: usize) -> Option<&[u8]> {
        let start = index.checked_sub(1).map_or(Some(&0), |before| self.ends.get(before))?;
        Some(&self.text[*start..*self.ends.get(index)?])
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..).map_while(|index| self.get(index))
    }
}

/// The columns of the two ids, if the last of the rows `above` the edges names them.
fn named_ends(above: &[Row]) -> Option<[usize; 2]> {
    let header = &above.last()?.cells;
    // A title such as "Links from users to pages" is words between spaces too.
    let ends = [column(header, &SOURCE_NAMES)?, column(header, &TARGET_NAMES)?];
    (ends[0].abs_diff(ends[1]) == 1 || !header[ends[0]].eq_ignore_ascii_case("from"))
        .then_some(ends)
}

/// The columns that are read.
struct Layout {
    ends: [usize; 2],
    weights: Option<usize>,
}

impl Layout {
    /// The layout of the edges that follow these titles and this header.
    fn below(above: &[Row], format: &EdgeFormat) -> Result<Self, Cause> {
        let (header, named) = (above.last().map_or(&[][..], |row| &row.cells), named_ends(above));
        // A word and a number are a damaged edge, unless a header follows to make them a title.
        if named.is_none() && matches!(header, [a, b, ..] if !a.is_empty() && is_numeric(b)) {
            return Err(bad_id(header));
        }
        // Data frames write their row numbers first, under no name.
        let skipped =
            usize::from(matches!(header, [a, _, _, ..] if a.is_empty() || a == "Unnamed: 0"));
        let ends = named.unwrap_or([skipped, skipped + 1]);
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
        Ok(Self { ends, weights: weights.transpose()? })
    }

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
fn is_numeric(cell: &str) -> bool {
    matches!(cell.as_bytes(), [b'0'..=b'9', ..] | [b'-' | b'+', b'0'..=b'9', ..])
}

fn unquoted(word: &[u8]) -> &[u8] {
    if let [b'"', inner @ .., b'"'] = word { inner } else { word }
}

fn column(header: &[String], names: &[impl AsRef<str>]) -> Option<usize> {
    header.iter().position(|cell| names.iter().any(|name| cell.eq_ignore_ascii_case(name.as_ref())))
}
