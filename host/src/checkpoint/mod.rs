//! Saving tables and graphs to a folder, and loading them bit for bit.
//!
//! A checkpoint is a manifest and some safetensors files. A [`Writer`] replaces it atomically, and
//! a [`Checkpoint`] loads it on any device and at any number of shards. `docs/checkpoints.md`
//! describes the format.
//!
//! ```
//! use warpstore::Device;
//! use warpstore::checkpoint::{Checkpoint, Save, Writer};
//! use warpstore::embedding::{Keys, Optimizer, Push, Table, TableConfig};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! let stream = Device::auto()?.stream()?;
//! let mut table = Table::new(&stream, TableConfig::plain([2], Optimizer::adam(), 0.01))?;
//! let mut writer = Writer::open(&folder)?;
//! for key in [7, 8] {
//!     table.apply(&stream, Push::new().keys(Keys::even(&[key]), &[1.0, -1.0]))?;
//!     writer.save_as(&stream, &mut table, Save::Increment)?; // writes one row
//! }
//! let loaded = Checkpoint::open(&folder)?.load_table(&stream)?;
//! assert_eq!(loaded.digest(&stream)?, table.digest(&stream)?);
//! # Ok::<(), warpstore::Error>(())
//! ```

mod arrays;
mod block;
mod file_system;
mod fold;
mod graph;
mod id;
mod journal;
mod kind;
mod layers;
mod limit;
mod load;
mod locks;
mod manifest;
mod merge;
mod part;
mod pieces;
mod plan;
mod position;
mod reader;
mod save;
mod scan;
mod serving;
mod share;
mod source;
mod survey;
mod transfer;
mod writer;

pub use crate::error::Problem;
pub use kind::Save;
pub use manifest::{Contents, GraphInfo, LayerInfo, LayerKind, NodeTypeInfo, TableInfo, VERSION};
pub(crate) use merge::add_rows;
pub use reader::Checkpoint;
pub use serving::Follower;
pub(crate) use source::{KeyBlock, RowSource};
pub use writer::Writer;

const _: () = assert!(cfg!(target_endian = "little"), "safetensors files are little-endian");
