//! The processes that share tables.

use std::mem::ManuallyDrop;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};
use warpstore::cluster::{Cluster, Messenger, NcclId};

use crate::device::Device;
use crate::error::{Result, invalid};

/// A cluster that lasts until the process ends. Leaving one waits for all ranks, which Python's
/// garbage collector would make them do at different times.
#[pyclass(frozen, module = "warpstore._native")]
pub struct Ranks(ManuallyDrop<Cluster>);

#[pymethods]
impl Ranks {
    /// What one rank makes, and all give to `on_gpus`.
    #[staticmethod]
    fn nccl_id(py: Python<'_>) -> Result<Bound<'_, PyBytes>> {
        Ok(PyBytes::new(py, &py.detach(NcclId::new)?.0))
    }

    /// `place` is this rank's number, and the number of ranks.
    #[staticmethod]
    fn on_gpus(
        device: &Bound<'_, PyAny>,
        id: &[u8],
        place: (usize, usize),
        timeout: Duration,
    ) -> Result<Self> {
        let id = NcclId(id.try_into().map_err(|_| invalid("an NCCL id has 128 bytes"))?);
        let (py, stream) = (device.py(), Device::named(Some(device))?.stream()?);
        let cluster = py.detach(|| Cluster::nccl(stream.device(), &id, place, timeout))?;
        Ok(Self(ManuallyDrop::new(cluster)))
    }

    /// `exchange` takes a list of sends and one of receives, each a rank and a `bytearray`.
    #[staticmethod]
    fn on_cpus(exchange: Py<PyAny>, place: (usize, usize)) -> Result<Self> {
        Ok(Self(ManuallyDrop::new(Cluster::with_messenger(Callback(exchange), place)?)))
    }

    #[getter]
    fn count(&self) -> usize {
        self.0.ranks()
    }

    /// The sum of all ranks' values.
    fn sum(&self, py: Python<'_>, value: f64) -> Result<f64> {
        let mut values = [value];
        py.detach(|| self.0.sum(&mut values))?;
        Ok(values[0])
    }
}

impl Ranks {
    pub fn cluster(&self) -> &Cluster {
        &self.0
    }
}

struct Callback(Py<PyAny>);

impl Messenger for Callback {
    fn name(&self) -> &'static str {
        "torch.distributed"
    }

    fn exchange(
        &mut self,
        sends: &[(usize, &[u8])],
        receives: &mut [(usize, &mut [u8])],
    ) -> std::result::Result<(), String> {
        Python::attach(|py| {
            let copy = |rank: usize, bytes: &[u8]| (rank, PyByteArray::new(py, bytes));
            let sent: Vec<_> = sends.iter().map(|(rank, bytes)| copy(*rank, bytes)).collect();
            let received: Vec<_> = receives.iter().map(|(rank, room)| copy(*rank, room)).collect();
            self.0.call1(py, (sent, &received)).map_err(|error| error.to_string())?;
            for ((_, room), (_, bytes)) in receives.iter_mut().zip(received) {
                room.copy_from_slice(&bytes.to_vec());
            }
            Ok(())
        })
    }
}
