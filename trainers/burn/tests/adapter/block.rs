//! Sums and means over the edges of sampled blocks.

use burn::tensor::{DType, IndexingUpdateOp, Tensor};
use warpstore::graph::{self, EdgeList, EdgeSet, GraphTable, Hop, HostGraph, Sampling, Seeds};
use warpstore_burn::{Block, Bridge, Error, Result};

use super::{assert_close, flat, ones, random};

on_each_device!(
    a_block_averages_neighbours_and_passes_gradients,
    sums_agree_with_burns_own_indexing,
    a_block_without_edges_gives_zeros,
    wrong_features_are_refused,
    a_block_takes_any_edges,
    edges_out_of_range_are_refused,
    f16_overflows_to_infinity,
    each_node_type_has_its_own_slot_and_rows,
);

const EDGES: [(u64, u64); 3] = [(1, 2), (1, 4), (2, 4)];

fn sample(bridge: &Bridge, edges: &[(u64, u64)], seeds: &[u64]) -> Result<graph::Block> {
    let graph = HostGraph::new(&EdgeList::from_pairs(edges.iter().copied()))?;
    let graph = GraphTable::new(bridge.stream(), &graph)?;
    let mut batch = graph.mini_batch(bridge.stream(), seeds, &[Hop::new(9)], Sampling::new(0))?;
    Ok(batch.blocks.remove(0))
}

fn a_block_averages_neighbours_and_passes_gradients(bridge: &Bridge) -> Result<()> {
    let block = Block::new(bridge, &sample(bridge, &EDGES, &[1, 2, 3])?, 0)?;
    assert_eq!(block.src().to_data().as_slice::<u32>().unwrap(), [1, 3, 3]);
    assert_eq!(block.dst().to_data().as_slice::<u32>().unwrap(), [0, 0, 1]);
    for dtype in [DType::F32, DType::BF16, DType::F16] {
        // The last row is beyond the block's sources.
        let features = [[1.0], [2.0], [3.0], [4.0], [5.0]];
        let features = Tensor::<2>::from_data(features, (bridge.device(), dtype)).require_grad();
        let means = block.mean(features.clone())?;
        assert_eq!((means.dtype(), flat(means.clone())), (dtype, vec![3.0, 4.0, 0.0]));
        let gradient = features.grad(&means.sum().backward()).unwrap();
        assert_eq!(flat(gradient), [0.0, 0.5, 0.0, 1.5, 0.0]);

        let sums = block.sum(features.without_autodiff())?;
        assert_eq!((sums.is_autodiff(), flat(sums)), (false, vec![6.0, 4.0, 0.0]));
    }
    Ok(())
}

fn sums_agree_with_burns_own_indexing(bridge: &Bridge) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(0);
    let edges: Vec<_> = (0..300).map(|_| (rng.u64(..20), rng.u64(..50))).collect();
    let block = Block::new(bridge, &sample(bridge, &edges, &[3, 1, 4, 15, 9, 2, 6])?, 0)?;
    let columns = random(bridge, &mut rng, [5, block.src_nodes()]).require_grad();
    let run = |sum: &dyn Fn(Tensor<2>) -> Result<Tensor<2>>| {
        let sums = sum(columns.clone().transpose().square())?;
        let gradient = columns.grad(&sums.clone().square().sum().backward()).unwrap();
        Ok::<_, Error>([flat(sums), flat(gradient)].concat())
    };
    let indexed = run(&|features| {
        let zeros = Tensor::zeros([block.dst_nodes(), 5], bridge.device());
        let messages = features.select(0, block.src());
        Ok(zeros.select_assign(0, block.dst(), messages, IndexingUpdateOp::Add))
    })?;
    assert_close(&run(&|features| block.sum(features))?, &indexed);
    Ok(())
}

fn a_block_without_edges_gives_zeros(bridge: &Bridge) -> Result<()> {
    let block = Block::new(bridge, &sample(bridge, &EDGES, &[4])?, 0)?;
    assert_eq!(flat(block.mean(Tensor::ones([1, 2], bridge.device()))?), [0.0; 2]);
    Ok(())
}

fn wrong_features_are_refused(bridge: &Bridge) -> Result<()> {
    let sampled = sample(bridge, &EDGES, &[1])?;
    assert!(matches!(Block::new(bridge, &sampled, 1), Err(Error::Store(_))));
    let block = Block::new(bridge, &sampled, 0)?;
    let short = block.sum(bridge.tensor(&[1.0_f32; 2])?.reshape([2, 1]));
    assert!(matches!(short, Err(Error::TooFewRows { expected: 3, found: 2 })));
    let wide = block.sum(bridge.tensor(&[1.0_f64; 3])?.reshape([3, 1]));
    assert!(matches!(wide, Err(Error::RowType(DType::F64))));
    Ok(())
}

fn each_node_type_has_its_own_slot_and_rows(bridge: &Bridge) -> Result<()> {
    let (stream, buys) = (bridge.stream(), EdgeList::from_pairs([(1, 1), (1, 2), (2, 3)]));
    let graph = HostGraph::builder().nodes("user", &[]).nodes("item", &[]);
    let graph = graph.edges(EdgeSet::new("buys", "user", "item", &buys)).build()?;
    let (graph, users) = (GraphTable::new(stream, &graph)?, [Seeds::new(0, &[1, 2])]);
    let batch = graph.typed_batch(stream, &users, &[Hop::new(9)], Sampling::new(0))?;
    let block = Block::typed(bridge, &batch.blocks[0], 0)?;
    assert_eq!((block.src_nodes(), block.dst_nodes()), (3, 2));

    let mut short = graph.typed_batch(stream, &users, &[Hop::new(9)], Sampling::new(0))?;
    short.blocks[0].src_nodes[1] = 2;
    assert!(is_out_of_range(Block::typed(bridge, &short.blocks[0], 0)));

    // The items' gradients are 1/2, 1/2 and 1, and users of the same ids have none.
    let mut layer = ones(bridge, &[1, 1])?;
    let items = layer.forward_slots(&batch.nodes, &batch.node_counts)?.narrow(0, 2, 3);
    layer.step(&mut block.mean(items)?.sum().backward())?;
    let rows = layer.lookup_slots(&batch.nodes, &batch.node_counts)?;
    assert_eq!(flat(rows), [1.0, 1.0, 0.5, 0.5, 0.0]);
    Ok(())
}

fn a_block_takes_any_edges(bridge: &Bridge) -> Result<()> {
    let (src, dst) = (bridge.tensor(&[2_i32, 0, 1])?, bridge.tensor(&[1_u32, 0, 1])?);
    let features = bridge.tensor(&[1.0_f32, 2.0, 4.0])?.reshape([3, 1]);
    let block = Block::from_edges(bridge, (src, 3), (dst, 2))?;
    assert_eq!(block.src().to_data().as_slice::<u32>().unwrap(), [2, 0, 1]);
    assert_eq!(flat(block.sum(features.clone())?), [1.0, 6.0]);
    let reversed = Block::from_edges(bridge, (block.dst(), 2), (block.src(), 3))?;
    assert_eq!(flat(reversed.sum(features.clone())?), [1.0, 2.0, 2.0]);
    let none = bridge.tensor(&[0_i64; 0])?;
    assert_eq!(
        flat(Block::from_edges(bridge, (none.clone(), 3), (none, 1))?.sum(features)?),
        [0.0]
    );
    Ok(())
}

fn is_out_of_range(block: Result<Block>) -> bool {
    matches!(block, Err(Error::Store(warpstore::Error::Faults(_))))
}

fn edges_out_of_range_are_refused(bridge: &Bridge) -> Result<()> {
    let mut sampled = sample(bridge, &EDGES, &[1])?;
    sampled.src_nodes = 2;
    assert!(is_out_of_range(Block::new(bridge, &sampled, 0)));
    let wide = [bridge.tensor(&[1_i64 << 32])?, bridge.tensor(&[u64::MAX])?];
    for src in wide.into_iter().chain([bridge.tensor(&[2_u32])?, bridge.tensor(&[-1_i32])?]) {
        assert!(is_out_of_range(Block::from_edges(
            bridge,
            (src, 2),
            (bridge.tensor(&[0_u32])?, 1)
        )));
    }
    Ok(())
}

fn f16_overflows_to_infinity(bridge: &Bridge) -> Result<()> {
    let block = Block::new(bridge, &sample(bridge, &EDGES, &[1, 2, 3])?, 0)?;
    let features = bridge.tensor(&[warpstore::f16::from_f32(48000.0); 4])?.reshape([4, 1]);
    let features = features.require_grad();
    assert_eq!(flat(block.sum(features.clone())?), [f32::INFINITY, 48000.0, 0.0]);
    assert_eq!(flat(block.mean(features.clone())?), [48000.0, 48000.0, 0.0]);
    for (reduce, share) in [Block::sum, Block::mean].into_iter().zip([48000.0, 24000.0]) {
        let loss = (reduce(&block, features.clone())?.cast(DType::F32) * 48000.0).sum();
        assert_eq!(
            flat(features.grad(&loss.backward()).unwrap()),
            [0.0, share, 0.0, f32::INFINITY]
        );
    }
    Ok(())
}
