//! What can go wrong while reading a file, and where.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// A failure to read data: the file, the line and the cause.
#[derive(Debug)]
pub struct DataError {
    /// The file at fault, unless the fault is in an argument.
    pub file: Option<PathBuf>,
    /// The line at fault, counted from 1, unless the fault is in the file as a whole. In a Parquet
    /// file it is the row.
    pub line: Option<u64>,
    /// What is wrong.
    pub cause: Cause,
}

impl fmt::Display for DataError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}, line {line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, _) => {}
        }
        self.cause.fmt(f)
    }
}

impl std::error::Error for DataError {}

impl From<Cause> for DataError {
    fn from(cause: Cause) -> Self {
        Self { file: None, line: None, cause }
    }
}

/// Why a table could not take the rows of some files.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// A file could not be read, or has a row that is refused.
    #[error(transparent)]
    Data(#[from] DataError),
    /// The table does not fit the files, or its device failed.
    #[error(transparent)]
    Table(#[from] crate::Error),
}

/// The cause of a [`DataError`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents it and its fields")]
pub enum Cause {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("no file was given")]
    NoFiles,
    #[error("the folder has no data; empty files and names that start with . or _ are passed over")]
    EmptyFolder,
    #[error("not a regular file; a table is read more than once, so a pipe will not do")]
    NotAFile,
    #[error("cannot copy the data to a temporary file ({0}); TMPDIR names the folder for it")]
    TemporaryFile(io::Error),
    #[error("the file is empty")]
    Empty,
    #[error(
        "not text or Parquet; if it is UTF-16 without a byte-order mark, add --encoding utf-16"
    )]
    NotText,
    #[error(
        "the format is {format}, which cannot be read here; save the data as Parquet, or as \
         delimited text that is plain or compressed with gzip or zstd"
    )]
    OtherFormat { format: &'static str },
    #[error("this build cannot read the file; build warpstore with --features {feature}")]
    MissingFeature { feature: &'static str },
    #[error("`{value}` is not {encoding} text; name the file's encoding, as in --encoding latin1")]
    BadEncoding { encoding: &'static str, value: String },
    #[error("--encoding `{name}` is not known; expected one such as latin1, shift_jis or utf-16")]
    UnknownEncoding { name: String },
    #[error("expected one ASCII character, `::`, `tab` or `space`")]
    BadDelimiter,
    #[error("the line is longer than {limit} bytes")]
    LineTooLong { limit: usize },
    #[error(
        "a quoted cell starts here and is never closed; if quotes are plain characters in this \
         file, add --quotes none"
    )]
    UnclosedQuote,
    #[error(
        "a quoted cell runs from here to line {last}, over lines that look like rows; add \
         --quotes none if they are, or --quotes csv if they belong to the cell"
    )]
    StrayQuote { last: u64 },
    #[error(
        "no column is named `{label}` (found: {found}); name the label column with --label, \
         and add --no-header if the file has no header"
    )]
    NoLabel { label: String, found: String },
    #[error("there is no column `{name}` (found: {found})")]
    NoSuchColumn { name: String, found: String },
    #[error(
        "`{name}` is in a row that looks like data; if the file has no header, add --no-header, \
         which numbers the columns from 1"
    )]
    HeaderIsData { name: String },
    #[error(
        "expected {expected} fields, as in the header or layout, but found {found} in every row; \
         if each starts with a row number, add --row-numbers"
    )]
    RowNumbers { found: usize, expected: usize },
    #[error("column `{name}` is named in both --numeric and --categorical")]
    NumericAndCategorical { name: String },
    #[error(
        "column `{column}` has numbers with decimals, but also `{value}`; correct such cells, or \
         name the column in --categorical or --ignore"
    )]
    MixedColumn { column: String, value: String },
    #[error(
        "`{value}` has decimals, but column `{column}` has been read as categories, since a sample \
         of it had none; name the column in --numeric or --categorical"
    )]
    LateDecimals { column: String, value: String },
    #[error("two columns are named `{name}`")]
    DuplicateColumn { name: String },
    #[error("column `{name}` is not among the columns being read; leave it out with --ignore")]
    ExtraColumn { name: String },
    #[error("there is no column to learn from besides the label")]
    NoFeatures,
    #[error("{found} columns are more than the limit of {limit}")]
    TooManyColumns { found: usize, limit: usize },
    #[error("tables, MultiSlot files and libsvm files cannot be mixed: their keys differ")]
    MixedKeys,
    #[error("expected {expected} fields, as in the header or layout, but found {found}")]
    FieldCount { found: usize, expected: usize },
    #[error(
        "the label is `{value}`; expected 0 or 1, -1 or 1, true or false, or a share between 0 and \
         1. With --threshold X, any number of X or more counts as 1"
    )]
    BadLabel { value: String },
    #[error("the labels include both -1 and 0; say with --threshold which of them count as 1")]
    MixedLabels,
    #[error("the threshold is {found}; it must be a finite number")]
    Threshold { found: f64 },
    #[error("--id needs a table, but this file's slots hold keys")]
    IdOutsideTable,
    #[error("the row has {found} labels; expected one")]
    LabelCount { found: usize },
    #[error(
        "`{value}` in numeric column `{column}` is not a number such as 12 or 0.5; a column of \
         categories is named in --categorical"
    )]
    BadNumber { column: String, value: String },
    #[error(
        "`{value}` in numeric column `{column}` is ambiguous, since its mark may separate \
         thousands or values; add --decimal point or --decimal comma, or name the column in --categorical"
    )]
    AmbiguousNumber { column: String, value: String },
    #[error(
        "`{value}` in slot `{slot}` is not an unsigned 64-bit key; \
         name the slot in --numeric or --ignore if it holds something else"
    )]
    BadKey { slot: String, value: String },
    #[error(
        "a MultiSlot count is `{value}`; expected 1 or more (an empty slot is written `1 0`). \
         For a table with spaces and no header, add --no-header"
    )]
    BadCount { value: String },
    #[error(
        "the MultiSlot line ends after {found} of a slot's {expected} values. For a table with \
         spaces and no header, add --no-header"
    )]
    ShortSlot { found: usize, expected: usize },
    #[error("expected {expected} slots, but found {found}")]
    SlotCount { found: usize, expected: usize },
    #[error("`{value}` is not of the form slot:value")]
    BadPair { value: String },
    #[error("`{value}` is not of the form index:value or field:index:value, with a finite value")]
    BadTerm { value: String },
    #[error("slot `{name}` is not in the file's first rows; list every slot with --slots")]
    UnknownSlot { name: String },
    #[error(
        "there are no edges; expected lines with two node ids, which are numbers without --ids text"
    )]
    NoEdges,
    #[error(
        "a Matrix Market file starts like `%%MatrixMarket matrix coordinate real general`, and \
         then gives its numbers of rows, columns and entries"
    )]
    MatrixMarket,
    #[error("id {id} is outside the matrix, whose size line allows 1 to {size}")]
    OutsideMatrix { id: u64, size: u64 },
    #[error("half of a skew-symmetric matrix is negative, so its values cannot be --weights")]
    SkewWeights,
    #[error("the banner says that the graph is symmetric, so it cannot be --bipartite")]
    SymmetricBipartite,
    #[error("only some of the files have a banner that says {kind}; if all are, add --{kind}")]
    MixedBanners { kind: &'static str },
    #[error("the graph is bipartite, so its ends have separate ids; read it with an EdgeReader")]
    Bipartite,
    #[error("`{counts}` is no edge, and as a count it does not fit the {found} edges below it")]
    EdgeCount { counts: String, found: u64 },
    #[error(
        "`{line}` may be an edge or {other}; add --no-header if it is an edge, or else --header"
    )]
    EdgeOrHeader { line: String, other: &'static str },
    #[error(
        "the rows have one field more than the header ({found}); add --row-numbers if each starts \
         with a row number, or else number the columns of node ids, as in --columns 1,2"
    )]
    UnnamedField { found: String },
    #[error("`{name}` is only in a folder's name, and partition folders are not read as columns")]
    PartitionColumn { name: String },
    #[error(
        "`{value}` may have been rounded, as spreadsheets round long numbers; save the ids with \
         all their digits"
    )]
    RoundedId { value: String },
    #[error("column {column} has a null or a list; expected one node id")]
    MissingId { column: usize },
    #[error("the header is repeated here; give the files one by one, and do not join them")]
    RepeatedHeader,
    #[error("{reason} ({found}); name the two columns of node ids, as in --columns {example}")]
    UnclearColumns { reason: &'static str, found: String, example: String },
    #[error(
        "the lines differ in length, as in an adjacency list: this one has {found} fields, and \
         an earlier one {expected}. Write one edge on each line or, if each is one, add --columns 1,2"
    )]
    UnevenLines { found: usize, expected: usize },
    #[error(
        "`{value}` is not a node id; expected a whole number from 0 to 2^64 - 1. In an edge list, \
         --ids text allows any id, and --columns chooses other columns"
    )]
    BadNodeId { value: String },
    #[error("column {column} is empty; expected a node id")]
    EmptyId { column: usize },
    #[error(
        "the time is `{value}`; expected a whole number, or a date from 1678 to 2261 such as \
         2024-01-31 or 2024-01-31T09:30:00Z"
    )]
    BadTime { value: String },
    #[error(
        "the time `{value}` is not exactly a whole number of 64 bits, and rounding could change \
         the order of edges; if times have up to N decimal places, add --time-decimals N"
    )]
    InexactTime { value: String },
    #[error("some times are dates and others are numbers, whose unit is not known")]
    MixedTimes,
    #[error("the edges' times are {times}, so --before must be {expected} too")]
    CutoffKind { times: &'static str, expected: &'static str },
    #[error("there is no shard {shard} among {shards}")]
    NoSuchShard { shard: usize, shards: usize },
    #[error("column `{name}` already holds node ids; columns count from 1")]
    ColumnTwice { name: String },
    #[error("there is no column 0; columns count from 1")]
    ColumnZero,
    #[error("column {column} is missing: the line has only {found}")]
    MissingColumn { column: usize, found: usize },
    #[error("there is no header to find column `{name}` in; give the column's number, from 1")]
    NoHeader { name: String },
    #[error("column `{name}` holds node ids, not weights; columns count from 1")]
    WeightsAreIds { name: String },
    #[error("the weight is `{value}`; expected a finite number that is not negative, such as 0.5")]
    BadWeight { value: String },
    #[error(
        "`{value}` is ambiguous, since its mark may separate thousands; add \
         --decimal point or --decimal comma"
    )]
    AmbiguousMark { value: String },
    #[error("the line has no tab; expected a node type, a tab and an id")]
    NotANodeLine,
    #[error("there is no node of type `{node_type}` (found: {found})")]
    NoNodes { node_type: String, found: String },
    #[error("`{found}` is nearly `{declared}`; spell it so, or give it a name that differs more")]
    NearName { found: String, declared: String },
    #[error("node {id} is listed twice")]
    RepeatedNode { id: u64 },
    #[error("feature `{name}` is given twice")]
    RepeatedFeature { name: String },
    #[error("`{value}` in feature `{name}` is not of type {kind}")]
    BadFeature { name: String, value: String, kind: &'static str },
    #[error("this is {found}; expected a .npy file, as numpy.save writes, or a safetensors file")]
    NotMatrix { found: &'static str },
    #[error("the header cannot be read: {reason}")]
    MatrixHeader { reason: String },
    #[error("the array holds {found}; expected integers, Booleans or floats of 16 to 64 bits")]
    MatrixType { found: String },
    #[error(
        "the array's shape is {shape:?}; expected [rows] or [rows, columns], with a column or more"
    )]
    MatrixShape { shape: Vec<usize> },
    #[error("{value} in row {row}, column {column} (counted from 0) does not fit {target}")]
    MatrixValue { value: String, row: usize, column: usize, target: &'static str },
    #[error("the file is cut short: it has {found} bytes, but its header needs {expected}")]
    Truncated { found: u64, expected: u64 },
    #[error(
        "the file has {found} bytes, but its header accounts for only {expected}; if several \
         arrays were appended to it, save them as one"
    )]
    TrailingBytes { found: u64, expected: u64 },
    #[error("the file has {count} tensors, so one must be chosen by name (found: {found})")]
    WhichTensor { count: usize, found: String },
    #[error("there is no tensor `{name}` (found: {found})")]
    NoSuchTensor { name: String, found: String },
    #[error("there is no tensor `{name}`: a .npy file has one array, without a name")]
    UnnamedArray { name: String },
    #[error("{0}")]
    NotStored(Box<crate::Error>),
    #[error(
        "there are no part-* files named like part-000-00000 or part-000-00000.gz, and no numbered folders of them"
    )]
    NoTableFiles,
    #[error("the folder also has this file with `.gz`; remove the one that is out of date")]
    TableFileTwice,
    #[error("the line has {found} fields; with this optimizer it must have {expected}")]
    TableFieldCount { found: usize, expected: String },
    #[error("field {field} is `{value}`; expected {expected}")]
    BadTableField { field: usize, value: String, expected: &'static str },
    #[error("this is not Parquet, which vectors are read from")]
    NotParquet,
    #[error("there is no column {wanted} (found: {found})")]
    NoVectorColumn { wanted: &'static str, found: String },
    #[error("each cell of column `{name}` must be {expected}")]
    VectorColumnType { name: String, expected: &'static str },
    #[error("`{column}` has {found}; expected {expected}")]
    BadVectorCell { column: &'static str, found: String, expected: &'static str },
    #[error("the vector is null or empty; expected {expected} numbers")]
    NoVector { expected: usize },
    #[error("the vector has {found} numbers; expected {expected}")]
    VectorLength { found: usize, expected: usize },
    #[error("{what} is given twice, first in {first}")]
    RepeatedKey { what: String, first: String },
    #[error("key {key} is padding, whose vector is always zero")]
    PaddingVector { key: u64 },
    #[error(
        "the keys are at most {largest}, so they are not the hashes that this model's cells get; \
         a column of raw cells is named `value`"
    )]
    UnhashedKeys { largest: u64 },
    #[error("the model has no column or key space `{name}` (found: {found})")]
    UnknownVectorColumn { name: String, found: String },
    #[error("other rows name their `column`, but this one does not; name it, or add --like")]
    SomeColumnsNamed,
    #[error("`space` has `{value}`; expected the number of a key space, below {count}")]
    NoSuchSpace { value: String, count: usize },
    #[error(
        "the row does not say which of the model's columns it belongs to; give the file a \
         `column` or a `space`, or add --column"
    )]
    UnplacedVector,
    #[error("the file has a `column` or a `space` of its own, so --column does not apply")]
    PlacedVectors,
    #[error("the file changed while being read")]
    TableChanged,
    #[error("the batch size is {found}; with these columns it must be from 1 to {limit}")]
    BatchSize { found: usize, limit: usize },
    #[error("one batch holds more than {limit} bytes; lower the batch size")]
    BatchTooLarge { limit: usize },
    #[error("the held-out share is {found}; it must be at least 0 and below 1")]
    Holdout { found: f64 },
    #[error("the files changed while being read: they had {before} rows, and now have {after}")]
    Changed { before: u64, after: u64 },
    #[error("another rank could not read its data")]
    OtherRank,
    /// The ranks that [compare](super::Batches::compared_among) their batches differ, or one failed.
    #[error("{0}")]
    Ranks(Box<crate::Error>),
}

impl Cause {
    /// Places the cause in a file as a whole.
    pub fn in_file(self, file: &Path) -> DataError {
        DataError { file: Some(file.to_owned()), line: None, cause: self }
    }

    /// Places the cause on a line of a file.
    pub fn at(self, file: &Path, line: u64) -> DataError {
        DataError { line: Some(line), ..self.in_file(file) }
    }
}

/// The start of `bytes`, fit to be quoted in a message.
pub(super) fn excerpt(bytes: &[u8]) -> String {
    const SHOWN: usize = 60;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]);
    let more = if bytes.len() > SHOWN { "..." } else { "" };
    text.replace(char::is_control, " ") + more
}

/// The first of `names`, fit to be listed in a message.
pub(super) fn listing(names: &[String]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| excerpt(name.as_bytes())).collect();
    match names.len() {
        all if all > SHOWN => format!("{}, ... {all} in all", shown.join(", ")),
        _ => shown.join(", "),
    }
}
