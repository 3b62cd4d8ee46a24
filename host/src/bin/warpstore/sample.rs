//! `warpstore sample`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use warpstore::cluster::{Cluster, ShardedGraph};
use warpstore::data::{Direction, EdgeFormat, read_edges};
use warpstore::graph::{Fanout, Hop, HostGraph, Method, Sampling};

use crate::console::{say, write_to};
use crate::flags::{DeviceChoice, Sharding};

#[derive(clap::Args)]
pub struct Arguments {
    /// An edge list, in text or Parquet. A line `a b` makes b a neighbour of a, as in Paddle. Repeat
    /// the option for several files, or join them with `;`.
    #[arg(long, value_name = "FILE", required = true, value_delimiter = ';')]
    edges: Vec<PathBuf>,
    /// Read each line in both directions. A self-loop is kept once.
    #[arg(long)]
    undirected: bool,
    /// Make a a neighbour of b, as in DGL.
    #[arg(long, conflicts_with = "undirected")]
    reverse: bool,
    /// Sample by the weights in this column: its name in the header, or its number from 1.
    #[arg(long, value_name = "COLUMN")]
    weights: Option<String>,
    /// The ids of the nodes to start from.
    #[arg(long, value_name = "ID,...", required = true, value_delimiter = ',', value_parser = node)]
    nodes: Vec<u64>,
    /// The neighbours to sample for each node at each hop; `all` or -1 takes all.
    #[arg(long, value_name = "N,...", required = true, value_delimiter = ',', allow_hyphen_values = true, value_parser = fanout)]
    fanouts: Vec<Fanout>,
    /// The same seed gives the same sample.
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Where to sample. Unweighted samples are the same on every device.
    #[arg(long, value_enum, default_value_t)]
    device: DeviceChoice,
    #[command(flatten)]
    sharding: Sharding,
    /// Print the nodes, and each hop's edges as indices into them, as JSON.
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Sample {
    nodes: Vec<u64>,
    hops: Vec<SampledHop>,
}

#[derive(Serialize)]
struct SampledHop {
    src: Vec<u32>,
    dst: Vec<u32>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.sharding.run(arguments.device, |cluster| run_on(cluster, arguments))
}

fn run_on(cluster: &Cluster, arguments: &Arguments) -> Result<()> {
    let stream = cluster.callers()[0].clone();
    // The other ranks only serve their shards.
    let nodes = if cluster.rank() == 0 { &arguments.nodes[..] } else { &[] };
    let direction = match (arguments.undirected, arguments.reverse) {
        (true, _) => Direction::Undirected,
        (_, true) => Direction::Reverse,
        _ => Direction::Forward,
    };
    let format = EdgeFormat { direction, weights: arguments.weights.clone() };
    let graph = Arc::new(HostGraph::new(&read_edges(&arguments.edges, &format)?)?);
    let mut unknown = nodes.iter().filter(|&&id| !graph.contains(id));
    if let Some(id) = unknown.next() {
        let more = unknown.count();
        let others =
            if more > 0 { format!(", nor are {more} more of --nodes") } else { String::new() };
        say(format_args!("warning: node {id} is not in the graph{others}"));
    }

    let method = if format.weights.is_some() { Method::Weighted } else { Method::Uniform };
    let hops: Vec<Hop> = arguments.fanouts.iter().copied().map(Hop::new).collect();
    let sampling = Sampling::new(arguments.seed).method(method);
    let table = ShardedGraph::new(cluster, graph.clone())?;
    let batch = table.mini_batch(&stream, nodes, &hops, sampling)?;
    if cluster.rank() > 0 {
        return Ok(());
    }
    let hops = (batch.blocks.iter().flat_map(|block| &block.edges)).map(|edges| {
        Ok(SampledHop { src: edges.src.to_vec(&stream)?, dst: edges.dst.to_vec(&stream)? })
    });
    let sample = Sample { nodes: batch.nodes.to_vec(&stream)?, hops: hops.collect::<Result<_>>()? };

    write_to(io::stdout().lock(), |out| {
        match arguments.json {
            true => serde_json::to_writer(&mut *out, &sample).map_err(io::Error::from)?,
            false => describe(out, &graph, &sample)?,
        }
        Ok(writeln!(out)?)
    })
}

fn describe(
    out: &mut dyn Write,
    graph: &HostGraph,
    Sample { nodes, hops }: &Sample,
) -> io::Result<()> {
    writeln!(out, "graph: {} nodes, {} edges", graph.nodes().len(), graph.edge_count())?;
    write!(out, "sample: {} nodes", nodes.len())?;
    for (hop, SampledHop { src, dst }) in hops.iter().enumerate() {
        write!(out, "\nhop {}: {} edges", hop + 1, src.len())?;
        let mut previous = None;
        for (&neighbor, &node) in src.iter().zip(dst) {
            if previous.replace(node) != Some(node) {
                write!(out, "\n  {}:", nodes[node as usize])?;
            }
            write!(out, " {}", nodes[neighbor as usize])?;
        }
    }
    Ok(())
}

fn node(text: &str) -> Result<u64, &'static str> {
    text.trim().parse().map_err(|_| "expected a whole number from 0 to 2^64 - 1")
}

fn fanout(text: &str) -> Result<Fanout, &'static str> {
    match text.trim() {
        "all" | "-1" => Ok(Fanout::All),
        count => count.parse().map(Fanout::Count).map_err(|_| "expected a count, `all` or -1"),
    }
}
