//! Numbers a caller's ids, and checks and sorts them.

mod claims;
mod findings;
mod ids;
mod lists;
mod number;

pub use findings::{Findings, Log};
pub use ids::{check_ids, count_up, repeat_rows};
pub use lists::{Leading, number_ascending, number_lists};
pub use number::{Numbered, Rules, number};
