//! The embedding table's memory, and the kernels that find, create, read and erase its rows.
//!
//! Kernels trust three things beyond lengths, and a type here vouches for each:
//!
//! | kernels trust | because |
//! |---|---|
//! | that a batch's slots fit the table | a [`Layout`] remembers the widths that it was made for |
//! | that row numbers are real | a [`Batch`] remembers which numbering of which [`Pools`] they are from |
//! | that there is room for new keys | [`admit`] takes a [`Room`], and checks it |

mod admit;
mod bags;
mod batch;
mod cache;
mod copies;
mod distinct;
mod edit;
pub mod evict;
mod find;
mod format;
mod index_memory;
mod keyed;
mod layout;
mod numbers;
mod pass;
mod pools;
mod replay;
pub mod serving;
mod stamp;
mod sweep;
mod usage;
mod waiting;
mod ways;

pub use admit::{Candidates, NewKeyCounter, Room, admit};
pub(super) use bags::pooling_threads;
pub use bags::{Division, GivenBags};
pub use batch::{Batch, Intent};
pub use cache::Refiller;
pub(super) use cache::beside_moves;
pub use copies::RowCopies;
pub use distinct::FirstPositions;
pub use edit::{Assigner, Eraser, Given};
pub use find::{Direct, find, refind};
pub(super) use find::{Pooler, pool_found};
pub use format::{KernelAccessor, RowFormat, row_bytes};
pub use keyed::KeyedRows;
pub(super) use layout::grain;
pub use layout::{Bagging, Bounds, Layout, SlotMode, SlotPlan, Widths};
pub use numbers::{RowsIn, RowsOut};
pub use pass::{Loan, Located, report_outsiders};
pub use pools::{MAX_WAYS, Pools};
pub use replay::RecordedStep;
pub use stamp::Stamp;
pub use sweep::{Ageing, Entries, Matrices, RowTest, Selection, age, digest, for_each_entries};
pub use usage::touch;
pub use waiting::WaitingScratch;
pub use ways::SET_BYTES;
