//! The adapter against numbers that can be checked by hand, and against candle's own layers.

use candle_core::{DType, Device, Tensor, Var};
use warpstore::FaultKind;
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{
    Bags, Ctr, HostTier, Initializer, Keys, Optimizer, Pooling, Table, TableConfig, Trainable,
};
use warpstore::graph::{EdgeList, EdgeSet, GraphTable, Hop, HostGraph, Sampling, Seeds};
use warpstore_candle::{Block, Bridge, Embedding, Error, Result};

/// Runs each test on the CPU, on a GPU with a stream of its own, and on candle's default one.
macro_rules! on_each_device {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use super::{Bridge, Device, Result};

            #[test]
            fn cpu() -> Result<()> {
                super::$name(&Bridge::new(&Device::Cpu)?)
            }

            #[test]
            #[cfg_attr(not(feature = "cuda"), ignore = "needs a GPU")]
            fn cuda() -> Result<()> {
                super::$name(&Bridge::new(&Device::new_cuda_with_stream(0)?)?)
            }

            #[test]
            #[cfg_attr(not(feature = "cuda"), ignore = "needs a GPU")]
            fn cuda_per_thread() -> Result<()> {
                super::$name(&Bridge::new(&Device::new_cuda(0)?)?)
            }
        }
    )+};
}

on_each_device!(
    values_cross_in_both_directions,
    training_agrees_with_a_dense_variable,
    a_layer_used_twice_updates_each_key_once,
    pooled_bags_share_their_gradient,
    only_outputs_in_the_loss_are_trained,
    a_gradient_that_is_not_finite_is_reported,
    bad_arguments_are_refused,
    a_block_averages_neighbours_and_passes_gradients,
    a_block_without_edges_gives_zeros,
    each_node_type_has_its_own_slot_and_rows,
    a_step_follows_slow_work_of_candle,
    shards_give_the_bits_of_a_single_table,
    passes_give_the_bits_of_a_single_table,
    a_cache_gives_the_bits_of_a_single_table,
    a_prefetch_brings_rows_to_the_cache,
    halves_train_as_rounded_singles_do,
    a_pooled_call_may_leave_slots_out,
    weights_get_their_gradient,
    weights_may_come_from_the_same_layer,
    a_block_agrees_with_index_add,
    a_block_counts_beyond_what_halves_can,
    a_block_follows_its_fields,
    a_block_refuses_wrong_edges,
    a_block_of_f16_overflows_to_infinity,
    a_late_gradient_is_refused,
    a_trained_output_takes_no_second_gradient,
    a_deep_pipeline_is_refused,
);

/// A layer at rate 1 whose vectors start as ones.
fn ones(bridge: &Bridge, dims: &[usize], optimizer: Optimizer) -> Result<Embedding> {
    let mut config = TableConfig::plain(dims.iter().copied(), optimizer, 1.0);
    for space in &mut config.spaces {
        space.initializer = Some(Initializer::Constant(1.0));
    }
    Embedding::new(bridge, config)
}

fn flat(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(tensor.flatten_all()?.to_dtype(DType::F32)?.to_vec1()?)
}

fn first_block(bridge: &Bridge, nodes: &[u64]) -> Result<warpstore::graph::Block> {
    let edges = EdgeList::from_pairs([(1, 2), (1, 4), (2, 4)]);
    let graph = GraphTable::new(bridge.stream(), &HostGraph::new(&edges)?)?;
    let mut batch = graph.mini_batch(bridge.stream(), nodes, &[Hop::new(9)], Sampling::new(0))?;
    Ok(batch.blocks.remove(0))
}

fn values_cross_in_both_directions(bridge: &Bridge) -> Result<()> {
    let keys = warpstore::Buffer::from_slice(bridge.stream(), &[0, 1, 2, 3, 4, u64::MAX])?;
    let matrix = bridge.tensor(&keys)?.reshape((2, 3))?;
    assert_eq!(matrix.to_vec2::<i64>()?, [[0, 1, 2], [3, 4, -1]]);
    let back = |tensor| Ok::<_, Error>(bridge.buffer::<u64>(&tensor)?.to_vec(bridge.stream())?);
    assert_eq!(back(matrix.t()?)?, [0, 3, 1, 4, 2, u64::MAX]);
    assert_eq!(back(matrix.narrow(0, 1, 1)?)?, [3, 4, u64::MAX]);
    Ok(())
}

fn training_agrees_with_a_dense_variable(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[3], Optimizer::Sgd)?;
    let dense = Var::ones((20, 3), DType::F32, bridge.device())?;
    let weights = Tensor::new(&[[0.5_f32], [-1.0], [0.25]], bridge.device())?;
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..30 {
        let keys: Vec<u64> = (0..16).map(|_| rng.u64(..20)).collect();
        let targets = bridge.tensor(&keys.iter().map(|_| rng.f32()).collect::<Vec<_>>())?;
        let gradients = |rows: Tensor| {
            (rows.matmul(&weights)?.squeeze(1)? - &targets)?.sqr()?.mean_all()?.backward()
        };
        let rows = layer.forward(&keys)?;
        layer.step(&gradients(rows)?)?;
        let of_dense = gradients(dense.index_select(&bridge.tensor(&keys)?, 0)?)?;
        dense.set(&(dense.as_tensor() - of_dense.get(&dense).unwrap())?)?;
    }
    let rows = layer.lookup(&(0..20).collect::<Vec<_>>())?;
    for (found, expected) in flat(&rows)?.into_iter().zip(flat(&dense)?) {
        assert!((found - expected).abs() < 1e-5 && found != 1.0, "{found} is not {expected}");
    }
    Ok(())
}

fn a_layer_used_twice_updates_each_key_once(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1], Optimizer::adagrad())?;
    let loss = (layer.forward(&[7, 8])?.sum_all()? + (layer.forward(&[7])?.sum_all()? * 3.0)?)?;
    layer.step(&loss.backward()?)?;
    // One update of key 7 sums (1 + 3)^2. Two would sum 1^2 + 3^2.
    let rows = layer.table().export(bridge.stream())?.remove(0);
    assert_eq!((rows.keys, rows.state), (vec![7, 8], vec![16.0, 1.0]));
    assert_eq!(layer.table().stats(bridge.stream())?.steps, 1);
    Ok(())
}

fn pooled_bags_share_their_gradient(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1, 2], Optimizer::Sgd)?;
    // Slot 0 has the bags {1, 2} and {}, and slot 1 has {5} and {5}.
    let (keys, bags) = (Keys::new(&[1, 2, 5, 5], &[2, 2]), Bags::mean(&[0, 2, 2, 3, 4]));
    let rows = layer.forward_pooled(keys, bags)?;
    assert_eq!(rows.to_vec2::<f32>()?, [[1.0, 1.0, 1.0], [0.0, 1.0, 1.0]]);
    let gradient = Tensor::new(&[[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]], bridge.device())?;
    layer.step(&(rows * gradient)?.sum_all()?.backward()?)?;
    assert_eq!(flat(&layer.lookup_pooled(keys, bags)?)?, [0.5, -6.0, -8.0, 0.0, -6.0, -8.0]);
    Ok(())
}

fn only_outputs_in_the_loss_are_trained(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1], Optimizer::Sgd)?;
    layer.forward(&[1])?;
    let loss = ((layer.forward(&[2])? * 3.0)? + layer.lookup(&[1])?)?;
    let gradients = loss.sum_all()?.backward()?;
    layer.step(&gradients)?;
    layer.step(&gradients)?;
    assert_eq!(flat(&layer.lookup(&[1, 2, 3])?)?, [1.0, -2.0, 0.0]);
    assert_eq!(layer.table().len(bridge.stream())?, 2);
    Ok(())
}

fn a_gradient_that_is_not_finite_is_reported(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1], Optimizer::Sgd)?;
    let loss = (layer.forward(&[1, 2])?.squeeze(1)? * bridge.tensor(&[f32::NAN, 2.0])?)?;
    layer.step(&loss.sum_all()?.backward()?)?;
    let report = layer.table().check(bridge.stream());
    assert!(
        matches!(&report, Err(warpstore::Error::Faults(faults)) if faults[0].kind == FaultKind::NonFinite),
        "{report:?}"
    );
    assert_eq!(flat(&layer.lookup(&[1, 2])?)?, [1.0, -1.0]);
    Ok(())
}

fn bad_arguments_are_refused(bridge: &Bridge) -> Result<()> {
    let ctr = Embedding::new(bridge, TableConfig::ctr([4], Ctr::default()));
    assert!(matches!(ctr, Err(Error::NotPlain)));
    let mut layer = ones(bridge, &[1, 2], Optimizer::Sgd)?;
    assert!(matches!(layer.forward(&[1, 2]), Err(Error::UnevenWidths(1, 2))));
    let three_bags = layer.forward_pooled(Keys::even(&[1, 2]), Bags::sum(&[0, 1, 1, 2]));
    assert!(matches!(three_bags, Err(Error::Store(_))));
    let (keys, bags) = (Keys::even(&[1, 2]), Bags::sum(&[0, 1, 2]));
    assert!(matches!(
        layer.forward_pooled(keys, bags.all(Pooling::Sequence)),
        Err(Error::Store(_))
    ));
    let one_weight = layer.forward_weighted(keys, bags, &bridge.tensor(&[1.0_f32])?);
    assert!(matches!(one_weight, Err(Error::Store(warpstore::Error::Length { .. }))));
    assert_eq!(layer.table().len(bridge.stream())?, 0);
    assert!(matches!(layer.with_dtype(DType::F64), Err(Error::RowType(DType::F64))));

    let row = bridge.tensor(&[1.0_f32])?.reshape((1, 1))?;
    assert!(matches!(bridge.buffer::<u64>(&row), Err(Error::DType { .. })));
    let block = first_block(bridge, &[1])?;
    assert!(matches!(Block::new(bridge, &block, 1), Err(Error::EdgeType { found: 1, count: 1 })));
    assert!(matches!(Block::new(bridge, &block, 0)?.sum(&row), Err(Error::TooFewRows { .. })));
    if bridge.device().is_cuda() {
        let on_cpu = row.to_device(&Device::Cpu)?;
        assert!(matches!(bridge.buffer::<f32>(&on_cpu), Err(Error::ForeignTensor(_))));
    }
    Ok(())
}

fn a_block_averages_neighbours_and_passes_gradients(bridge: &Bridge) -> Result<()> {
    let block = Block::new(bridge, &first_block(bridge, &[1, 2, 3])?, 0)?;
    assert_eq!(
        (block.src.to_vec1::<u32>()?, block.dst.to_vec1::<u32>()?),
        (vec![1, 3, 3], vec![0, 0, 1])
    );
    let features = Var::new(&[[1.0_f32], [2.0], [3.0], [4.0]], bridge.device())?;
    let means = block.mean(&features)?;
    assert_eq!(flat(&means)?, [3.0, 4.0, 0.0]);
    assert_eq!(flat(means.sum_all()?.backward()?.get(&features).unwrap())?, [0.0, 0.5, 0.0, 1.5]);
    Ok(())
}

fn a_block_without_edges_gives_zeros(bridge: &Bridge) -> Result<()> {
    let block = Block::new(bridge, &first_block(bridge, &[4])?, 0)?;
    assert_eq!(flat(&block.mean(&Tensor::ones((1, 2), DType::F32, bridge.device())?)?)?, [0.0; 2]);
    Ok(())
}

fn each_node_type_has_its_own_slot_and_rows(bridge: &Bridge) -> Result<()> {
    let (stream, buys) = (bridge.stream(), EdgeList::from_pairs([(1, 1), (1, 2), (2, 3)]));
    let graph = HostGraph::builder().nodes("user", &[]).nodes("item", &[]);
    let graph = graph.edges(EdgeSet::new("buys", "user", "item", &buys)).build()?;
    let (graph, users) = (GraphTable::new(stream, &graph)?, [Seeds::new(0, &[1, 2])]);
    let batch = graph.typed_batch(stream, &users, &[Hop::new(9)], Sampling::new(0))?;
    let block = Block::typed(bridge, &batch.blocks[0], 0)?;
    assert_eq!((block.src_nodes, block.dst_nodes), (3, 2));
    let unknown = Block::typed(bridge, &batch.blocks[0], 1);
    assert!(matches!(unknown, Err(Error::EdgeType { found: 1, count: 1 })));

    // The items' gradients are 1/2, 1/2 and 1, and users of the same ids have none.
    let mut config = TableConfig::plain([1, 1], Optimizer::Sgd, 1.0);
    config.spaces.iter_mut().for_each(|space| space.initializer = Some(Initializer::Constant(1.0)));
    let mut layer = Embedding::new(bridge, config)?;
    let items = layer.forward_slots(&batch.nodes, &batch.node_counts)?.narrow(0, 2, 3)?;
    layer.step(&block.mean(&items)?.sum_all()?.backward()?)?;
    let rows = layer.lookup_slots(&batch.nodes, &batch.node_counts)?;
    assert_eq!(flat(&rows)?, [1.0, 1.0, 0.5, 0.5, 0.0]);
    Ok(())
}

/// Nothing here waits before the end, so any step that ran out of order would change the result.
fn a_step_follows_slow_work_of_candle(bridge: &Bridge) -> Result<()> {
    let side = if bridge.device().is_cuda() { 4096 } else { 8 };
    let mut layer = ones(bridge, &[1], Optimizer::Sgd)?;
    let keys = warpstore::Buffer::from_slice(bridge.stream(), &[5_u64])?;
    let square = Tensor::ones((side, side), DType::F32, bridge.device())?;
    for _ in 0..10 {
        let one = (square.matmul(&square)?.narrow(0, 0, 1)?.narrow(1, 0, 1)? / side as f64)?;
        // The gradient of w^2 / 4 is w / 2.
        let loss = ((layer.forward(&keys)?.sqr()? * one)? / 4.0)?;
        layer.step(&loss.backward()?)?;
    }
    assert_eq!(flat(&layer.lookup(&keys)?)?, [1.0 / 1024.0]);
    Ok(())
}

fn two_slots() -> TableConfig {
    TableConfig::plain([3, 3], Optimizer::adam(), 0.1)
}

/// Batches of eight keys for each of two slots, which repeat within and among them.
fn random_batches() -> [[u64; 16]; 6] {
    let mut rng = fastrand::Rng::with_seed(1);
    std::array::from_fn(|_| std::array::from_fn(|_| rng.u64(..30)))
}

/// One step on a plain, a pooled and a weighted forward call. Returns the bits of every kind of output.
fn learn(layer: &mut Embedding<impl Trainable>, keys: &[u64; 16]) -> Result<Vec<u32>> {
    let bags = Bags::mean(&[0, 3, 8, 8, 16]);
    let (rows, pooled) = (layer.forward(keys)?, layer.forward_pooled(Keys::even(keys), bags)?);
    let weighted = layer.forward_weighted(Keys::even(keys), bags, &rows.sum(1)?)?;
    layer.prefetch(Keys::even(&keys.map(|key| key + 1)))?;
    let loss = (rows.sqr()?.sum_all()? + (&pooled + &weighted)?.sin()?.sum_all()?)?;
    layer.step(&loss.backward()?)?;
    let after = [layer.lookup(keys)?, layer.lookup_pooled(Keys::even(keys), bags)?];
    assert_ne!(flat(&after[0])?, flat(&rows)?);
    let outputs =
        [rows, pooled, weighted].iter().chain(&after).map(flat).collect::<Result<Vec<_>>>()?;
    Ok(outputs.concat().into_iter().map(f32::to_bits).collect())
}

fn shards_give_the_bits_of_a_single_table(bridge: &Bridge) -> Result<()> {
    let (stream, mut single) = (bridge.stream(), Embedding::new(bridge, two_slots())?);
    let cluster = Cluster::new(&vec![stream.device().clone(); 3])?;
    let mut sharded = Embedding::from_table(bridge, ShardedTable::new(&cluster, two_slots())?)?;
    for keys in &random_batches() {
        assert_eq!(learn(&mut sharded, keys)?, learn(&mut single, keys)?);
    }
    assert_eq!(sharded.table().digest(stream)?, single.table().digest(stream)?);
    Ok(())
}

fn passes_give_the_bits_of_a_single_table(bridge: &Bridge) -> Result<()> {
    let (stream, mut single) = (bridge.stream(), Embedding::new(bridge, two_slots())?);
    let whole = Table::new(&warpstore::Device::cpu().stream()?, two_slots())?;
    let (mut tier, table) = HostTier::new(stream, whole, 4096)?;
    let mut layer = Embedding::from_table(bridge, table)?;
    for pass in random_batches().chunks(2) {
        let mut keys = tier.pass_keys();
        for batch in pass {
            assert!(keys.add(batch, &[8, 8])?);
        }
        tier.begin_pass(stream, layer.table_mut(), &keys)?;
        for batch in pass {
            assert_eq!(learn(&mut layer, batch)?, learn(&mut single, batch)?);
        }
        tier.end_pass(stream, layer.table_mut())?;
    }
    tier.check(stream, layer.table())?;
    let (cpu, whole) = tier.whole()?;
    assert_eq!(whole.digest(cpu)?, single.table().digest(stream)?);
    Ok(())
}

fn a_cache_gives_the_bits_of_a_single_table(bridge: &Bridge) -> Result<()> {
    let (stream, mut config) = (bridge.stream(), two_slots());
    config.device_memory = Some(2048);
    let cluster = Cluster::new(&vec![stream.device().clone(); 2])?;
    let sharded = Embedding::from_table(bridge, ShardedTable::new(&cluster, config.clone())?)?;
    let mut sharded = sharded.with_dtype(DType::BF16)?;
    let mut cached = Embedding::new(bridge, config)?.with_dtype(DType::BF16)?;
    let mut single = Embedding::new(bridge, two_slots())?.with_dtype(DType::BF16)?;
    for keys in &random_batches() {
        let expected = learn(&mut single, keys)?;
        assert_eq!(learn(&mut cached, keys)?, expected);
        assert_eq!(learn(&mut sharded, keys)?, expected);
    }
    assert_eq!(cached.table().digest(stream)?, single.table().digest(stream)?);
    Ok(())
}

fn a_prefetch_brings_rows_to_the_cache(bridge: &Bridge) -> Result<()> {
    let (stream, keys, mut config) = (bridge.stream(), Keys::even(&[1, 2]), two_slots());
    config.device_memory = Some(1 << 16);
    let mut layer = Embedding::new(bridge, config)?;
    layer.table_mut().assign(stream, keys, &[1.0; 6])?;
    assert_eq!(layer.table().stats(stream)?.rows_fetched, 0);
    layer.prefetch(keys)?;
    assert_eq!(layer.table().stats(stream)?.rows_fetched, 2);
    Ok(())
}

fn halves_train_as_rounded_singles_do(bridge: &Bridge) -> Result<()> {
    for dtype in [DType::BF16, DType::F16] {
        let mut half = Embedding::new(bridge, two_slots())?.with_dtype(dtype)?;
        let mut single = Embedding::new(bridge, two_slots())?;
        for keys in &random_batches() {
            let (own, rounded) = (half.forward(keys)?, single.forward(keys)?.to_dtype(dtype)?);
            assert_eq!((own.dtype(), flat(&own)?), (dtype, flat(&rounded)?));
            half.step(&own.sqr()?.sum_all()?.backward()?)?;
            single.step(&rounded.sqr()?.sum_all()?.backward()?)?;
        }
        assert_eq!(half.table().digest(bridge.stream())?, single.table().digest(bridge.stream())?);
    }

    let mut layer = ones(bridge, &[1], Optimizer::Sgd)?;
    let before = layer.forward(&[1])?;
    let mut layer = layer.with_dtype(DType::BF16)?;
    let loss = (before + layer.forward(&[1])?.to_dtype(DType::F32)?)?;
    layer.step(&loss.backward()?)?;
    assert_eq!(flat(&layer.lookup(&[1])?)?, [-1.0]);
    Ok(())
}

fn a_pooled_call_may_leave_slots_out(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1, 2], Optimizer::Sgd)?;
    let rows = layer.forward_pooled(Keys::slot(1, &[4, 5, 6]), Bags::from_lengths(&[2, 1]))?;
    assert_eq!(rows.to_vec2::<f32>()?, [[2.0; 2], [1.0; 2]]);
    Ok(())
}

fn weights_get_their_gradient(bridge: &Bridge) -> Result<()> {
    for dtype in [DType::F32, DType::BF16] {
        let mut layer = ones(bridge, &[2], Optimizer::Sgd)?.with_dtype(dtype)?;
        let (keys, bags) = (Keys::even(&[1, 2, 3]), Bags::mean(&[0, 2, 3]));
        layer.table_mut().assign(bridge.stream(), keys, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
        let weights = bridge.tensor(&[2.0_f32, 4.0, 1.0])?.reshape((3, 1))?.to_dtype(dtype)?;
        let weights = Var::from_tensor(&weights)?;
        let rows = layer.forward_weighted(keys, bags, &weights)?;
        assert_eq!(flat(&rows)?, [7.0, 10.0, 5.0, 6.0]);
        assert_eq!(flat(&layer.lookup_weighted(keys, bags, &weights)?)?, flat(&rows)?);
        // A weight's gradient is the sum of its row, over the size of its bag.
        let gradients = rows.sum_all()?.backward()?;
        assert_eq!(flat(gradients.get(&weights).unwrap())?, [1.5, 3.5, 11.0]);
        layer.step(&gradients)?;
        assert_eq!(flat(&layer.lookup(&[1, 2, 3])?)?, [0.0, 1.0, 1.0, 2.0, 4.0, 5.0]);
        assert!(rows.sum_all()?.backward().is_err(), "the pull has been pushed");

        let constant = layer.forward_weighted(keys, bags, &weights.detach())?;
        layer.step(&constant.sum_all()?.backward()?)?;
        assert_eq!(flat(&layer.lookup(&[3])?)?, [3.0, 4.0]);
    }
    Ok(())
}

fn weights_may_come_from_the_same_layer(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1], Optimizer::Sgd)?;
    layer.table_mut().assign(bridge.stream(), Keys::even(&[1, 2]), &[3.0, 5.0])?;
    // The loss is the product of the two rows, so each one's gradient is the other.
    let weight = layer.forward(&[1])?;
    let loss = layer.forward_weighted(Keys::even(&[2]), Bags::sum(&[0, 1]), &weight)?;
    layer.step(&loss.backward()?)?;
    assert_eq!(flat(&layer.lookup(&[1, 2])?)?, [-2.0, 2.0]);
    Ok(())
}

/// A block of random edges in no order.
fn random_block(bridge: &Bridge, len: usize, [src_nodes, dst_nodes]: [usize; 2]) -> Result<Block> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut ends = |nodes: usize| {
        let ends = Vec::from_iter((0..len).map(|_| rng.u32(..nodes as u32)));
        warpstore::Buffer::from_slice(bridge.stream(), &ends)
    };
    let edges =
        warpstore::graph::Edges { src: ends(src_nodes)?, dst: ends(dst_nodes)?, edge_ids: None };
    Block::new(bridge, &warpstore::graph::Block { src_nodes, dst_nodes, edges: vec![edges] }, 0)
}

/// Rows of `f64` take `index_add`. The features are a transposed view with rows to spare.
fn a_block_agrees_with_index_add(bridge: &Bridge) -> Result<()> {
    let (block, mut rng) = (random_block(bridge, 2000, [90, 700])?, fastrand::Rng::with_seed(2));
    let values = bridge.tensor(&Vec::from_iter((0..700).map(|_| rng.f32() - 0.5)))?;
    let features = Var::from_tensor(&values.reshape((7, 100))?)?;
    for reduce in [Block::sum, Block::mean] {
        let run = |dtype| {
            let output = reduce(&block, &features.to_dtype(dtype)?.t()?)?;
            assert_eq!(output.dtype(), dtype);
            let gradients = output.sqr()?.sum_all()?.backward()?;
            Ok::<_, Error>([flat(&output)?, flat(gradients.get(&features).unwrap())?].concat())
        };
        let expected = run(DType::F64)?;
        for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F16, 0.01), (DType::BF16, 0.08)] {
            let found = run(dtype)?;
            assert_eq!(found, run(dtype)?);
            for (found, expected) in found.into_iter().zip(&expected) {
                let error = (found - expected).abs() / (1.0 + expected.abs());
                assert!(error < tolerance, "{dtype:?}: {found} is not {expected}");
            }
        }
    }
    Ok(())
}

fn a_block_counts_beyond_what_halves_can(bridge: &Bridge) -> Result<()> {
    let ones = Tensor::ones((9, 1), DType::BF16, bridge.device())?;
    assert_eq!(flat(&random_block(bridge, 4096, [9, 1])?.sum(&ones)?)?, [4096.0]);
    Ok(())
}

fn a_block_follows_its_fields(bridge: &Bridge) -> Result<()> {
    let mut block = Block::new(bridge, &first_block(bridge, &[1, 2, 3])?, 0)?;
    let features = bridge.tensor(&[1.0_f32, 2.0, 3.0, 4.0])?.reshape((4, 1))?;
    (block.src, block.dst) = (block.src.narrow(0, 1, 2)?, block.dst.narrow(0, 1, 2)?);
    assert_eq!(flat(&block.sum(&features)?)?, [4.0, 4.0, 0.0]);
    block.src.slice_set(&bridge.tensor(&[0_u32])?, 0, 1)?;
    assert_eq!(flat(&block.sum(&features)?)?, [4.0, 1.0, 0.0]);
    (block.src, block.dst) = (bridge.tensor(&[1_i64, 2])?, bridge.tensor(&[2_u8, 0])?);
    assert_eq!(flat(&block.sum(&features)?)?, [3.0, 0.0, 2.0]);
    block.dst_nodes = 1;
    assert!(matches!(block.sum(&features), Err(Error::Store(warpstore::Error::Faults(_)))));
    Ok(())
}

fn a_block_refuses_wrong_edges(bridge: &Bridge) -> Result<()> {
    let features = Tensor::ones((4, 1), DType::F32, bridge.device())?;
    let mut sampled = first_block(bridge, &[1, 2, 3])?;
    sampled.edges[0].src = warpstore::Buffer::from_slice(bridge.stream(), &[0, 1, 4])?;
    let mut block = Block::new(bridge, &sampled, 0)?;
    for src in [block.src.clone(), bridge.tensor(&[1_i64 << 32; 3])?, bridge.tensor(&[-1_i64; 3])?]
    {
        block.src = src;
        assert!(matches!(block.sum(&features), Err(Error::Store(warpstore::Error::Faults(_)))));
    }
    block.src = bridge.tensor(&[0.5_f32; 3])?;
    assert!(matches!(block.sum(&features), Err(Error::DType { found: DType::F32, .. })));
    Ok(())
}

fn a_block_of_f16_overflows_to_infinity(bridge: &Bridge) -> Result<()> {
    let block = Block::new(bridge, &first_block(bridge, &[1, 2, 3])?, 0)?;
    let features = bridge.tensor(&[warpstore::f16::from_f32(48000.0); 4])?.reshape((4, 1))?;
    let features = Var::from_tensor(&features)?;
    assert_eq!(flat(&block.sum(&features)?)?, [f32::INFINITY, 48000.0, 0.0]);
    assert_eq!(flat(&block.mean(&features)?)?, [48000.0, 48000.0, 0.0]);
    for (reduce, share) in [Block::sum, Block::mean].into_iter().zip([48000.0, 24000.0]) {
        let loss = (reduce(&block, &features)?.to_dtype(DType::F32)? * 48000.0)?.sum_all()?;
        let gradient = flat(loss.backward()?.get(&features).unwrap())?;
        assert_eq!(gradient, [0.0, share, 0.0, f32::INFINITY]);
    }
    Ok(())
}

fn a_late_gradient_is_refused(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1], Optimizer::Sgd)?;
    let (first, late) = (layer.forward(&[1])?, layer.forward(&[2])?);
    layer.step(&first.backward()?)?;
    assert!(matches!(layer.step(&late.backward()?), Err(Error::LateGradient)));
    for expected in [0.0, -1.0, -2.0] {
        let fresh = layer.forward(&[3])?;
        assert!(matches!(layer.step(&(&fresh + &late)?.backward()?), Err(Error::LateGradient)));
        layer.step(&(fresh + late.detach())?.backward()?)?;
        assert_eq!(flat(&layer.lookup(&[1, 2, 3])?)?, [0.0, 1.0, expected]);
    }
    Ok(())
}

fn a_trained_output_takes_no_second_gradient(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1], Optimizer::Sgd)?;
    let rows = layer.forward(&[1])?;
    layer.step(&rows.backward()?)?;
    assert!(matches!(layer.step(&rows.sqr()?.backward()?), Err(Error::LateGradient)));
    let loss = (layer.forward(&[2])? + rows)?;
    layer.step(&loss.backward()?)?;
    assert_eq!(flat(&layer.lookup(&[1, 2])?)?, [0.0, 0.0]);
    Ok(())
}

/// More calls are ahead of the step than the layer remembers.
fn a_deep_pipeline_is_refused(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1], Optimizer::Sgd)?;
    let ahead = (0..1100).map(|key| layer.forward(&[key])).collect::<Result<Vec<_>>>()?;
    layer.step(&ahead[0].backward()?)?;
    layer.forward(&[0])?;
    assert!(matches!(layer.step(&ahead[1].backward()?), Err(Error::LateGradient)));
    Ok(())
}
