//! Changes to a table's rows and settings, apart from training.

use pyo3::prelude::*;
use warpstore::embedding::{Eviction, Keys};

use super::handle::Table;
use crate::error::{Result, invalid};

#[pymethods]
impl Table {
    fn assign(
        &self,
        keys: &Bound<'_, PyAny>,
        rows: &Bound<'_, PyAny>,
        slot: usize,
        width: usize,
    ) -> Result<()> {
        let (py, site, what) = (keys.py(), self.site(keys)?, "the array of rows");
        let keys = site.read("the array of ids", keys)?;
        let rows = site.read(what, rows)?.with_shape(what, &[keys.shape(), &[width]].concat())?;
        self.write(py, |table| {
            table.assign(site.stream(), Keys::slot(slot, keys.input()), rows.input())
        })
    }

    fn erase(&self, keys: &Bound<'_, PyAny>, slot: usize) -> Result<()> {
        let (py, site) = (keys.py(), self.site(keys)?);
        let keys = site.read("the array of ids", keys)?;
        self.write(py, |table| table.erase(site.stream(), Keys::slot(slot, keys.input())))
    }

    fn evict(&self, py: Python<'_>, eviction: &Bound<'_, PyAny>, keep: usize) -> Result<usize> {
        let eviction: Eviction = pythonize::depythonize(eviction)
            .map_err(|error| invalid(format!("invalid eviction: {error}")))?;
        self.write(py, |table| table.evict(&self.stream(), eviction, keep))
    }

    fn reserve(&self, py: Python<'_>, additional: Vec<usize>) -> Result<()> {
        self.write(py, |table| table.reserve(&self.stream(), &additional))
    }

    fn set_learning_rate(&self, py: Python<'_>, rate: f32, space: Option<usize>) -> Result<()> {
        self.write(py, |table| match space {
            None => table.set_learning_rate(&self.stream(), rate),
            Some(space) => table.set_space_learning_rate(&self.stream(), space, rate),
        })
    }

    fn set_rate_factor(&self, py: Python<'_>, factor: f32) -> Result<()> {
        self.write(py, |table| {
            table.set_rate_factor(&self.stream(), factor)?;
            *self.rate_factor.lock() = factor;
            Ok(())
        })
    }

    fn set_frozen(&self, py: Python<'_>, space: usize, frozen: bool) -> Result<()> {
        self.write(py, |table| table.set_frozen(&self.stream(), space, frozen))
    }
}
