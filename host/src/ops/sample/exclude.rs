//! Sets of edges that a mini-batch leaves out.

use std::marker::PhantomData;

use warpstore_kernels::Ptr;
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::exclude::{EdgeSet, PairUp};
use warpstore_kernels::graph::label::Claim;

use crate::Result;
use crate::device::{Call, Span};
use crate::error::ensure_len;
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::batch_len;
use crate::ops::unique::{set_cells, vacant_set};

/// A set of edges, in a call's temporaries.
#[derive(Clone, Copy)]
pub struct ExcludedEdges<'a>(EdgeSet, PhantomData<Span<'a, u64>>);

impl<'a> ExcludedEdges<'a> {
    /// The edges that make `neighbors[i]` a neighbour of `nodes[i]`, both being ids.
    pub fn new(
        call: &'a Call,
        dictionary: DictionaryView,
        nodes: Span<u64>,
        neighbors: Span<u64>,
    ) -> Result<Self> {
        let (threads, dictionary) = (nodes.len(), dictionary.raw());
        let len = batch_len("the number of excluded edges", threads)?;
        ensure_len("the list of excluded neighbours", neighbors.len(), threads)?;
        let (pairs, cells) = (call.temporary(threads)?.ptr(), call.temporary(threads)?.ptr());
        let set = vacant_set(call, call.temporary(set_cells(threads))?)?;
        let (nodes, neighbors, ids) = (nodes.ptr(), neighbors.ptr(), Column::of(pairs));
        let claim = Claim { ids, set, cells, status: Ptr::NULL, status_len: 0, len };
        // SAFETY: each array has `len` elements, the view vouches for the dictionary, and the set
        // is vacant.
        unsafe {
            call.stream().launch(PairUp { dictionary, nodes, neighbors, pairs, len }, threads)?;
            call.stream().launch(claim, threads)?;
        }
        Ok(Self(EdgeSet { pairs, set }, PhantomData))
    }

    pub(super) fn raw(self) -> EdgeSet {
        self.0
    }
}
