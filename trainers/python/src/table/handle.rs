//! A table of any store, which threads use without the GIL.

use parking_lot::{Mutex, RwLock};
use pyo3::prelude::*;
use warpstore::Stream;
use warpstore::checkpoint::Follower;
use warpstore::cluster::ShardedTable;
use warpstore::embedding::{self, ServingTable, Store, TableConfig, TableOf, Trainable};

use crate::array::Site;
use crate::device::Device;
use crate::error::{Result, invalid};
use crate::ranks::Ranks;

#[pyclass(frozen, module = "warpstore._native")]
pub struct Table {
    pub(super) device: Device,
    /// Locked only without the GIL, since its holder may need that to reach other ranks.
    pub(super) kind: RwLock<Kind>,
    /// The stream of the latest call with arrays. Calls without any go there too, and so need no event.
    latest: Mutex<Stream>,
}

pub enum Kind {
    Single(Box<embedding::Table>),
    Sharded(Box<ShardedTable>),
    Serving(Box<ServingTable>),
    Following(Follower),
}

#[pymethods]
impl Table {
    /// An empty table, which `ranks` share if there are any.
    #[new]
    fn new(
        py: Python<'_>,
        config: &Bound<'_, PyAny>,
        device_memory: Option<usize>,
        device: Option<&Bound<'_, PyAny>>,
        ranks: Option<&Ranks>,
    ) -> Result<Self> {
        let mut config: TableConfig = pythonize::depythonize(config)
            .map_err(|error| invalid(format!("invalid settings: {error}")))?;
        config.device_memory = device_memory;
        Self::on(py, device, |stream| {
            Ok(match ranks {
                None => Kind::Single(embedding::Table::new(stream, config)?.into()),
                Some(ranks) => Kind::Sharded(ShardedTable::new(ranks.cluster(), config)?.into()),
            })
        })
    }

    #[getter]
    fn device(&self) -> String {
        self.device.to_string()
    }
}

impl Table {
    pub(super) fn on(
        py: Python<'_>,
        device: Option<&Bound<'_, PyAny>>,
        make: impl FnOnce(&Stream) -> warpstore::Result<Kind> + Send,
    ) -> Result<Self> {
        let device = Device::named(device)?;
        py.detach(|| {
            let stream = device.stream()?;
            Ok(Self { device, kind: RwLock::new(make(&stream)?), latest: Mutex::new(stream) })
        })
    }

    /// The site of a call with these keys.
    pub(super) fn site(&self, keys: &Bound<'_, PyAny>) -> Result<Site> {
        let site = Site::like(self.device, keys)?;
        self.latest.lock().clone_from(site.stream());
        Ok(site)
    }

    /// A stream for a call without arrays.
    pub(super) fn stream(&self) -> Stream {
        self.latest.lock().clone()
    }

    pub(super) fn read<R: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&TableOf<dyn Store>) -> warpstore::Result<R> + Send,
    ) -> Result<R> {
        py.detach(|| {
            Ok(match &*self.kind.read() {
                Kind::Single(table) => call(&**table),
                Kind::Sharded(table) => call(&**table),
                Kind::Serving(table) => call(&**table),
                Kind::Following(table) => call(&**table),
            }?)
        })
    }

    pub(super) fn write<R: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut TableOf<dyn Trainable>) -> warpstore::Result<R> + Send,
    ) -> Result<R> {
        py.detach(|| Ok(call(self.kind.write().trainable()?)?))
    }
}

impl Kind {
    pub fn trainable(&mut self) -> Result<&mut TableOf<dyn Trainable>> {
        match self {
            Self::Single(table) => Ok(&mut **table),
            Self::Sharded(table) => Ok(&mut **table),
            Self::Serving(_) | Self::Following(_) => Err(invalid("a serving table is read-only")),
        }
    }

    pub fn serving(&self) -> Result<&ServingTable> {
        match self {
            Self::Serving(table) => Ok(table),
            Self::Following(table) => Ok(table),
            Self::Single(_) | Self::Sharded(_) => Err(invalid("this is not a serving table")),
        }
    }
}
