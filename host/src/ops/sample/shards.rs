//! The two ends of a hop whose edges lie on shards. It takes two exchanges, the first for each row's
//! count and the second for the edges.
//!
//! # Trust
//!
//! Unlike every other wrapper, these two are sound only if the other end is their counterpart, over
//! a part of the same graph, and the bytes arrive unchanged. A caller trusts that the neighbours that
//! it receives are vertices, and a shard that the room that it is given is the sum of the counts that
//! it sent. Checking those would take a further launch or wait, so ranks compare their graphs' hashes
//! once instead, and name the graph in every exchange.

use warpstore_kernels::cluster::nodes::{FindOwners, ListNodes};
use warpstore_kernels::sort::Pairs;

use super::edges::EdgeView;
use super::frontier::Frontier;
use super::hop::HopPlan;
use super::request::HopRequest;
use crate::Result;
use crate::device::{Call, Span, SpanMut};
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::batch_len;
use crate::ops::scan::Scanner;
use crate::ops::sort::Sorter;

/// Rows to sample for, and room for the results. A result that is not wanted has no room.
pub struct ShardArrays<'a> {
    pub vertices: Span<'a, u32>,
    pub positions: Span<'a, u32>,
    pub counts: SpanMut<'a, i32>,
    pub neighbors: SpanMut<'a, u32>,
    pub edge_ids: SpanMut<'a, u64>,
}

/// One shard's share of the arrays.
#[derive(Clone, Copy, Default)]
pub struct ShardPart {
    pub rows: usize,
    pub edges: usize,
}

impl<'a> ShardArrays<'a> {
    /// Nothing to sample for. Allocates nothing.
    pub fn empty(call: &'a Call) -> Result<Self> {
        Ok(Self {
            vertices: call.temporary(0)?.into_span(),
            positions: call.temporary(0)?.into_span(),
            counts: call.temporary(0)?,
            neighbors: call.temporary(0)?,
            edge_ids: call.temporary(0)?,
        })
    }
}

/// Gives each row the sample of its owner among `shards`, which `exchange` has
/// [serve](serve_trusted_caller) their parts. Waits for the number of each shard's rows, and then for
/// that of its edges.
pub fn sample_on_trusted_shards<'a>(
    call: &'a Call,
    plan: HopPlan<'a>,
    dictionary: DictionaryView,
    shards: usize,
    mut exchange: impl FnMut(ShardArrays, &[ShardPart]) -> Result<()>,
) -> Result<HopPlan<'a>> {
    let (edges, request, frontier) = plan.inputs();
    if frontier.bound() == 0 {
        return Ok(plan);
    }
    let (len, mut sorter) = (frontier.bound(), Sorter::default());
    let mut owners = call.temporary(len)?;
    let found = FindOwners {
        rows: frontier.raw(),
        ids: edges.ids_in(dictionary),
        vertices: edges.vertices() as u64,
        owners: owners.ptr(),
        len: batch_len("the number of nodes", len)?,
        shards: batch_len("the number of shards", shards)?,
    };
    // SAFETY: there is an owner for each row, and `ids_in` made sure of an id for each vertex.
    unsafe { call.stream().launch(found, len)? };
    let sorted = sorter.sort(call, owners.as_span(), shards.ilog2() + 1)?;
    let (mut vertices, mut positions) = (call.temporary(len)?, call.temporary(len)?);
    let (mut index, mut starts) = (call.temporary(len)?, call.temporary(shards + 1)?);
    let list = ListNodes {
        found,
        sorted: Pairs { keys: sorted.keys.ptr(), origins: sorted.origins.ptr() },
        vertices: vertices.ptr(),
        positions: positions.ptr(),
        index: index.ptr(),
        starts: starts.ptr(),
    };
    // SAFETY: these are the sorted owners of `found`, and there is room for each row and each start.
    unsafe { call.stream().launch(list, len)? };
    let starts = call.download(starts.as_span())?;
    let ranges = || starts.windows(2).map(|pair| pair[0] as usize..pair[1] as usize);
    let listed = starts[shards] as usize;
    let [vertices, positions] = [vertices, positions].map(|all| all.into_span().slice(0..listed));

    let mut parts = Vec::from_iter(ranges().map(|rows| ShardPart { rows: rows.len(), edges: 0 }));
    let mut offsets = call.temporary::<u32>(listed + 1)?;
    let counts = offsets.reborrow().slice(0..listed).cast();
    exchange(ShardArrays { vertices, positions, counts, ..ShardArrays::empty(call)? }, &parts)?;
    let counts = call.download(offsets.as_span().slice(0..listed))?;
    for (part, rows) in parts.iter_mut().zip(ranges()) {
        part.edges = counts[rows].iter().map(|&count| count as usize).sum();
    }

    let total = parts.iter().map(|part| part.edges).sum();
    batch_len("the number of sampled edges", total)?;
    let has_ids = request.edge_ids != 0;
    let mut neighbors = call.temporary(total)?;
    let mut edge_ids = call.temporary(if has_ids { total } else { 0 })?;
    let room = ShardArrays {
        vertices,
        positions,
        counts: call.temporary(0)?,
        neighbors: neighbors.reborrow(),
        edge_ids: edge_ids.reborrow(),
    };
    exchange(room, &parts)?;
    Scanner::default().scan(call, offsets.reborrow())?;
    let (index, edge_ids) = (index.into_span(), has_ids.then(|| edge_ids.into_span()));
    // SAFETY: `ListNodes` gave each row that is a vertex an index of its own, and the offsets are the
    // sums of the counts that sized the neighbours. That those are vertices is taken on trust.
    unsafe { plan.with_remote_rows(index, offsets.into_span(), neighbors.into_span(), edge_ids) }
}

/// Writes the results that `arrays` has room for, without waiting.
pub fn serve_trusted_caller(
    call: &Call,
    edges: EdgeView,
    request: HopRequest,
    ShardArrays { vertices, positions, counts, neighbors, edge_ids }: ShardArrays,
) -> Result<()> {
    if counts.is_empty() && neighbors.is_empty() {
        return Ok(());
    }
    let plan = HopPlan::new(edges, request, Frontier::at(vertices, positions)?)?;
    let counts = (!counts.is_empty()).then_some(counts);
    let mut counted = plan.count(call, counts, call.temporary(1)?)?;
    if neighbors.is_empty() {
        return Ok(());
    }
    // SAFETY: taken on trust. The caller added up the counts that this plan gave it before.
    unsafe { counted.assume_bound(neighbors.len()) };
    counted.draw(call, None, neighbors, (!edge_ids.is_empty()).then_some(edge_ids))
}
