//! Chooses the rows that an eviction erases.
//!
//! [`Spare`] marks the rows that must stay, and [`Nominate`] lists the [`Rank`]s of the others. [`Tally`]
//! helps the host to find the last that goes, and [`Keep`] takes those up to it.

mod rows;
mod select;

pub use rows::{Discount, LocateRanked, Nominate, Order, Spare};
pub use select::{BINS, Keep, Tally, Window};

/// A row's place in the order of eviction: its quantity, its key space and its key.
pub type Rank = [u64; 3];

/// Comes after the rank of every row.
pub const BEYOND: Rank = [u64::MAX; 3];

#[inline(always)]
fn is_up_to(rank: Rank, last: Rank) -> bool {
    let from =
        |word: usize, rest: bool| (rank[word] < last[word]) | (rank[word] == last[word]) & rest;
    from(0, from(1, from(2, true)))
}
