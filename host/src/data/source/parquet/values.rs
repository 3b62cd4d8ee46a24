//! Converts values from Parquet's physical types to those of a block.

use half::f16;
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::errors::{ParquetError, Result};

use super::super::block::{Texts, Values};
use super::damage::ensure;
use super::kind::Kind;
use super::spell;

/// The Julian day of 1 January 1970.
const UNIX_EPOCH_DAY: i64 = 2_440_588;
/// Keeps a column's bounds within 32 bits.
const MAX_TEXT_BYTES: usize = 1 << 30;

pub fn empty(kind: Kind) -> Values {
    match kind {
        Kind::Signed => Values::Signed(Vec::new()),
        Kind::Unsigned => Values::Unsigned(Vec::new()),
        Kind::Half | Kind::Single => Values::Single(Vec::new()),
        Kind::Double => Values::Double(Vec::new()),
        _ => Values::Text(Texts::default()),
    }
}

/// A physical type.
pub trait Stored: Sized {
    fn append(stored: &[Self], kind: Kind, out: &mut Values) -> Result<()>;
}

impl Stored for bool {
    fn append(stored: &[Self], _: Kind, out: &mut Values) -> Result<()> {
        append_texts(stored, out, |text, &value| {
            text.extend_from_slice(if value { b"true" } else { b"false" });
            Ok(())
        })
    }
}

impl Stored for i32 {
    fn append(stored: &[Self], kind: Kind, out: &mut Values) -> Result<()> {
        match out {
            Values::Signed(out) => out.extend(stored.iter().map(|&value| i64::from(value))),
            Values::Unsigned(out) => out.extend(stored.iter().map(|&it| u64::from(it as u32))),
            _ => append_texts(stored, out, |text, &value| spell_integer(text, value.into(), kind))?,
        }
        Ok(())
    }
}

impl Stored for i64 {
    fn append(stored: &[Self], kind: Kind, out: &mut Values) -> Result<()> {
        match out {
            Values::Signed(out) => out.extend_from_slice(stored),
            Values::Unsigned(out) => out.extend(stored.iter().map(|&value| value as u64)),
            _ => append_texts(stored, out, |text, &value| spell_integer(text, value, kind))?,
        }
        Ok(())
    }
}

impl Stored for Int96 {
    fn append(stored: &[Self], _: Kind, out: &mut Values) -> Result<()> {
        append_texts(stored, out, |text, value| {
            let words = value.data();
            let nanos = i64::from(words[1]) << 32 | i64::from(words[0]);
            let days = i64::from(words[2] as i32) - UNIX_EPOCH_DAY;
            spell::timestamp(text, days, nanos, 1_000_000_000)
        })
    }
}

impl Stored for f32 {
    fn append(stored: &[Self], _: Kind, out: &mut Values) -> Result<()> {
        let Values::Single(out) = out else { return Err(mismatch()) };
        out.extend_from_slice(stored);
        Ok(())
    }
}

impl Stored for f64 {
    fn append(stored: &[Self], _: Kind, out: &mut Values) -> Result<()> {
        let Values::Double(out) = out else { return Err(mismatch()) };
        out.extend_from_slice(stored);
        Ok(())
    }
}

impl Stored for ByteArray {
    fn append(stored: &[Self], kind: Kind, out: &mut Values) -> Result<()> {
        append_texts(stored, out, |text, value| spell_bytes(text, value.data(), kind))
    }
}

impl Stored for FixedLenByteArray {
    fn append(stored: &[Self], kind: Kind, out: &mut Values) -> Result<()> {
        let Values::Single(out) = out else {
            return append_texts(stored, out, |text, value| spell_bytes(text, value.data(), kind));
        };
        for value in stored {
            out.push(f16::from_le_bytes(value.data().try_into().map_err(|_| mismatch())?).into());
        }
        Ok(())
    }
}

/// Replaces codes by their texts.
pub fn decode(values: &mut Values) -> Result<()> {
    let Values::Coded(dictionary, codes) = values else { return Ok(()) };
    let mut texts = Texts::default();
    for &code in &*codes {
        texts.push(dictionary.texts.get(code as usize));
        ensure!(texts.bytes.len() <= MAX_TEXT_BYTES, "its rows are too large");
    }
    *values = Values::Text(texts);
    Ok(())
}

#[inline]
pub fn append_texts<T>(
    stored: &[T],
    out: &mut Values,
    write: impl Fn(&mut Vec<u8>, &T) -> Result<()>,
) -> Result<()> {
    decode(out)?;
    let Values::Text(Texts { bounds, bytes }) = out else { return Err(mismatch()) };
    let first = bounds.0.len();
    bounds.0.resize(first + stored.len(), 0);
    for (value, end) in stored.iter().zip(&mut bounds.0[first..]) {
        write(bytes, value)?;
        ensure!(bytes.len() <= MAX_TEXT_BYTES, "its rows are too large");
        *end = bytes.len() as u32;
    }
    Ok(())
}

fn spell_integer(text: &mut Vec<u8>, value: i64, kind: Kind) -> Result<()> {
    match kind {
        Kind::Decimal { scale } => spell::decimal(text, value.into(), scale),
        Kind::Date => spell::date(text, value),
        Kind::Time { per_second } => spell::time(text, value, per_second),
        Kind::Timestamp { per_second } => spell::timestamp(text, 0, value, per_second),
        _ => Err(mismatch()),
    }
}

fn spell_bytes(text: &mut Vec<u8>, value: &[u8], kind: Kind) -> Result<()> {
    match kind {
        Kind::Decimal { scale } => spell::decimal_of_bytes(text, value, scale)?,
        Kind::Uuid => spell::uuid(text, value)?,
        _ => text.extend_from_slice(value),
    }
    Ok(())
}

fn mismatch() -> ParquetError {
    ParquetError::General("its values do not fit its type".into())
}
