//! `to_block` and `compact_graphs` on edges like those of one sampled hop of the `sample` graph.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use warpstore::graph::{BlockNodes, Relation, compact_graphs, to_block};
use warpstore::{Buffer, Stream};

use crate::graph::NODES;
use crate::harness::{Row, Suite};
use crate::workload::{batches, bits, splitmix64, uniform, unit};

/// The consecutive edges that share a destination.
const FANOUT: u64 = 10;

pub fn run(suite: &mut Suite) -> Result<()> {
    let (stream, counts) = (suite.stream(), [NODES as u64]);
    for bits_of_len in [14, 21] {
        let [block, compact] = ["to-block", "compact"].map(|name| format!("{name}/{bits_of_len}"));
        if !suite.wants_any([&block, &compact]) {
            continue;
        }
        let len = suite.size(1 << bits_of_len, 1 << (bits_of_len - 2));
        let skewed = |bits| (NODES as f64 * unit(splitmix64(bits)).powi(2)) as i64;
        let src = batches(&stream, len, |batch, at| skewed(bits(batch, at)))?;
        let dst =
            batches(&stream, len, |batch, at| uniform(bits(batch, at / FANOUT), NODES) as i64)?;
        let edges = |batch: usize| {
            let (src, dst) = ((&src[batch]).into(), (&dst[batch]).into());
            [Relation { src_type: 0, dst_type: 0, src, dst }]
        };
        let (sources, destinations) = (src[0].to_vec(&stream)?, dst[0].to_vec(&stream)?);

        let call = |batch| Ok(to_block(&stream, &counts, &edges(batch), BlockNodes::default())?);
        suite.time_part(Row::new(block), |batch, timer| timer.time(|| call(batch)).map(drop))?;
        let (found, mut ascending) = (call(0)?, destinations.clone());
        ascending.sort_unstable();
        let relation = &found.relations[0];
        check(&stream, &ascending, &[(&destinations, &relation.dst)], &found.dst_nodes[0])?;
        check(&stream, &ascending, &[(&sources, &relation.src)], &found.src_nodes[0])?;
        let edge_ids = relation.edge_ids.to_vec(&stream)?;
        ensure!(edge_ids.into_iter().eq(0..len as i64), "the edge ids are wrong");

        let call = |batch| Ok(compact_graphs(&stream, &counts, &[&edges(batch)], None)?);
        suite.time_part(Row::new(compact), |batch, timer| timer.time(|| call(batch)).map(drop))?;
        let found = call(0)?;
        let relation = &found.graphs[0][0];
        let lists = [(&sources, &relation.src), (&destinations, &relation.dst)];
        check(&stream, &[], &lists, &found.induced_nodes[0])?;
    }
    Ok(())
}

/// Checks that `nodes` and the labels of each list follow the order in which ids first appear in
/// `leading` and then in the lists.
fn check(
    stream: &Stream,
    leading: &[i64],
    lists: &[(&Vec<i64>, &Buffer<i64>)],
    nodes: &Buffer<i64>,
) -> Result<()> {
    let (mut labels, mut order) = (HashMap::new(), Vec::new());
    let mut label = |&id: &i64| {
        *labels.entry(id).or_insert_with(|| {
            order.push(id);
            order.len() as i64 - 1
        })
    };
    leading.iter().for_each(|id| _ = label(id));
    for (ids, found) in lists {
        ensure!(ids.iter().map(&mut label).eq(found.to_vec(stream)?), "a label is wrong");
    }
    ensure!(nodes.to_vec(stream)? == order, "the nodes are wrong");
    Ok(())
}
