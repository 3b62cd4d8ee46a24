//! A sample, as it is printed.

use std::io::{self, Write};
use std::iter;

use anyhow::Result;
use serde::Serialize;
use warpstore::Stream;
use warpstore::graph::{Schema, TypedBatch};

use super::ids::{Name, StartNodes};

#[derive(Serialize)]
pub struct Sample<'a> {
    /// Type after type.
    nodes: Vec<Name<'a>>,
    /// The type of each node, if the graph has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    types: Option<Vec<&'a str>>,
    hops: Vec<SampledHop>,
}

#[derive(Default, Serialize)]
struct SampledHop {
    src: Vec<u32>,
    dst: Vec<u32>,
}

impl<'a> Sample<'a> {
    pub fn new(
        stream: &Stream,
        batch: &TypedBatch,
        schema: &'a Schema,
        start: &'a StartNodes,
    ) -> Result<Self> {
        let counted = schema.node_types().iter().zip(&batch.node_counts);
        let types = counted.flat_map(|(node_type, &count)| iter::repeat_n(node_type, count));
        let nodes = types.clone().zip(batch.nodes.to_vec(stream)?);
        let nodes = nodes.map(|(node_type, id)| start.name(node_type, id)).collect();
        let types = (batch.node_counts.len() > 1).then(|| types.map(|it| &it.name[..]).collect());
        let mut hops = Vec::new();
        for block in &batch.blocks {
            let mut hop = SampledHop::default();
            for edges in &block.edges {
                for (all, own, node_type) in [
                    (&mut hop.src, &edges.src, edges.src_type),
                    (&mut hop.dst, &edges.dst, edges.dst_type),
                ] {
                    let first = batch.range_of(node_type)?.start as u32;
                    all.extend(own.to_vec(stream)?.into_iter().map(|index| first + index));
                }
            }
            hops.push(hop);
        }
        Ok(Self { nodes, types, hops })
    }

    pub fn describe(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { nodes, types, hops } = self;
        let kind =
            |at: u32| types.as_ref().map_or(String::new(), |it| format!(" {}", it[at as usize]));
        write!(out, "sample: {} nodes", nodes.len())?;
        for (hop, SampledHop { src, dst }) in hops.iter().enumerate() {
            write!(out, "\nhop {}: {} edges", hop + 1, src.len())?;
            let mut previous = None;
            for (&neighbor, &node) in src.iter().zip(dst) {
                if previous.replace(node) != Some(node) {
                    write!(out, "\n {} {}:{}", kind(node), nodes[node as usize], kind(neighbor))?;
                }
                write!(out, " {}", nodes[neighbor as usize])?;
            }
        }
        Ok(())
    }
}
