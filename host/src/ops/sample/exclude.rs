//! Edges that a sample leaves out.

use std::cell::Cell;
use std::marker::PhantomData;

use warpstore_kernels::Ptr;
use warpstore_kernels::graph::exclude::{
    ClaimExcluded, CountKept, ExcludedEdge, LayOutMasks, ListExcluded, MarkKept, Masks,
};

use super::edges::{EdgeView, address};
use crate::Result;
use crate::device::{Call, Span};
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::batch_len;
use crate::ops::sum::sum;
use crate::ops::unique::{set_cells, set_in};

/// Rather than allocate for a higher bound on the masks' words, a call waits for their true number.
const MAX_UNSEEN_WORDS: u64 = 1 << 23;

/// Edges by the ids of their nodes, and by those of their neighbours, their own, or both.
#[derive(Clone, Copy)]
pub struct EdgeKeys<'a> {
    pub nodes: Span<'a, u64>,
    pub neighbors: Option<Span<'a, u64>>,
    pub edge_ids: Option<Span<'a, u64>>,
}

/// Edges of one type. Any list is valid.
pub struct ExcludedEdges<'a> {
    list: Span<'a, ExcludedEdge>,
    /// Once a hop has needed them.
    masks: Cell<Option<MadeMasks<'a>>>,
}

#[derive(Clone, Copy)]
struct MadeMasks<'a> {
    masks: Masks,
    /// The addresses of the offsets that they were made for.
    graph: [usize; 2],
    borrow: PhantomData<Span<'a, u8>>,
}

impl<'a> ExcludedEdges<'a> {
    /// `dictionaries` are those of the nodes' type and of the neighbours'.
    pub fn new(
        call: &'a Call,
        dictionaries: [DictionaryView; 2],
        lists: &[EdgeKeys],
    ) -> Result<Self> {
        let total = lists.iter().map(|list| list.nodes.len()).sum();
        let mut all = call.temporary(batch_len("the number of excluded edges", total)? as usize)?;
        let (mut rest, dictionaries) = (all.reborrow(), dictionaries.map(DictionaryView::raw));
        for &EdgeKeys { nodes, neighbors, edge_ids } in lists {
            let len = nodes.len();
            ensure_len(
                "the list of excluded neighbours",
                neighbors.map_or(len, |all| all.len()),
                len,
            )?;
            ensure_len(
                "the list of excluded edge ids",
                edge_ids.map_or(len, |all| all.len()),
                len,
            )?;
            let ([neighbors, edge_ids], list) =
                ([neighbors, edge_ids].map(address), rest.take(len).ptr());
            let kernel = ListExcluded {
                dictionaries,
                nodes: nodes.ptr(),
                neighbors,
                edge_ids,
                list,
                len: len as u32,
            };
            // SAFETY: each array has `len` elements, and the views vouch for the dictionaries.
            unsafe { call.stream().launch(kernel, len)? };
        }
        Ok(Self::of_list(all.into_span()))
    }

    pub(super) fn of_list(list: Span<'a, ExcludedEdge>) -> Self {
        Self { list, masks: Cell::new(None) }
    }

    pub(super) fn list(&self) -> Span<'a, ExcludedEdge> {
        self.list
    }

    /// The masks that leave these edges out of checked ones.
    pub(super) fn masks(&self, call: &'a Call, edges: &EdgeView) -> Result<Masks> {
        if self.list.is_empty() {
            return Ok(Masks::NONE);
        }
        let graph = [edges.adjacency.offsets.address(), edges.adjacency.far_offsets.address()];
        if let Some(made) = self.masks.get().filter(|made| made.graph == graph) {
            return Ok(made.masks);
        }
        let masks = self.make_masks(call, edges)?;
        self.masks.set(Some(MadeMasks { masks, graph, borrow: PhantomData }));
        Ok(masks)
    }

    fn make_masks(&self, call: &Call, view: &EdgeView) -> Result<Masks> {
        let (adjacency, bounds) = (view.valid(), view.bounds());
        let len = batch_len("the number of excluded edges", self.list.len())? as usize;
        let (mut cells, by_id) = (call.temporary(3 * set_cells(len))?, bounds.has_edge_ids);
        call.fill(cells.reborrow(), 0xff)?;
        let [nodes, ids, pairs] = [(); 3].map(|()| set_in(cells.take(set_cells(len))));
        let mut starts = call.temporary(len + 1)?;
        let masks = Masks {
            list: self.list.ptr(),
            nodes,
            starts: starts.ptr(),
            len: len as u32,
            ..Masks::NONE
        };
        let found = if by_id { call.zeros(len.div_ceil(2))?.ptr().cast() } else { Ptr::NULL };
        let mut claimed = ClaimExcluded { masks, ids, pairs, found, by_id };
        // SAFETY: the list has `len` edges, the sets are vacant, and there is a start for each edge
        // and one more.
        unsafe {
            call.stream().launch(claimed, len)?;
            sum(call, LayOutMasks { masks, adjacency }, len)?;
        }

        let all_edges = bounds.max_edges.min(len as u64 * u64::from(bounds.max_degree));
        let mut words = all_edges / 32 + len as u64;
        ensure_at_most("the size of the excluded edges' nodes", words as usize, u32::MAX as usize)?;
        if words > MAX_UNSEEN_WORDS {
            words = call.download(starts.as_span().slice(len..len + 1))?[0].into();
        }
        let words = batch_len("the size of the excluded edges' nodes", words as usize)? as usize;
        claimed.masks.words = call.temporary(words)?.ptr();
        // SAFETY: each distinct vertex has a word for every 32 of its edges and one more, for all of
        // which there is room. There is a round by id only if the bounds say that there are edge ids.
        unsafe {
            call.stream().launch(MarkKept { claimed, adjacency }, 32 * words)?;
            if std::mem::take(&mut claimed.by_id) {
                call.stream().launch(claimed, len)?;
                call.stream().launch(MarkKept { claimed, adjacency }, 32 * words)?;
            }
            sum(call, CountKept(claimed.masks), words)?;
        }
        Ok(claimed.masks)
    }
}
