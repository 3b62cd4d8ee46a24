//! Whole rows, out of one part of a table and into it, in bounded memory. This is all that
//! checkpoints see of a table's rows.
//!
//! A table has a *list* of rows for each key space, and as many again if keys wait for a minimum
//! count. The first lists belong to one *member* of the part, and the waiting keys to another.

mod changes;
mod read;
mod staging;
mod write;

pub use changes::Changes;
pub use read::{RowStream, Size};
pub use staging::Staging;
pub use write::RowSink;
