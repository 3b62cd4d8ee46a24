//! The vertices that a hop samples for.

use std::marker::PhantomData;

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::graph::column::{Column, Len, Take};
use warpstore_kernels::graph::rows::Rows;

use crate::device::{Call, Span};
use crate::error::ensure_len;
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::batch_len;
use crate::{Input, Result};

/// The rows of a hop. A vertex that the graph lacks has no edges.
#[derive(Clone, Copy)]
pub struct Frontier<'a> {
    rows: Rows,
    bound: usize,
    /// Whether the rows are nodes of a mini-batch. Only then may they be fewer than their bound.
    is_batch: bool,
    borrow: PhantomData<Span<'a, u32>>,
}

impl<'a> Frontier<'a> {
    pub fn new<T: Pod>(vertices: Span<'a, T>) -> Result<Self> {
        let len = batch_len("the number of nodes", vertices.len())?;
        Ok(Self::of_rows(Rows::new(Column::of(vertices.ptr()), len), vertices.len()))
    }

    /// The vertices that `ids` have in `dictionary`.
    pub fn locate(call: &'a Call, dictionary: DictionaryView, ids: Input<u64>) -> Result<Self> {
        Self::new(dictionary.locate(call, call.input(ids)?)?.into_span())
    }

    /// For negative samples: gives each row a partner, which it must not get either. `partners` are ids
    /// in `dictionary`.
    pub fn with_partners(
        mut self,
        call: &'a Call,
        dictionary: DictionaryView,
        partners: Span<u64>,
    ) -> Result<Self> {
        ensure_len("the list of partners", partners.len(), self.len())?;
        let (vertices, mut wide) =
            (dictionary.locate(call, partners)?.into_span(), call.temporary(partners.len())?);
        self.rows.cutoffs = wide.ptr();
        let (from, to) = (Column::of(vertices.ptr()), Column::of(self.rows.cutoffs));
        let widen = Take { from, by: Column::IDENTITY, to, len: partners.len() as u32, shift: 0 };
        // SAFETY: both arrays have that many elements.
        unsafe { call.stream().launch(widen, partners.len()) }.map(|()| self)
    }

    /// Vertex 0 alone.
    pub fn first_vertex() -> Self {
        Self::of_rows(Rows::new(Column::IDENTITY, 1), 1)
    }

    /// Rows taken out of another frontier, which draw as they would at their `positions` there.
    /// `cutoffs` is empty if they have none.
    pub(super) fn at(
        vertices: Span<'a, u32>,
        positions: Span<'a, u32>,
        cutoffs: Span<'a, i64>,
    ) -> Result<Self> {
        ensure_len("the list of positions", positions.len(), vertices.len())?;
        let mut frontier = Self::new(vertices)?;
        frontier.rows.positions = positions.ptr();
        if !cutoffs.is_empty() {
            ensure_len("the list of cut-offs", cutoffs.len(), vertices.len())?;
            frontier.rows.cutoffs = cutoffs.ptr();
        }
        Ok(frontier)
    }

    /// # Safety
    /// For `'a`, `first <= end <= bound` must hold, and `vertices` and any `cutoffs` must start with
    /// `end` entries that do not change. Without cut-offs the vertices must be distinct.
    pub(super) unsafe fn of_batch(
        (vertices, cutoffs): (Ptr<u32>, Ptr<i64>),
        [first, end]: [Len; 2],
        bound: usize,
    ) -> Self {
        let rows =
            Rows { vertices: Column::of(vertices), positions: Ptr::NULL, cutoffs, first, end };
        Self { is_batch: true, ..Self::of_rows(rows, bound) }
    }

    /// The same rows with other vertices, which have no cut-offs.
    ///
    /// # Safety
    /// If the rows are a batch's, their new vertices must be distinct.
    pub(super) unsafe fn renumbered(mut self, vertices: Span<'a, u32>) -> Result<Self> {
        ensure_len("the list of vertices", vertices.len(), self.bound)?;
        (self.rows.vertices, self.rows.cutoffs) = (Column::of(vertices.ptr()), Ptr::NULL);
        Ok(self)
    }

    fn of_rows(rows: Rows, bound: usize) -> Self {
        Self { rows, bound, is_batch: false, borrow: PhantomData }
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
        assert!(!self.is_batch);
        self.bound
    }

    /// Whether no two rows are known to have one vertex.
    pub fn is_distinct(&self) -> bool {
        self.is_batch && self.rows.cutoffs.is_null()
    }

    pub(super) fn raw(&self) -> Rows {
        self.rows
    }
}
