//! Tells a file's format from its first bytes, and opens its text.

use std::io::{self, BufReader, Cursor, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use infer::MatcherType;

use super::input::{Input, Section};
use crate::data::error::{Cause, DataError};

/// Enough for `infer` to tell a workbook from another zip file.
const START_BYTES: u64 = 8192;
const BUFFER_BYTES: usize = 64 << 10;

/// Formats of data that `infer` does not know.
const DATA_FORMATS: [(&[u8], &str); 9] = [
    (b"PAR1", "compressed Parquet"),
    (b"ARROW1", "Arrow or Feather"),
    (b"\xff\xff\xff\xff", "Arrow"),
    (b"ORC", "ORC"),
    (b"Obj\x01", "Avro"),
    (b"\x93NUMPY", "NumPy"),
    (b"\x89HDF", "HDF5"),
    (b"\x80\x04", "pickle"),
    (b"\x80\x05", "pickle"),
];

/// How a file holds its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Plain,
    Gzip,
    Zstd,
    Parquet,
}

/// The text of a file as UTF-8, which nothing has checked yet.
pub struct Text {
    pub bytes: Box<dyn Read + Send>,
    /// The encoding that it is converted from. Malformed characters have become U+FFFD.
    pub converted: Option<&'static Encoding>,
    /// Where it starts in the file, if the file holds these very bytes.
    pub start: Option<u64>,
}

impl Container {
    pub fn of(input: &Input) -> Result<Self, DataError> {
        let start = read_start(&mut Section::from(&input.open()?, 0));
        Ok(match &start.map_err(|error| input.failed(error))?[..] {
            start if infer::archive::is_gz(start) => Self::Gzip,
            start if infer::archive::is_zst(start) => Self::Zstd,
            start @ [b'P', b'A', b'R', b'1' | b'E', ..] if is_binary(start) => Self::Parquet,
            _ => Self::Plain,
        })
    }
}

impl Text {
    /// A byte-order mark outranks `encoding`.
    pub fn open(input: &Input, encoding: Option<&str>) -> Result<Self, DataError> {
        let (asked, container) = (encoding.map(named).transpose()?, Container::of(input)?);
        let file = Section::from(&input.open()?, 0);
        let mut bytes = inflated(file, container).map_err(|cause| input.failed(cause))?;
        let start = read_start(&mut bytes).map_err(|error| input.failed(error))?;
        let (encoding, mark) = Encoding::for_bom(&start).unwrap_or((asked.unwrap_or(UTF_8), 0));
        if encoding.is_ascii_compatible() {
            ensure_text(&start).map_err(|cause| input.failed(cause))?;
        }
        let bytes = Cursor::new(start[mark..].to_vec()).chain(bytes);
        Ok(match encoding == UTF_8 {
            true => {
                let start = (container == Container::Plain).then_some(mark as u64);
                Self { bytes: Box::new(bytes), converted: None, start }
            }
            false => {
                let bytes = DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(bytes);
                Self { bytes: Box::new(bytes), converted: Some(encoding), start: None }
            }
        })
    }
}

/// Python spells `latin1` and others with a hyphen.
fn named(label: &str) -> Result<&'static Encoding, Cause> {
    let find = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    let found = find(label).or_else(|| find(&label.replace(['-', '_'], "")));
    found.ok_or_else(|| Cause::UnknownEncoding { name: label.to_owned() })
}

fn inflated(file: Section, container: Container) -> Result<Box<dyn Read + Send>, Cause> {
    let buffered = |file| BufReader::with_capacity(BUFFER_BYTES, file);
    Ok(match container {
        Container::Plain => Box::new(file),
        Container::Gzip => Box::new(MultiGzDecoder::new(buffered(file))),
        #[cfg(feature = "zstd")]
        Container::Zstd => Box::new(zstd::Decoder::with_buffer(buffered(file))?),
        #[cfg(not(feature = "zstd"))]
        Container::Zstd => return Err(Cause::MissingFeature { feature: "zstd" }),
        Container::Parquet => return Err(Cause::OtherFormat { format: "Parquet" }),
    })
}

fn read_start(bytes: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    bytes.take(START_BYTES).read_to_end(&mut start).map(|_| start)
}

/// Text may begin with any format's letters, but has none of these control characters.
fn is_binary(start: &[u8]) -> bool {
    start.iter().any(|byte| matches!(byte, 0 | 4..=8 | 0x10..=0x19))
}

fn ensure_text(start: &[u8]) -> Result<(), Cause> {
    if !is_binary(start) {
        return Ok(());
    }
    let own = DATA_FORMATS.iter().find(|(magic, _)| start.starts_with(magic)).map(|it| it.1);
    let is_container =
        |kind: &infer::Type| matches!(kind.matcher_type(), MatcherType::Archive | MatcherType::Doc);
    match own.or_else(|| infer::get(start).filter(is_container).map(|kind| kind.extension())) {
        // Only the order of its parts tells a workbook from another zip file.
        Some("zip") => Err(Cause::OtherFormat { format: "zip or xlsx" }),
        Some(format) => Err(Cause::OtherFormat { format }),
        None if start.iter().take_while(|&&byte| byte != b'\n').any(|&byte| byte == 0) => {
            Err(Cause::NotText)
        }
        None => Ok(()),
    }
}
