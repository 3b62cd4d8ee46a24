//! Reads Parquet files as blocks of typed columns, and writes them.
//!
//! It uses the `parquet` crate's column readers, since Arrow would add much to the size of the
//! command.

mod blocks;
mod chunk;
mod column;
mod damage;
mod file;
mod footer;
mod kind;
mod names;
mod pages;
mod places;
mod spell;
mod values;
mod write;

pub use blocks::Blocks;
pub use footer::ParquetFile;
pub use write::GroupWriter;
