//! The vertices that a hop samples for.

use std::marker::PhantomData;

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::graph::column::{Column, Len};
use warpstore_kernels::graph::rows::Rows;

use crate::Result;
use crate::device::Span;
use crate::error::ensure_len;
use crate::ops::limits::batch_len;

/// The rows of a hop. A vertex that the graph lacks has no edges.
#[derive(Clone, Copy)]
pub struct Frontier<'a> {
    rows: Rows,
    bound: usize,
    /// If the rows are nodes of a mini-batch, the vertex of each of its nodes. Only then are they
    /// known to be distinct, and only then may they be fewer than their bound.
    batch: Option<Ptr<u32>>,
    borrow: PhantomData<Span<'a, u32>>,
}

impl<'a> Frontier<'a> {
    pub fn new<T: Pod>(vertices: Span<'a, T>) -> Result<Self> {
        let len = batch_len("the number of nodes", vertices.len())?;
        Ok(Self::of_rows(Rows::new(Column::of(vertices.ptr()), len), vertices.len()))
    }

    /// Vertex 0 alone.
    pub fn first_vertex() -> Self {
        Self::of_rows(Rows::new(Column::IDENTITY, 1), 1)
    }

    /// Rows taken out of another frontier, which draw as they would at their `positions` there.
    pub(super) fn at(vertices: Span<'a, u32>, positions: Span<'a, u32>) -> Result<Self> {
        ensure_len("the list of positions", positions.len(), vertices.len())?;
        let mut frontier = Self::new(vertices)?;
        frontier.rows.positions = positions.ptr();
        Ok(frontier)
    }

    /// # Safety
    /// For `'a`, `first <= end <= bound` must hold and `vertices` must start with `end` distinct
    /// vertices, none of which may change.
    pub(super) unsafe fn of_batch(vertices: Ptr<u32>, first: Len, end: Len, bound: usize) -> Self {
        let rows = Rows { vertices: Column::of(vertices), positions: Ptr::NULL, first, end };
        Self { batch: Some(vertices), ..Self::of_rows(rows, bound) }
    }

    fn of_rows(rows: Rows, bound: usize) -> Self {
        Self { rows, bound, batch: None, borrow: PhantomData }
    }

    /// At least the number of rows.
    pub fn bound(&self) -> usize {
        self.bound
    }

    /// The number of rows.
    ///
    /// # Panics
    /// If only the device knows it.
    pub fn len(&self) -> usize {
        assert!(self.batch.is_none());
        self.bound
    }

    pub(super) fn raw(&self) -> Rows {
        self.rows
    }

    pub(super) fn batch_vertices(&self) -> Option<Ptr<u32>> {
        self.batch
    }
}
