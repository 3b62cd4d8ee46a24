//! The edges of one type, by vertex.
//!
//! Kernels trust the bounds of any edges. Of *checked* ones they also trust that the offsets are
//! valid and that every neighbour is a vertex.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use warpstore_kernels::Ptr;
use warpstore_kernels::fault::Faults;
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::rows::{Adjacency, MAX_DEGREE};

use super::host_edges::{EdgeColumns, HostEdges};
use super::request::EdgeBounds;
use crate::device::{Call, FaultLog, Span};
use crate::error::ensure_len;
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::batch_len;
use crate::{Buffer, Input, Result, Stream};

/// A copy of [`HostEdges`] in a device's memory.
pub struct DeviceEdges {
    offsets: Buffer<u64>,
    neighbors: Buffer<u32>,
    weights: Option<Buffer<f32>>,
    edge_ids: Option<Buffer<u64>>,
    bounds: EdgeBounds,
}

/// Edges as the kernels of one call see them.
#[derive(Clone, Copy)]
pub struct EdgeView<'a> {
    adjacency: Adjacency,
    bounds: EdgeBounds,
    faults: Faults,
    is_checked: bool,
    borrow: PhantomData<Span<'a, u8>>,
}

impl HostEdges {
    /// For a call on the CPU. Any other would copy the edges.
    pub fn view<'a>(&'a self, call: &'a Call) -> Result<EdgeView<'a>> {
        let EdgeColumns { offsets, neighbors, weights, edge_ids, .. } = self.columns();
        let view = EdgeView::unchecked(call.input(offsets)?, call.input(neighbors)?)?;
        let (weights, ids) =
            (weights.as_ref().map(Input::from), edge_ids.as_ref().map(Input::from));
        Ok(EdgeView { bounds: self.bounds, is_checked: true, ..view.with(call, weights, ids)? })
    }
}

impl DeviceEdges {
    pub fn new(stream: &Stream, host: &HostEdges) -> Result<Self> {
        Ok(Self {
            offsets: Buffer::from_slice(stream, &host.columns().offsets)?,
            neighbors: Buffer::from_slice(stream, &host.columns().neighbors)?,
            weights: host
                .columns()
                .weights
                .as_deref()
                .map(|all| Buffer::from_slice(stream, all))
                .transpose()?,
            edge_ids: host
                .columns()
                .edge_ids
                .as_deref()
                .map(|all| Buffer::from_slice(stream, all))
                .transpose()?,
            bounds: host.bounds,
        })
    }

    pub fn to_host(&self, stream: &Stream) -> Result<HostEdges> {
        let columns = EdgeColumns {
            offsets: self.offsets.to_vec(stream)?,
            neighbors: self.neighbors.to_vec(stream)?,
            weights: self.weights.as_ref().map(|all| all.to_vec(stream)).transpose()?,
            edge_ids: self.edge_ids.as_ref().map(|all| all.to_vec(stream)).transpose()?,
            times: None,
        };
        Ok(HostEdges { columns, targets: self.offsets.len() - 1, bounds: self.bounds })
    }

    pub fn bounds(&self) -> EdgeBounds {
        self.bounds
    }

    pub fn view<'a>(&'a self, call: &'a Call) -> Result<EdgeView<'a>> {
        let view = EdgeView::unchecked(self.offsets.span(call)?, self.neighbors.span(call)?)?;
        let weights = self.weights.as_ref().map(Input::from);
        let view = view.with(call, weights, self.edge_ids.as_ref().map(Input::from))?;
        Ok(EdgeView { bounds: self.bounds, is_checked: true, ..view })
    }

    pub fn bytes(&self) -> usize {
        let each =
            4 + self.weights.as_ref().map_or(0, |_| 4) + self.edge_ids.as_ref().map_or(0, |_| 8);
        8 * self.offsets.len() + each * self.neighbors.len()
    }
}

impl<'a> EdgeView<'a> {
    /// A graph without vertices, for which any bounds hold.
    pub fn empty(bounds: EdgeBounds) -> Self {
        let (adjacency, faults) = (Adjacency::zeroed(), Faults::zeroed());
        Self { adjacency, bounds, faults, is_checked: true, borrow: PhantomData }
    }

    /// Any offsets and neighbours. A row whose offsets are invalid has no edges.
    pub fn unchecked<O: Pod, N: Pod>(offsets: Span<'a, O>, neighbors: Span<'a, N>) -> Result<Self> {
        let adjacency = Adjacency {
            offsets: Column::of(offsets.ptr()),
            neighbors: Column::of(neighbors.ptr()),
            edges: neighbors.len() as u64,
            vertices: batch_len("the number of nodes", offsets.len().saturating_sub(1))?.into(),
            ..Adjacency::zeroed()
        };
        let bounds = EdgeBounds {
            max_degree: adjacency.edges.min(MAX_DEGREE.into()) as u32,
            // Offsets that fall back make rows overlap.
            max_edges: u64::MAX,
            has_weights: false,
            all_eligible: false,
            has_edge_ids: false,
        };
        Ok(Self { adjacency, is_checked: false, ..Self::empty(bounds) })
    }

    /// With any weights and ids in place of the edges' own.
    pub fn with<T: Pod>(
        mut self,
        call: &'a Call,
        weights: Option<Input<'a, f32>>,
        edge_ids: Option<Input<'a, T>>,
    ) -> Result<Self> {
        let len = self.adjacency.edges as usize;
        ensure_len("the list of edge ids", edge_ids.map_or(len, |all| all.len()), len)?;
        ensure_len("the list of weights", weights.map_or(len, |all| all.len()), len)?;
        let edge_ids = edge_ids.map(|all| call.input(all)).transpose()?;
        let weights = weights.map(|all| call.input(all)).transpose()?;
        self.adjacency.edge_ids = Column::of(edge_ids.map_or(Ptr::NULL, |all| all.ptr()));
        self.adjacency.weights = weights.map_or(Ptr::NULL, |all| all.ptr());
        let (has_weights, has_edge_ids) = (weights.is_some(), edge_ids.is_some());
        self.bounds = EdgeBounds { has_weights, has_edge_ids, all_eligible: false, ..self.bounds };
        Ok(self)
    }

    /// Makes a fault of each unknown vertex, and of each invalid offset or weight, that a hop meets.
    pub fn reporting(self, call: &Call, faults: &'a FaultLog) -> Result<Self> {
        Ok(Self { faults: faults.sink(call.stream())?, ..self })
    }

    pub fn bounds(&self) -> EdgeBounds {
        self.bounds
    }

    pub fn vertices(&self) -> usize {
        self.adjacency.vertices as usize
    }

    pub(super) fn raw(&self) -> (Adjacency, Faults) {
        (self.adjacency, self.faults)
    }

    /// The id of each vertex, for kernels that look up any neighbour there. Panics as below.
    pub(super) fn ids_in(&self, dictionary: DictionaryView) -> Column {
        self.assert_checked(dictionary);
        dictionary.raw().ids
    }

    /// Panics unless the edges are checked and the dictionary has all their vertices.
    pub(super) fn assert_checked(&self, dictionary: DictionaryView) {
        assert!(self.is_checked && self.vertices() <= dictionary.len());
    }
}
