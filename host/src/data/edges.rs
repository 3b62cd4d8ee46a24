//! Reads edge lists.

use std::iter;
use std::path::Path;

use super::error::{Cause, DataError, excerpt, listing};
use super::source::cell::parse;
use super::source::header::{MAX_TITLE_LINES, Row, Start, find_start};
use super::source::input::Input;
use super::source::options::Delimiter;
use super::source::paths;
use super::source::rows::Rows;
use crate::graph::EdgeList;

const MATRIX_MARKET: &str = "%%MatrixMarket";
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

/// Reads edge lists, in text or Parquet, one after another. `docs/graphs.md` describes the files.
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
    let inputs = paths::inputs(paths)?;
    let mut edges =
        EdgeList { weights: format.weights.as_ref().map(|_| Vec::new()), ..EdgeList::default() };
    inputs.iter().try_for_each(|input| read_file(input, format, &mut edges))?;
    if edges.nodes.is_empty() { Err(inputs[0].failed(Cause::NoEdges)) } else { Ok(edges) }
}

fn read_file(input: &Input, format: &EdgeFormat, edges: &mut EdgeList) -> Result<(), DataError> {
    let (path, mut rows) = (&input.name, Rows::open(input, None, is_comment)?);
    let (above, mut line) = match rows.names().map(<[String]>::to_vec) {
        Some(cells) => {
            (vec![Row { number: 0, delimiter: Delimiter::Spaces, cells }], rows.advance()?)
        }
        None => find_edges(path, &mut rows)?,
    };
    let Some(first) = line else { return Ok(()) };
    let layout = Layout::below(&above, format).map_err(|cause| match above.last() {
        Some(Row { number: 0, .. }) => cause.in_file(path),
        header => cause.at(path, header.map_or(first, |row| row.number)),
    })?;
    rows.follow_current();
    while let Some(number) = line {
        layout.parse(&rows, format.direction, edges).map_err(|cause| cause.at(path, number))?;
        line = rows.advance()?;
    }
    Ok(())
}

/// Moves to the first edge of a text file. Returns the rows above it, and its line if there is one.
fn find_edges(path: &Path, rows: &mut Rows) -> Result<(Vec<Row>, Option<u64>), DataError> {
    let rows = iter::from_fn(|| rows.next_row().transpose()).map(|row| match row? {
        row if row.cells[0] == MATRIX_MARKET => Err(Cause::MatrixMarket.in_file(path)),
        row => Ok(row),
    });
    let Start { above, found } = find_start(rows, |above, row| {
        let first = row.cells.iter().find(|cell| !cell.is_empty());
        (named_ends(above).is_some() || first.is_some_and(|cell| is_numeric(cell))).then_some(())
    })?;
    match (found, above.get(1)) {
        // Several rows of words and no edge: these are names where ids should be.
        (None, Some(row)) if above.len() > MAX_TITLE_LINES || named_ends(&above).is_none() => {
            Err(bad_id(&row.cells).at(path, row.number))
        }
        (found, _) => Ok((above, found.map(|(row, ())| row.number))),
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
        let is_text = above.last().is_some_and(|row| row.number > 0);
        if is_text
            && named.is_none()
            && matches!(header, [a, b, ..] if !a.is_empty() && is_numeric(b))
        {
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

    fn parse(&self, row: &Rows, direction: Direction, edges: &mut EdgeList) -> Result<(), Cause> {
        let cell = |index: usize| {
            row.get(index).ok_or_else(|| Cause::MissingColumn {
                column: index + 1,
                found: row.cells().count(),
            })
        };
        let (a, b) = (cell(self.ends[0])?.node_id()?, cell(self.ends[1])?.node_id()?);
        let pairs: &[_] = match direction {
            Direction::Reverse => &[(b, a)],
            Direction::Undirected if a != b => &[(a, b), (b, a)],
            Direction::Forward | Direction::Undirected => &[(a, b)],
        };
        if let Some((index, weights)) = self.weights.zip(edges.weights.as_mut()) {
            let cell = cell(index)?;
            let weight = cell.with_text(parse::<f32>).filter(|it| *it >= 0.0 && it.is_finite());
            let weight = weight.ok_or_else(|| Cause::BadWeight { value: cell.excerpt() })?;
            weights.extend(pairs.iter().map(|_| weight));
        }
        edges.nodes.extend(pairs.iter().map(|pair| pair.0));
        edges.neighbors.extend(pairs.iter().map(|pair| pair.1));
        Ok(())
    }
}

fn bad_id(cells: &[String]) -> Cause {
    let value = cells.iter().find(|cell| cell.parse::<u64>().is_err());
    Cause::BadNodeId { value: excerpt(value.map_or(&[], |cell| cell.as_bytes())) }
}

/// A spreadsheet's error values also begin with `#`, but stand for a damaged id.
fn is_comment(line: &[u8]) -> bool {
    const ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];
    let line = line.strip_prefix(b"\"").unwrap_or(line);
    matches!(line, [b'#' | b'%', ..])
        && !ERRORS.iter().chain([&MATRIX_MARKET]).any(|start| line.starts_with(start.as_bytes()))
}

/// Whether a cell is meant as a number, valid or not.
fn is_numeric(cell: &str) -> bool {
    matches!(cell.as_bytes(), [b'0'..=b'9', ..] | [b'-' | b'+', b'0'..=b'9', ..])
}

fn column(header: &[String], names: &[impl AsRef<str>]) -> Option<usize> {
    header.iter().position(|cell| names.iter().any(|name| cell.eq_ignore_ascii_case(name.as_ref())))
}
