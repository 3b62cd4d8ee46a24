//! The flags that several commands share.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use warpstore::cluster::{Cluster, MAX_SHARDS};
use warpstore::data::{Columns, DecimalMark, Delimiter, Quotes, TextFormat};
use warpstore::embedding::Encoding;

const SCORING_BATCH_SIZE: usize = 4096;
const ENCODINGS: [(&str, Encoding); 5] = [
    ("f32", Encoding::F32),
    ("f16", Encoding::F16),
    ("bf16", Encoding::Bf16),
    ("int8", Encoding::Int8),
    ("int4", Encoding::Int4),
];
pub const DECIMAL_MARKS: [(&str, DecimalMark); 2] =
    [("point", DecimalMark::Point), ("comma", DecimalMark::Comma)];

/// What `eval` and `predict` read.
#[derive(clap::Args)]
pub struct ScoringInputs {
    /// The folder that `train --save` or `import` wrote.
    #[arg(long, value_name = "DIR")]
    pub model: PathBuf,
    /// Click logs with the model's columns, in any order: files, folders, or - for standard input.
    /// Other columns are left out.
    #[arg(long, value_name = "PATH", required = true, num_args = 1..)]
    pub data: Vec<PathBuf>,
    /// Rows in one step. The results do not depend on it.
    #[arg(long, alias = "batch", value_name = "N", default_value_t = SCORING_BATCH_SIZE)]
    pub batch_size: usize,
    /// Use a serving table, which has no optimizer state and keeps its vectors in this form.
    #[arg(long, value_name = "FORM", value_parser = one_of(ENCODINGS), conflicts_with = "device_memory")]
    pub serve_as: Option<Encoding>,
    #[command(flatten)]
    pub columns: ColumnArguments,
    #[command(flatten)]
    pub placement: Placement,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Columns")]
pub struct ColumnArguments {
    /// The column that holds the label, in any case [default: label, or 1 with --no-header]
    #[arg(long, value_name = "NAME")]
    pub label: Option<String>,
    /// Make labels of X or more 1, and the others 0.
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    pub threshold: Option<f64>,
    /// Columns to leave out.
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub ignore: Vec<String>,
    /// Columns to bucket as numbers, besides those that have decimals.
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub numeric: Vec<String>,
    /// Columns in which each cell is one category, even if it has decimals or `|`.
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub categorical: Vec<String>,
    /// The text starts with data. Its columns are called 1, 2 and so on.
    #[arg(long)]
    pub no_header: bool,
    /// The slots of a MultiSlot file, in order [default: label,1,2,...]
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub slots: Vec<String>,
    #[command(flatten)]
    pub text: TextArguments,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Text files")]
pub struct TextArguments {
    /// The encoding of files without a byte-order mark, such as latin1 [default: utf-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// What separates cells: one character, `::`, `tab` or `space` [default: recognised]
    #[arg(long, value_name = "TEXT", alias = "sep")]
    delimiter: Option<Delimiter>,
    /// Whether a quote starts a cell as in CSV, one with backslash escapes, or is a character like any other.
    #[arg(long, value_parser = one_of([("csv", Quotes::Csv), ("backslash", Quotes::Backslash), ("none", Quotes::None)]))]
    quotes: Option<Quotes>,
    /// The mark before a number's fraction, for numbers such as 1.382 and 1,382.
    #[arg(long, value_parser = one_of(DECIMAL_MARKS))]
    decimal: Option<DecimalMark>,
    /// Each row starts with a cell that the header has no name for. It is left out.
    #[arg(long)]
    row_numbers: bool,
}

impl TextArguments {
    pub fn to_format(&self) -> TextFormat {
        let Self { ref encoding, delimiter, quotes, decimal, row_numbers } = *self;
        TextFormat { encoding: encoding.clone(), delimiter, quotes, decimal, row_numbers }
    }
}

impl ColumnArguments {
    pub fn to_columns(&self) -> Columns {
        Columns {
            label: self.label.clone(),
            ignore: self.ignore.clone(),
            numeric: self.numeric.clone(),
            slots: self.slots.clone(),
            categorical: self.categorical.clone(),
            threshold: self.threshold,
            no_header: self.no_header,
            text: self.text.to_format(),
            ..Columns::default()
        }
    }
}

/// Where a model's table goes.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Device")]
pub struct Placement {
    /// Where to run.
    #[arg(long, value_enum, default_value_t)]
    pub device: DeviceChoice,
    /// Keep the table in host memory, with at most this much of it on the device for each shard, such
    /// as 500MB or 16GiB. The results are the same.
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub device_memory: Option<usize>,
    #[command(flatten)]
    pub sharding: Sharding,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum DeviceChoice {
    /// The GPU if this build and this machine have one, and otherwise the CPU.
    #[default]
    Auto,
    /// The CPU, on RAYON_NUM_THREADS threads if that is set.
    Cpu,
    /// The first NVIDIA GPU. Fails without one.
    Cuda,
}

#[derive(clap::Args)]
pub struct Sharding {
    /// Spread the keys or nodes over this many shards, which take the GPUs in turn. The results
    /// are the same. Under mpirun or srun each rank has one.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_SHARDS as i64))]
    pub shards: u32,
    /// Under mpirun or srun, how long a rank waits for the others before it gives up.
    #[arg(long, value_name = "SECONDS", default_value_t = Cluster::DEFAULT_TIMEOUT.as_secs(), value_parser = value_parser!(u64).range(1..))]
    pub rank_timeout: u64,
    #[command(flatten)]
    pub launching: Launching,
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Launching {
    /// Run by itself, even if mpirun, srun or torchrun has started several processes.
    #[arg(long)]
    pub alone: bool,
}

impl Default for Sharding {
    fn default() -> Self {
        let rank_timeout = Cluster::DEFAULT_TIMEOUT.as_secs();
        Self { shards: 1, rank_timeout, launching: Launching::default() }
    }
}

fn size(text: &str) -> Result<usize> {
    let bytes = parse_size::parse_size(text).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.context("expected a size such as 500MB or 16GiB")
}

pub fn number_from_zero(text: &str) -> Result<f32> {
    let number = text.parse().ok().filter(|number| (0.0..=f32::MAX).contains(number));
    number.context("expected a finite number of 0 or more")
}

pub fn share(text: &str) -> Result<f32> {
    number_from_zero(text).ok().filter(|&it| it <= 1.0).context("expected a number from 0 to 1")
}

/// Parses a flag that takes one of these names.
pub fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(&'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.map(|(name, _)| name)).map(move |given| {
        choices.iter().find(|(name, _)| *name == given).expect("clap has checked the name").1
    })
}
