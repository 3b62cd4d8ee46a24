//! The read-only table of a server. Checkpoints fill it, and keep it up to date.

mod encoding;
mod rows;
mod settings;
mod store;

pub use encoding::Encoding;
pub(crate) use store::Provenance;
pub use store::{ReadOnly, ServingTable};
