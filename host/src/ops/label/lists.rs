//! Numbers the ids of several lists together, and gives each list an index of its own.

use bytemuck::Pod;
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::label::{Number, Publish};
use warpstore_kernels::graph::rank::Rank;

use super::claims::{Claims, is_direct};
use super::findings::{Findings, Slot};
use super::ids::{check_ids, sort_ids, take};
use super::number::label;
use crate::device::{Call, Span};
use crate::ops::sum::{status_words, sum};
use crate::{Buffer, Result};

/// Ids that are numbered before the lists, and get no index.
#[derive(Clone, Copy)]
pub struct Leading<'a, T> {
    pub ids: Span<'a, T>,
    /// Whether another numbering has checked their range.
    pub is_checked: bool,
    /// Whether they must be distinct.
    pub distinct: bool,
    /// Whether the lists must have no other ids.
    pub closed: bool,
    /// What they must begin with, as far as they go.
    pub begin_with: Span<'a, T>,
}

impl<'a, T> Leading<'a, T> {
    /// Ids that are yet to be checked, and may be any in range.
    pub fn any(ids: Span<'a, T>) -> Self {
        Self { ids, is_checked: false, distinct: false, closed: false, begin_with: Span::default() }
    }
}

/// A numbering that is queued.
pub struct Numbering<T> {
    /// The distinct ids, in room for as many as there may be.
    nodes: Buffer<T>,
    /// For each list, the number of each id.
    indices: Vec<Buffer<T>>,
    slot: Slot,
}

impl<T: Pod> Numbering<T> {
    /// The distinct ids. Waits for their number, unless an earlier wait has brought it.
    pub fn nodes(&mut self, call: &Call, findings: &mut Findings) -> Result<&Buffer<T>> {
        self.nodes.truncate(findings.count(call, self.slot)?);
        Ok(&self.nodes)
    }

    /// The [nodes](Numbering::nodes) and the lists' indices, unless a rule was broken.
    pub fn finish(
        mut self,
        call: &Call,
        findings: &mut Findings,
    ) -> Result<(Buffer<T>, std::vec::IntoIter<Buffer<T>>)> {
        self.nodes(call, findings)?;
        findings.check(self.slot).map(|()| (self.nodes, self.indices.into_iter()))
    }
}

/// Numbers ids below `limit` in the order of their first appearance. It does not wait.
pub fn number_lists<T: Pod>(
    call: &Call,
    findings: &mut Findings,
    leading: Leading<T>,
    lists: &[Span<T>],
    limit: u64,
) -> Result<Numbering<T>> {
    let (stream, all) = (call.stream(), [&[leading.ids], lists].concat());
    let Claims { set, mut cells } =
        Claims::new(call, &all, leading.is_checked.into(), limit, findings.range_log())?;
    let ((slot, log), labels, len) = (findings.next(), cells.ptr(), cells.len());
    let status = call.zeros(status_words::<Number>(len))?;
    // SAFETY: each position has been offered to its cell, and the slot has a count.
    unsafe { label(call, set, labels, len as u32, status, slot.count)? };
    check_ids(call, log, leading.ids, Some(leading.begin_with), u64::MAX)?;

    let mut nodes = Buffer::<T>::uninit(stream, len.min(set.len as usize))?;
    let (to, mut start) = (Column::of(nodes.span_mut(call)?.ptr()), 0);
    let mut publish = |ids: Span<T>, index| {
        let kernel = Publish {
            labels,
            ids: Column::of(ids.ptr()),
            index,
            nodes: to,
            faults: log.raw(),
            start,
            len: ids.len() as u32,
            distinct: if leading.distinct { leading.ids.len() as u32 } else { 0 },
            closed: leading.closed,
            may_be_dirty: false,
        };
        start += kernel.len;
        // SAFETY: the lists come in the order of their positions, and an index is as long as its
        // list. There are no more labels than positions or cells, and the log is borrowed.
        unsafe { stream.launch(kernel, ids.len()) }
    };
    publish(leading.ids, Column::IDENTITY)?;
    let indices = lists.iter().map(|&ids| {
        let mut index = Buffer::<T>::uninit(stream, ids.len())?;
        publish(ids, Column::of(index.span_mut(call)?.ptr())).map(|()| index)
    });
    Ok(Numbering { indices: indices.collect::<Result<_>>()?, nodes, slot })
}

/// Numbers ids below `limit` in ascending order. It waits only if they are few for their range.
pub fn number_ascending<T: Pod>(
    call: &Call,
    findings: &mut Findings,
    lists: &[Span<T>],
    limit: u64,
) -> Result<Numbering<T>> {
    if !is_direct(call, lists.iter().map(Span::len).sum(), limit) {
        return number_by_sorting(call, findings, lists, limit);
    }
    let Claims { set, mut cells } = Claims::new(call, lists, 0, limit, findings.range_log())?;
    let (slot, _) = findings.next();
    let mut nodes = Buffer::<T>::uninit(call.stream(), cells.len().min(set.len as usize))?;
    let rank = Rank { set, ids: Column::of(nodes.span_mut(call)?.ptr()), count: slot.count };
    // SAFETY: no more cells are occupied than there are positions, and the slot has a count.
    unsafe { sum(call, rank, set.len as usize)? };
    let indices = lists.iter().map(|ids| {
        let mut index = Buffer::uninit(call.stream(), ids.len())?;
        let by = Column::of(cells.take(ids.len()).ptr());
        // SAFETY: each of the list's positions has a cell of the set.
        unsafe { take(call, Column::of(set.cells), by, 0, index.span_mut(call)?)? };
        Ok(index)
    });
    Ok(Numbering { indices: indices.collect::<Result<_>>()?, nodes, slot })
}

/// Numbers the ids by first appearance, sorts the distinct ones, and replaces each label by its
/// place in that order.
fn number_by_sorting<T: Pod>(
    call: &Call,
    findings: &mut Findings,
    lists: &[Span<T>],
    limit: u64,
) -> Result<Numbering<T>> {
    let mut numbering = number_lists(call, findings, Leading::any(Span::default()), lists, limit)?;
    numbering.nodes(call, findings)?;
    let Numbering { nodes, mut indices, slot } = numbering;
    let (nodes, places) = sort_ids(call, nodes, limit)?;
    for index in &mut indices {
        let mut index = index.span_mut(call)?;
        let labels = Column::of(index.ptr());
        // SAFETY: every label has a place, and each lane reads its element before it writes it.
        unsafe { take(call, Column::of(places.ptr()), labels, 0, index)? };
    }
    Ok(Numbering { nodes, indices, slot })
}
