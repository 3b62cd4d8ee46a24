//! A table of any store, which threads use without the GIL.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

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
    is_sharded: bool,
    /// Tells these rows from those of other tables, and from those before a load.
    pub(super) identity: AtomicU64,
    /// The factor that the user has set. The table itself has the factors of its latest push.
    pub(super) rate_factor: Mutex<f32>,
    /// The most keys that a push has had.
    pub(super) largest_push: AtomicUsize,
    /// Whether the latest push was of one pull, and there has been no pull since.
    pub(super) follows_lone_push: AtomicBool,
}

static TABLES_MADE: AtomicU64 = AtomicU64::new(0);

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
        Self::on(py, Device::named(device)?, ranks.is_some(), |stream| {
            let config = config.clone();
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
        device: Device,
        is_sharded: bool,
        make: impl Fn(&Stream) -> Result<Kind> + Sync,
    ) -> Result<Self> {
        run(py, device, is_sharded, || {
            let stream = device.stream()?;
            let kind = make(&stream)?;
            Ok(Self {
                device,
                is_sharded,
                identity: TABLES_MADE.fetch_add(1, Ordering::Relaxed).into(),
                rate_factor: kind.readable().config().rate_factor.into(),
                largest_push: 0.into(),
                follows_lone_push: false.into(),
                kind: kind.into(),
                latest: stream.into(),
            })
        })
    }

    pub(super) fn is_sharded(&self) -> bool {
        self.is_sharded
    }

    /// The settings, without the factors of the latest push.
    pub(super) fn own_config(&self, table: &TableOf<dyn Store>) -> TableConfig {
        let mut config = table.config().clone();
        (config.rate_factor, config.gradient_scale) = (*self.rate_factor.lock(), 1.0);
        config
    }

    /// Multiplies the next push's gradients by `scale`, and its rates by `factor`.
    pub(super) fn set_factors(
        &self,
        table: &mut TableOf<dyn Trainable>,
        stream: &Stream,
        scale: f32,
        factor: f32,
    ) -> warpstore::Result<()> {
        let factor = factor * *self.rate_factor.lock();
        if table.config().gradient_scale != scale {
            table.set_gradient_scale(stream, scale)?;
        }
        if table.config().rate_factor != factor {
            table.set_rate_factor(stream, factor)?;
        }
        Ok(())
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

    /// `call` may run twice, as in [`Device::run`].
    pub(super) fn read<R: Send>(
        &self,
        py: Python<'_>,
        mut call: impl FnMut(&TableOf<dyn Store>) -> warpstore::Result<R> + Send,
    ) -> Result<R> {
        run(py, self.device, self.is_sharded, || Ok(call(self.kind.read().readable())?))
    }

    /// Likewise.
    pub(super) fn write<R: Send>(
        &self,
        py: Python<'_>,
        mut call: impl FnMut(&mut TableOf<dyn Trainable>) -> warpstore::Result<R> + Send,
    ) -> Result<R> {
        run(py, self.device, self.is_sharded, || Ok(call(self.kind.write().trainable()?)?))
    }
}

/// A rank cannot try a call again by itself.
fn run<R: Send>(
    py: Python<'_>,
    device: Device,
    is_sharded: bool,
    call: impl FnMut() -> Result<R> + Send,
) -> Result<R> {
    if is_sharded { py.detach(call) } else { device.run(py, call) }
}

impl Kind {
    pub fn readable(&self) -> &TableOf<dyn Store> {
        match self {
            Self::Single(table) => &**table,
            Self::Sharded(table) => &**table,
            Self::Serving(table) => &**table,
            Self::Following(table) => &**table,
        }
    }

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
