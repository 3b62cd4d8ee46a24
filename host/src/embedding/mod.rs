//! Embedding tables keyed by any 64-bit id. Start with [`Table`].

mod accessor;
mod admission;
mod ageing;
mod batch;
mod capture;
mod config;
pub(crate) mod front;
mod pass_keys;
mod pull;
mod push;
mod request;
mod storage;
mod sweep;
mod table;
mod tier;
mod transfer;
mod waiting;

pub use accessor::{Accessor, Ctr, CtrOptimizer, CtrRule, Optimizer};
pub use ageing::{Eviction, Serving, Shrink};
pub use batch::Pulled;
pub use capture::CapturedStep;
pub use config::{Initializer, MAX_DIM, MAX_SLOTS, Precision, SpaceConfig, TableConfig};
pub use pass_keys::PassKeys;
pub(crate) use pull::Outputs;
pub(crate) use push::Outgoing;
pub use push::{Merge, Push};
pub use request::{Bags, Distinct, Element, Keys};
pub(crate) use sweep::{RowLayout, Selection};
pub use table::{Stats, Table};
pub use tier::HostTier;
pub use transfer::Rows;
