//! Embedding tables keyed by any 64-bit id. Start with [`Table`].

mod accessor;
mod admission;
mod batch;
mod capture;
mod config;
mod pull;
mod push;
mod request;
mod storage;
mod table;
mod transfer;

pub use accessor::{Accessor, Ctr, CtrOptimizer, CtrRule, Optimizer};
pub use batch::Pulled;
pub use capture::CapturedStep;
pub use config::{Initializer, MAX_DIM, MAX_SLOTS, Precision, SpaceConfig, TableConfig};
pub use push::{Merge, Push};
pub use request::{Bags, Distinct, Element, Keys};
pub use table::{Stats, Table};
pub use transfer::Rows;
