//! The handles of pulls, their gradients, and the step that they make.

use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use warpstore::embedding::{self, Accessor, Push};
use warpstore::{Stream, bf16, f16};

use super::handle::Table;
use crate::array::{DType, Lent, Site, dtype_of};
use crate::device::Device;
use crate::error::{Result, invalid};

const SPENT: &str = "the pull has had its push";

/// With fewer keys, the host takes longer over a call of its own than the GPU over the sort.
const SORTED_AHEAD: usize = 1 << 19;

/// A generous guess at the scratch memory of a push, which grows with its keys.
fn scratch_bytes(keys: usize) -> usize {
    (256 << 20) + 1024 * keys
}

/// A pull that awaits its push. Dropping it without one is fine.
#[pyclass(module = "warpstore")]
pub struct Pulled {
    handle: Option<embedding::Pulled>,
    /// The identity of its table.
    table: u64,
    device: Device,
    keys: usize,
    shape: Vec<usize>,
}

/// A pull with its gradient, which must not change before the push.
#[pyclass(module = "warpstore._native")]
pub struct Gradient {
    pulled: Py<Pulled>,
    /// The stream that lent the rows.
    stream: Stream,
    rows: Rows,
}

enum Rows {
    F32(Lent<f32>),
    Bf16(Lent<bf16>),
    F16(Lent<f16>),
}

impl Pulled {
    pub(super) fn new(
        handle: embedding::Pulled,
        table: &Table,
        keys: usize,
        shape: Vec<usize>,
    ) -> Self {
        Self {
            handle: Some(handle),
            table: table.identity.load(Relaxed),
            device: table.device,
            keys,
            shape,
        }
    }

    fn lend(&self, site: &Site, gradient: &Bound<'_, PyAny>) -> Result<Rows> {
        let (what, shape) = ("the gradient", &self.shape);
        Ok(match dtype_of(gradient)? {
            Some(DType::Bf16) => Rows::Bf16(site.read(what, gradient)?.with_shape(what, shape)?),
            Some(DType::F16) => Rows::F16(site.read(what, gradient)?.with_shape(what, shape)?),
            _ => Rows::F32(site.read(what, gradient)?.with_shape(what, shape)?),
        })
    }
}

#[pymethods]
impl Gradient {
    #[new]
    fn new(pulled: PyRef<'_, Pulled>, gradient: &Bound<'_, PyAny>) -> Result<Self> {
        let site = Site::like(pulled.device, gradient)?;
        let rows = pulled.lend(&site, gradient)?;
        Ok(Self { pulled: pulled.into(), stream: site.stream().clone(), rows })
    }
}

#[pymethods]
impl Table {
    /// The gradients of a pull's `len` weights, given that of its output.
    fn weight_gradients(
        &self,
        pulled: PyRef<'_, Pulled>,
        gradient: &Bound<'_, PyAny>,
        len: usize,
    ) -> Result<Py<PyAny>> {
        let (py, site) = (gradient.py(), self.site(gradient)?);
        let (rows, stream) = (pulled.lend(&site, gradient)?, site.stream());
        let handle = pulled.handle.as_ref().ok_or_else(|| invalid(SPENT))?;
        let mut result = site.empty::<f32>(py, &[len])?;
        self.write(py, |table| {
            let kept = table.keep_rows(stream, handle)?;
            match &rows {
                Rows::F32(rows) => kept.weight_gradients(stream, rows.input(), result.output()),
                Rows::Bf16(rows) => kept.weight_gradients(stream, rows.input(), result.output()),
                Rows::F16(rows) => kept.weight_gradients(stream, rows.input(), result.output()),
            }
        })?;
        Ok(result.finish())
    }

    /// Makes one step on the stream of the last gradient. For this step, gradients are multiplied by
    /// `scale` and rates by `factor`. Bad arguments use up no handle.
    fn push(
        &self,
        py: Python<'_>,
        mut gradients: Vec<PyRefMut<'_, Gradient>>,
        scale: f32,
        factor: f32,
        batch_size: Option<usize>,
    ) -> Result<()> {
        let stream = gradients.last().map_or_else(|| self.stream(), |last| last.stream.clone());
        let pulls = gradients.iter().map(|gradient| self.unspent(gradient.pulled.bind(py)));
        let mut pulls = pulls.collect::<Result<Vec<_>>>()?;
        let keys = pulls.iter().map(|pulled| pulled.keys).sum();
        if self.largest_push.fetch_max(keys, Relaxed) < keys {
            self.device.make_room(py, scratch_bytes(keys))?;
        }
        self.follows_lone_push.store(pulls.len() == 1, Relaxed);
        let handles: Vec<_> = pulls.iter_mut().map(|pulled| &mut pulled.handle).collect();
        let mut gradients: Vec<_> = gradients.iter_mut().map(|gradient| &mut **gradient).collect();
        py.detach(|| {
            let mut kind = self.kind.write();
            let table = kind.trainable()?;
            if matches!(table.config().accessor, Accessor::Ctr(_)) && batch_size.is_none() {
                return Err(invalid("a push to a ctr table needs a batch_size"));
            }
            self.set_factors(table, &stream, scale, factor)?;
            let mut push = batch_size.map_or_else(Push::new, |size| Push::new().batch_size(size));
            for (gradient, handle) in gradients.iter().zip(handles) {
                push = gradient.add_to(push, handle.take().ok_or_else(|| invalid(SPENT))?);
            }
            let applied = table.apply(&stream, push);
            Ok(gradients.iter_mut().try_for_each(|gradient| gradient.hand_back()).and(applied)?)
        })
    }
}

impl Table {
    /// Whether a new pull is large, and will probably be pushed alone.
    pub(super) fn is_worth_sorting_ahead(&self, keys: usize) -> bool {
        self.follows_lone_push.swap(false, Relaxed) && keys >= SORTED_AHEAD
    }

    fn unspent<'py>(&self, pulled: &Bound<'py, Pulled>) -> Result<PyRefMut<'py, Pulled>> {
        let pulled =
            pulled.try_borrow_mut().map_err(|_| invalid("a pull is pushed twice at once"))?;
        if pulled.table != self.identity.load(Relaxed) {
            return Err(invalid("the pull is from another table, or from before a load"));
        }
        if pulled.handle.is_none() {
            return Err(invalid(SPENT));
        }
        Ok(pulled)
    }
}

impl Gradient {
    fn add_to<'a>(&'a self, push: Push<'a>, handle: embedding::Pulled) -> Push<'a> {
        match &self.rows {
            Rows::F32(rows) => push.pulled(handle, rows.input()),
            Rows::Bf16(rows) => push.pulled(handle, rows.input()),
            Rows::F16(rows) => push.pulled(handle, rows.input()),
        }
    }

    fn hand_back(&mut self) -> warpstore::Result<()> {
        match &mut self.rows {
            Rows::F32(rows) => rows.hand_back(&self.stream),
            Rows::Bf16(rows) => rows.hand_back(&self.stream),
            Rows::F16(rows) => rows.hand_back(&self.stream),
        }
    }
}
