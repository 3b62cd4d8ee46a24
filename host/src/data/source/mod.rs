//! What every reader shares: finding files, telling their format, and reading them as typed cells.

pub(super) mod block;
pub(super) mod blocks;
pub(super) mod cell;
pub(super) mod format;
pub(super) mod header;
pub(super) mod input;
pub(super) mod lines;
pub(super) mod number;
pub(super) mod options;
#[cfg(feature = "parquet")]
pub(super) mod parquet;
pub(super) mod paths;
pub(super) mod pipeline;
pub(super) mod rows;
pub(super) mod split;
pub(super) mod tile;
