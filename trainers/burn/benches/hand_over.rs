//! Measures what it costs to hand rows to burn and to take their gradients back.
//!
//! A step pools 26 slots of one key each, and has the smallest loss that gives a real gradient.
//! Every time is the median of several rounds, each of which ends by waiting for both libraries.

use std::time::Instant;

use anyhow::Result;
use burn::tensor::{Tensor, TensorData};
use warpstore::Buffer;
use warpstore::embedding::{Bags, Keys, Optimizer, TableConfig};
use warpstore_burn::{Bridge, Embedding};

const SLOTS: usize = 26;
const DIM: usize = 128;
const ROUNDS: usize = 5;

fn main() -> Result<()> {
    let bridge = Bridge::auto()?;
    let (stream, device) = (bridge.stream(), bridge.device());
    println!("Microseconds on {}.", stream.device().name());

    let one = Buffer::from_slice(stream, &[1.0_f32])?;
    let tensor = bridge.tensor(&one)?;
    let out = time(&bridge, || Ok(bridge.tensor(&one).map(drop)?))?;
    let back = time(&bridge, || Ok(bridge.buffer::<f32, _>(tensor.clone()).map(drop)?))?;
    println!("One number: {out:.0} to burn, and {back:.0} back.");

    println!("samples  table alone  burn alone  layer  hand-over  through the host");
    for samples in [128, 8192] {
        let config = TableConfig::plain([DIM; SLOTS], Optimizer::Sgd, 1e-3);
        let mut layer = Embedding::new(&bridge, config)?;
        let mut rng = fastrand::Rng::with_seed(0);
        let keys: Vec<_> = (0..SLOTS * samples).map(|_| rng.u64(..100_000)).collect();
        let lengths = Buffer::from_slice(stream, &vec![1_u32; keys.len()])?;
        let keys = Buffer::from_slice(stream, &keys)?;
        let (keys, bags) = (Keys::even(&keys), Bags::from_lengths(&lengths).as_matrix());
        let shape = [samples, SLOTS * DIM];
        let loss = |rows: Tensor<2>| rows.square().sum();

        let mut rows = Buffer::<f32>::zeroed(stream, shape[0] * shape[1])?;
        let table_alone = time(&bridge, || {
            let pulled = layer.table_mut().pull_pooled(stream, keys, bags, &mut rows)?;
            Ok(layer.table_mut().push(stream, pulled, &rows)?)
        })?;
        let resident = layer.lookup_pooled(keys, bags)?;
        let burn_alone = time(&bridge, || {
            let leaf = resident.clone().autodiff().require_grad();
            // The gradient is kept, or fusion would not compute it.
            let _gradient = leaf.grad_remove(&mut loss(leaf.clone()).backward());
            Ok(device.flush()?)
        })?;
        let whole = time(&bridge, || {
            let mut gradients = loss(layer.forward_pooled(keys, bags)?).backward();
            Ok(layer.step(&mut gradients)?)
        })?;
        let copied = time(&bridge, || {
            let mut rows = vec![0.0_f32; shape[0] * shape[1]];
            let pulled = layer.table_mut().pull_pooled(stream, keys, bags, &mut rows)?;
            let leaf = Tensor::from_data(TensorData::new(rows, shape), device).require_grad();
            let gradient = leaf.grad_remove(&mut loss(leaf.clone()).backward());
            let gradient = gradient.expect("the loss depends on the leaf").try_into_data()?;
            Ok(layer.table_mut().push(stream, pulled, gradient.as_slice::<f32>()?)?)
        })?;
        layer.table().check(stream)?;
        let cost = whole - table_alone - burn_alone;
        println!(
            "{samples:7} {table_alone:12.0} {burn_alone:11.0} {whole:6.0} {cost:10.0} {copied:17.0}"
        );
    }
    Ok(())
}

/// The microseconds that a call takes among others like it.
fn time(bridge: &Bridge, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut round = |calls: usize| -> Result<f64> {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        bridge.device().sync()?;
        bridge.stream().synchronize()?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / calls as f64)
    };
    // The first calls compile kernels and create rows.
    round(2)?;
    let calls = (30_000.0 / round(1)?).ceil() as usize;
    let mut times = (0..ROUNDS).map(|_| round(calls)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[ROUNDS / 2])
}
