//! Lines above the edges that count them, or their nodes.

use std::collections::HashSet;

use super::head::{column, integers, used, usual_width};
use super::options::Options;
use crate::data::error::Cause;
use crate::data::source::header::Row;

/// Numbers at the top of a file. Whether they are counts is known once all edges have been read.
pub struct Counts {
    pub line: u64,
    /// The rows that they take. It is 0 if they have the form of an edge, and are read as one.
    pub rows: usize,
    numbers: Vec<u64>,
    /// The fewest nodes that the first edges need.
    nodes: u64,
}

impl Counts {
    /// The counts that `rows` may start with: `m`, `n`, `n m` or `n n m`.
    pub fn at_top(rows: &[Row], options: &Options) -> Option<Self> {
        let single = rows.iter().take(2).take_while(|row| used(row).len() == 1).count();
        let (top, below) = rows.split_at_checked(single.max(1))?;
        let numbers = integers(&Vec::from_iter(top.iter().flat_map(used).cloned()))?;
        let width = usual_width(below.iter())?;
        let is_like_edge = single == 0 && numbers.len() == width;
        let ids = column(below, 0).chain(column(below, 1));
        let distinct = |index| HashSet::<&str>::from_iter(column(below, index)).len() as u64;
        let highest = ids.filter_map(|id| id.parse().ok()).max().unwrap_or(0);
        let nodes = match is_like_edge || numbers.len() == 1 {
            true => distinct(0).max(distinct(1)).max(highest),
            false => distinct(0).max(distinct(1)),
        };
        let rows = if is_like_edge { 0 } else { top.len() };
        let counts = Self { line: top[0].number, rows, numbers, nodes };
        let is_possible = counts.numbers.len() <= 3
            && options.has_header.is_none()
            && below.iter().all(|row| used(row).len() == width)
            && counts.edges().any(|edges| edges >= below.len() as u64);
        (single > 0 || is_possible).then_some(counts)
    }

    /// Checks the counts against the number of edges that were read.
    pub fn check(&self, found: u64) -> Result<(), Cause> {
        let counts = Vec::from_iter(self.numbers.iter().map(u64::to_string)).join(" ");
        let has = |edges: u64| self.edges().any(|it| it == edges);
        match self.rows {
            // A file of very few edges would often fit by chance.
            0 if found > 2 && has(found - 1) => {
                Err(Cause::EdgeOrHeader { line: counts, other: "the counts of nodes and edges" })
            }
            0 => Ok(()),
            _ if has(found) || matches!(self.numbers[..], [nodes] if nodes >= self.nodes) => Ok(()),
            1 if self.numbers.len() > 1 => Err(Cause::EdgeOrHeader {
                line: counts,
                other: "counts that are wrong, since the lines differ in length",
            }),
            _ => Err(Cause::EdgeCount { counts, found }),
        }
    }

    /// The numbers that may count the edges, since another is large enough to count the nodes.
    fn edges(&self) -> impl Iterator<Item = u64> {
        let fits = |nodes: u64, edges: u64| (nodes >= self.nodes).then_some(edges);
        match self.numbers[..] {
            [edges] => [Some(edges), None],
            [a, b] => [fits(a, b), fits(b, a).filter(|_| self.rows > 0)],
            [rows, columns, edges] => [fits(rows.max(columns), edges), None],
            _ => [None, None],
        }
        .into_iter()
        .flatten()
    }
}
