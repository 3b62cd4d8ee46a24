//! `to_block` and `compact_graphs` against a plain model, for ids that are many and few for their range.

use warpstore::graph::{BlockNodes, Relation, compact_graphs, to_block};
use warpstore::{Buffer, FaultKind, Input, Stream};

use super::model::{assert_error, first_appearance, read};
use crate::support::{Rng, assert_fault};

/// Node counts whose ids index an array on every device, only on some, and on none.
const COUNTS: [u64; 5] = [1, 300, 70_000, 1 << 31, 1 << 45];
/// The source type, the destination type and the size of each relation.
const SHAPES: [(usize, usize, usize); 4] = [(0, 1, 2500), (1, 1, 40), (1, 0, 0), (0, 0, 700)];

struct Edges {
    types: [usize; 2],
    ends: [Vec<i64>; 2],
}

fn random_edges(count: u64) -> [Edges; 4] {
    let mut rng = Rng::new(count);
    let ids =
        Vec::from_iter((0..900).map(|_| (rng.next() % count) as i64).chain([count as i64 - 1]));
    SHAPES.map(|(src_type, dst_type, len)| Edges {
        types: [src_type, dst_type],
        ends: [(); 2].map(|()| (0..len).map(|_| ids[rng.below(ids.len())]).collect()),
    })
}

fn relation(Edges { types, ends: [src, dst] }: &Edges) -> Relation<'_, i64> {
    Relation { src_type: types[0], dst_type: types[1], src: src.into(), dst: dst.into() }
}

/// The ids of one type at these sides of the edges, where 0 is the source and 1 the destination.
fn ends(edges: &[Edges], sides: &[usize], node_type: usize) -> Vec<i64> {
    let lists = edges.iter().flat_map(|edges| sides.iter().map(move |&side| (edges, side)));
    let lists = lists.filter(|(edges, side)| edges.types[*side] == node_type);
    lists.flat_map(|(edges, side)| edges.ends[side].clone()).collect()
}

#[track_caller]
fn assert_indexes(stream: &Stream, index: &Buffer<i64>, nodes: &Buffer<i64>, ids: &[i64]) {
    let nodes = read(stream, nodes);
    assert!(read(stream, index).iter().map(|&label| &nodes[label as usize]).eq(ids));
}

fn blocks_match_the_model(stream: &Stream) {
    for (count, variant) in COUNTS.into_iter().flat_map(|count| (0..3).map(move |it| (count, it))) {
        let edges = random_edges(count);
        let mut dst = [0, 1].map(|node_type| first_appearance(&ends(&edges, &[1], node_type)).0);
        let given = dst.clone();
        let given = given.each_ref().map(Input::from);
        let nodes = BlockNodes {
            dst: (variant == 1).then_some(&given[..]),
            src: None,
            include_dst_in_src: variant != 2,
        };
        let block = to_block(stream, &[count; 2], &edges.each_ref().map(relation), nodes).unwrap();
        for (node_type, dst) in dst.iter_mut().enumerate() {
            if nodes.dst.is_none() {
                dst.sort_unstable();
            }
            let leading = if nodes.include_dst_in_src { &dst[..] } else { &[] };
            let src = first_appearance(&[leading, &ends(&edges, &[0], node_type)].concat()).0;
            assert!(read(stream, &block.dst_nodes[node_type]) == *dst, "{count}, {variant}");
            assert!(read(stream, &block.src_nodes[node_type]) == src, "{count}, {variant}");
        }
        for (Edges { types, ends }, found) in edges.iter().zip(&block.relations) {
            assert_indexes(stream, &found.src, &block.src_nodes[types[0]], &ends[0]);
            assert_indexes(stream, &found.dst, &block.dst_nodes[types[1]], &ends[1]);
            assert!(read(stream, &found.edge_ids).into_iter().eq(0..ends[0].len() as i64));
        }
    }
}

fn compaction_matches_the_model(stream: &Stream) {
    for count in COUNTS {
        let (edges, preserved) = (random_edges(count), [vec![], vec![count as i64 / 2, 0, 0]]);
        let (relations, lists) =
            (edges.each_ref().map(relation), preserved.each_ref().map(Input::from));
        let graphs = [&relations[..1], &relations[1..]];
        let found = compact_graphs(stream, &[count; 2], &graphs, Some(&lists)).unwrap();
        for (node_type, nodes) in found.induced_nodes.iter().enumerate() {
            let all = [preserved[node_type].clone(), ends(&edges, &[0, 1], node_type)].concat();
            assert!(read(stream, nodes) == first_appearance(&all).0, "{count}");
        }
        for (Edges { types, ends }, relation) in edges.iter().zip(found.graphs.iter().flatten()) {
            assert_indexes(stream, &relation.src, &found.induced_nodes[types[0]], &ends[0]);
            assert_indexes(stream, &relation.dst, &found.induced_nodes[types[1]], &ends[1]);
        }
    }
}

fn each_id_out_of_range_is_reported_once_and_first(stream: &Stream) {
    for count in [6, 1 << 45] {
        let bad = count as i64;
        let edges = Edges { types: [0, 0], ends: [vec![1, 2, -1], vec![3, bad, bad]] };
        let run = |dst: Option<&[i64]>| {
            let dst = dst.map(|dst| [Input::from(dst)]);
            let nodes =
                BlockNodes { dst: dst.as_ref().map(|dst| &dst[..]), ..BlockNodes::default() };
            to_block(stream, &[count], &[relation(&edges)], nodes)
        };
        assert_fault(run(None), FaultKind::IdOutOfRange, 3, 1);
        assert_fault(run(Some(&[3, 3, bad])), FaultKind::IdOutOfRange, 4, 1);
        // Without destinations the relation is dropped, but still checked.
        assert_fault(run(Some(&[])), FaultKind::IdOutOfRange, 3, 1);
        let compacted = compact_graphs(stream, &[count], &[&[relation(&edges)]], None);
        assert_fault(compacted, FaultKind::IdOutOfRange, 3, 1);
    }
}

fn only_the_first_list_at_fault_is_reported(stream: &Stream) {
    let run = |dst: [&[i64]; 2], src: [&[i64]; 2]| {
        let (dst, src) = (dst.map(Input::from), src.map(Input::from));
        let nodes = BlockNodes { dst: Some(&dst), src: Some(&src), ..BlockNodes::default() };
        to_block(stream, &[9, 9], &[], nodes)
    };
    assert_fault(run([&[1, 1], &[2, 2]], [&[1], &[]]), FaultKind::DuplicateKey, 1, 1);
    assert_fault(run([&[1], &[2, 2]], [&[4], &[]]), FaultKind::MisplacedNode, 1, 0);
    assert_error(run([&[1], &[2, 2]], [&[], &[]]), "type 0 has fewer than the destinations");
}

on_each_device!(
    blocks_match_the_model,
    compaction_matches_the_model,
    each_id_out_of_range_is_reported_once_and_first,
    only_the_first_list_at_fault_is_reported,
);
