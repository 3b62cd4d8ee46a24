//! Building a graph table, and its single-hop operations.

use std::collections::HashSet;
use std::sync::Arc;

use warpstore::graph::{
    Csr, EdgeList, Fanout, FeatureTable, GraphTable, HostGraph, Method, NodeFeature, Sampling,
    Shard, ShardNode,
};
use warpstore::{Device, Stream};

use super::model::{Random, assert_error, neighbor_rows, read, rows, table};

const METHODS: [Method; 3] = [Method::Uniform, Method::WithReplacement, Method::Weighted];
const FANOUTS: [Fanout; 6] = [
    Fanout::Count(0),
    Fanout::Count(1),
    Fanout::Count(7),
    Fanout::Count(32),
    Fanout::Count(33),
    Fanout::All,
];

fn shard(nodes: &[(u64, u64, u64)], neighbors: &[u64]) -> Shard {
    let nodes =
        nodes.iter().map(|&(id, offset, degree)| ShardNode { id, offset, degree }).collect();
    Shard { nodes, neighbors: neighbors.to_vec(), ..Shard::default() }
}

fn samples_obey_the_model(stream: &Stream) {
    let graph = Random::new(1, 300, 5000);
    let (table, nodes) = (graph.table(stream), graph.batch(2, 70));
    let weights = graph.list.weights.as_ref().unwrap();
    for (method, fanout) in
        METHODS.into_iter().flat_map(|method| FANOUTS.map(|fanout| (method, fanout)))
    {
        let sampling = Sampling::new(3).method(method).with_edge_ids();
        let sample = table.sample_neighbors(stream, 0, &nodes, fanout, sampling).unwrap();
        let edge_ids = sample.edge_ids.as_ref().unwrap();
        let ends =
            read(stream, edge_ids).into_iter().map(|edge| graph.list.neighbors[edge as usize]);
        assert!(ends.eq(read(stream, &sample.neighbors)));
        for (&node, taken) in nodes.iter().zip(rows(stream, edge_ids, &sample.counts)) {
            let mut own = graph.edges_of(node).to_vec();
            own.retain(|&edge| method != Method::Weighted || weights[edge as usize] > 0.0);
            assert!(taken.iter().all(|edge| own.contains(edge)), "{method:?} {fanout:?}");
            match fanout {
                Fanout::Count(count) if method == Method::WithReplacement && !own.is_empty() => {
                    assert_eq!(taken.len(), count as usize);
                }
                Fanout::Count(count) if own.len() > count as usize => {
                    assert_eq!(
                        (taken.len(), taken.iter().collect::<HashSet<_>>().len()),
                        (count as usize, count as usize)
                    );
                }
                _ => assert_eq!(taken, own),
            }
        }
    }
}

fn every_device_and_every_part_draws_as_the_cpu_does(stream: &Stream) {
    let (graph, cpu) = (Random::new(4, 300, 5000), Device::cpu().stream().unwrap());
    let (host, nodes) = (Arc::new(HostGraph::new(&graph.list).unwrap()), graph.batch(5, 70));
    let odd: Vec<u64> = graph.ids.iter().copied().filter(|id| id % 2 == 1).collect();
    let part = |chosen: &[u64]| GraphTable::partial(stream, host.clone(), chosen).unwrap();
    let (tables, reference) = ([graph.table(stream), part(&odd), part(&[])], graph.table(&cpu));
    for (method, fanout) in
        METHODS[..2].iter().flat_map(|&method| FANOUTS.map(|fanout| (method, fanout)))
    {
        let run = |table: &GraphTable, stream, seed| {
            let sample = table
                .sample_neighbors(
                    stream,
                    0,
                    &nodes,
                    fanout,
                    Sampling::new(seed).method(method).with_edge_ids(),
                )
                .unwrap();
            (read(stream, sample.edge_ids.as_ref().unwrap()), neighbor_rows(stream, Ok(sample)))
        };
        let expected = run(&reference, &cpu, 6);
        assert!(
            tables.iter().all(|table| run(table, stream, 6) == expected),
            "{method:?} {fanout:?}"
        );
        assert_eq!(
            run(&reference, &cpu, 7) == expected,
            matches!(fanout, Fanout::All | Fanout::Count(0))
        );
    }
    let degrees: Vec<u32> = nodes.iter().map(|&node| graph.edges_of(node).len() as u32).collect();
    let negatives = |table: &GraphTable, stream| {
        read(stream, &table.sample_negatives(stream, 0, &nodes, 3, 1).unwrap().neighbors)
    };
    let walks = |table: &GraphTable, stream| {
        read(stream, &table.random_walks(stream, &nodes, &[0; 3], Sampling::new(1)).unwrap().paths)
    };
    for table in &tables {
        assert_eq!(read(stream, &table.degrees(stream, 0, &nodes).unwrap()), degrees);
        assert_eq!(negatives(table, stream), negatives(&reference, &cpu));
        assert_eq!(walks(table, stream), walks(&reference, &cpu));
    }
}

fn a_partial_table_lists_and_holds_its_chosen_nodes(stream: &Stream) {
    let list = EdgeList {
        weights: Some(vec![1.0, 0.0, 2.0, 3.0]),
        ..EdgeList::from_pairs([(1, 2), (1, 4), (2, 3), (3, 1)])
    };
    let host = Arc::new(HostGraph::new(&list).unwrap());
    let table = GraphTable::partial(stream, host.clone(), &[3, 99, 2]).unwrap();
    assert_eq!(read(stream, &table.node_list(stream, 0, 9).unwrap()), [3, 99, 2]);
    let run = |sampling| {
        neighbor_rows(stream, table.sample_neighbors(stream, 0, &[1, 99, 2], 5, sampling))
    };
    assert_eq!(run(Sampling::new(0)), [vec![2, 4], vec![], vec![3]]);
    assert_eq!(run(Sampling::new(0).method(Method::Weighted)), [vec![2], vec![], vec![3]]);
    assert_eq!(run(Sampling::new(0).device_only()), [vec![], vec![], vec![3]]);
    assert_error(GraphTable::partial(stream, host, &[3, 3]), "node 3 is listed twice");
}

fn padded_rows_hold_the_same_sample(stream: &Stream) {
    let graph = Random::new(8, 100, 600);
    let (table, nodes, sampling) =
        (graph.table(stream), graph.batch(9, 40), Sampling::new(1).with_edge_ids());
    let ragged = table.sample_neighbors(stream, 0, &nodes, 6, sampling).unwrap();
    let padded = table.sample_neighbors_padded(stream, 0, &nodes, 6, sampling).unwrap();
    assert_eq!(read(stream, &padded.counts), read(stream, &ragged.counts));
    for (ragged_ids, padded) in
        [(ragged.neighbors, padded.neighbors), (ragged.edge_ids.unwrap(), padded.edge_ids.unwrap())]
    {
        let mut rows = rows(stream, &ragged_ids, &ragged.counts);
        rows.iter_mut().for_each(|row| row.resize(6, 0));
        assert_eq!(read(stream, &padded), rows.concat());
    }
}

fn no_id_is_reserved(stream: &Stream) {
    let ids = [0, 1, 1 << 63, u64::MAX - 3, u64::MAX - 2, u64::MAX - 1, u64::MAX];
    let table = table(stream, &EdgeList::from_pairs((0..7).map(|at| (ids[at], ids[(at + 1) % 7]))));
    assert_eq!(read(stream, &table.node_list(stream, 0, usize::MAX).unwrap()), ids);
    let found = neighbor_rows(stream, table.sample_neighbors(stream, 0, &ids, 2, Sampling::new(0)));
    assert_eq!(found.concat(), [&ids[1..], &[0]].concat());
}

fn shards_keep_their_order_and_page(stream: &Stream) {
    let shards = [
        shard(&[(3, 1, 2), (0, 0, 1)], &[77, 8, 0]),
        Shard::default(),
        shard(&[(8, 0, 0), (2, 0, 1), (5, 1, 0)], &[3]),
    ];
    let table = GraphTable::new(stream, &HostGraph::new(&shards[..]).unwrap()).unwrap();
    let page = |start, size| read(stream, &table.node_list(stream, start, size).unwrap());
    assert_eq!(
        [page(1, 3), page(3, 9), page(0, 0), page(6, 1)],
        [vec![0, 8, 2], vec![2, 5], vec![], vec![]]
    );
    let found = neighbor_rows(
        stream,
        table.sample_neighbors(stream, 0, &[3, 0, 77, 2], Fanout::All, Sampling::new(0)),
    );
    assert_eq!(found, [vec![8, 0], vec![77], vec![], vec![3]]);
    assert_eq!(read(stream, &table.sample_nodes(stream, 9, 0).unwrap()), [3, 0, 8, 2, 5]);
}

#[test]
fn bad_sources_are_refused() {
    let shards = |shards: &[Shard]| HostGraph::new(shards);
    assert_error(
        shards(&[shard(&[(1, 0, 0)], &[]), shard(&[(1, 0, 0)], &[])]),
        "node 1 is listed twice",
    );
    assert_error(shards(&[shard(&[(1, 1, 1)], &[5])]), "from offset 1");
    assert_error(shards(&[shard(&[(1, u64::MAX, 2)], &[5])]), "leaves the shard");
    assert_error(
        shards(&[Shard { weights: Some(vec![1.0]), ..shard(&[], &[5]) }, shard(&[], &[5])]),
        "only some",
    );
    let csr = |offsets: &[u64]| {
        HostGraph::new(&Csr { offsets: offsets.to_vec(), neighbors: vec![0, 1], ..Csr::default() })
    };
    assert_error(csr(&[0, 3, 2]), "offset 2 is below");
    assert_error(csr(&[0, 1]), "must run from 0 to 2");
    assert_error(csr(&[]), "offsets has length 0");
    let list = EdgeList::from_pairs([(1, 2)]);
    for weight in [-1.0, f32::NAN, f32::INFINITY] {
        assert_error(
            HostGraph::new(&EdgeList { weights: Some(vec![weight]), ..list.clone() }),
            "negative or not finite",
        );
    }
    assert_error(
        HostGraph::new(&EdgeList { edge_ids: Some(vec![]), ..list.clone() }),
        "edge ids has length 0",
    );
    assert_error(
        HostGraph::with_edge_types(&[("a", (&list).into()), ("a", (&list).into())]),
        "`a` is given twice",
    );
}

fn bad_calls_are_refused(stream: &Stream) {
    let (table, sampling) = (table(stream, &EdgeList::from_pairs([(1, 2)])), Sampling::new(0));
    assert_error(
        table.sample_neighbors(stream, 1, &[1], 1, sampling),
        "it is 1, but the graph has 1",
    );
    assert_error(
        table.sample_neighbors(stream, 0, &[1], 1, sampling.with_edge_ids()),
        "no edge ids",
    );
    assert_error(
        table.sample_neighbors(stream, 0, &[1], 1, sampling.method(Method::Weighted)),
        "no weights",
    );
    let replacing = sampling.method(Method::WithReplacement);
    assert_error(
        table.sample_neighbors(stream, 0, &[1, 1], 1 << 31, replacing),
        "sampled edges is 4294967296",
    );
    assert_error(
        table.sample_neighbors_padded(stream, 0, &[1, 1], u32::MAX, sampling),
        "the limit is",
    );
}

fn a_graph_reads_back_as_it_was_built(stream: &Stream) {
    let (a, b) = (
        Random::new(1, 50, 300),
        Csr { offsets: vec![0, 2], neighbors: vec![999, 0], ..Csr::default() },
    );
    let graph = HostGraph::with_edge_types(&[("a", (&a.list).into()), ("b", (&b).into())]).unwrap();
    let arrays = |graph: &HostGraph| [0, 1].map(|edge_type| graph.to_csr(edge_type).unwrap());
    let saved = arrays(&GraphTable::new(stream, &graph).unwrap().to_host(stream).unwrap());
    assert_eq!(saved[1].neighbors, [999, 0]);
    let edges = graph.nodes().iter().flat_map(|&node| a.edges_of(node));
    assert!(edges.eq(saved[0].edge_ids.as_ref().unwrap()));
    let again = HostGraph::with_edge_types(&[("a", (&saved[0]).into()), ("b", (&saved[1]).into())])
        .unwrap();
    assert_eq!(arrays(&again), arrays(&graph));
}

fn a_cleared_table_and_empty_calls_give_nothing(stream: &Stream) {
    let (mut table, sampling) = (table(stream, &EdgeList::from_pairs([(1, 2)])), Sampling::new(0));
    for nodes in [&[][..], &[1], &[]] {
        let zeros = vec![0; nodes.len()];
        assert_eq!(
            read(stream, &table.sample_neighbors(stream, 0, nodes, 3, sampling).unwrap().counts),
            zeros
        );
        assert_eq!(
            read(
                stream,
                &table.sample_neighbors_padded(stream, 0, nodes, 3, sampling).unwrap().counts
            ),
            zeros
        );
        assert_eq!(
            read(stream, &table.sample_negatives(stream, 0, nodes, 3, 0).unwrap().counts),
            zeros
        );
        assert_eq!(read(stream, &table.degrees(stream, 0, nodes).unwrap()), vec![0; nodes.len()]);
        assert_eq!(
            read(stream, &table.random_walks(stream, nodes, &[0], sampling).unwrap().lengths),
            vec![1; nodes.len()]
        );
        assert_eq!(
            read(stream, &table.k_hop(stream, 0, nodes, &[Fanout::All], sampling).unwrap().nodes),
            nodes
        );
        assert!(table.sample_nodes(stream, nodes.len(), 0).unwrap().is_empty());
        table.clear();
        assert_eq!(
            (table.bytes(), table.node_count(), table.to_host(stream).unwrap().edge_count()),
            (0, 0, 0)
        );
    }
}

fn walks_follow_their_edge_types_and_end_at_dead_ends(stream: &Stream) {
    let (buys, sold_to) =
        (EdgeList::from_pairs([(1, 10), (2, 11)]), EdgeList::from_pairs([(10, 2)]));
    let graph =
        HostGraph::with_edge_types(&[("buys", (&buys).into()), ("sold to", (&sold_to).into())])
            .unwrap();
    let table = GraphTable::new(stream, &graph).unwrap();
    let walks = table.random_walks(stream, &[1, 2, 7], &[0, 1, 0], Sampling::new(0)).unwrap();
    assert_eq!(read(stream, &walks.paths), [1, 10, 2, 11, 2, 11, 0, 0, 7, 0, 0, 0]);
    assert_eq!(read(stream, &walks.lengths), [4, 2, 1]);
}

fn features_are_gathered_by_id(stream: &Stream) {
    let mut text = NodeFeature::default();
    text.push(u64::MAX, *b"far");
    text.push(4, *b"");
    text.push(0, *b"zero");
    let table = FeatureTable::new(stream, &text).unwrap();
    let found = table.gather(stream, &[0, 9, 4, u64::MAX, 0]).unwrap();
    assert_eq!(
        rows(stream, &found.values, &found.counts),
        [&b"zero"[..], b"", b"", b"far", b"zero"]
    );
    let mut dense = [9; 12];
    table.gather_dense(stream, &[u64::MAX, 9, 0], 4, &mut dense).unwrap();
    assert_eq!(&dense, b"far\0\0\0\0\0zero");
    assert_error(table.gather_dense(stream, &[0], 3, &mut [0; 3]), "longest row is 4");
    assert_error(table.gather_dense(stream, &[0], 4, &mut dense), "output has length 12");

    let wide = NodeFeature {
        nodes: vec![7],
        offsets: vec![0, 50],
        values: (0..50).map(f64::from).collect(),
    };
    assert_eq!(
        read(
            stream,
            &FeatureTable::new(stream, &wide).unwrap().gather(stream, &[7]).unwrap().values
        ),
        wide.values
    );
    assert_error(
        FeatureTable::new(stream, &NodeFeature { offsets: vec![0, 51], ..wide }),
        "from 0 to 50",
    );
}

on_each_device!(
    samples_obey_the_model,
    every_device_and_every_part_draws_as_the_cpu_does,
    a_partial_table_lists_and_holds_its_chosen_nodes,
    padded_rows_hold_the_same_sample,
    no_id_is_reserved,
    shards_keep_their_order_and_page,
    bad_calls_are_refused,
    a_graph_reads_back_as_it_was_built,
    a_cleared_table_and_empty_calls_give_nothing,
    walks_follow_their_edge_types_and_end_at_dead_ends,
    features_are_gathered_by_id,
);
