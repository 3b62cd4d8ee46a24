//! One spelling for the categories that programs write differently when they save the same table.
//! Saved models depend on it, so it never changes.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

use crate::data::source::number::whole;

/// `text` as [`KeyRules::V2`](super::schema::KeyRules::V2) hashes it.
pub fn usual(text: &[u8]) -> Cow<'_, [u8]> {
    Cow::Borrowed(match text {
        b"True" | b"TRUE" => b"true",
        b"False" | b"FALSE" => b"false",
        _ if is_missing(text) => b"",
        _ if !text.is_ascii() => match str::from_utf8(text).map(str::trim) {
            Ok(text) if text.is_ascii() => return usual(text.as_bytes()),
            Ok(text) => return text.nfc().collect::<String>().into_bytes().into(),
            Err(_) => text,
        },
        // Hex ids have no `+`.
        [.., b'e' | b'E', b'+', _, _] => {
            return whole(text).map_or(text.into(), |value| value.to_string().into_bytes().into());
        }
        _ => return timestamp(text).map_or(without_zero_fraction(text).into(), Cow::Owned),
    })
}

/// Whether [`usual`] leaves the trimmed `text` as it is, and it has neither bars nor a decimal mark.
#[inline(always)]
pub fn is_plain(text: &[u8]) -> bool {
    const SPECIAL: [bool; 256] = {
        let (mut special, mut byte) = ([false; 256], 0);
        while byte < 256 {
            special[byte] = is_special(byte as u8);
            byte += 1;
        }
        special
    };
    !text.iter().fold(false, |any, &byte| any | SPECIAL[usize::from(byte)])
        && !is_missing(text.trim_ascii())
}

/// Whether the cells that `text` joins need no trimming, and are plain unless they are missing.
#[multiversion::multiversion(targets("x86_64+avx2"))]
pub fn are_plain(text: &[u8], delimiter: Option<u8>) -> bool {
    let delimiter = delimiter.unwrap_or(b'a');
    let is_odd = |byte: u8| (is_special(byte) | (byte <= b' ')) & (byte != delimiter);
    for chunk in text.chunks(1024) {
        if chunk.iter().fold(false, |any, &byte| any | is_odd(byte)) {
            return false;
        }
    }
    true
}

/// Whether `text` is what R, pandas, Hive, a database or a spreadsheet writes for no value.
#[inline(always)]
pub fn is_missing(text: &[u8]) -> bool {
    matches!(
        text,
        b"NA" | br"\N" | b"N/A" | b"NaN" | b"nan" | b"null" | b"NULL" | b"<NA>" | b"#N/A"
    )
}

/// It has no branches, so that many bytes are tested at once.
#[inline(always)]
const fn is_special(byte: u8) -> bool {
    let is_mark = (byte == b'.') | (byte == b',') | (byte == b'+') | (byte == b':');
    is_mark | (byte == b'|') | (byte == b'T') | (byte == b'F') | !byte.is_ascii()
}

/// `-260.0` and `-260,00` without their ends. Three zeros after a comma may be thousands.
fn without_zero_fraction(text: &[u8]) -> &[u8] {
    let zeros = text.iter().rev().take_while(|&&byte| byte == b'0').count();
    let whole = match (&text[..text.len() - zeros], zeros) {
        ([whole @ .., b'.'], 1..) | ([whole @ .., b','], 1 | 2) => whole,
        _ => return text,
    };
    if is_digits(whole.strip_prefix(b"-").unwrap_or(whole)) { whole } else { text }
}

/// An ISO timestamp without the zone if that is UTC, zeros that end a fraction, and midnight.
fn timestamp(text: &[u8]) -> Option<Vec<u8>> {
    let (date, [b' ' | b'T', time @ ..]) = text.split_at_checked(10)? else { return None };
    let ([_, _, _, _, b'-', _, _, b'-', _, _], [_, _, b':', _, _, b':', _, _, ..]) = (date, time)
    else {
        return None;
    };
    let zones: [&[u8]; 4] = [b"Z", b"+00:00", b"+00", b" UTC"];
    let mut time = zones.iter().find_map(|zone| time.strip_suffix(*zone)).unwrap_or(time);
    if matches!(time.get(8..)?, [b'.', fraction @ ..] if is_digits(fraction)) {
        let last = time.iter().rposition(|&byte| byte != b'0')?;
        time = &time[..last + usize::from(time[last] != b'.')];
    }
    Some(if time == b"00:00:00" { date.to_vec() } else { [date, b" ", time].concat() })
}

pub fn is_digits(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}
