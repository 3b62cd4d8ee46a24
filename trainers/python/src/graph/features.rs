//! The features of nodes.

use std::sync::Arc;

use pyo3::prelude::*;
use warpstore::Placement;
use warpstore::graph::{self, FeatureTable, NodeFeature};

use super::build::{copy_of, optional_copy};
use super::sample::flat;
use super::table::lend_ids;
use crate::array::Site;
use crate::device::Device;
use crate::error::Result;
use crate::fork::with_workers;

/// Rows of bytes, which Python gives their dtype and shape.
#[pyclass(frozen, module = "warpstore._native")]
pub struct DenseFeatures {
    pub rows: Arc<graph::DenseFeatures<u8>>,
    device: Device,
}

#[pymethods]
impl DenseFeatures {
    #[new]
    fn new(
        rows: &Bound<'_, PyAny>,
        ids: Option<&Bound<'_, PyAny>>,
        device: Option<&Bound<'_, PyAny>>,
        on_host: bool,
    ) -> Result<Self> {
        let (py, device, ids) = (rows.py(), Device::named(device)?, optional_copy("ids", ids)?);
        let site = Site::like(device, rows)?;
        let values = site.read::<u8>("values", rows)?.with_rank("values", 2)?;
        let placement = if on_host { Placement::Host } else { Placement::Device };
        device.run(py, || {
            let (stream, shape) = (site.stream(), values.shape());
            let mut rows = graph::DenseFeatures::zeroed(stream, shape[0], shape[1], placement)?;
            rows.write_rows(stream, 0, values.input())?;
            if let Some(ids) = &ids {
                rows = with_workers(|| Ok(rows.with_ids(stream, ids)?))?;
            }
            Ok(Self { rows: Arc::new(rows), device })
        })
    }

    #[getter(device)]
    fn device_name(&self) -> String {
        self.device.to_string()
    }

    fn gather(&self, py: Python<'_>, nodes: &Bound<'_, PyAny>) -> Result<Py<PyAny>> {
        let (site, nodes) = lend_ids(self.device, "nodes", nodes)?;
        let mut rows = site.empty(py, &[nodes.shape()[0], self.rows.width()])?;
        self.device.run(py, || {
            Ok(self.rows.gather_into(site.stream(), nodes.input(), rows.output())?)
        })?;
        Ok(rows.finish())
    }
}

/// A list of ids for each node.
#[pyclass(frozen, module = "warpstore._native")]
pub struct RaggedFeatures {
    table: FeatureTable<u64>,
    device: Device,
}

#[pymethods]
impl RaggedFeatures {
    #[new]
    fn new(
        values: &Bound<'_, PyAny>,
        offsets: &Bound<'_, PyAny>,
        ids: Option<&Bound<'_, PyAny>>,
        device: Option<&Bound<'_, PyAny>>,
    ) -> Result<Self> {
        let (device, offsets) = (Device::named(device)?, copy_of("offsets", offsets)?);
        let rows = offsets.len().saturating_sub(1) as u64;
        let nodes = optional_copy("ids", ids)?.unwrap_or_else(|| (0..rows).collect());
        let feature = NodeFeature { nodes, offsets, values: copy_of("values", values)? };
        let table = || Ok(Self { table: FeatureTable::new(&device.stream()?, &feature)?, device });
        values.py().detach(|| with_workers(table))
    }

    /// The values, and their counts.
    fn gather(&self, py: Python<'_>, nodes: &Bound<'_, PyAny>) -> Result<(Py<PyAny>, Py<PyAny>)> {
        let (site, nodes) = lend_ids(self.device, "nodes", nodes)?;
        let found =
            self.device.run(py, || Ok(self.table.gather(site.stream(), nodes.input())?))?;
        Ok((flat(py, &site, &found.values)?, flat(py, &site, &found.counts)?))
    }
}
