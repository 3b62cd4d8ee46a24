//! What the caller says about edge files.

use crate::data::source::options::TextFormat;

/// What a line `a b` of an edge list means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// `b` is a neighbour of `a`, as in Paddle.
    #[default]
    Forward,
    /// `a` is a neighbour of `b`, as in DGL.
    Reverse,
    /// Each is a neighbour of the other. The reverse of an edge is added unless the files have it,
    /// so a self-loop is kept once.
    Undirected,
}

/// Columns are as the caller wrote them: a name, or a number from 1.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub direction: Direction,
    pub ends: Option<[String; 2]>,
    pub weights: Option<String>,
    pub times: Option<String>,
    pub time_decimals: u8,
    pub has_text_ids: bool,
    pub is_bipartite: bool,
    pub has_header: Option<bool>,
    /// A shard, and the number of shards.
    pub part: Option<(usize, usize)>,
    pub text: TextFormat,
}

impl Options {
    /// The columns that are given by name.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        let all = self.ends.iter().flatten().chain(&self.weights).chain(&self.times);
        all.filter(|column| number(column).is_none())
    }

    /// The indices of the columns of ids, if both are given by number.
    pub fn numbered_ends(&self) -> Option<[usize; 2]> {
        let [a, b] = self.ends.as_ref()?.each_ref().map(|it| number(it)?.checked_sub(1));
        Some([a?, b?])
    }
}

pub fn number(column: &str) -> Option<usize> {
    column.trim().parse().ok()
}
