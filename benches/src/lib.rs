//! The benchmarks: a module for each subject, on a shared [`harness`].

pub mod harness;
pub mod workload;

mod floor;
mod map;
mod pytorch;

/// Every subject, in the order of the report.
pub const SUBJECTS: &[(&str, harness::Subject)] = &[
    // The machine's own limits come first, since later rows are compared with them.
    ("floor", floor::run),
    ("map", map::run),
    ("pytorch", pytorch::run),
];
