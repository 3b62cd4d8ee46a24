//! Reads Parquet files as blocks of typed columns.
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

pub use blocks::Blocks;
pub use footer::ParquetFile;
