//! What a table tells of itself.

use std::collections::BTreeMap;

use numpy::{PyArray1, PyArray2, PyArrayMethods};
use pyo3::prelude::*;
use warpstore::embedding::Export;

use super::handle::Table;
use crate::error::Result;

type Exported<'py> = (Bound<'py, PyArray1<u64>>, Bound<'py, PyArray2<f32>>);

#[pymethods]
impl Table {
    /// The settings, in the form that a checkpoint's manifest has.
    fn config<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let config = self.read(py, |table| Ok(self.own_config(table)))?;
        Ok(pythonize::pythonize(py, &config).map_err(PyErr::from)?)
    }

    fn device_memory(&self, py: Python<'_>) -> Result<Option<usize>> {
        self.read(py, |table| Ok(table.config().device_memory))
    }

    fn learning_rate(&self, py: Python<'_>) -> Result<f32> {
        self.read(py, |table| Ok(table.config().accessor.learning_rate()))
    }

    /// The numbers in a row of each slot.
    fn widths(&self, py: Python<'_>) -> Result<Vec<usize>> {
        self.read(py, |table| {
            let config = table.config();
            Ok((0..config.slots.len()).map(|slot| config.width(slot)).collect())
        })
    }

    fn check(&self, py: Python<'_>) -> Result<()> {
        self.read(py, |table| table.check(&self.stream()))
    }

    fn digest(&self, py: Python<'_>) -> Result<u64> {
        self.read(py, |table| table.digest(&self.stream()))
    }

    fn stats(&self, py: Python<'_>) -> Result<BTreeMap<&'static str, u64>> {
        let stats = self.read(py, |table| table.stats(&self.stream()))?;
        Ok(BTreeMap::from([
            ("len", stats.len as u64),
            ("capacity", stats.capacity as u64),
            ("steps", stats.steps),
            ("row_bytes", stats.row_bytes as u64),
            ("index_bytes", stats.index_bytes as u64),
            ("scratch_bytes", stats.scratch_bytes as u64),
            ("host_bytes", stats.host_bytes as u64),
            ("rows_fetched", stats.rows_fetched),
        ]))
    }

    /// The keys of a key space in ascending order, and their rows of `width` numbers.
    fn export<'py>(&self, py: Python<'py>, space: usize, width: usize) -> Result<Exported<'py>> {
        let export = || Export::all().space(space).without_state();
        let rows = self.read(py, |table| table.export_with(&self.stream(), export()))?;
        let rows = rows.into_iter().nth(space).unwrap_or_default();
        let values = PyArray1::from_vec(py, rows.values).reshape([rows.keys.len(), width])?;
        Ok((PyArray1::from_vec(py, rows.keys), values))
    }
}
