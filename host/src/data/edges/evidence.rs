//! Judges from a file's first rows what its ids alone do not show.

use std::collections::HashSet;

use super::head::{column, is_numeric, used};
use super::names;
use crate::data::source::header::Row;

/// How many numbers in a column of ids make a word above them a name.
const ENOUGH_NUMBERS: usize = 8;

/// Whether `row`, above rows with text ids in the columns `ends`, is a header. It is `None` if
/// the signs are missing or disagree.
pub fn is_header(row: &Row, below: &[Row], ends: [usize; 2]) -> Option<bool> {
    let cells = used(row);
    let own = Vec::from_iter(ends.iter().filter_map(|&at| cells.get(at)).map(String::as_str));
    let ids = || column(below, ends[0]).chain(column(below, ends[1]));
    let used_below = Vec::from_iter(below.iter().map(used));
    let numbers_below = |at: usize| {
        let column = used_below.iter().filter_map(|row| row.get(at)).filter(|it| !it.is_empty());
        let all = column.clone().all(|cell| is_numeric(cell));
        if all && !is_numeric(&cells[at]) { column.count() } else { 0 }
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
    let others = HashSet::<&str>::from_iter(others.map(String::as_str));
    let stems = HashSet::<String>::from_iter(others.iter().map(|id| stem(id)));
    let recurs = own.iter().any(|id| stems.contains(&stem(id)));
    let is_repeated = own.iter().any(|id| others.contains(id));
    let has_digits = own.iter().all(|id| stem(id).len() < id.len());
    let is_named = names::ends(cells).is_some() || own.iter().all(|id| names::is_usual(id));
    let is_code = |id: &&str| id.len() - stem(id).len() > 2 || id.contains(['/', '@']);
    let is_stem = |&at: &usize| {
        recurs && cells.get(at).is_some_and(|name| column(below, at).all(|id| stem(id) == *name))
    };
    match (is_named, recurs) {
        // `customer` names the column of `customer1`.
        _ if !is_repeated && ends.iter().all(is_stem) => Some(true),
        (false, true) if !is_repeated && own.iter().any(|id| stems.contains(*id)) => None,
        // `node_1,node_2` may name the columns of `node_10,node_11`.
        (true, true) if !is_repeated && matches!(own[..], [a, b] if stem(a) == stem(b)) => None,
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
    2 * column(rows, 2).filter(|cell| !is_numeric(cell)).count() > rows.len()
        || !tails.is_empty()
            && !middles.iter().any(|cell| is_numeric(cell))
            && middles.is_disjoint(&heads)
            && are_numbers(&heads) == are_numbers(&tails)
            && (tails.len() >= middles.len() || !tails.is_disjoint(&heads))
}
