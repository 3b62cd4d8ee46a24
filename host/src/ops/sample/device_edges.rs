//! The checked edges of one type, where a device's kernels can read them.

use bytemuck::{Pod, Zeroable};
use warpstore_kernels::Ptr;
use warpstore_kernels::graph::adjacency::{Adjacency, Split};
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::negatives::Candidates;

use super::derived::InDegrees;
use super::edge_buffers::{EdgeBuffers, Lazy};
use super::edges::{EdgeView, address};
use super::host_edges::{EdgeColumns, HostEdges};
use super::request::{EdgeBounds, HopRequest};
use crate::device::Call;
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::ragged::offsets_of;
use crate::{Buffer, Placement, Result, Stream};

/// A copy of [`HostEdges`].
pub struct DeviceEdges {
    /// In the device's memory.
    near: EdgeBuffers,
    /// In page-locked host memory. No row has edges in both.
    far: Option<EdgeBuffers>,
    bounds: EdgeBounds,
    targets: usize,
    candidates: NegativeNodes,
    /// The running totals of the candidates' in-degrees, and how many of those are positive.
    degrees: Lazy<(Buffer<u64>, u32)>,
}

/// The vertices that an edge type's negative samples are drawn from.
#[derive(Clone, Copy)]
pub struct NegativeNodes {
    /// They are the targets below this one.
    pub len: usize,
    /// Whether they are of the rows' own node type.
    pub include_rows: bool,
}

/// The rows whose edges go to the device's own memory. The others go to the host's.
#[derive(Clone, Copy)]
pub enum OnDevice<'a> {
    /// The first rows, up to this share of the edges.
    Share(f64),
    /// Those that are true here.
    Chosen(&'a [bool]),
}

impl OnDevice<'_> {
    /// As much of each of these edge types as fits into `bytes` in all, apart from the offsets.
    pub fn within(types: &[HostEdges], bytes: usize) -> Self {
        let of =
            |edges: &EdgeColumns| EdgeBuffers::bytes_for_an_edge(edges) * edges.neighbors.len();
        Self::Share(
            bytes as f64 / types.iter().map(|own| of(own.columns())).sum::<usize>().max(1) as f64,
        )
    }
}

impl DeviceEdges {
    pub fn new(
        stream: &Stream,
        host: &HostEdges,
        candidates: NegativeNodes,
        on_device: OnDevice,
    ) -> Result<Self> {
        ensure_at_most("the number of nodes", candidates.len, host.targets())?;
        let (all, len) = (host.columns(), host.columns().neighbors.len());
        let copy =
            |own: &EdgeColumns, to| EdgeBuffers::new(stream, own, 0..own.neighbors.len(), to);
        let (near, far) = match on_device {
            OnDevice::Share(share) if share < 1.0 => {
                let limit = (share * len as f64) as u64;
                let cut =
                    all.offsets[all.offsets.partition_point(|&own| own <= limit) - 1] as usize;
                let near = EdgeBuffers::new(stream, all, 0..cut, Placement::Device)?;
                (near, Some(EdgeBuffers::new(stream, all, cut..len, Placement::Host)?))
            }
            OnDevice::Chosen(chosen) => {
                let near = copy(&all.only(|row| chosen[row]), Placement::Device)?;
                (near, Some(copy(&all.only(|row| !chosen[row]), Placement::Host)?))
            }
            OnDevice::Share(_) => (copy(all, Placement::Device)?, None),
        };
        let (bounds, targets) = (host.bounds(), host.targets());
        Ok(Self { near, far, bounds, targets, candidates, degrees: Lazy::default() })
    }

    /// Makes these edges a part of more, with those bounds and with those in-degrees of the
    /// candidates, so that all parts draw alike.
    pub fn into_part_of(
        mut self,
        stream: &Stream,
        whole: EdgeBounds,
        in_degrees: &[u64],
    ) -> Result<Self> {
        ensure_len("the list of degrees", in_degrees.len(), self.candidates.len)?;
        self.bounds.max_degree = self.bounds.max_degree.max(whole.max_degree);
        self.bounds.all_eligible &= whole.all_eligible;
        self.degrees.get_or_make(|| degree_totals(stream, in_degrees))?;
        Ok(self)
    }

    pub fn to_host(&self, stream: &Stream) -> Result<HostEdges> {
        let mut columns = self.near.to_host(stream)?;
        if let Some(far) = &self.far {
            let parts = [columns, far.to_host(stream)?];
            let part_of = |row: usize| &parts[usize::from(parts[0].row(row).is_empty())];
            columns =
                parts[0].with_rows(parts[0].offsets.len() - 1, |row| Some((part_of(row), row)));
        }
        HostEdges::new(columns.offsets.len() - 1, self.targets, columns)
    }

    pub fn bounds(&self) -> EdgeBounds {
        self.bounds
    }

    /// The edges, with all that `request` needs of them.
    pub fn view<'a>(&'a self, call: &'a Call, request: HopRequest) -> Result<EdgeView<'a>> {
        let far = self.far.as_ref().filter(|_| request.device_only == 0);
        let parts = [&self.near, far.unwrap_or(&self.near)];
        let mut adjacency = Adjacency {
            offsets: Column::of(self.near.offsets.span(call)?.ptr()),
            far_offsets: address(far.map(|far| far.offsets.span(call)).transpose()?),
            neighbors: split(call, parts.map(|part| Some(&part.neighbors)))?.columns(),
            edge_ids: split(call, parts.map(|part| part.edge_ids.as_ref()))?.columns(),
            times: split(call, parts.map(|part| part.times.as_ref()))?,
            weights: split(call, parts.map(|part| part.weights.as_ref()))?,
            sums: split(call, parts.map(|part| part.sums.as_ref()))?,
            sorted: Zeroable::zeroed(),
            edges: self.near.neighbors.len() as u64,
            vertices: self.near.offsets.len() as u64 - 1,
            targets: self.targets as u64,
        };
        let mut candidates = None;
        if request.is_negative() {
            let [near, far] = parts.map(|part| part.sorted(call.stream()));
            adjacency.sorted = split(call, [Some(near?), Some(far?)])?;
            // Cut-offs are partners here, and hide no edge.
            adjacency.times = Zeroable::zeroed();
            candidates = Some(self.candidates(call, request, parts)?);
        }
        // SAFETY: both parts are borrowed copies of rows of checked edges, and the bounds are theirs
        // or wider.
        let mut view = unsafe { EdgeView::checked(adjacency, self.bounds) };
        view.candidates = candidates;
        Ok(view)
    }

    /// The device memory held.
    pub fn bytes(&self) -> usize {
        let degrees = self.degrees.get().map_or(0, |(sums, _)| sums.device_bytes());
        self.parts().map(EdgeBuffers::device_bytes).sum::<usize>() + degrees
    }

    fn parts(&self) -> impl Iterator<Item = &EdgeBuffers> {
        [&self.near].into_iter().chain(&self.far)
    }

    fn candidates(
        &self,
        call: &Call,
        request: HopRequest,
        parts: [&EdgeBuffers; 2],
    ) -> Result<Candidates> {
        let (NegativeNodes { len, include_rows }, stream) = (self.candidates, call.stream());
        let uniform = Candidates {
            len: len as u32,
            positive: len as u32,
            include_rows,
            ..Candidates::zeroed()
        };
        if request.method != HopRequest::NEGATIVES_BY_DEGREE {
            return Ok(uniform);
        }
        let (sums, positive) = self.degrees.get_or_make(|| {
            let mut degrees = InDegrees::new(len);
            for part in self.parts() {
                degrees.count(&part.neighbors.to_vec(stream)?);
            }
            degree_totals(stream, &degrees.into_vec())
        })?;
        let [near, far] = parts.map(|part| part.neighbor_sums(stream, sums));
        let neighbor_sums = split(call, [Some(near?), Some(far?)])?;
        Ok(Candidates {
            sums: sums.span(call)?.ptr(),
            neighbor_sums,
            positive: *positive,
            ..uniform
        })
    }
}

fn degree_totals(stream: &Stream, degrees: &[u64]) -> Result<(Buffer<u64>, u32)> {
    let positive = degrees.iter().filter(|&&degree| degree > 0).count() as u32;
    Ok((Buffer::from_slice(stream, &offsets_of(degrees.iter().copied())[1..])?, positive))
}

fn split<T: Pod>(call: &Call, arrays: [Option<&Buffer<T>>; 2]) -> Result<Split<Ptr<T>>> {
    let [near, far] = arrays.map(|array| array.map(|array| array.span(call)).transpose());
    Ok(Split::of(address(near?), address(far?)))
}
