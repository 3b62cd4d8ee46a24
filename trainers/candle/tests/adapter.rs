//! The adapter against numbers that can be checked by hand, and against candle's own layers.

use candle_core::{DType, Device, Tensor, Var};
use warpstore::FaultKind;
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{
    Bags, Ctr, HostTier, Initializer, Keys, Optimizer, Table, TableConfig, Trainable,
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
    Ok(tensor.flatten_all()?.to_vec1()?)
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
    assert_eq!(layer.table().len(bridge.stream())?, 0);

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

/// One step on a plain and a pooled forward call. Returns the bits of every kind of output.
fn learn(layer: &mut Embedding<impl Trainable>, keys: &[u64; 16]) -> Result<Vec<u32>> {
    let bags = Bags::mean(&[0, 3, 8, 8, 16]);
    let (rows, pooled) = (layer.forward(keys)?, layer.forward_pooled(Keys::even(keys), bags)?);
    layer.step(&(rows.sqr()?.sum_all()? + pooled.sin()?.sum_all()?)?.backward()?)?;
    let after = [layer.lookup(keys)?, layer.lookup_pooled(Keys::even(keys), bags)?];
    assert_ne!(flat(&after[0])?, flat(&rows)?);
    let outputs = [rows, pooled].iter().chain(&after).map(flat).collect::<Result<Vec<_>>>()?;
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
