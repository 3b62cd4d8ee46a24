//! Parses the sparse formats of libsvm, libFM and libffm.

use memchr::memchr;

use super::fields::Fields;
use super::keys::text_key;
use super::sink::{Place, Sink};
use crate::data::error::{Cause, excerpt};
use crate::data::source::cell::{Cell, parse};
use crate::data::source::header::HeadLine;
use crate::data::source::number::finite;
use crate::data::source::split::words;

/// All terms go to one slot, since a file does not say how many fields it has.
pub fn fields(is_labelled: bool) -> Result<Fields, Cause> {
    Fields::new(vec!["label".to_owned(), "features".to_owned()], is_labelled.then_some(0))
}

/// Whether the first row with more than a label is a label and terms. If `is_expected`, it may lack
/// the label, and would then pass for Paddle's pairs.
pub fn is_format(head: &[HeadLine], is_expected: bool) -> bool {
    let mut rows = head.iter().map(|(_, line)| Vec::from_iter(words(uncommented(line)).take(2)));
    let is_label =
        |word: &[u8]| word.split(|&byte| byte == b',').all(|part| finite(part).is_some());
    let is_bare = |row: &[&[u8]]| row.len() < 2 && row.iter().all(|word| finite(word).is_some());
    match rows.find(|row| !is_bare(row)).as_deref() {
        Some([first, ..]) if is_expected && term(first).is_ok() => true,
        Some([first, second]) => {
            is_label(first)
                && halves(second).is_some_and(|(_, value)| parse::<f32>(value).is_some())
        }
        Some(_) => false,
        None => is_expected,
    }
}

pub fn parse_line(
    line: &[u8],
    is_labelled: bool,
    row: usize,
    sink: &mut impl Sink,
) -> Result<(), Cause> {
    let mut words = words(uncommented(line)).peekable();
    match (words.next_if(|word| !word.contains(&b':')), is_labelled) {
        (Some(label), true) => sink.label(row, Cell::Text(label))?,
        (None, true) => return Err(Cause::LabelCount { found: 0 }),
        (_, false) => {}
    }
    for word in words.filter(|word| !word.starts_with(b"qid:")) {
        let (name, value) = term(word)?;
        if value != 0.0 {
            sink.key(Place { slot: 0, row }, text_key(name), Some(value));
        }
    }
    Ok(())
}

fn uncommented(line: &[u8]) -> &[u8] {
    let starts_word = |&at: &usize| at == 0 || line[at - 1].is_ascii_whitespace();
    &line[..memchr(b'#', line).filter(starts_word).unwrap_or(line.len())]
}

/// A term's `index` or `field:index`, and its value.
#[inline]
fn term(word: &[u8]) -> Result<(&[u8], f32), Cause> {
    let read = |value: &[u8]| match value {
        b"1" => Some(1.0),
        value => parse(value).filter(|it: &f32| it.is_finite()),
    };
    let halves = halves(word).filter(|(name, _)| !name.is_empty());
    let term = halves.and_then(|(name, value)| Some((name, read(value)?)));
    term.ok_or_else(|| Cause::BadTerm { value: excerpt(word) })
}

/// What comes before a word's last colon, and after it.
#[inline]
fn halves(word: &[u8]) -> Option<(&[u8], &[u8])> {
    let colon = word.iter().rposition(|&byte| byte == b':')?;
    Some((&word[..colon], &word[colon + 1..]))
}
