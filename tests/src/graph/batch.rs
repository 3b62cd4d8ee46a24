//! Mini-batches and k-hop samples.

use std::collections::HashSet;
use std::sync::Arc;

use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
use warpstore::graph::{
    EdgeList, Excluded, Fanout, GraphTable, Hop, HostGraph, Method, Sampling, Shard, ShardNode,
};
use warpstore::{Buffer, Device, Error, Stream};

use super::model::{Batch, Random, assert_error, first_appearance, neighbor_rows, read, table};

fn two_types(nodes: usize, edges: usize) -> ([Random; 2], HostGraph) {
    let types = [Random::new(1, nodes, edges), Random::new(2, nodes, edges / 2)];
    let sources = [("a", (&types[0].list).into()), ("b", (&types[1].list).into())];
    let graph = HostGraph::with_edge_types(&sources).unwrap();
    (types, graph)
}

/// Checks everything about a uniform batch but which edges it drew.
fn assert_valid(batch: &Batch, types: &[Random], nodes: &[u64], fanouts: &[[u32; 2]]) {
    let (mut appearances, mut labels) = (nodes.to_vec(), batch.index.clone());
    assert_eq!(batch.blocks.len(), fanouts.len());
    for (block, fanouts) in batch.blocks.iter().zip(fanouts) {
        assert_eq!(block.dst_nodes, first_appearance(&appearances).0.len());
        for (((src, dst, ids), graph), &fanout) in block.edges.iter().zip(types).zip(fanouts) {
            let count =
                |label: u32| graph.edges_of(batch.nodes[label as usize]).len().min(fanout as usize);
            assert!(
                (0..block.dst_nodes as u32)
                    .flat_map(|label| vec![label; count(label)])
                    .eq(dst.iter().copied())
            );
            assert!(
                ids.iter()
                    .map(|&id| graph.list.nodes[id as usize])
                    .eq(dst.iter().map(|&label| batch.nodes[label as usize]))
            );
            assert_eq!(ids.iter().collect::<HashSet<_>>().len(), ids.len());
            appearances.extend(ids.iter().map(|&id| graph.list.neighbors[id as usize]));
            labels.extend(src);
        }
        assert_eq!(block.src_nodes, first_appearance(&appearances).0.len());
    }
    let expected = first_appearance(&appearances);
    assert!(batch.nodes == expected.0 && labels.iter().map(|&label| label as usize).eq(expected.1));
}

fn check_against_the_model(stream: &Stream, size: usize, batch: usize) {
    let ((types, graph), cpu) = (two_types(size, 12 * size), Device::cpu().stream().unwrap());
    let (table, reference) =
        (GraphTable::new(stream, &graph).unwrap(), GraphTable::new(&cpu, &graph).unwrap());
    let chosen: Vec<u64> = graph.nodes().iter().copied().step_by(2).collect();
    let partial = GraphTable::partial(stream, Arc::new(graph), &chosen).unwrap();
    let plans: [&[[u32; 2]]; 4] =
        [&[[5, 2], [0, 3], [4, 0]], &[[40, 1], [u32::MAX, 2]], &[], &[[0, 0]]];
    for (seed, fanouts) in (0..).zip(plans) {
        let (nodes, sampling) =
            (types[0].batch(seed, batch << seed), Sampling::new(seed).with_edge_ids());
        let hops: Vec<Hop> = fanouts.iter().copied().map(Hop::per_type).collect();
        let run = |table: &GraphTable, stream| {
            Batch::new(stream, table.mini_batch(stream, &nodes, &hops, sampling))
        };
        let found = run(&table, stream);
        assert_valid(&found, &types, &nodes, fanouts);
        assert!(found == run(&reference, &cpu) && found == run(&partial, stream), "{fanouts:?}");
    }
}

fn a_mini_batch_obeys_the_model(stream: &Stream) {
    check_against_the_model(stream, 600, 30);
}

fn a_large_mini_batch_obeys_the_model(stream: &Stream) {
    check_against_the_model(stream, 30_000, 2000);
}

fn repeated_nodes_are_two_rows_but_one_node(stream: &Stream) {
    let table = table(stream, &EdgeList::from_pairs((0..100).map(|neighbor| (8, 100 + neighbor))));
    let rows =
        neighbor_rows(stream, table.sample_neighbors(stream, 0, &[8, 8], 5, Sampling::new(0)));
    assert!(rows[0] != rows[1] && rows[1].len() == 5);
    let batch =
        Batch::new(stream, table.mini_batch(stream, &[8, 8], &[Hop::new(5)], Sampling::new(0)));
    assert_eq!((batch.index, batch.nodes), (vec![0, 0], [&[8], &rows[0][..]].concat()));
}

fn nodes_without_neighbours_stay_in_the_block(stream: &Stream) {
    let table = table(stream, &EdgeList::from_pairs([(1, 2)]));
    for (nodes, distinct) in [(&[9, 2, u64::MAX, 9][..], 3), (&[], 0)] {
        let batch = Batch::new(
            stream,
            table.mini_batch(stream, nodes, &[Hop::new(3), Hop::new(3)], Sampling::new(0)),
        );
        assert_eq!(batch.nodes, nodes[..distinct]);
        for block in batch.blocks {
            assert_eq!(
                (block.dst_nodes, block.src_nodes, block.edges[0].0.len()),
                (distinct, distinct, 0)
            );
        }
    }
}

fn the_bytes_depend_on_neither_the_shards_nor_the_run(stream: &Stream) {
    let graph = Random::new(3, 2000, 30_000);
    let (nodes, hops) = (graph.batch(1, 300), [Hop::new(10), Hop::new(5)]);
    let run = |table: &GraphTable, stream: &Stream, method| {
        Batch::new(stream, table.mini_batch(stream, &nodes, &hops, Sampling::new(9).method(method)))
    };
    let whole = graph.table(stream);
    let expected = run(&whole, stream, Method::Uniform);
    for count in 1..=4 {
        let mut shards = vec![Shard::default(); count];
        for &id in &graph.ids {
            let (shard, edges) = (&mut shards[id as usize % count], graph.edges_of(id));
            shard.nodes.push(ShardNode {
                id,
                offset: shard.neighbors.len() as u64,
                degree: edges.len() as u64,
            });
            shard.neighbors.extend(edges.iter().map(|&edge| graph.list.neighbors[edge as usize]));
        }
        let table = GraphTable::new(stream, &HostGraph::new(&shards[..]).unwrap()).unwrap();
        assert!(run(&table, stream, Method::Uniform) == expected, "{count} shards");
    }
    let weighted = run(&whole, stream, Method::Weighted);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let own = stream.device().stream().unwrap();
                for _ in 0..25 {
                    assert!(
                        run(&whole, &own, Method::Uniform) == expected
                            && run(&whole, &own, Method::Weighted) == weighted
                    );
                }
            });
        }
    });
}

fn excluded_edges_are_dropped(stream: &Stream) {
    let (types, graph) = two_types(300, 6000);
    let (table, nodes) = (GraphTable::new(stream, &graph).unwrap(), types[0].batch(1, 200));
    let (hops, sampling) = ([Hop::new(Fanout::All), Hop::new(4)], Sampling::new(2).with_edge_ids());
    let list = &types[0].list;
    let part = |from, to| Excluded {
        edge_type: 0,
        nodes: list.nodes[from..to].into(),
        neighbors: list.neighbors[from..to].into(),
    };
    let unknown = Excluded { edge_type: 1, nodes: (&[5]).into(), neighbors: (&[5]).into() };
    let excluded = [part(0, 1000), unknown, part(1000, 2000)];
    let batch =
        Batch::new(stream, table.mini_batch_excluding(stream, &nodes, &hops, &excluded, sampling));
    let full = Batch::new(stream, table.mini_batch(stream, &nodes, &hops, sampling));

    let pair = |edge: u64| (list.nodes[edge as usize], list.neighbors[edge as usize]);
    let banned: HashSet<_> = (0..2000).map(pair).collect();
    let kept = full.blocks[0].edges[0].2.iter().filter(|&&edge| !banned.contains(&pair(edge)));
    assert!(kept.eq(&batch.blocks[0].edges[0].2));
    assert_eq!(batch.blocks[0].edges[1].2, full.blocks[0].edges[1].2);
    for (src, dst, ids) in batch.blocks.iter().map(|block| &block.edges[0]) {
        let ends = dst
            .iter()
            .zip(src)
            .map(|(&dst, &src)| (batch.nodes[dst as usize], batch.nodes[src as usize]));
        assert!(
            ends.eq(ids.iter().map(|&edge| pair(edge)))
                && ids.iter().all(|&edge| !banned.contains(&pair(edge)))
        );
    }
    let wrong = Excluded { edge_type: 2, ..unknown };
    assert_error(
        table.mini_batch_excluding(stream, &nodes, &hops, &[wrong], sampling),
        "their type is 2",
    );
    assert_error(
        table.mini_batch(stream, &nodes, &[Hop::per_type([1])], sampling),
        "fan-outs has length 1",
    );
}

fn a_hop_with_a_huge_bound_is_sized_exactly(stream: &Stream) {
    let (table, sampling) = (
        table(stream, &EdgeList::from_pairs([(0, 1)])),
        Sampling::new(0).method(Method::WithReplacement),
    );
    let nodes: Vec<u64> = (0..40_000).collect();
    let batch = Batch::new(stream, table.mini_batch(stream, &nodes, &[Hop::new(4000)], sampling));
    assert_eq!(batch.blocks[0].edges[0].0, [1; 4000]);
    assert_error(table.mini_batch(stream, &[0], &[Hop::new(u32::MAX)], sampling), "the limit is");
}

fn k_hop_expands_each_node_once(stream: &Stream) {
    let list =
        EdgeList::from_pairs([(5, 9), (5, 7), (9, 5), (9, 3), (7, 3), (3, 9), (3, 1), (1, 0)]);
    let table = table(stream, &EdgeList { edge_ids: Some((10..18).collect()), ..list });
    let found = table
        .k_hop(stream, 0, &[5, 6, 5], &[Fanout::All; 3], Sampling::new(0).with_edge_ids())
        .unwrap();
    assert_eq!(
        (read(stream, &found.nodes), read(stream, &found.index)),
        (vec![5, 6, 9, 7, 3, 1], vec![0, 1, 0])
    );
    assert_eq!(read(stream, &found.edges.src), [2, 3, 0, 4, 4, 2, 5]);
    assert_eq!(read(stream, &found.edges.dst), [0, 0, 2, 2, 3, 4, 4]);
    assert_eq!(read(stream, &found.edges.edge_ids.unwrap()), [10, 11, 12, 13, 14, 15, 16]);
}

fn a_batch_feeds_an_embedding_table_but_is_not_captured(stream: &Stream) {
    let graph = table(stream, &EdgeList::from_pairs([(7, u64::MAX), (7, 0)]));
    let mut embeddings = Table::new(stream, TableConfig::plain([4], Optimizer::Sgd, 0.5)).unwrap();
    let nodes = Buffer::from_slice(stream, &[7]).unwrap();
    let sample =
        |stream: &Stream| graph.mini_batch(stream, &nodes, &[Hop::new(5)], Sampling::new(0));
    let (batch, mut pulled, mut expected) = (sample(stream).unwrap(), [0.0_f32; 12], [1.0_f32; 12]);
    drop(embeddings.pull(stream, Keys::new(&batch.nodes, &[3]), &mut pulled).unwrap());
    embeddings.lookup(stream, Keys::new(&[7, u64::MAX, 0], &[3]), &mut expected).unwrap();
    assert_eq!((pulled, embeddings.len(stream).unwrap()), (expected, 3));
    let captured = embeddings.capture(stream, |_, stream| sample(stream).map(drop));
    assert!(matches!(captured, Err(Error::NotCapturable { .. })));
}

on_each_device!(
    a_batch_feeds_an_embedding_table_but_is_not_captured,
    a_mini_batch_obeys_the_model,
    repeated_nodes_are_two_rows_but_one_node,
    nodes_without_neighbours_stay_in_the_block,
    excluded_edges_are_dropped,
    a_hop_with_a_huge_bound_is_sized_exactly,
    k_hop_expands_each_node_once,
);
on_cpu_and_gpu!(
    a_large_mini_batch_obeys_the_model,
    the_bytes_depend_on_neither_the_shards_nor_the_run
);
