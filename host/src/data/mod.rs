//! Readers for click logs, edge lists, node files, matrices of features and files of vectors.
//!
//! A [`Dataset`] recognises the format of each of its files and streams them as slot-major
//! [`Batch`]es, parsed on background threads in bounded memory. `docs/click-logs.md` describes the
//! formats and how a cell becomes a key.
//!
//! ```
//! use warpstore::data::{Columns, Dataset, Holdout, category_key};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("clicks.csv");
//! std::fs::write(&path, "label,user,item\n1,ann,hat\n0,bob,cap\n")?;
//! let dataset = Dataset::open(&[path], &Columns::default())?;
//! let mut batches = dataset.batches(4096, Holdout::NONE)?;
//! let batch = batches.next_batch()?.expect("the file has rows");
//! assert_eq!(batch.labels(), [1.0, 0.0]);
//! assert_eq!(batch.slot(1), [category_key(b"hat"), category_key(b"cap")]);
//! # Ok(())
//! # }
//! ```

mod edges;
mod error;
mod import;
mod log;
mod matrix;
mod nodes;
mod paddle;
mod source;
pub mod synthetic;
#[cfg(feature = "parquet")]
mod vectors;

pub use edges::{
    Direction, EdgeFile, EdgeFormat, EdgeReader, FileNodes, ReverseEdges, Time, read_edges,
};
pub use error::{Cause, DataError, ImportError};
pub use log::batch::Batch;
pub use log::dataset::{Dataset, FileInfo};
pub use log::holdout::Holdout;
pub use log::keys::{category_key, number_key};
pub use log::lookup::CellKeys;
pub use log::profile::{SlotSummary, Summary};
pub use log::reader::MAX_BATCH_BYTES;
pub use log::scales::Scales;
pub use log::schema::{Column, Columns, KeyRules, MAX_COLUMNS, Schema};
pub use log::shuffle::Shuffled;
pub use log::stream::{Batches, MAX_BATCH_CELLS};
pub use matrix::{MatrixFile, MatrixValue};
pub use nodes::{FeatureKind, FeatureValues, NodeFormat, Nodes, read_nodes};
pub use paddle::{PaddleExport, PaddleTable};
pub use source::lines::MAX_LINE_BYTES;
pub use source::options::{DecimalMark, Delimiter, Quotes, TextFormat};
#[cfg(feature = "parquet")]
pub use vectors::{VectorColumns, VectorFiles, VectorWriter};
