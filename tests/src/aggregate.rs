//! Sums and means of dense rows over edges, and their gradients, against plain loops.

use warpstore::aggregate::Reduction::{Mean, Sum};
use warpstore::aggregate::{Aggregator, Reduction};
use warpstore::embedding::Element;
use warpstore::graph::{EdgeList, EdgeSet, GraphTable, Hop, HostGraph, Sampling, Seeds};
use warpstore::{Buffer, Error, FaultKind, Stream, bf16, f16};

use crate::support::{Rng, assert_fault, delay};

on_each_device!(
    rows_of_any_width_agree_with_loops,
    nodes_with_very_many_edges_agree_with_loops,
    halves_are_added_up_as_f32,
    bits_depend_only_on_the_edges_of_a_node,
    later_rows_are_ignored_and_get_no_gradient,
    without_edges_everything_is_zero,
    sampled_blocks_give_what_their_edges_give,
    another_stream_follows_the_grouping,
    bad_arguments_are_refused,
    a_block_out_of_range_is_reported,
);

#[derive(Clone)]
struct Edges {
    src: Vec<u32>,
    dst: Vec<u32>,
    src_nodes: usize,
    dst_nodes: usize,
}

impl Edges {
    /// Edges in no order, which repeat and crowd on the first nodes.
    fn random(len: usize, src_nodes: usize, dst_nodes: usize) -> Self {
        let mut rng = Rng::new(len as u64);
        let mut ends =
            |nodes| (0..len).map(|_| rng.below(nodes).min(rng.below(nodes)) as u32).collect();
        Self { src: ends(src_nodes), dst: ends(dst_nodes), src_nodes, dst_nodes }
    }

    fn on(&self, stream: &Stream) -> Aggregator {
        Aggregator::new(stream, (&self.src, self.src_nodes), (&self.dst, self.dst_nodes)).unwrap()
    }

    /// The output and the rows' gradient.
    fn model(&self, how: Reduction, width: usize, [rows, gradients]: &[Vec<f32>; 2]) -> Vec<f64> {
        let mut degrees = vec![0.0; self.dst_nodes];
        self.dst.iter().for_each(|&dst| degrees[dst as usize] += 1.0);
        let (mut output, mut back) = (vec![0.0; gradients.len()], vec![0.0; rows.len()]);
        for (&src, &dst) in self.src.iter().zip(&self.dst) {
            let share = if how == Mean { 1.0 / degrees[dst as usize] } else { 1.0 };
            for column in 0..width {
                let (from, to) = (src as usize * width + column, dst as usize * width + column);
                output[to] += share * f64::from(rows[from]);
                back[from] += share * f64::from(gradients[to]);
            }
        }
        [output, back].concat()
    }

    #[track_caller]
    fn check(&self, stream: &Stream, edges: &Aggregator, width: usize) {
        let inputs = inputs(edges, width);
        for how in [Sum, Mean] {
            let found = both_ways(stream, edges, (how, width), &inputs, 0);
            for (at, expected) in self.model(how, width, &inputs).into_iter().enumerate() {
                let error = (f64::from(found[at]) - expected).abs();
                assert!(error < 2e-5 * (1.0 + expected.abs()), "{how:?} of {width}, at {at}");
            }
        }
    }
}

/// Random rows, and a gradient of the output.
fn inputs(edges: &Aggregator, width: usize) -> [Vec<f32>; 2] {
    let mut rng = Rng::new(width as u64);
    [edges.src_nodes(), edges.dst_nodes()].map(|nodes| rng.floats(nodes * width))
}

/// The output and then the rows' gradient. Each array starts `skipped` elements into a buffer of junk.
fn both_ways<T: Element>(
    stream: &Stream,
    edges: &Aggregator,
    (how, width): (Reduction, usize),
    inputs: &[Vec<T>; 2],
    skipped: usize,
) -> Vec<T> {
    let junk = |len| vec![bytemuck::pod_read_unaligned::<T>(&[0x55; 4][..size_of::<T>()]); len];
    let buffer = |values: &[T]| Buffer::from_slice(stream, &[&junk(skipped), values].concat());
    let [rows, gradients] = inputs.each_ref().map(|values| buffer(values).unwrap());
    let [mut back, mut output] = inputs.each_ref().map(|like| buffer(&junk(like.len())).unwrap());
    let (of_src, of_dst) = (skipped..rows.len(), skipped..gradients.len());
    let (from, to) = (rows.slice(of_src.clone()), output.slice_mut(of_dst.clone()));
    edges.forward(stream, how, width, from.unwrap(), to.unwrap()).unwrap();
    let (from, to) = (gradients.slice(of_dst), back.slice_mut(of_src));
    edges.backward(stream, how, width, from.unwrap(), to.unwrap()).unwrap();
    [output, back].map(|result| result.to_vec(stream).unwrap().split_off(skipped)).concat()
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

fn rows_of_any_width_agree_with_loops(stream: &Stream) {
    let list = Edges::random(300, 70, 40);
    let edges = list.on(stream);
    for width in [1, 3, 4, 32, 37, 100, 260] {
        list.check(stream, &edges, width);
    }
    let few = Edges::random(7, 3, 2);
    for width in [8192, 8193, 8200] {
        few.check(stream, &few.on(stream), width);
    }
}

fn nodes_with_very_many_edges_agree_with_loops(stream: &Stream) {
    for (src_nodes, dst_nodes) in [(3, 600), (600, 3), (1, 1)] {
        let list = Edges::random(9000, src_nodes, dst_nodes);
        [5, 8].into_iter().for_each(|width| list.check(stream, &list.on(stream), width));
    }
}

fn halves_are_added_up_as_f32(stream: &Stream) {
    fn check<T: Element + PartialEq + Into<f32>>(stream: &Stream, narrow: fn(f32) -> T) {
        let edges = Edges::random(700, 20, 5).on(stream);
        for (how, width) in [(Sum, 1), (Mean, 7), (Sum, 6), (Mean, 40)] {
            let halves =
                inputs(&edges, width).map(|all| Vec::from_iter(all.into_iter().map(narrow)));
            let wide = halves.clone().map(|all| Vec::from_iter(all.into_iter().map(T::into)));
            let expected = both_ways::<f32>(stream, &edges, (how, width), &wide, 0);
            for skipped in [0, 1] {
                let found = both_ways(stream, &edges, (how, width), &halves, skipped);
                assert!(found.into_iter().eq(expected.iter().copied().map(narrow)), "{width}");
            }
        }
    }
    check(stream, bf16::from_f32);
    check(stream, f16::from_f32);
}

fn bits_depend_only_on_the_edges_of_a_node(stream: &Stream) {
    let (list, width) = (Edges::random(3000, 6, 5), 12);
    let given = inputs(&list.on(stream), width);
    let run = |list: &Edges, given: &[Vec<f32>; 2], skipped| {
        bits(&both_ways(stream, &list.on(stream), (Mean, width), given, skipped))
    };
    let alone = run(&list, &given, 0);
    assert_eq!(run(&list, &given, 1), alone);

    // The same edges come after those of 50 more nodes at each end.
    let mut among = Edges::random(900, 50, 50);
    among.src = among.src.iter().map(|src| src + 6).chain(list.src).collect();
    among.dst = among.dst.iter().map(|dst| dst + 5).chain(list.dst).collect();
    (among.src_nodes, among.dst_nodes) = (56, 55);
    let found = run(&among, &given.map(|own| [own, vec![0.3; 50 * width]].concat()), 0);
    assert_eq!([&found[..5 * width], &found[55 * width..61 * width]].concat(), alone);
}

fn later_rows_are_ignored_and_get_no_gradient(stream: &Stream) {
    let edges = Aggregator::new(stream, (&[1, 0, 1], 2), (&[2, 0, 0], 3)).unwrap();
    let inputs = [vec![1.0, 2.0, f32::NAN], vec![2.0, f32::NAN, 5.0]];
    assert_eq!(both_ways(stream, &edges, (Mean, 1), &inputs, 0), [1.5, 0.0, 2.0, 1.0, 6.0, 0.0]);
}

fn without_edges_everything_is_zero(stream: &Stream) {
    for (src_nodes, dst_nodes, width) in [(2, 3, 2), (0, 3, 2), (2, 0, 2), (2, 3, 0)] {
        let list = Edges::random(0, src_nodes, dst_nodes);
        list.check(stream, &list.on(stream), width);
    }
}

fn sampled_blocks_give_what_their_edges_give(stream: &Stream) {
    let Edges { src, dst, .. } = Edges::random(400, 60, 50);
    let pairs = EdgeList::from_pairs(dst.into_iter().zip(src).map(|(a, b)| (a.into(), b.into())));
    let check = |edges: Aggregator, ends: [&Buffer<u32>; 2], src_nodes, dst_nodes| {
        let [src, dst] = ends.map(|end| end.to_vec(stream).unwrap());
        assert!(src.len() > 5 && (edges.src_nodes(), edges.dst_nodes()) == (src_nodes, dst_nodes));
        Edges { src, dst, src_nodes, dst_nodes }.check(stream, &edges, 4);
        edges.check(stream).unwrap();
    };
    let (hops, sampling) = ([Hop::new(4), Hop::new(3)], Sampling::new(1));
    let table = GraphTable::new(stream, &HostGraph::new(&pairs).unwrap()).unwrap();
    for block in table.mini_batch(stream, &[3, 999, 1], &hops, sampling).unwrap().blocks {
        let (edges, own) = (Aggregator::of_block(stream, &block, 0).unwrap(), &block.edges[0]);
        check(edges, [&own.src, &own.dst], block.src_nodes, block.dst_nodes);
    }

    let graph = HostGraph::builder().nodes("user", &[]).nodes("item", &[]);
    let graph = graph.edges(EdgeSet::new("buys", "user", "item", &pairs)).build().unwrap();
    let (table, users) = (GraphTable::new(stream, &graph).unwrap(), [Seeds::new(0, &[1, 2])]);
    let block = &table.typed_batch(stream, &users, &hops, sampling).unwrap().blocks[0];
    let (edges, own) = (Aggregator::of_typed_block(stream, block, 0).unwrap(), &block.edges[0]);
    check(edges, [&own.src, &own.dst], block.src_nodes[1], 2);
    let unknown = Aggregator::of_typed_block(stream, block, 1);
    assert!(matches!(unknown, Err(Error::Invalid { what: "edge type", .. })));
}

fn block(stream: &Stream, src: &[u32], dst: &[u32]) -> warpstore::graph::Block {
    let [src, dst] = [src, dst].map(|end| Buffer::from_slice(stream, end).unwrap());
    let edges = vec![warpstore::graph::Edges { src, dst, edge_ids: None }];
    warpstore::graph::Block { src_nodes: 3, dst_nodes: 2, edges }
}

fn another_stream_follows_the_grouping(stream: &Stream) {
    let (block, other) = (block(stream, &[2, 2, 1], &[0, 1, 0]), stream.device().stream().unwrap());
    let ones = Buffer::from_slice(stream, &[1.0_f32; 2]).unwrap();
    delay(stream);
    let edges = Aggregator::of_block(stream, &block, 0).unwrap();
    edges.backward(stream, Mean, 1, &ones, &mut Buffer::zeroed(stream, 3).unwrap()).unwrap();
    drop(block);
    let inputs = [vec![1.0, 2.0, 4.0], vec![2.0, 8.0]];
    assert_eq!(both_ways(&other, &edges, (Mean, 1), &inputs, 0), [3.0, 4.0, 0.0, 1.0, 9.0]);
}

fn bad_arguments_are_refused(stream: &Stream) {
    let new = |src: &[u32], dst: &[u32]| Aggregator::new(stream, (src, 3), (dst, 2));
    assert_fault(new(&[0, 3, 1, u32::MAX], &[1, 1, 0, 0]), FaultKind::IdOutOfRange, 2, 1);
    assert_fault(new(&[0, 1, 1], &[1, 0, 1 << 20]), FaultKind::IdOutOfRange, 1, 2);
    assert!(matches!(new(&[0], &[0, 1]), Err(Error::Length { .. })));
    let huge = Aggregator::new(stream, (&[0], 1), (&[0], usize::MAX));
    assert!(matches!(huge, Err(Error::TooLarge { .. })));

    let edges = new(&[0], &[1]).unwrap();
    for (width, of_src, of_dst) in [(2, 4, 4), (2, 7, 4), (2, 6, 6), (0, 6, 0), (usize::MAX, 0, 0)]
    {
        let (mut rows, mut output) = (vec![7.0_f32; of_src], vec![7.0; of_dst]);
        let forward = edges.forward(stream, Sum, width, &rows, &mut output);
        for result in [forward, edges.backward(stream, Sum, width, &output, &mut rows)] {
            assert!(matches!(result, Err(Error::Length { .. } | Error::Invalid { .. })));
        }
        assert!(rows.iter().chain(&output).all(|&value| value == 7.0));
    }
}

fn a_block_out_of_range_is_reported(stream: &Stream) {
    let cases = [([0, 3, 1], [0, 0, 1], 1), ([0, 1, 2], [0, 1, u32::MAX], 2)];
    for (src, dst, position) in cases {
        let edges = Aggregator::of_block(stream, &block(stream, &src, &dst), 0).unwrap();
        let found = both_ways(stream, &edges, (Mean, 4), &inputs(&edges, 4), 0);
        assert!(found.iter().all(|value| value.abs() <= 3.0), "other memory was read");
        assert_fault(edges.check(stream), FaultKind::IdOutOfRange, 1, position);
    }
}
