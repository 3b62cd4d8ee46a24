//! Accessors: what a row holds, how it starts and how a merged gradient changes it.

mod ctr;
mod initial;
mod normal;
mod plain;
mod update;
mod weights;

pub use ctr::{Ctr, CtrOptimizer, Rule};
pub use plain::{Optimizer, PerSpace, Plain};
pub use update::{Accessor, Update};
pub use weights::Held;
