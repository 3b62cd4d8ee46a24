//! The store whose rows are all on one device.
//!
//! Whatever changes it has two steps. The first makes every allocation and changes nothing that a
//! user can see, and the second cannot run out of memory. So a change that spans several such
//! stores happens in all or in none.

mod admission;
mod cache;
mod change;
mod editor;
mod evictor;
mod growth;
mod origin;
mod row_stream;
mod settings;
mod steps;
mod store;

pub use admission::Pass;
pub use origin::Origin;
pub use row_stream::{Changes, RowSink, RowStream, Size, Staging};
pub use settings::RateLog;
pub use store::{Local, Scope};
