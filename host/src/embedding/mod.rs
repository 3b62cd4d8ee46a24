//! Embedding tables keyed by any 64-bit id. Start with [`Table`], whose methods are those of
//! [`TableOf`].

mod accessor;
mod ageing;
mod bags;
mod batch;
mod change;
mod clocks;
mod config;
mod conversion;
mod edit;
mod eviction;
mod export;
mod local;
mod output_len;
mod pointers;
mod prefetch;
mod pull;
mod push;
mod rate;
mod rebuild;
mod request;
mod rows;
mod serving;
mod single;
mod space;
mod store;
mod table;
mod tier;
mod work;

pub use accessor::{Accessor, Ctr, CtrOptimizer, CtrRule, Optimizer};
pub use ageing::{Serving, Shrink};
pub use bags::{Bags, Pooling};
pub use batch::Pulled;
pub(crate) use batch::{BatchPool, Lease};
pub(crate) use clocks::{Clocks, clock};
pub use config::{Eviction, MAX_SLOTS, Precision, TableConfig};
pub(crate) use conversion::Conversion;
pub use export::Export;
pub use local::Local;
pub(crate) use local::{Changes, Origin, RowSink, RowStream, Scope, Size, Staging};
pub use pointers::{AsTable, AsTableMut};
pub(crate) use rebuild::Rebuilds;
pub use request::{Distinct, Element, Keys, Push};
pub(crate) use rows::RowLayout;
pub use rows::Rows;
pub(crate) use serving::Provenance;
pub use serving::{Encoding, ReadOnly, ServingTable};
pub use single::{CapturedStep, Table};
pub use space::{Clip, Initializer, MAX_DIM, SpaceConfig};
pub(crate) use store::sealed::{Parts, PartsMut, Reads, Writes};
pub use store::{Stats, Store, Trainable};
pub use table::TableOf;
pub use tier::{HostTier, PassKeys};
pub(crate) use work::{Edit, EditRequest, Part, Step};

pub use crate::ops::merge::Merge;
