//! Tables. `_table.py` gives them their public form.

mod checkpoint;
mod edit;
mod handle;
mod pull;
mod push;
mod report;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<handle::Table>()?;
    module.add_class::<pull::Layout>()?;
    module.add_class::<push::Pulled>()?;
    module.add_class::<push::Gradient>()?;
    module.add_function(wrap_pyfunction!(checkpoint::saved_metadata, module)?)
}
