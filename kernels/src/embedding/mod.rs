//! The embedding table's kernels.
//!
//! | step | kernels |
//! |---|---|
//! | find rows, and copy them out | [`lookup`], [`gather`], [`distinct`] |
//! | find rows, and sum each bag's | [`edges`], [`bags`], [`check_bags`], [`pooling`] |
//! | create the missing rows | [`admit`], [`misses`], [`waiting`] |
//! | group a push by row | [`gradients`], [`join`], the radix sort or [`unsorted`], [`runs`] |
//! | merge gradients and run the optimizer | [`apply`], [`accessor`] |
//! | what pooling and merging share | [`sum`], [`columns`], [`pieces`] |
//! | upkeep | [`store`], [`erase`], [`compact`], [`transfer`], [`index`] |
//! | keep some rows of a table on the host | [`ways`], [`cache`] |
//! | saves, ageing and passes | [`sweep`], [`usage`], [`evict`], [`pass`] |
//! | a read-only table | [`serving`], [`quantized`] |

pub mod accessor;
pub mod admit;
pub mod apply;
pub mod bags;
pub mod batch;
pub mod cache;
pub mod check_bags;
pub mod columns;
pub mod compact;
pub mod distinct;
pub mod edges;
pub mod erase;
pub mod evict;
pub mod gather;
pub mod gradients;
pub mod index;
pub mod join;
pub mod lookup;
pub mod misses;
pub mod pass;
pub mod pieces;
pub mod pooling;
pub mod quantized;
pub mod row;
pub mod runs;
pub mod sections;
pub mod serving;
pub mod store;
pub mod sum;
pub mod sweep;
pub mod table;
pub mod transfer;
pub mod unsorted;
pub mod usage;
pub mod waiting;
pub mod ways;
