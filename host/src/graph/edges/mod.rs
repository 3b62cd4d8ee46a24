//! Where the sampler finds edges.

mod borrowed;
mod partial;
mod resident;
mod source;
mod whole;

pub use borrowed::BorrowedEdges;
pub use partial::PartialEdges;
pub use resident::ResidentEdges;
pub use source::{EdgeSource, StoredEdges};
pub use whole::WholeGraph;
