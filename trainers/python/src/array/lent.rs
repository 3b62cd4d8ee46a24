//! The elements of an array, as an input or an output that needs no GIL.

use std::ops::Range;
use std::ptr::NonNull;

use pyo3::prelude::*;
use warpstore::{Buffer, Input, Output, Stream};

use super::dtype::Element;
use super::view::View;
use crate::device::Device;
use crate::error::{Result, invalid};

/// Elements to read. Use them only on the stream of the [`Site`](super::Site) that lent them: torch
/// reuses a tensor's memory in the order of that stream.
pub struct Lent<T> {
    memory: Memory<T>,
    shape: Vec<usize>,
    /// Keeps the memory alive.
    owner: Py<PyAny>,
}

/// A new array, all of which must be written on the stream of its site.
pub struct Fresh<T>(pub(super) Lent<T>);

/// How elements in host memory reach warpstore.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnCpu {
    Slice,
    /// Only if the stream is the CPU's. A lookup into it does not report earlier faults, as on a GPU.
    Buffer,
}

enum Memory<T> {
    Host { address: usize, len: usize },
    Device(Buffer<T>),
    Copied(Vec<T>),
}

impl<T: Element> Lent<T> {
    /// The elements of a view, which must be on the host or on the device of `stream`.
    pub(super) fn new(what: &str, view: View<'_>, stream: &Stream, on_cpu: OnCpu) -> Result<Self> {
        let (len, mut address) = (view.shape.iter().product(), view.address);
        if len == 0 {
            address = NonNull::<T>::dangling().as_ptr().expose_provenance();
        } else if address == 0 {
            return Err(invalid(format!("{what} has no memory behind it")));
        }
        let has_type = view.dtype.is_some_and(|dtype| T::SAME.contains(&dtype));
        if !has_type || !view.is_plain || !address.is_multiple_of(align_of::<T>()) {
            return Err(invalid(format!("{what} is not aligned, or has strides with gaps")));
        }
        let memory = match view.device {
            Device::Cpu if on_cpu == OnCpu::Slice => Memory::Host { address, len },
            // SAFETY: the tensor has these elements, and `owner` keeps it. After that torch reuses
            // its memory only in the order of the current stream, which `stream` is.
            _ => Memory::Device(unsafe { Buffer::from_raw(stream, address, len) }?),
        };
        Ok(Self { memory, shape: view.shape, owner: view.object.unbind() })
    }

    pub(super) fn copied(py: Python<'_>, values: Vec<T>, shape: Vec<usize>) -> Self {
        Self { memory: Memory::Copied(values), shape, owner: py.None() }
    }

    /// The elements in row-major order.
    pub fn input(&self) -> Input<'_, T> {
        match &self.memory {
            Memory::Device(buffer) => buffer.into(),
            _ => self.on_host().unwrap_or_default().into(),
        }
    }

    /// The elements, unless they are on a GPU.
    pub fn on_host(&self) -> Option<&[T]> {
        match &self.memory {
            // SAFETY: `owner` keeps these aligned elements. As with any NumPy or torch call that
            // releases the GIL, other threads must leave them alone meanwhile.
            &Memory::Host { address, len } => Some(unsafe {
                std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), len)
            }),
            Memory::Copied(values) => Some(values),
            Memory::Device(_) => None,
        }
    }

    /// Orders the stream that lent the elements after their uses on other streams.
    pub fn hand_back(&mut self, stream: &Stream) -> warpstore::Result<()> {
        match &mut self.memory {
            Memory::Device(buffer) => buffer.as_raw(stream).map(drop),
            Memory::Host { .. } | Memory::Copied(_) => Ok(()),
        }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Fails unless the array has this many dimensions.
    pub fn with_rank(self, what: &str, rank: usize) -> Result<Self> {
        let shape = &self.shape;
        if shape.len() != rank {
            return Err(invalid(format!("{what} has shape {shape:?}, but must be {rank}-D")));
        }
        Ok(self)
    }

    /// Fails unless the array has this shape.
    pub fn with_shape(self, what: &str, expected: &[usize]) -> Result<Self> {
        let shape = &self.shape;
        if shape != expected {
            return Err(invalid(format!("{what} has shape {shape:?}, but must have {expected:?}")));
        }
        Ok(self)
    }
}

impl<T: Element> Fresh<T> {
    /// The elements in row-major order.
    pub fn output(&mut self) -> Output<'_, T> {
        self.part(0..self.0.shape.iter().product())
    }

    /// Some of the elements. Panics unless the array has them.
    pub fn part(&mut self, range: Range<usize>) -> Output<'_, T> {
        let elements = match &mut self.0.memory {
            // SAFETY: `owner` keeps these aligned elements, which nothing else knows of yet. They
            // come from another language's allocator, and any bits are a valid `T`.
            &mut Memory::Host { address, len } => unsafe {
                std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(address), len)
            },
            Memory::Copied(values) => values,
            Memory::Device(buffer) => return buffer.slice_mut(range).expect("it has the elements"),
        };
        Output::from(&mut elements[range])
    }

    /// The array or the tensor.
    pub fn finish(self) -> Py<PyAny> {
        self.0.owner
    }
}
