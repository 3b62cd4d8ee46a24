//! Graphs, their features and their loaders, which `warpstore.graph` wraps.

mod build;
mod features;
mod loader;
mod options;
mod sample;
mod table;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<features::DenseFeatures>()?;
    module.add_class::<features::RaggedFeatures>()?;
    module.add_class::<loader::Epoch>()?;
    module.add_class::<loader::Loader>()?;
    module.add_class::<options::Sampling>()?;
    module.add_class::<sample::Sample>()?;
    module.add_class::<table::GraphTable>()
}
