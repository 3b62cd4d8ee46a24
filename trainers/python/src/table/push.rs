//! The handles of pulls, their gradients, and the step that they make.

use pyo3::prelude::*;
use warpstore::embedding::{self, Push};
use warpstore::{Stream, bf16, f16};

use super::handle::Table;
use crate::array::{DType, Lent, Site, dtype_of};
use crate::device::Device;
use crate::error::{Result, invalid};

const SPENT: &str = "the pull has had its push";

/// A pull that awaits its push. Dropping it without one is fine.
#[pyclass(module = "warpstore")]
pub struct Pulled {
    handle: Option<embedding::Pulled>,
    device: Device,
    shape: Vec<usize>,
}

/// A pull with its gradient, which must not change before the push.
#[pyclass(module = "warpstore._native")]
pub struct Gradient(Option<Part>);

struct Part {
    handle: Option<embedding::Pulled>,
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
    pub(super) fn new(handle: embedding::Pulled, device: Device, shape: Vec<usize>) -> Self {
        Self { handle: Some(handle), device, shape }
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
    /// Uses up the handle, unless the gradient is refused.
    #[new]
    fn new(mut pulled: PyRefMut<'_, Pulled>, gradient: &Bound<'_, PyAny>) -> Result<Self> {
        let site = Site::like(pulled.device, gradient)?;
        let rows = pulled.lend(&site, gradient)?;
        let handle = pulled.handle.take().ok_or_else(|| invalid(SPENT))?;
        Ok(Self(Some(Part { handle: Some(handle), stream: site.stream().clone(), rows })))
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

    /// Makes one step of the gradients, times `scale`, on the stream of the last.
    fn push(
        &self,
        py: Python<'_>,
        mut gradients: Vec<PyRefMut<'_, Gradient>>,
        scale: f32,
        batch_size: Option<usize>,
    ) -> Result<()> {
        let mut parts: Vec<_> = gradients.iter_mut().filter_map(|own| own.0.take()).collect();
        let stream = parts.last().map_or_else(|| self.stream(), |part| part.stream.clone());
        self.write(py, |table| {
            if table.config().gradient_scale != scale {
                table.set_gradient_scale(&stream, scale)?;
            }
            let push = batch_size.map_or_else(Push::new, |size| Push::new().batch_size(size));
            let applied = table.apply(&stream, parts.iter_mut().fold(push, Part::add_to));
            parts.iter_mut().try_for_each(Part::hand_back).and(applied)
        })
    }
}

impl Part {
    fn add_to<'a>(push: Push<'a>, part: &'a mut Self) -> Push<'a> {
        let Some(handle) = part.handle.take() else { return push };
        match &part.rows {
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
