//! The embedding table's kernels.
//!
//! | step | kernels |
//! |---|---|
//! | find rows, and copy them out | [`lookup`], [`gather`], [`pooling`], [`distinct`] |
//! | create the missing rows | [`admit`], [`waiting`] |
//! | group a push by row | [`gradients`], the radix sort, [`pieces`]; or [`unsorted`] |
//! | merge gradients and run the optimizer | [`apply`], [`accessor`] |
//! | upkeep | [`store`], [`erase`], [`compact`], [`transfer`], [`index`] |
//! | saves, ageing and passes | [`sweep`], [`usage`], [`pass`] |

pub mod accessor;
pub mod admit;
pub mod apply;
pub mod batch;
pub mod compact;
pub mod distinct;
pub mod erase;
pub mod gather;
pub mod gradients;
pub mod index;
pub mod lookup;
pub mod pass;
pub mod pieces;
pub mod pooling;
pub mod row;
pub mod store;
pub mod sweep;
pub mod table;
pub mod transfer;
pub mod unsorted;
pub mod usage;
pub mod waiting;
