//! Pooled pulls and their pushes.

mod errors;
mod faults;
mod forms;
pub mod jagged;
mod kept_rows;
mod long;
mod mixed;
mod properties;
mod steady;
