//! Building a graph on the host from edges in any order.

use std::time::Instant;

use anyhow::{Result, ensure};
use warpstore::graph::{EdgeList, GraphTable, HostGraph};

use super::products::Products;
use crate::harness::Suite;
use crate::workload::{generate, sample};

/// A prime that divides no number of edges, and so steps through all of them.
const STRIDE: u64 = 2_654_435_761;

pub fn run(suite: &mut Suite) -> Result<()> {
    for (name, scattered) in [("build/unordered", false), ("build/unordered-scattered", true)] {
        if !suite.wants(name) {
            continue;
        }
        let (stream, graph) = (suite.stream(), Products { scattered, ..Products::new(suite) });
        let edge = |at: u64| at * STRIDE % graph.edges as u64;
        let list = EdgeList {
            nodes: generate(graph.edges, |at| graph.id(graph.node_of(edge(at)))),
            neighbors: generate(graph.edges, |at| graph.neighbor(edge(at))),
            ..EdgeList::default()
        };
        let mut seconds = [0.0; 3];
        for seconds in &mut seconds {
            let start = Instant::now();
            let host = HostGraph::new(&list)?;
            let table = GraphTable::new(&stream, &host)?;
            stream.synchronize()?;
            *seconds = start.elapsed().as_secs_f64();
            for node in sample(graph.nodes).map(|node| node as u64) {
                let degree = table.degrees(&stream, 0, &[graph.id(node)])?.to_vec(&stream)?[0];
                ensure!(
                    degree as usize == graph.edges_of(node).count(),
                    "node {node} has the wrong degree"
                );
            }
        }
        seconds.sort_by(f64::total_cmp);
        suite.figure(name, seconds[1], "s");
    }
    Ok(())
}
