//! The native half of the Python package, which it imports as `warpstore._native`.

mod array;
mod device;
mod driver;
mod error;
mod fork;
mod graph;
mod ranks;
mod table;

use std::ffi::OsString;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    error::register(module)?;
    fork::register();
    graph::register(module)?;
    module.add_class::<ranks::Ranks>()?;
    table::register(module)
}

/// Runs a command line of the `warpstore` command, and gives its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, words: Vec<OsString>) -> u8 {
    py.detach(|| warpstore_command::run(words))
}
