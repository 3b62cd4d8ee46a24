//! Writes users' text as cells of CSV.

use std::io::{self, Write};

/// Writes a CSV cell and its comma. A text that a spreadsheet would run gets an apostrophe, but ids
/// such as `-7` and `+Ab3=` must still match their source.
pub fn write_cell(out: &mut dyn Write, text: &[u8]) -> io::Result<()> {
    let has = |marks: &[u8]| text.iter().any(|byte| marks.contains(byte));
    let is_formula =
        matches!(text, [b'=', ..]) || matches!(text, [b'+' | b'-' | b'@', ..]) && has(b"(|!");
    let quote: &[u8] = if has(b",;\t\"\r\n") { b"\"" } else { b"" };
    out.write_all(quote)?;
    out.write_all(if is_formula { b"'" } else { b"" })?;
    for part in text.split_inclusive(|&byte| byte == b'"') {
        out.write_all(part)?;
        out.write_all(if part.ends_with(b"\"") { b"\"" } else { b"" })?;
    }
    out.write_all(quote)?;
    out.write_all(b",")
}
