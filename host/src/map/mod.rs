//! Hash maps in device memory, used a batch of keys at a time.
//!
//! [`HashMap`] keeps each value beside its key. [`PooledMap`] maps keys to rows of a buffer.

mod inline;
mod pooled;
mod types;

pub use inline::HashMap;
pub use pooled::PooledMap;
pub use types::{Addend, Key, Statistics};
