//! The edges of some of a graph's vertices.

use bytemuck::Pod;

use super::graph::HostGraph;
use crate::ops::ragged::offsets_of;
use crate::ops::sample::{DeviceEdges, EdgeColumns, HostEdges};
use crate::ops::sequence::{Sequence, joined};
use crate::{Result, Stream};

impl HostGraph {
    /// Copies to a device the edges of the vertices that are 1 in `keeps`. The others have none there.
    pub(crate) fn copy_part(&self, stream: &Stream, keeps: &[u8]) -> Result<Vec<DeviceEdges>> {
        self.edges().iter().map(|all| DeviceEdges::new(stream, &keep_rows(all, keeps)?)).collect()
    }
}

/// The same vertices, of which only those that are 1 in `keeps` have their edges.
fn keep_rows(all: &HostEdges, keeps: &[u8]) -> Result<HostEdges> {
    fn kept<T: Pod + Send + Sync>(all: &EdgeColumns, offsets: &[u64], values: &[T]) -> Vec<T> {
        joined(offsets, |vertex| &values[all.offsets[vertex] as usize..]).to_vec()
    }
    let whole = all.columns();
    let degrees = whole.offsets.windows(2).map(|pair| pair[1] - pair[0]);
    let offsets = offsets_of(degrees.zip(keeps).map(|(len, &keep)| len * u64::from(keep)));
    let columns = EdgeColumns {
        neighbors: kept(whole, &offsets, &whole.neighbors),
        weights: whole.weights.as_ref().map(|weights| kept(whole, &offsets, weights)),
        edge_ids: whole.edge_ids.as_ref().map(|edge_ids| kept(whole, &offsets, edge_ids)),
        times: whole.times.as_ref().map(|times| kept(whole, &offsets, times)),
        offsets,
    };
    Ok(HostEdges::new(all.vertices(), all.targets(), columns)?.into_part_of(all))
}
