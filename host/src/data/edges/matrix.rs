//! Recognises tables of numbers that do not have one edge on each row.

use std::collections::HashSet;

use super::head::{column, used};
use super::names;
use crate::data::source::header::Row;
use crate::data::source::number::{finite, is_exact};

/// Rows with more numbers than this are rarely edges.
const WIDE: usize = 8;
/// A file's head may not hold all rows of a matrix that is wider than this.
const WIDER_THAN_HEAD: usize = 400;

/// The form that the rows have, if it is plainly not one edge on each. `header` may be empty.
pub fn form(header: &[String], rows: &[Row]) -> Option<&'static str> {
    let labels = match header {
        [] => 0,
        [first, rest @ ..] if names::is_unnamed(first) && label_nodes(rest, rows) => 1,
        _ if count_up(header) => 0,
        _ => return None,
    };
    // pandas numbers the columns even where it leaves out the index.
    let rows = match rows {
        [first, rest @ ..] if rest.len() > 1 && used(first).len() > 4 && count_up(used(first)) => {
            rest
        }
        _ => rows,
    };
    let numbers = |row| used(row).iter().skip(labels).map(|it| finite(it.as_bytes())).collect();
    let values: Vec<Vec<f64>> = rows.iter().map(numbers).collect::<Option<_>>()?;
    let widths = || values.iter().map(Vec::len);
    let (least, most) = (widths().min()?, widths().max()?);
    let are_ids = values.iter().flatten().all(|&value| value >= 0.0 && is_exact(value));
    let nodes = HashSet::<&str>::from_iter(column(rows, labels));
    let is_padded = rows.iter().all(|row| row.cells.len() == most + labels);
    if least == most && is_adjacency(&values) {
        Some("the rows look like an adjacency matrix, and not like edges")
    } else if are_ids && least == most && most > 4 && rows.len() == 2 {
        Some("the two rows look like all sources and all targets, and not like edges")
    } else if are_ids && is_padded && most > least.max(2) + 1 && nodes.len() == rows.len() {
        Some("the rows look like an adjacency list, and not like edges")
    } else {
        None
    }
}

/// Whether `names` are numbers from 0, or else the labels of the rows.
fn label_nodes(names: &[String], rows: &[Row]) -> bool {
    count_up(names) || names.iter().zip(column(rows, 0)).all(|(name, label)| name == label)
}

fn count_up(cells: &[String]) -> bool {
    cells.iter().zip(0_usize..).all(|(cell, at)| cell.parse() == Ok(at))
}

/// All rows have one length.
fn is_adjacency(rows: &[Vec<f64>]) -> bool {
    let width = rows[0].len();
    let are_flags = rows.iter().flatten().all(|&value| value == 0.0 || value == 1.0);
    if rows.len() != width {
        return are_flags && width > WIDE || width > WIDER_THAN_HEAD.max(rows.len());
    }
    let lacks_loops = (0..width).all(|at| rows[at][at] == 0.0);
    let is_symmetric = (0..width).all(|a| (0..a).all(|b| rows[a][b] == rows[b][a]));
    width > WIDE || width > 3 && is_symmetric || width > 2 && (are_flags || lacks_loops)
}
