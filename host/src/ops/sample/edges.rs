//! The edges of one type, as the kernels of one call see them.
//!
//! Kernels trust the bounds of any edges. Of *checked* ones they also trust that the offsets are
//! valid and that every neighbour is a vertex.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use warpstore_kernels::Ptr;
use warpstore_kernels::fault::Faults;
use warpstore_kernels::graph::adjacency::{Adjacency, MAX_DEGREE, Split};
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::negatives::Candidates;

use super::request::EdgeBounds;
use crate::device::{Call, FaultLog, Span};
use crate::error::ensure_len;
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::batch_len;
use crate::{Input, Result};

#[derive(Clone, Copy)]
pub struct EdgeView<'a> {
    pub(super) adjacency: Adjacency,
    /// Given, with the sorted neighbours, if the view was made for negative samples.
    pub(super) candidates: Option<Candidates>,
    pub(super) faults: Faults,
    bounds: EdgeBounds,
    is_checked: bool,
    borrow: PhantomData<Span<'a, u8>>,
}

impl<'a> EdgeView<'a> {
    /// # Safety
    /// The arrays must be as their fields describe for `'a`, on the call's stream, with valid offsets
    /// and with neighbours below the number of targets. They must be those that the bounds name,
    /// and the bounds must hold of them.
    pub(super) unsafe fn checked(adjacency: Adjacency, bounds: EdgeBounds) -> Self {
        let (candidates, faults) = (None, Faults::zeroed());
        Self { adjacency, candidates, faults, bounds, is_checked: true, borrow: PhantomData }
    }

    /// A graph without vertices, for which any bounds hold.
    pub fn empty(bounds: EdgeBounds) -> Self {
        // SAFETY: with no vertex and no candidate, no array is read.
        let view = unsafe { Self::checked(Adjacency::zeroed(), bounds) };
        Self { candidates: Some(Candidates::zeroed()), ..view }
    }

    /// Any offsets and neighbours, within one node type. A row whose offsets are invalid has no edges.
    pub fn unchecked<O: Pod, N: Pod>(offsets: Span<'a, O>, neighbors: Span<'a, N>) -> Result<Self> {
        let vertices = batch_len("the number of nodes", offsets.len().saturating_sub(1))?.into();
        let adjacency = Adjacency {
            offsets: Column::of(offsets.ptr()),
            neighbors: near(Some(neighbors)).columns(),
            edges: neighbors.len() as u64,
            vertices,
            targets: vertices,
            ..Adjacency::zeroed()
        };
        let bounds = EdgeBounds {
            max_degree: adjacency.edges.min(MAX_DEGREE.into()) as u32,
            // Offsets that fall back make rows overlap.
            max_edges: u64::MAX,
            ..EdgeBounds::default()
        };
        Ok(Self { adjacency, candidates: None, is_checked: false, ..Self::empty(bounds) })
    }

    /// Gives unchecked edges any weights and ids.
    pub fn with<T: Pod>(
        mut self,
        call: &'a Call,
        weights: Option<Input<'a, f32>>,
        edge_ids: Option<Input<'a, T>>,
    ) -> Result<Self> {
        assert!(!self.is_checked);
        let len = self.adjacency.edges as usize;
        ensure_len("the list of edge ids", edge_ids.map_or(len, |all| all.len()), len)?;
        ensure_len("the list of weights", weights.map_or(len, |all| all.len()), len)?;
        self.adjacency.edge_ids = near(edge_ids.map(|all| call.input(all)).transpose()?).columns();
        self.adjacency.weights = near(weights.map(|all| call.input(all)).transpose()?);
        (self.bounds.has_weights, self.bounds.has_edge_ids) =
            (weights.is_some(), edge_ids.is_some());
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

    /// The id of each neighbour, for kernels that look any of them up.
    ///
    /// # Panics
    /// Unless the edges are checked and the dictionary has all their targets.
    pub(super) fn ids_in(&self, dictionary: DictionaryView) -> Column {
        assert!(self.is_checked && self.adjacency.targets <= dictionary.len() as u64);
        dictionary.raw().ids
    }

    /// The arrays, for kernels that need valid offsets. Panics unless the edges are checked.
    pub(super) fn valid(&self) -> Adjacency {
        assert!(self.is_checked);
        self.adjacency
    }
}

/// An array that has no far part.
pub(super) fn near<T: Pod>(array: Option<Span<T>>) -> Split<Ptr<T>> {
    Split::of(address(array), address(array))
}

/// Null if there is no array.
pub(super) fn address<T: Pod>(array: Option<Span<T>>) -> Ptr<T> {
    array.map_or(Ptr::NULL, |array| array.ptr())
}
