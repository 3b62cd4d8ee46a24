//! Reads a file of typed columns a block at a time. Without the `parquet` feature there are none.

use std::sync::{Arc, OnceLock};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::block::Block;
use super::input::Input;
#[cfg(feature = "parquet")]
use super::parquet::{Blocks, ParquetFile};
use crate::data::error::DataError;

/// The threads that load rows for a reader, started on first use. They are not those of the caller's pool,
/// which may all be waiting for rows.
pub struct Decoders {
    threads: usize,
    pool: OnceLock<Arc<ThreadPool>>,
}

impl Decoders {
    /// As many as the current rayon pool has, up to a number that keeps up with the parsers. Idle
    /// ones spin, which takes cores from those.
    pub fn new() -> Self {
        Self { threads: rayon::current_num_threads().min(8), pool: OnceLock::new() }
    }

    pub fn pool(&self) -> Arc<ThreadPool> {
        let build = || ThreadPoolBuilder::new().num_threads(self.threads).build();
        Arc::clone(self.pool.get_or_init(|| Arc::new(build().expect("threads can be started"))))
    }
}

#[cfg(feature = "parquet")]
pub struct BlockReader {
    input: Input,
    rows: u64,
    names: Vec<String>,
    has_data_in_index: bool,
    blocks: Blocks,
}

#[cfg(feature = "parquet")]
impl BlockReader {
    /// Column `i` of each block is `fields[i]`. By default they are all.
    pub fn open(
        input: &Input,
        fields: Option<Vec<usize>>,
        decoders: &Decoders,
    ) -> Result<Self, DataError> {
        let file = ParquetFile::open(input.open()?).map_err(|error| input.failed(error))?;
        let fields = fields.unwrap_or_else(|| (0..file.names().len()).collect());
        if fields.iter().any(|&field| field >= file.names().len()) {
            return Err(input.failed(crate::data::error::Cause::TableChanged));
        }
        let (rows, names) = (file.rows(), file.names().to_vec());
        Ok(Self {
            input: input.clone(),
            rows,
            names,
            has_data_in_index: file.has_data_in_index(),
            blocks: Blocks::new(file, &fields, decoders.pool()),
        })
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Whether pandas moved columns into the index, so that they are not in their places.
    pub fn has_data_in_index(&self) -> bool {
        self.has_data_in_index
    }

    /// The rows of the whole file.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn next_block(&mut self, most_rows: usize) -> Result<Option<Block>, DataError> {
        self.blocks.next_block(most_rows).map_err(|error| self.input.failed(error))
    }

    /// Takes back a block, to use its memory for the next.
    pub fn recycle(&mut self, block: Block) {
        self.blocks.recycle(block);
    }

    /// Passes over rows that the file still has, and returns their number.
    pub fn skip(&mut self, rows: u64) -> Result<u64, DataError> {
        self.blocks.skip(rows).map(|()| rows).map_err(|error| self.input.failed(error))
    }
}

#[cfg(not(feature = "parquet"))]
pub enum BlockReader {}

#[cfg(not(feature = "parquet"))]
impl BlockReader {
    pub fn open(input: &Input, _: Option<Vec<usize>>, _: &Decoders) -> Result<Self, DataError> {
        Err(input.failed(crate::data::error::Cause::MissingFeature { feature: "parquet" }))
    }

    pub fn names(&self) -> &[String] {
        match *self {}
    }

    pub fn has_data_in_index(&self) -> bool {
        match *self {}
    }

    pub fn rows(&self) -> u64 {
        match *self {}
    }

    pub fn next_block(&mut self, _: usize) -> Result<Option<Block>, DataError> {
        match *self {}
    }

    pub fn recycle(&mut self, _: Block) {
        match *self {}
    }

    pub fn skip(&mut self, _: u64) -> Result<u64, DataError> {
        match *self {}
    }
}
