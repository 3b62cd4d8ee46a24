//! The calls that sample several hops.

use bytemuck::Pod;

use super::hops::{Hops, Rows};
use super::results::{Edges, KHop, MiniBatch, TypedBatch};
use super::reverse::ensure_no_future;
use crate::graph::edges::EdgeSource;
use crate::graph::host::of_type;
use crate::graph::nodes::ensure_one_type;
use crate::graph::options::{Fanout, Hop, Sampling};
use crate::graph::seeds::{Excluded, Exclusion, Seeds};
use crate::{Buffer, Error, Input, Result, Stream};

pub fn mini_batch(
    source: &dyn EdgeSource,
    stream: &Stream,
    nodes: Input<u64>,
    hops: &[Hop],
    sampling: Sampling,
) -> Result<MiniBatch> {
    mini_batch_excluding(source, stream, nodes, hops, &[], sampling)
}

pub fn mini_batch_excluding(
    source: &dyn EdgeSource,
    stream: &Stream,
    nodes: Input<u64>,
    hops: &[Hop],
    excluded: &[Excluded<'_>],
    sampling: Sampling,
) -> Result<MiniBatch> {
    ensure_one_type(source.nodes().schema(), "sample it with `typed_batch`")?;
    let (seeds, excluded) =
        (Seeds::new(0, nodes), Vec::from_iter(excluded.iter().map(|&own| own.into())));
    Ok(typed_batch_excluding(source, stream, &[seeds], hops, &excluded, sampling)?.untyped())
}

pub fn typed_batch(
    source: &dyn EdgeSource,
    stream: &Stream,
    seeds: &[Seeds<'_>],
    hops: &[Hop],
    sampling: Sampling,
) -> Result<TypedBatch> {
    typed_batch_excluding(source, stream, seeds, hops, &[], sampling)
}

pub fn typed_batch_excluding(
    source: &dyn EdgeSource,
    stream: &Stream,
    seeds: &[Seeds<'_>],
    hops: &[Hop],
    excluded: &[Exclusion<'_>],
    sampling: Sampling,
) -> Result<TypedBatch> {
    let bounds = source.bounds();
    // Where only some edge types have times, the others do without.
    let any_has_times = bounds.iter().any(|own| own.has_times);
    let request =
        |hop, edge_type: usize, fanout| match any_has_times && !bounds[edge_type].has_times {
            true => sampling.without_times().request(hop, edge_type, fanout),
            false => sampling.timed_request(hop, edge_type, fanout),
        };
    let requests = hops.iter().enumerate().map(|(number, hop)| {
        let fanouts = hop.fanouts(bounds.len())?.into_iter().enumerate();
        Ok(fanouts.map(|(edge_type, fanout)| request(number, edge_type, fanout)).collect())
    });
    let requests = requests.collect::<Result<Vec<_>>>()?;
    if seeds.iter().any(|list| list.cutoffs.is_some()) {
        if !any_has_times {
            return Err(Error::invalid("seeds", "they have cut-offs, but no edge type has times"));
        }
        ensure_no_future(source, &requests)?;
    }
    let rows = if sampling.expands_once() { Rows::NewNodes } else { Rows::AllNodes };
    Hops { source, requests, rows, excluded }.sample(stream, seeds)
}

pub fn k_hop<T: Pod>(
    source: &dyn EdgeSource,
    stream: &Stream,
    edge_type: usize,
    nodes: Input<T>,
    fanouts: &[Fanout],
    sampling: Sampling,
) -> Result<KHop<T>> {
    let own = of_type(source.nodes().schema().edge_types(), edge_type)?;
    if own.node_type != own.neighbor_type {
        let reason =
            format!("`{}` joins two node types, so sample it with `typed_batch`", own.name);
        return Err(Error::invalid("edge type", reason));
    }
    let request = |(hop, &fanout)| vec![sampling.request(hop, edge_type, fanout)];
    let requests = fanouts.iter().enumerate().map(request).collect();
    let hops = Hops { source, requests, rows: Rows::NewNodes, excluded: &[] };
    let TypedBatch { nodes, mut index, blocks, .. } =
        hops.sample(stream, &[Seeds::new(own.node_type, nodes)])?;
    let all = || blocks.iter().flat_map(|block| &block.edges);
    let ids: Vec<Input<T>> = all().flat_map(|edges| &edges.edge_ids).map(Input::from).collect();
    let edges = Edges {
        src: Buffer::joined(stream, &Vec::from_iter(all().map(|edges| (&edges.src).into())))?,
        dst: Buffer::joined(stream, &Vec::from_iter(all().map(|edges| (&edges.dst).into())))?,
        edge_ids: sampling.wants_edge_ids().then(|| Buffer::joined(stream, &ids)).transpose()?,
    };
    Ok(KHop { nodes, index: index.swap_remove(0), edges })
}
