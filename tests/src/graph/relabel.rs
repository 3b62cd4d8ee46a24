//! Relabelling: sizes and ids that the golden cases lack, and bad input.

use warpstore::graph::{
    BlockNodes, NeighborLists, Relation, compact_graphs, reindex, reindex_with_buffer, relabel,
    to_block,
};
use warpstore::{Buffer, FaultKind, Input, Stream};

use super::model::{assert_error, first_appearance, read};
use crate::support::{Rng, assert_fault, delay};

fn relation<'a>(src: &'a [i32], dst: &'a [i32]) -> Relation<'a, i32> {
    Relation { src_type: 0, dst_type: 0, src: src.into(), dst: dst.into() }
}

fn labels_follow_first_appearance(stream: &Stream) {
    let mut rng = Rng::new(1);
    for (len, values) in [(0, 1), (1, 1), (2047, 9), (2048, 1 << 40), (2049, 700), (70_000, 30_000)]
    {
        let ids: Vec<u64> =
            (0..len).map(|_| u64::MAX - ((rng.below(values) as u64) << 20)).collect();
        let on_device = Buffer::from_slice(stream, &ids).unwrap();
        delay(stream);
        let relabelled = relabel(stream, &on_device).unwrap();
        drop(on_device);
        let ((nodes, index), expected) =
            (relabelled.into_parts(stream).unwrap(), first_appearance(&ids));
        assert!(read(stream, &nodes) == expected.0, "{len} ids");
        assert!(read(stream, &index).into_iter().map(|label| label as usize).eq(expected.1));
    }
}

fn reindex_refuses_bad_input(stream: &Stream) {
    let run = |x: &[i64], ids: &[i64], counts: &[i32]| {
        reindex(stream, x, NeighborLists::new(ids, counts))
    };
    assert_fault(run(&[4, 5, 4], &[1], &[1, 0, 0]), FaultKind::DuplicateKey, 1, 2);
    assert_fault(run(&[4, 5], &[1], &[-1, 2]), FaultKind::BadCount, 1, 0);
    assert_fault(run(&[4, 5], &[1, 2], &[1, 0]), FaultKind::BadCount, 1, 1);
    assert_fault(run(&[4, 5], &[1, 2], &[3, 0]), FaultKind::BadCount, 1, 0);
    assert_error(run(&[4, 5, 6], &[1], &[i32::MAX, i32::MAX, 3]), "counts do not add up");
    assert_error(run(&[4, 5], &[1], &[1]), "the list of counts has length 1");
    assert_error(run(&[], &[1], &[]), "the list of neighbours has length 1");
    assert!(run(&[], &[], &[]).unwrap().nodes.is_empty());
}

fn the_reindex_buffer_is_checked(stream: &Stream) {
    let run = |cells: &[i32], ids: &[i32]| {
        let mut buffer = Buffer::from_slice(stream, cells).unwrap();
        let result =
            reindex_with_buffer(stream, &[1, 0], &[NeighborLists::new(ids, &[1, 1])], &mut buffer);
        assert!(read(stream, &buffer).iter().all(|&cell| cell == -1));
        result
    };
    assert_fault(run(&[-1; 3], &[2, 3]), FaultKind::IdOutOfRange, 1, 1);
    assert_fault(run(&[-1; 3], &[-1, 2]), FaultKind::IdOutOfRange, 1, 0);
    assert_fault(run(&[-1, -1, 0], &[2, 1]), FaultKind::DirtyBuffer, 1, 2);
    assert_fault(run(&[], &[2, 1]), FaultKind::IdOutOfRange, 4, 0);
}

fn compaction_keeps_an_empty_relation(stream: &Stream) {
    let result =
        compact_graphs(stream, &[9], &[&[relation(&[], &[]), relation(&[5], &[3])]], None).unwrap();
    let sources: Vec<_> = result.graphs[0].iter().map(|edges| read(stream, &edges.src)).collect();
    assert_eq!(sources, [vec![], vec![0]]);
    assert!(compact_graphs::<u64>(stream, &[9], &[], None).unwrap().graphs.is_empty());
}

fn compaction_refuses_bad_input(stream: &Stream) {
    let run = |edges, preserved: &[i32]| {
        compact_graphs(stream, &[1 << 40], &[&[edges]], Some(&[preserved.into()]))
    };
    assert_fault(run(relation(&[1, -2], &[1, 1]), &[]), FaultKind::IdOutOfRange, 1, 1);
    assert_fault(run(relation(&[1], &[1]), &[-1]), FaultKind::IdOutOfRange, 1, 0);
    assert_fault(
        compact_graphs(stream, &[3], &[&[relation(&[1], &[3])]], None),
        FaultKind::IdOutOfRange,
        1,
        0,
    );
    assert_error(run(relation(&[1], &[]), &[]), "destinations has length 0");
    assert_error(run(Relation { dst_type: 1, ..relation(&[], &[]) }, &[]), "node type");
}

fn to_block_refuses_bad_input(stream: &Stream) {
    let run = |dst: &[i32], src: Option<&[i32]>| {
        let src = src.map(|src| [Input::from(src)]);
        let nodes = BlockNodes {
            dst: Some(&[dst.into()]),
            src: src.as_ref().map(|src| &src[..]),
            ..BlockNodes::default()
        };
        to_block(stream, &[9], &[relation(&[7, 8], &[1, 2])], nodes)
    };
    assert_fault(run(&[1, 2, 1], None), FaultKind::DuplicateKey, 1, 2);
    assert_fault(run(&[1], None), FaultKind::MissingNode, 1, 1);
    assert_fault(run(&[1, 2, 9], None), FaultKind::IdOutOfRange, 1, 2);
    assert_fault(run(&[1, 2], Some(&[1, 2, 8])), FaultKind::MissingNode, 1, 0);
    assert_fault(run(&[1, 2], Some(&[1, 2, 7, 8, 7])), FaultKind::DuplicateKey, 1, 4);
    assert_fault(run(&[1, 2], Some(&[2, 1, 7, 8])), FaultKind::MisplacedNode, 2, 0);
    assert_error(run(&[1, 2], Some(&[1])), "fewer than the destinations");
}

fn default_destinations_ascend_over_all_64_bits(stream: &Stream) {
    let mut rng = Rng::new(2);
    let mut ids: Vec<u64> = (0..5000).map(|_| rng.next() & 0xf000_000f_0000_00ff).collect();
    let edges = Relation { src_type: 0, dst_type: 0, src: (&ids).into(), dst: (&ids).into() };
    let block = to_block(stream, &[u64::MAX], &[edges], BlockNodes::default()).unwrap();
    ids.sort_unstable();
    ids.dedup();
    assert!(read(stream, &block.dst_nodes[0]) == ids);
}

on_each_device!(
    labels_follow_first_appearance,
    reindex_refuses_bad_input,
    the_reindex_buffer_is_checked,
    compaction_keeps_an_empty_relation,
    compaction_refuses_bad_input,
    to_block_refuses_bad_input,
    default_destinations_ascend_over_all_64_bits,
);
