//! Finds what stands between the cells of an edge list.

use std::cmp::Reverse;

use crate::data::source::number::unsigned;
use crate::data::source::options::Delimiter;
use crate::data::source::split::words;

/// The delimiter that most of `lines` show.
pub fn usual(lines: &[&[u8]]) -> Delimiter {
    let votes = marks().map(|delimiter| {
        let places = lines.iter().filter_map(|line| Some(&line[..place(line, delimiter)?]));
        let follows_id = Vec::from_iter(places.map(|cell| unsigned(cell.trim_ascii()).is_some()));
        (delimiter, follows_id.len(), follows_id.iter().filter(|&&it| it).count())
    });
    let spaced = lines.iter().filter(|line| own(line) == Delimiter::Spaces);
    let spaced = spaced.filter(|line| words(line).nth(1).is_some()).count();
    match votes.min_by_key(|&(_, lines, after_ids)| Reverse((lines, after_ids))) {
        Some((delimiter, lines, _)) if lines >= spaced.max(1) => delimiter,
        _ => Delimiter::Spaces,
    }
}

/// `usual` if the line shows it, and otherwise the line's own. A hand-edited file may mix them.
pub fn of_line(line: &[u8], usual: Delimiter) -> Delimiter {
    if place(line, usual).is_some() { usual } else { own(line) }
}

/// The first delimiter that the line shows, or else spaces.
fn own(line: &[u8]) -> Delimiter {
    let shown = marks().filter_map(|delimiter| Some((place(line, delimiter)?, delimiter)));
    shown.min_by_key(|&(at, _)| at).map_or(Delimiter::Spaces, |(_, delimiter)| delimiter)
}

fn marks() -> impl Iterator<Item = Delimiter> {
    Delimiter::KNOWN.into_iter().filter(|&it| it != Delimiter::Spaces)
}

/// Where `delimiter` first parts the line. It does not within quotes, nor in what follows two ids
/// with spaces between them, nor in the `{...}` that NetworkX writes.
fn place(line: &[u8], delimiter: Delimiter) -> Option<usize> {
    let mut is_quoted = false;
    let at = (0..line.len()).find(|&at| {
        is_quoted ^= line[at] == b'"';
        match delimiter {
            _ if is_quoted => false,
            Delimiter::Byte(byte) => line[at] == byte,
            Delimiter::Colons => line[at..].starts_with(b"::"),
            Delimiter::Spaces => false,
        }
    })?;
    let before = || words(&line[..at]);
    let is_further = before().take(2).filter_map(unsigned).count() == 2
        || before().skip(2).any(|word| word.starts_with(b"{"));
    (!is_further).then_some(at)
}
