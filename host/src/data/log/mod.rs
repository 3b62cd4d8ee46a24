//! Click logs: from files, through their cells, to batches of keys.

pub(super) mod batch;
mod buckets;
mod builder;
pub(super) mod criteo;
mod cutter;
pub(super) mod dataset;
mod encode;
mod fields;
mod file;
pub(super) mod holdout;
pub(super) mod keys;
mod label;
mod layout;
mod libsvm;
mod multislot;
pub(super) mod profile;
mod raw;
pub(super) mod reader;
mod record;
pub(super) mod scales;
pub(super) mod schema;
pub(super) mod shuffle;
mod sink;
pub(super) mod stream;
mod survey;
mod table;
mod table_layout;
