//! Numbers a caller's ids, and checks and sorts them.

mod ids;
mod number;

pub use ids::{check_ids, count_up, repeat_rows, sort_ids};
pub use number::{Numbered, Rules, number};
