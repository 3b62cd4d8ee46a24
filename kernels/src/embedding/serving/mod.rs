//! A read-only table that is updated beside its readers.
//!
//! An update writes its rows to spare places, and adds index entries that today's readers cannot
//! [see](Sight). It hides the entries that they replace from tomorrow's readers. So both versions
//! are in one index, and a launch reads the one that its arguments name.

mod read;
mod segments;
mod sight;
mod update;

pub use read::{Digest, List, Served, ServedLookup};
pub use segments::{MAX_ROWS, Place, segment_rows};
pub use sight::Sight;
pub use update::{CopyIndex, Encode, Outcome, Phase, Replace, Settle};
