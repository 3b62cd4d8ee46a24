//! A table's keys and vectors as Parquet. `docs/vectors.md` describes the columns.

mod fields;
mod files;
mod load;
mod rows;
mod write;

pub use files::VectorFiles;
pub use write::{VectorColumns, VectorWriter};
