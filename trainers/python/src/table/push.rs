//! The handles of pulls, their gradients, and the step that they make.

use pyo3::prelude::*;
use warpstore::embedding::{self, Push};
use warpstore::{Stream, bf16, f16};

use super::handle::Table;
use crate::array::{DType, Element, Lent, Site, dtype_of};
use crate::device::Device;
use crate::error::{Result, invalid};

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

    fn lend<T: Element>(&self, site: &Site, gradient: &Bound<'_, PyAny>) -> Result<Lent<T>> {
        site.read("the gradient", gradient)?.with_shape("the gradient", &self.shape)
    }
}

#[pymethods]
impl Gradient {
    /// Uses up the handle, unless the gradient is refused.
    #[new]
    fn new(mut pulled: PyRefMut<'_, Pulled>, gradient: &Bound<'_, PyAny>) -> Result<Self> {
        let site = Site::like(pulled.device, gradient)?;
        let rows = match dtype_of(gradient)? {
            Some(DType::Bf16) => Rows::Bf16(pulled.lend(&site, gradient)?),
            Some(DType::F16) => Rows::F16(pulled.lend(&site, gradient)?),
            _ => Rows::F32(pulled.lend(&site, gradient)?),
        };
        let handle = pulled.handle.take().ok_or_else(|| invalid("the pull has had its push"))?;
        Ok(Self(Some(Part { handle: Some(handle), stream: site.stream().clone(), rows })))
    }
}

#[pymethods]
impl Table {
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
