//! Paddle's saved sparse tables: a line of text for each `ctr` row.

mod export;
mod import;
mod line;

pub use export::PaddleExport;
pub use import::PaddleTable;
