//! The header of NumPy's `.npy` files.

use safetensors::Dtype;
use serde::Deserialize;

use super::layout::{Layout, bad_header, ensure_size};
use crate::data::error::{Cause, excerpt};

pub const MAGIC: &[u8] = b"\x93NUMPY";

#[derive(Deserialize)]
struct Header {
    /// The type of the values.
    descr: serde_json::Value,
    fortran_order: bool,
    shape: Vec<usize>,
}

/// The array of a file of `bytes`, whose whole header lies in `start` unless it is damaged.
pub fn layout(start: &[u8], bytes: u64) -> Result<Layout, Cause> {
    let (first, len) = match start[MAGIC.len()..] {
        [1, 0, a, b, ..] => (10, u64::from(u16::from_le_bytes([a, b]))),
        [2 | 3, 0, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]).into()),
        [major, minor, _, _, _, _, ..] => {
            return Err(bad_header(format!("version {major}.{minor} of .npy is not known")));
        }
        _ => return Err(bad_header("the file ends within it")),
    };
    let end = first + len;
    ensure_size(bytes.min(end), end)?;
    let text =
        start.get(first as usize..end as usize).ok_or_else(|| bad_header("it is too long"))?;
    let Header { descr, fortran_order: is_by_column, shape } = parse(text.trim_ascii())?;
    let records = || Cause::MatrixType { found: "records with named fields".into() };
    let (dtype, is_big_endian) = dtype(descr.as_str().ok_or_else(records)?)?;
    let layout = Layout { is_big_endian, is_by_column, ..Layout::new(end, &shape, dtype)? };
    ensure_size(bytes, layout.end()).map(|()| layout)
}

/// A header is a Python dictionary, which differs from JSON only in its spelling.
fn parse(text: &[u8]) -> Result<Header, Cause> {
    const SPELLINGS: [(&str, &str); 10] = [
        (" ", ""),
        ("'", "\""),
        ("True", "true"),
        ("False", "false"),
        // Python 2 marks long integers.
        ("L,", ","),
        ("L)", ")"),
        (",)", ")"),
        (",}", "}"),
        ("(", "["),
        (")", "]"),
    ];
    let python = String::from_utf8_lossy(text).into_owned();
    let json = SPELLINGS.iter().fold(python, |text, (from, to)| text.replace(from, to));
    serde_json::from_str(&json).map_err(|_| {
        bad_header(format!(
            "`{}` does not give a descr, a fortran_order and a shape",
            excerpt(text)
        ))
    })
}

/// The type that NumPy writes as `descr`, and whether it is big-endian.
fn dtype(descr: &str) -> Result<(Dtype, bool), Cause> {
    let name = descr.strip_prefix(['<', '>', '|']).unwrap_or(descr);
    let dtype = match name {
        "b1" => Dtype::BOOL,
        "i1" => Dtype::I8,
        "i2" => Dtype::I16,
        "i4" => Dtype::I32,
        "i8" => Dtype::I64,
        "u1" => Dtype::U8,
        "u2" => Dtype::U16,
        "u4" => Dtype::U32,
        "u8" => Dtype::U64,
        "f2" => Dtype::F16,
        "f4" => Dtype::F32,
        "f8" => Dtype::F64,
        _ => {
            let kind = match name.as_bytes() {
                [b'O', ..] => "pickled Python objects",
                [b'S' | b'U', ..] => "text",
                [b'c', ..] => "complex numbers",
                [b'M' | b'm', ..] => "times",
                _ => "values of an unknown type",
            };
            let found = format!("{kind} (`{}`)", excerpt(descr.as_bytes()));
            return Err(Cause::MatrixType { found });
        }
    };
    Ok((dtype, descr.starts_with('>')))
}
