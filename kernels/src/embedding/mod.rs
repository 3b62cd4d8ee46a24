//! The embedding table's kernels.
//!
//! | step | kernels |
//! |---|---|
//! | find rows, and copy them out | [`lookup`], [`gather`], [`pooling`], [`distinct`] |
//! | create the missing rows | [`admit`] |
//! | group a push by row | [`describe`], the radix sort, [`plan`]; or [`unsorted`] |
//! | merge gradients and run the optimizer | [`apply`], [`accessor`] |
//! | upkeep | [`erase`], [`transfer`], [`index`] |
//! | saves, ageing and passes | [`sweep`], [`usage`], [`pass`] |

pub mod accessor;
pub mod admit;
pub mod apply;
pub mod batch;
pub mod describe;
pub mod distinct;
pub mod erase;
pub mod gather;
pub mod index;
pub mod lookup;
pub mod pass;
pub mod plan;
pub mod pooling;
pub mod row;
pub mod sweep;
pub mod table;
pub mod transfer;
pub mod unsorted;
pub mod usage;
