//! Choosing the rows that an eviction erases, and erasing them.
//!
//! One pass over the table makes a [`Shortlist`] of its lowest ranks. A [`search`] of the lists of one
//! table or of several then finds the last rank that goes.

mod search;
mod shortlist;
mod usage;

pub use search::{Histogram, search};
pub use shortlist::Shortlist;
pub use usage::{InUse, discount, spare};
