//! Random walks and negative samples.

use anyhow::{Result, ensure};
use rayon::prelude::*;
use warpstore::graph::{GraphTable, HostGraph, Method, Negatives, Sampling};

use super::products::Products;
use crate::harness::{Row, Suite};
use crate::workload::{batches, bits, uniform};

const STEPS: usize = 40;
const NEGATIVES: u32 = 5;

pub fn run(suite: &mut Suite) -> Result<()> {
    let walks = [("walk/uniform", Method::Uniform), ("walk/weighted", Method::Weighted)];
    let negatives = [
        ("negatives/uniform", Negatives::uniform(NEGATIVES)),
        ("negatives/by-degree", Negatives::by_degree(NEGATIVES)),
    ];
    if !suite.wants_any(walks.map(|row| row.0).into_iter().chain(negatives.map(|row| row.0))) {
        return Ok(());
    }
    let (stream, graph, len) = (suite.stream(), Products::new(suite), suite.size(1 << 18, 1 << 12));
    let table = GraphTable::new(&stream, &HostGraph::new(&graph.csr(true))?)?;
    let nodes = batches(&stream, len, |batch, at| uniform(bits(batch, at), graph.nodes))?;

    for (name, method) in walks {
        let call = |batch: usize| {
            let sampling = Sampling::new(batch as u64).method(method);
            Ok(table.random_walks(&stream, &nodes[batch], &[0; STEPS], sampling)?)
        };
        suite.time_part(Row::new(name), |batch, timer| timer.time(|| call(batch)).map(drop))?;
        if suite.wants(name) {
            let paths = call(0)?.paths.to_vec(&stream)?;
            let is_real = |path: &[u64]| path.windows(2).all(|step| graph.joins(step[0], step[1]));
            ensure!(
                paths.par_chunks(STEPS + 1).step_by(97).all(is_real),
                "a step is not in the graph"
            );
        }
    }
    for (name, negatives) in negatives {
        let call = |batch: usize| {
            Ok(table.sample_negatives(&stream, 0, &nodes[batch], negatives, batch as u64)?)
        };
        suite.time_part(Row::new(name), |batch, timer| timer.time(|| call(batch)).map(drop))?;
        if suite.wants(name) {
            let (found, nodes) = (call(0)?, nodes[0].to_vec(&stream)?);
            let (counts, found) = (found.counts.to_vec(&stream)?, found.neighbors.to_vec(&stream)?);
            ensure!(
                counts.iter().all(|&count| count == NEGATIVES as i32),
                "a node lacks negatives"
            );
            let are_apart = |(row, &node): (&[u64], &u64)| {
                row.iter().all(|&own| own != node && !graph.joins(node, own))
            };
            ensure!(
                found.par_chunks(NEGATIVES as usize).zip(&nodes).all(are_apart),
                "a negative is a neighbour"
            );
        }
    }
    Ok(())
}
