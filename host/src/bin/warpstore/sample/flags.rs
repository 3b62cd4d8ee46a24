//! The flags of `warpstore sample`.

use std::path::PathBuf;

use warpstore::data::{DataError, Direction, EdgeReader, Time};
use warpstore::graph::{Fanout, Method};

use crate::flags::{DeviceChoice, Sharding, TextArguments};

#[derive(clap::Args)]
pub struct Arguments {
    /// The ids of the nodes to start from.
    #[arg(long, value_name = "ID,...", required = true, allow_hyphen_values = true)]
    pub nodes: Vec<String>,
    /// The neighbours to sample for each node at each hop; `all` or -1 takes all.
    #[arg(long, value_name = "N,...", required = true, value_delimiter = ',', allow_hyphen_values = true, value_parser = fanout)]
    pub fanouts: Vec<Fanout>,
    /// Sample only edges that are earlier than this, at every hop: a number, or a date such
    /// as 2024-01-31 if the times are dates.
    #[arg(long, value_name = "T", requires = "time", allow_negative_numbers = true)]
    before: Option<String>,
    /// Take each node's latest edges, and not random ones.
    #[arg(long, requires = "time", conflicts_with = "weights")]
    latest: bool,
    /// The same seed gives the same sample.
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Where to sample. Unweighted samples are the same on every device.
    #[arg(long, value_enum, default_value_t)]
    pub device: DeviceChoice,
    #[command(flatten)]
    pub sharding: Sharding,
    /// Print the nodes, and each hop's edges as indices into them, as JSON.
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub edges: EdgeArguments,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Edges")]
pub struct EdgeArguments {
    /// An edge list, in text or Parquet. A line `a b` makes b a neighbour of a, as in Paddle. Repeat
    /// the option for several files, or join them with `;`.
    #[arg(long, value_name = "FILE", required = true, value_delimiter = ';')]
    pub edges: Vec<PathBuf>,
    /// Add the reverse of each edge, unless the files have it.
    #[arg(long)]
    undirected: bool,
    /// Make a a neighbour of b, as in DGL.
    #[arg(long, conflicts_with = "undirected")]
    reverse: bool,
    /// The columns of a and b: their names in the header, or their numbers from 1.
    #[arg(long, value_name = "A,B", value_parser = two_columns)]
    columns: Option<[String; 2]>,
    /// What the ids are.
    #[arg(long, value_enum, default_value_t)]
    ids: Ids,
    /// Give a and b separate ids, so that user 1 is not item 1.
    #[arg(long)]
    bipartite: bool,
    /// Sample by the weights in this column: its name in the header, or its number from 1.
    #[arg(long, value_name = "COLUMN")]
    weights: Option<String>,
    /// The column of the edges' times, for --before and --latest.
    #[arg(long, value_name = "COLUMN")]
    time: Option<String>,
    /// The most decimal places that the times and --before have.
    #[arg(long, value_name = "N", requires = "time", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=18))]
    time_decimals: u8,
    /// The first row is a header, even if it looks like an edge.
    #[arg(long)]
    header: bool,
    /// The first row is an edge, even if it looks like a header.
    #[arg(long, conflicts_with = "header")]
    no_header: bool,
    #[command(flatten)]
    text: TextArguments,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Ids {
    /// Whole numbers from 0 to 2^64 - 1.
    #[default]
    Number,
    /// Any text, such as names or negative numbers.
    Text,
}

impl Arguments {
    pub fn before(&self) -> Result<Option<Time>, DataError> {
        let time = |text| Time::with_decimals(text, self.edges.time_decimals);
        Ok(self.before.as_deref().map(time).transpose()?)
    }

    pub fn method(&self) -> Method {
        match (self.latest, &self.edges.weights) {
            (true, _) => Method::Latest,
            (_, Some(_)) => Method::Weighted,
            _ => Method::Uniform,
        }
    }
}

impl EdgeArguments {
    pub fn has_text_ids(&self) -> bool {
        self.ids == Ids::Text
    }

    pub fn reader(&self) -> EdgeReader {
        let direction = match (self.undirected, self.reverse) {
            (true, _) => Direction::Undirected,
            (_, true) => Direction::Reverse,
            _ => Direction::Forward,
        };
        let mut reader = EdgeReader::new().direction(direction).text_format(self.text.to_format());
        reader = self.columns.iter().fold(reader, |reader, [a, b]| reader.columns(a, b));
        reader = self.weights.iter().fold(reader, EdgeReader::weights);
        reader = self.time.iter().fold(reader, EdgeReader::times).time_decimals(self.time_decimals);
        let switches: [(bool, fn(_) -> _); 4] = [
            (self.has_text_ids(), EdgeReader::text_ids),
            (self.bipartite, EdgeReader::bipartite),
            (self.header, EdgeReader::with_header),
            (self.no_header, EdgeReader::without_header),
        ];
        switches
            .into_iter()
            .fold(reader, |reader, (is_on, set)| if is_on { set(reader) } else { reader })
    }
}

fn two_columns(text: &str) -> Result<[String; 2], &'static str> {
    let names = Vec::from_iter(text.split(',').map(|name| name.trim().to_owned()));
    names.try_into().map_err(|_| "expected two columns with a comma between them")
}

fn fanout(text: &str) -> Result<Fanout, &'static str> {
    match text.trim() {
        "all" | "-1" => Ok(Fanout::All),
        count => count.parse().map(Fanout::Count).map_err(|_| "expected a count, `all` or -1"),
    }
}
