//! What a row shows of being a header, a title or an edge.

use super::head::{is_numeric, used};
use super::names;
use crate::data::source::header::Row;
use crate::data::source::options::Delimiter;

/// pandas writes `,0,1` above a frame whose columns have no names.
pub fn is_frame_header(row: &Row) -> bool {
    let [first, numbers @ ..] = used(row) else { return false };
    let counts = numbers.iter().zip(0_usize..).all(|(cell, at)| cell.parse() == Ok(at));
    names::is_unnamed(first) && numbers.len() > 1 && counts
}

pub fn has_known_names(row: &Row, next: Option<&Row>) -> bool {
    let (cells, width) = (used(row), next.map(|next| used(next).len()));
    let fits = width.is_none_or(|width| width == cells.len() || width == cells.len() + 1);
    match names::ends(cells) {
        Some(_) if row.delimiter != Delimiter::Spaces => true,
        // A title such as "Links from users to pages" is words between spaces too.
        Some([a, b]) if a.abs_diff(b) == 1 => fits || width > Some(a.max(b)),
        Some(_) => width.is_none_or(|width| width == cells.len()),
        None => {
            let mut named = cells.iter().filter(|cell| !names::is_unnamed(cell));
            fits && row.filled() > 1 && named.all(|cell| names::is_usual(cell))
        }
    }
}

/// Whether a comment is a list of names, and no sentence.
pub fn names_columns(row: &Row) -> bool {
    let (cells, is_spaced) = (used(row), row.delimiter == Delimiter::Spaces);
    let is = |at: usize, word: &str| cells[at].eq_ignore_ascii_case(word);
    match names::ends(cells) {
        Some([a, b]) if is_spaced && a.max(b) > 1 => {
            !may_be_sentence(row) && is(a, "from") == is(b, "to") && (a < b || !is(b, "to"))
        }
        Some(_) => true,
        None => {
            cells.iter().all(|cell| names::is_usual(cell) || names::is_unnamed(cell))
                || (1..cells.len()).any(|at| names::are_pair(&cells[at - 1], &cells[at]))
                    && cells.iter().all(|cell| !cell.contains([' ', ':']) && !is_numeric(cell))
        }
    }
}

/// As `u v` has.
pub fn has_letters(row: &Row, next: Option<&Row>) -> bool {
    let is_letter = |cell: &String| matches!(cell.as_bytes(), [b'a'..=b'z' | b'A'..=b'Z']);
    used(row).iter().all(is_letter) && next.is_some_and(|next| have_one_form(row, next))
}

/// As "Links from users to pages" is, even above five columns.
pub fn may_be_sentence(row: &Row) -> bool {
    let is_word =
        |at: usize| row.cells.get(at).is_some_and(|it| it.chars().all(char::is_alphabetic));
    row.delimiter == Delimiter::Spaces
        && names::ends(&row.cells).is_some_and(|[a, b]| {
            row.cells[a].eq_ignore_ascii_case("from")
                && b > a + 1
                && is_word(a + 1)
                && is_word(b + 1)
        })
}

/// Whether two rows could both be edges of one file.
pub fn have_one_form(row: &Row, other: &Row) -> bool {
    row.delimiter == other.delimiter && row.filled() > 1 && used(row).len() == used(other).len()
}
