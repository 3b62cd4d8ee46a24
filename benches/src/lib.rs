//! The benchmarks: a module for each subject, on a shared [`harness`].

pub mod fbgemm;
pub mod harness;
pub mod workload;

mod blocks;
#[cfg(feature = "cuda")]
mod cuda;
mod embedding;
mod features;
mod floor;
mod graph;
mod map;
mod storage;

/// Every subject of our own, in the order of the report.
pub const SUBJECTS: &[(&str, harness::Subject)] = &[
    ("floor", floor::run),
    ("map", map::run),
    ("lookup", embedding::lookup::run),
    ("huge-lookup", embedding::lookup::run_huge),
    ("pooled", embedding::pooled::run_criteo),
    ("ragged", embedding::pooled::run_ragged),
    ("growing", embedding::growing::run),
    ("step", embedding::step::run),
    ("step halves", embedding::step::run_halves),
    ("ctr-step", embedding::step::run_ctr),
    ("wide-step", embedding::step::run_wide),
    ("small-step", embedding::step::run_small),
    ("step options", embedding::step::run_options),
    ("cliff", embedding::step::run_cliffs),
    ("sharded-step", embedding::sharded::run),
    ("cpu-step", embedding::cpu::run),
    ("cached", embedding::cached::run),
    ("serve", embedding::serving::run),
    ("upkeep", embedding::upkeep::run),
    ("checkpoint", storage::run_checkpoint),
    ("pass", storage::run_pass),
    ("reindex", graph::reindex::run),
    ("sample", graph::batches::run),
    ("sample-typed", graph::typed::run_typed),
    ("sample-temporal", graph::typed::run_temporal),
    ("sample-links", graph::typed::run_links),
    ("loader", graph::loader::run),
    ("walks and negatives", graph::queries::run),
    ("build", graph::build::run),
    ("aggregate", graph::aggregate::run),
    ("gather", features::run),
    ("blocks", blocks::run),
];
