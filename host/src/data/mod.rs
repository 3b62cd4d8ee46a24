//! Readers for click logs, edge lists and node files.
//!
//! A [`Dataset`] recognises the layout of each of its files and streams them as slot-major
//! [`Batch`]es, parsed on background threads in bounded memory. `docs/training.md` describes the
//! layouts and how a cell becomes a key.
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

mod batch;
mod cell;
mod dataset;
mod delimited;
mod edges;
mod error;
mod files;
mod holdout;
mod layout;
mod multislot;
mod nodes;
mod paddle;
mod schema;
mod stream;
pub mod synthetic;
mod text;

pub use batch::Batch;
pub use cell::{category_key, number_key};
pub use dataset::Dataset;
pub use edges::{Direction, EdgeFormat, read_edges};
pub use error::{Cause, DataError};
pub use holdout::Holdout;
pub use nodes::{FeatureKind, FeatureValues, NodeFormat, Nodes, read_nodes};
pub use paddle::{ImportError, PaddleExport, PaddleTable};
pub use schema::{Column, Columns, MAX_COLUMNS, Schema};
pub use stream::{Batches, MAX_BATCH_BYTES, MAX_BATCH_CELLS};
pub use text::lines::MAX_LINE_BYTES;
