//! Samples, on the CPU, the rows whose edges a device does not hold.

use warpstore_kernels::graph::rows::ListRemoteRows;

use super::frontier::Frontier;
use super::hop::HopPlan;
use super::host_edges::HostEdges;
use crate::device::{Call, Span};
use crate::error::ensure_len;
use crate::ops::ragged::offsets_of;
use crate::{Device, Result};

/// Gives each row whose vertex is 0 in `resident` the sample from `whole` that the device would have
/// drawn. Waits for the list of those rows.
pub fn sample_missing_on_cpu<'a>(
    call: &'a Call,
    plan: HopPlan<'a>,
    resident: Span<u8>,
    whole: &HostEdges,
) -> Result<HopPlan<'a>> {
    let (edges, request, frontier) = plan.inputs();
    ensure_len("the list of resident vertices", resident.len(), edges.vertices())?;
    ensure_len("the list of offsets", whole.columns().offsets.len(), edges.vertices() + 1)?;
    let mut index = call.temporary(frontier.bound())?;
    let (mut list, mut len) = (call.temporary(frontier.bound())?, call.zeros(1)?.cast::<u32>());
    let kernel = ListRemoteRows {
        rows: frontier.raw(),
        resident: resident.ptr(),
        vertices: resident.len() as u64,
        remote_index: index.ptr(),
        list: list.ptr(),
        len: len.ptr(),
    };
    // SAFETY: the index and the list have room for every row, and the length starts as zero.
    unsafe { call.stream().launch(kernel, frontier.bound())? };
    let len = call.download(len.into_span().slice(0..1))?[0] as usize;
    let list = call.download(list.into_span().slice(0..len))?;
    if list.is_empty() {
        return Ok(plan);
    }

    let _span = tracing::debug_span!("sample_on_cpu", nodes = len).entered();
    let (vertices, positions): (Vec<u32>, Vec<u32>) = list.into_iter().map(Into::into).unzip();
    let stream = Device::cpu().stream()?;
    let cpu = &Call::new(&stream);
    let missing = Frontier::at(cpu.input(&vertices)?, cpu.input(&positions)?)?;
    let mut counts = cpu.temporary(len)?;
    let on_cpu = HopPlan::new(whole.view(cpu)?, request, missing)?;
    let mut counted = on_cpu.count(cpu, Some(counts.reborrow()), cpu.temporary(1)?)?;
    let total = counted.wait_for_total(cpu)?;
    let mut neighbors = cpu.temporary(total)?;
    let mut edge_ids = (request.edge_ids != 0).then(|| cpu.temporary(total)).transpose()?;
    counted.draw(cpu, None, neighbors.reborrow(), edge_ids.as_mut().map(|ids| ids.reborrow()))?;

    let upload = |values: Vec<u64>| call.joined(&[(&values).into()]).map(|copy| copy.into_span());
    let counts = cpu.download(counts.as_span())?;
    let offsets = upload(offsets_of(counts.into_iter().map(|count| count as u64)))?;
    let neighbors = upload(cpu.download(neighbors.as_span())?)?;
    let edge_ids = edge_ids.map(|ids| upload(cpu.download(ids.as_span())?)).transpose()?;
    // SAFETY: the kernel gave each listed row, which is a vertex, an index of its own. The samples
    // are in that order, and come from checked edges with the same vertices.
    unsafe { plan.with_remote_rows(index.into_span(), offsets, neighbors, edge_ids) }
}
