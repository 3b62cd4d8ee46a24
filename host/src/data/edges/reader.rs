//! The calls that read edge files.

use std::path::Path;

use super::banner::Banner;
use super::collect::Collector;
use super::file::EdgeFile;
use super::layout::Layout;
use super::options::{Direction, Options};
use super::parse::Parser;
use super::text::TextFile;
use super::widths::Widths;
use crate::cluster::MAX_SHARDS;
use crate::data::error::{Cause, DataError};
use crate::data::source::blocks::{BlockReader, Decoders};
use crate::data::source::format::Container;
use crate::data::source::input::Input;
use crate::data::source::options::TextFormat;
use crate::data::source::rows::BLOCK_ROWS;
use crate::data::source::{paths, pipeline};
use crate::graph::EdgeList;

/// The blocks of a Parquet file that are parsed at once.
const BLOCKS_AHEAD: usize = 4;

/// Reads edge lists, in text or Parquet. `docs/edge-files.md` describes the files.
///
/// A column is given by its name in the header, in any letter case, or by its number from 1.
///
/// ```
/// use warpstore::data::EdgeReader;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("orders.csv");
/// std::fs::write(&path, "day,user,item\n7,ann,hat\n9,bob,hat\n")?;
/// let reader = EdgeReader::new().columns("user", "item").text_ids().bipartite().times("day");
/// let file = reader.read(&[path])?;
/// assert_eq!((&file.edges.nodes, &file.edges.neighbors), (&vec![0, 1], &vec![0, 0]));
/// assert_eq!(file.times, Some(vec![7, 9]));
/// assert_eq!(file.nodes.texts.as_ref().unwrap().text(1), Some("bob"));
/// assert_eq!(file.into_graph()?.nodes_of(1)?, [0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EdgeReader(Options);

impl EdgeReader {
    /// Reads directed edges between whole numbers, and ignores all further columns.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says what a line means. A file whose banner says that it is symmetric is always undirected.
    pub fn direction(self, direction: Direction) -> Self {
        Self(Options { direction, ..self.0 })
    }

    /// Takes the ids `a` and `b` of each edge from these columns.
    pub fn columns(self, a: impl Into<String>, b: impl Into<String>) -> Self {
        Self(Options { ends: Some([a.into(), b.into()]), ..self.0 })
    }

    /// Takes ids as text, and numbers them from 0 in the order in which they first appear.
    pub fn text_ids(self) -> Self {
        Self(Options { has_text_ids: true, ..self.0 })
    }

    /// Gives each of the two columns its own ids, so that user 1 is not item 1.
    pub fn bipartite(self) -> Self {
        Self(Options { is_bipartite: true, ..self.0 })
    }

    /// Reads each edge's weight from this column.
    pub fn weights(self, column: impl Into<String>) -> Self {
        Self(Options { weights: Some(column.into()), ..self.0 })
    }

    /// Reads each edge's [`Time`](super::Time) from this column.
    pub fn times(self, column: impl Into<String>) -> Self {
        Self(Options { times: Some(column.into()), ..self.0 })
    }

    /// Allows times this many decimal places, and multiplies them by 10 for each, so that they are
    /// whole. [`Time::with_decimals`](super::Time::with_decimals) does the same for a cut-off.
    pub fn time_decimals(self, time_decimals: u8) -> Self {
        Self(Options { time_decimals, ..self.0 })
    }

    /// Says that each text file has a header, even if that looks like an edge.
    pub fn with_header(self) -> Self {
        Self(Options { has_header: Some(true), ..self.0 })
    }

    /// Says that each text file starts with an edge, even if that looks like a header.
    pub fn without_header(self) -> Self {
        Self(Options { has_header: Some(false), ..self.0 })
    }

    /// Says how text is written, where that cannot be recognised.
    pub fn text_format(self, text: TextFormat) -> Self {
        Self(Options { text, ..self.0 })
    }

    /// Keeps only the edges of the nodes whose [`owner`](crate::cluster::owner) is `shard`. The
    /// others are still checked, and text ids are numbered alike in every part.
    pub fn part(self, shard: usize, shards: usize) -> Self {
        Self(Options { part: Some((shard, shards)), ..self.0 })
    }

    /// Reads files and folders, one after another. `-` is standard input.
    pub fn read(&self, paths: &[impl AsRef<Path>]) -> Result<EdgeFile, DataError> {
        let _span = tracing::info_span!("read_edges", files = paths.len()).entered();
        if let Some((shard, shards)) = self.0.part.filter(|it| it.0 >= it.1 || it.1 > MAX_SHARDS) {
            return Err(Cause::NoSuchShard { shard, shards }.into());
        }
        let inputs = paths::inputs(paths)?;
        let (mut edges, decoders) = (Collector::new(&self.0), Decoders::new());
        let mut widths = Widths::default();
        for input in &inputs {
            if Container::of(input)? == Container::Parquet {
                self.read_typed(input, &decoders, &mut edges)?;
            } else if let Some(file) = TextFile::open(input, &self.0)? {
                widths.add(&file)?;
                file.read(&mut edges)?;
            }
        }
        edges.finish().ok_or_else(|| inputs[0].failed(Cause::NoEdges))
    }

    fn read_typed(
        &self,
        input: &Input,
        decoders: &Decoders,
        edges: &mut Collector,
    ) -> Result<(), DataError> {
        let file = BlockReader::open(input, Some(Vec::new()), decoders)?;
        let layout =
            Layout::of_typed(&file, &input.name, &self.0).map_err(|it| input.failed(it))?;
        edges.begin(&Banner::default()).map_err(|cause| input.failed(cause))?;
        let mut blocks = BlockReader::open(input, Some(layout.fields().collect()), decoders)?;
        let (parser, mut rows) = (Parser::new(&layout, &self.0), 0);
        let next_block = || {
            let Some(block) = blocks.next_block(BLOCK_ROWS)? else { return Ok(None) };
            let first = rows + 1;
            rows += block.rows as u64;
            Ok(Some((first, block)))
        };
        let parse = |(first, block)| parser.block(input, first, &block);
        pipeline::in_order(BLOCKS_AHEAD, next_block, parse, |parsed| edges.add(input, parsed))
    }
}

/// How [`read_edges`] reads an edge list.
#[derive(Clone, Debug, Default)]
pub struct EdgeFormat {
    /// What a line means.
    pub direction: Direction,
    /// The column of weights, by its name in the header or its number from 1. Without it, further
    /// columns are ignored.
    pub weights: Option<String>,
}

/// Reads edge lists whose nodes are all of one type. An [`EdgeReader`] reads any other.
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
    let EdgeFormat { direction, weights } = format.clone();
    match EdgeReader(Options { direction, weights, ..Options::default() }).read(paths)? {
        file if file.is_bipartite() => Err(Cause::Bipartite.in_file(paths[0].as_ref())),
        file => Ok(file.edges),
    }
}
