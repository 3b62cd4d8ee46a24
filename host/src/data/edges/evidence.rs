//! Judges from a file's first rows what its ids alone do not show.

use std::collections::HashSet;

use super::head::{column, integers, is_numeric, used};
use super::names;
use crate::data::source::header::Row;
use crate::data::source::number::finite;

/// How many numbers in a column of ids make a word above them a name.
const ENOUGH_NUMBERS: usize = 8;

/// Whether `row`, above rows with text ids in the columns `ends`, is a header. It is `None` if
/// the signs are missing or disagree.
pub fn is_header(row: &Row, below: &[Row], ends: [usize; 2]) -> Option<bool> {
    let cells = used(row);
    let own = Vec::from_iter(ends.iter().filter_map(|&at| cells.get(at)).map(String::as_str));
    let ids = || column(below, ends[0]).chain(column(below, ends[1]));
    let numbers_below = |at: usize| {
        let all = column(below, at).all(is_numeric);
        if all && !is_numeric(&cells[at]) { column(below, at).count() } else { 0 }
    };
    if cells.iter().any(|cell| is_numeric(cell)) {
        return Some(false);
    }
    let is_name = |at: usize| cells[at].chars().any(char::is_alphabetic) && cells[at] != "NA";
    if (0..cells.len()).any(|at| !ends.contains(&at) && is_name(at) && numbers_below(at) > 0) {
        return Some(true);
    }
    // `u1` is of a kind with `u27`. A header that is repeated shows nothing.
    let stem = |id: &str| id.replace(|c: char| c.is_ascii_digit(), "");
    let others = below.iter().filter(|other| other.cells != row.cells);
    let others = others.flat_map(|other| ends.iter().filter_map(|&at| other.cells.get(at)));
    let stems = HashSet::<String>::from_iter(others.map(|id| stem(id)));
    let recurs = own.iter().any(|id| stems.contains(&stem(id)));
    let has_digits = own.iter().all(|id| stem(id).len() < id.len());
    let is_named = names::ends(cells).is_some() || own.iter().all(|id| names::is_usual(id));
    let is_code = |id: &&str| id.len() - stem(id).len() > 2 || id.contains(['/', '@']);
    match (is_named, recurs) {
        (true, true) => has_digits.then_some(false),
        (true, false) => Some(true),
        (false, true) => Some(false),
        _ if own.iter().any(is_code) || ids().next().is_none() => Some(false),
        _ => {
            let has_numbers = |&at: &usize| at < cells.len() && numbers_below(at) >= ENOUGH_NUMBERS;
            ends.iter().any(has_numbers).then_some(true)
        }
    }
}

/// Whether a cell is also in one of the first two columns of `rows`.
pub fn is_among_ids(cell: &str, rows: &[Row]) -> bool {
    column(rows, 0).chain(column(rows, 1)).any(|id| id == cell)
}

/// Whether rows of text ids without a header may be triples, whose second cell is a relation.
pub fn may_be_triples(rows: &[Row]) -> bool {
    let [heads, middles, tails] = [0, 1, 2].map(|at| HashSet::<&str>::from_iter(column(rows, at)));
    let are_numbers = |cells: &HashSet<&str>| cells.iter().all(|cell| is_numeric(cell));
    !tails.is_empty()
        && !middles.iter().any(|cell| is_numeric(cell))
        && middles.is_disjoint(&heads)
        && are_numbers(&heads) == are_numbers(&tails)
        && (tails.len() >= middles.len() || !tails.is_disjoint(&heads))
}

/// The form that rows of numbers without a header have, if it is plainly not one edge on each.
pub fn matrix_form(rows: &[Row]) -> Option<&'static str> {
    let width = used(rows.first()?).len();
    let mut values = rows.iter().flat_map(used).map(|cell| finite(cell.as_bytes()));
    let is_square = rows.len() == width && width > 2;
    if (is_square || width > 8) && values.all(|it| it == Some(0.0) || it == Some(1.0)) {
        return Some("the rows look like an adjacency matrix, and not like edges");
    }
    let is_transposed = rows.len() == 2
        && width > 4
        && rows.iter().all(|row| integers(used(row)).is_some_and(|ids| ids.len() == width));
    is_transposed
        .then_some("the two rows look like all sources and all targets, and not like edges")
}
