//! Where the sampler finds edges.

mod borrowed;
mod resident;
mod source;

pub use borrowed::BorrowedEdges;
pub use resident::ResidentEdges;
pub use source::{EdgeSource, StoredEdges};
