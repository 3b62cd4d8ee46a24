//! Saving and loading tables, and serving the saved ones.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::cluster::ShardedTable;
use warpstore::embedding::{Encoding, Serving, ServingTable};

use super::handle::{Kind, Table};
use crate::device::Device;
use crate::error::{Result, invalid};

#[pymethods]
impl Table {
    /// The saved table with its own settings.
    #[staticmethod]
    fn open(
        py: Python<'_>,
        folder: PathBuf,
        device_memory: Option<usize>,
        device: Option<&Bound<'_, PyAny>>,
    ) -> Result<Self> {
        Self::on(py, Device::named(device)?, false, |stream| {
            let checkpoint = Checkpoint::open(&folder)?;
            let mut config = checkpoint.table()?.config.clone();
            config.device_memory = device_memory;
            Ok(Kind::Single(checkpoint.load_table_as(stream, config)?.into()))
        })
    }

    #[staticmethod]
    fn serve(
        py: Python<'_>,
        folder: PathBuf,
        encoding: &str,
        device: Option<&Bound<'_, PyAny>>,
    ) -> Result<Self> {
        let encoding = encoding_named(encoding)?;
        Self::on(py, Device::named(device)?, false, |stream| {
            Ok(Kind::Serving(Checkpoint::open(&folder)?.load_serving(stream, encoding)?.into()))
        })
    }

    #[staticmethod]
    fn follow(
        py: Python<'_>,
        folder: PathBuf,
        encoding: &str,
        device: Option<&Bound<'_, PyAny>>,
    ) -> Result<Self> {
        let encoding = encoding_named(encoding)?;
        Self::on(py, Device::named(device)?, false, |stream| {
            Ok(Kind::Following(ServingTable::follow(stream, &folder, encoding)?))
        })
    }

    /// `metadata` is JSON.
    fn save(
        &self,
        py: Python<'_>,
        folder: PathBuf,
        kind: &str,
        metadata: Option<&str>,
    ) -> Result<()> {
        let save = save_named(kind)?;
        let metadata = metadata.map(serde_json::from_str::<serde_json::Value>).transpose();
        let metadata = metadata.map_err(|error| invalid(format!("invalid metadata: {error}")))?;
        py.detach(|| {
            let mut kind = self.kind.write();
            self.set_factors(kind.trainable()?, &self.stream(), 1.0, 1.0)?;
            let mut writer = match &*kind {
                Kind::Sharded(table) if table.cluster().rank() > 0 => None,
                _ => Some(Writer::open(folder).inspect_err(|error| abandon(&kind, error))?),
            };
            if let (Some(writer), Some(metadata)) = (&mut writer, metadata) {
                writer.set_metadata(metadata);
            }
            Ok(kind.trainable()?.save(&self.stream(), writer.as_mut(), save)?)
        })
    }

    /// Another table with these settings, and the saved rows and state.
    fn loaded(&self, py: Python<'_>, folder: PathBuf, takes_seed: bool) -> Result<Self> {
        Self::on(py, self.device, self.is_sharded(), |stream| {
            let kind = self.kind.write();
            let mut config = self.own_config(kind.readable());
            let checkpoint =
                Checkpoint::open(&folder).inspect_err(|error| abandon(&kind, error))?;
            if takes_seed {
                config.seed =
                    checkpoint.table().inspect_err(|error| abandon(&kind, error))?.config.seed;
            }
            Ok(match &*kind {
                Kind::Sharded(table) => Kind::Sharded(
                    ShardedTable::load_as(table.cluster(), &checkpoint, config)?.into(),
                ),
                _ => Kind::Single(checkpoint.load_table_as(stream, config)?.into()),
            })
        })
    }

    /// Exchanges rows with a table that `loaded` has just given.
    fn swap(&self, py: Python<'_>, loaded: &Self) -> Result<()> {
        if std::ptr::eq(self, loaded) || self.device != loaded.device {
            return Err(invalid("rows can only be exchanged with another table on the device"));
        }
        py.detach(|| {
            let mut own = self.kind.write();
            std::mem::swap(&mut *own, &mut *loaded.kind.write());
            let identity = self.identity.swap(loaded.identity.load(Relaxed), Relaxed);
            loaded.identity.store(identity, Relaxed);
            self.largest_push.store(0, Relaxed);
        });
        Ok(())
    }

    fn update(&self, py: Python<'_>, folder: PathBuf) -> Result<bool> {
        py.detach(|| Ok(self.kind.read().serving()?.update(folder)?))
    }

    fn version(&self, py: Python<'_>) -> Result<u64> {
        py.detach(|| Ok(self.kind.read().serving()?.version()))
    }

    /// That of the version being served, as JSON.
    fn metadata(&self, py: Python<'_>) -> Result<String> {
        py.detach(|| Ok(self.kind.read().serving()?.metadata().to_string()))
    }

    /// Why a follower is behind its folder.
    fn error(&self, py: Python<'_>) -> Option<String> {
        py.detach(|| match &*self.kind.read() {
            Kind::Following(follower) => follower.error().map(|error| error.to_string()),
            _ => None,
        })
    }
}

/// A checkpoint's metadata, as JSON.
#[pyfunction]
pub fn saved_metadata(py: Python<'_>, folder: PathBuf) -> Result<String> {
    py.detach(|| Ok(Checkpoint::open(folder)?.metadata().to_string()))
}

/// Passes an error on to any other ranks, which would otherwise wait for this one.
fn abandon(kind: &Kind, error: &warpstore::Error) {
    if let Kind::Sharded(table) = kind {
        table.cluster().abandon(&error.to_string());
    }
}

fn save_named(name: &str) -> Result<Save> {
    Ok(match name {
        "full" => Save::Full,
        "increment" => Save::Increment,
        "base" => Save::Base(Serving::default()),
        "delta" => Save::Delta(Serving::default()),
        _ => {
            return Err(invalid(format!("the kind is {name}, not full, increment, base or delta")));
        }
    })
}

fn encoding_named(name: &str) -> Result<Encoding> {
    Ok(match name {
        "f32" => Encoding::F32,
        "f16" => Encoding::F16,
        "bf16" => Encoding::Bf16,
        "int8" => Encoding::Int8,
        "int4" => Encoding::Int4,
        _ => {
            return Err(invalid(format!(
                "the encoding is {name}, not f32, f16, bf16, int8 or int4"
            )));
        }
    })
}
