//! Evicting rows on request, and the settings of a table that does so by itself.

mod rounds;
mod settings;

pub(super) use rounds::{Choice, erase_rows};
