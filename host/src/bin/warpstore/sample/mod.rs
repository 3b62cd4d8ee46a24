//! `warpstore sample`.

mod flags;
mod ids;
mod output;

use std::io;
use std::sync::Arc;

use anyhow::Result;
use warpstore::cluster::{Cluster, ShardedGraph};
use warpstore::graph::{Hop, HostGraph, Sampling, Seeds};

pub use self::flags::Arguments;
use self::ids::StartNodes;
use self::output::Sample;
use crate::console::{say_once, write_to};

pub fn run(arguments: &Arguments) -> Result<()> {
    if !arguments.edges.has_text_ids() {
        ids::numbers(&arguments.nodes)?;
    }
    arguments.before()?;
    arguments.sharding.run(arguments.device, |cluster| run_on(cluster, arguments))
}

fn run_on(cluster: &Cluster, arguments: &Arguments) -> Result<()> {
    let stream = cluster.callers()[0].clone();
    let reader = arguments.edges.reader();
    cluster.ensure_same("its flags", &(&reader, &arguments.nodes))?;
    let file = match cluster.ranks() {
        1 => reader.read(&arguments.edges.edges)?,
        ranks => reader.part(cluster.rank(), ranks).read(&arguments.edges.edges)?,
    };
    cluster.ensure_same("the contents of its edge files", &file.digest)?;
    let cutoff = arguments.before()?.map(|time| file.cutoff(time)).transpose()?;
    let part = Arc::new(file.into_graph()?);
    let start = StartNodes::new(&arguments.nodes, part.schema())?;
    warn_of_unknown(cluster, &part, &start)?;
    let mut edges = [part.edge_count()];
    cluster.sum(&mut edges)?;
    let graph = ShardedGraph::from_parts(cluster, part.clone())?;

    // The other ranks only serve their shards.
    let nodes = if cluster.rank() == 0 { &start.ids[..] } else { &[] };
    let cutoffs = cutoff.map(|cutoff| vec![cutoff; nodes.len()]);
    let seeds = Seeds::new(0, nodes);
    let seeds = cutoffs.as_ref().map_or(seeds, |cutoffs| seeds.before(&cutoffs[..]));
    let hops: Vec<Hop> = arguments.fanouts.iter().copied().map(Hop::new).collect();
    let sampling = Sampling::new(arguments.seed).method(arguments.method());
    let batch = graph.typed_batch(&stream, &[seeds], &hops, sampling)?;
    if cluster.rank() > 0 {
        return Ok(());
    }

    let sample = Sample::new(&stream, &batch, part.schema(), &start)?;
    write_to(io::stdout().lock(), |out| {
        if arguments.json {
            serde_json::to_writer(&mut *out, &sample).map_err(io::Error::from)?;
        } else {
            let nodes: usize = graph.node_counts().iter().sum();
            writeln!(out, "graph: {nodes} nodes, {} edges", edges[0])?;
            sample.describe(out)?;
        }
        Ok(writeln!(out)?)
    })
}

fn warn_of_unknown(cluster: &Cluster, part: &HostGraph, start: &StartNodes) -> Result<()> {
    let mut parts = Vec::from_iter(start.ids.iter().map(|&id| u32::from(part.contains_in(0, id))));
    cluster.sum(&mut parts)?;
    let mut unknown = start.ids.iter().zip(parts).filter(|&(_, parts)| parts == 0);
    if let Some((&id, _)) = unknown.next() {
        let types = part.schema().node_types();
        let (kind, name, more) = (&types[0].name, start.name(&types[0], id), unknown.count());
        let others =
            if more > 0 { format!(", nor are {more} more of --nodes") } else { String::new() };
        say_once(cluster, format_args!("warning: {kind} {name} is not in the graph{others}"));
    }
    Ok(())
}
