//! Sampling from a caller's arrays.

use warpstore::graph::{Csc, Csr, Fanout, GraphTable, HostGraph, Method, Sampling};
use warpstore::{Buffer, FaultKind, Stream};

use super::model::{assert_error, neighbor_rows, read};
use crate::support::{Rng, assert_fault};

fn arrays_sample_as_a_table_of_them_does(stream: &Stream) {
    let mut rng = Rng::new(1);
    let colptr: Vec<i32> = (0..=200).map(|node| node * node / 10).collect();
    let row: Vec<i32> = (0..4000).map(|_| rng.below(200) as i32).collect();
    let (ids, weights): (Vec<i32>, Vec<f32>) =
        (0..4000).map(|edge| (edge + 7, rng.below(4) as f32)).collect();
    let wide = |values: &[i32]| values.iter().map(|&value| value as u64).collect::<Vec<_>>();
    let csr = Csr {
        nodes: None,
        offsets: wide(&colptr),
        neighbors: wide(&row),
        weights: Some(weights.clone()),
        edge_ids: Some(wide(&ids)),
    };
    let table = GraphTable::new(stream, &HostGraph::new(&csr).unwrap()).unwrap();
    let on_device = Buffer::from_slice(stream, &row).unwrap();
    let (csc, nodes) =
        (Csc::new(&colptr, &on_device).edge_ids(&ids).weights(&weights), [199, 0, 57, 199]);
    // A table draws by weight in another way, so there only the eligible edges are the same.
    for (method, fanouts) in [
        (Method::Uniform, [4, 35]),
        (Method::WithReplacement, [4, 35]),
        (Method::Weighted, [4000; 2]),
    ] {
        let (sampling, fanouts) =
            (Sampling::new(4).method(method).with_edge_ids(), fanouts.map(Fanout::Count));
        let found = csc.sample_neighbors(stream, &nodes, fanouts[0], sampling).unwrap();
        let expected =
            table.sample_neighbors(stream, 0, &wide(&nodes), fanouts[0], sampling).unwrap();
        assert_eq!(wide(&read(stream, &found.neighbors)), read(stream, &expected.neighbors));
        assert_eq!(
            wide(&read(stream, &found.edge_ids.unwrap())),
            read(stream, &expected.edge_ids.unwrap())
        );
        let found = csc.k_hop(stream, &nodes, &fanouts, sampling).unwrap();
        let expected = table.k_hop(stream, 0, &wide(&nodes), &fanouts, sampling).unwrap();
        assert_eq!(wide(&read(stream, &found.nodes)), read(stream, &expected.nodes));
        assert_eq!(read(stream, &found.edges.src), read(stream, &expected.edges.src));
    }
}

/// Relabelling takes other paths once the nodes are too many for the cache.
fn a_graph_of_many_nodes_relabels_as_a_small_one(stream: &Stream) {
    let run = |stride: i32, fanouts: [u32; 2]| {
        let mut rng = Rng::new(2);
        let colptr: Vec<i32> =
            (0..=1000 * stride).map(|node| (node + stride - 1) / stride * 20).collect();
        let row: Vec<i32> = (0..20_000).map(|_| rng.below(1000) as i32 * stride).collect();
        let nodes: Vec<i32> = (0..120).map(|node| node * 7 * stride).collect();
        let found = Csc::new(&colptr, &row)
            .k_hop(stream, &nodes, &fanouts.map(Fanout::Count), Sampling::new(1))
            .unwrap();
        let nodes: Vec<i32> = read(stream, &found.nodes).iter().map(|id| id / stride).collect();
        (nodes, read(stream, &found.edges.src), read(stream, &found.edges.dst))
    };
    for fanouts in [[1000, 3], [10_000, 1]] {
        assert!(run(6400, fanouts) == run(1, fanouts), "{fanouts:?}");
    }
}

fn bad_arrays_are_reported(stream: &Stream) {
    let (sampling, all) = (Sampling::new(0), [Fanout::All; 2]);
    let good = Csc::new(&[0_i64, 2, 3], &[1, 0, 1]);
    assert_fault(
        good.sample_neighbors(stream, &[0, 2, -1], 1, sampling),
        FaultKind::IdOutOfRange,
        2,
        1,
    );
    assert_fault(good.k_hop(stream, &[0, 2], &all, sampling), FaultKind::IdOutOfRange, 1, 1);
    assert_fault(
        Csc::new(&[0, 2, 2], &[1, -5]).k_hop(stream, &[0], &all, sampling),
        FaultKind::IdOutOfRange,
        1,
        1,
    );
    for colptr in [[0, 3, 1], [0, 1, 4], [0, 1, -1]] {
        let bad = Csc::new(&colptr, &[1_i32, 0, 1]);
        assert_fault(
            bad.sample_neighbors(stream, &[0, 1], 2, sampling),
            FaultKind::BadOffset,
            1,
            1,
        );
        assert_fault(bad.k_hop(stream, &[0], &all, sampling), FaultKind::BadOffset, 1, 0);
    }
    for weight in [-1.0, f32::NAN, f32::INFINITY] {
        let weights = [1.0, weight, 1.0];
        let result = good.weights(&weights).sample_neighbors(
            stream,
            &[0],
            5,
            sampling.method(Method::Weighted),
        );
        assert_fault(result, FaultKind::BadWeight, 1, 1);
    }
    assert_error(
        good.weights(&[1.0]).sample_neighbors(stream, &[0], 1, sampling),
        "weights has length 1",
    );
    assert_error(Csc::<u64>::new(&[], &[]).sample_neighbors(stream, &[], 1, sampling), "colptr");
}

fn edges_past_two_to_the_31_are_their_nodes_own(stream: &Stream) {
    const FAR: usize = (1 << 31) + 5;
    let mut row = Buffer::<i64>::zeroed(stream, FAR + 3).unwrap();
    let (colptr, last) = ([FAR as i64, FAR as i64 + 3], [71, 72, 73]);
    // The dense gather is a way to write part of a buffer.
    let feature = warpstore::graph::NodeFeature {
        nodes: vec![0],
        offsets: vec![0, 3],
        values: last.to_vec(),
    };
    let feature = warpstore::graph::FeatureTable::new(stream, &feature).unwrap();
    feature.gather_dense(stream, &[0], 3, row.slice_mut(FAR..FAR + 3).unwrap()).unwrap();
    let run = |fanout: Fanout| {
        neighbor_rows(
            stream,
            Csc::new(&colptr, &row).sample_neighbors(stream, &[0], fanout, Sampling::new(0)),
        )
    };
    assert_eq!(run(Fanout::All), [last]);
    assert_eq!(run(2.into())[0].iter().filter(|id| last.contains(id)).count(), 2);
}

on_each_device!(
    arrays_sample_as_a_table_of_them_does,
    a_graph_of_many_nodes_relabels_as_a_small_one,
    bad_arrays_are_reported
);
on_gpu!(edges_past_two_to_the_31_are_their_nodes_own);
