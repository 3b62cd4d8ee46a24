//! Layers over every kind of table give the bits of one over a single table.

use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{Bags, HostTier, Keys, Optimizer, Table, TableConfig, Trainable};
use warpstore_burn::{Bridge, Embedding, Result};

use super::flat;

on_each_device!(shards, a_cache, a_prefetch_brings_rows_to_the_cache, passes);

fn config() -> TableConfig {
    TableConfig::plain([4, 4], Optimizer::adam(), 0.1)
}

/// Eight keys for each of two slots, which repeat within and among the batches.
fn batches() -> [[u64; 16]; 4] {
    let mut rng = fastrand::Rng::with_seed(2);
    std::array::from_fn(|_| std::array::from_fn(|_| rng.u64(..20)))
}

/// Takes a step, and returns the bits of the rows after it.
fn learn(layer: &mut Embedding<impl Trainable>, keys: &[u64; 16]) -> Result<Vec<u32>> {
    let rows = layer.forward(keys)?;
    let pooled = layer.forward_pooled(Keys::even(keys), Bags::mean(&[0, 5, 8, 8, 16]))?;
    layer.prefetch(Keys::even(&keys.map(|key| key + 1)))?;
    layer.step(&mut (rows.clone().square().sum() + pooled.square().sum()).backward())?;
    let after = flat(layer.lookup(keys)?);
    assert_ne!(after, flat(rows));
    Ok(after.into_iter().map(f32::to_bits).collect())
}

fn agrees(bridge: &Bridge, mut layer: Embedding<impl Trainable>) -> Result<()> {
    let mut single = Embedding::new(bridge, config())?;
    for keys in &batches() {
        assert_eq!(learn(&mut layer, keys)?, learn(&mut single, keys)?);
    }
    assert_eq!(layer.table().digest(bridge.stream())?, single.table().digest(bridge.stream())?);
    Ok(())
}

fn shards(bridge: &Bridge) -> Result<()> {
    let cluster = Cluster::new(&vec![bridge.stream().device().clone(); 3])?;
    agrees(bridge, Embedding::from_table(bridge, ShardedTable::new(&cluster, config())?)?)
}

fn a_cache(bridge: &Bridge) -> Result<()> {
    let mut config = config();
    config.device_memory = Some(64 << 20);
    agrees(bridge, Embedding::new(bridge, config)?)
}

fn a_prefetch_brings_rows_to_the_cache(bridge: &Bridge) -> Result<()> {
    let (stream, keys, mut config) = (bridge.stream(), Keys::even(&[1, 2]), config());
    config.device_memory = Some(1 << 16);
    let mut layer = Embedding::new(bridge, config)?;
    layer.table_mut().assign(stream, keys, &[1.0; 8])?;
    assert_eq!(layer.table().stats(stream)?.rows_fetched, 0);
    layer.prefetch(keys)?;
    assert_eq!(layer.table().stats(stream)?.rows_fetched, 2);
    Ok(())
}

fn passes(bridge: &Bridge) -> Result<()> {
    let (stream, mut single) = (bridge.stream(), Embedding::new(bridge, config())?);
    let whole = Table::new(&warpstore::Device::cpu().stream()?, config())?;
    let (mut tier, table) = HostTier::new(stream, whole, 1 << 16)?;
    let mut layer = Embedding::from_table(bridge, table)?;
    for batch in &batches() {
        let mut keys = tier.pass_keys();
        assert!(keys.add(batch, &[8, 8])?);
        tier.begin_pass(stream, layer.table_mut(), &keys)?;
        assert_eq!(learn(&mut layer, batch)?, learn(&mut single, batch)?);
        tier.end_pass(stream, layer.table_mut())?;
    }
    let (cpu, whole) = tier.whole()?;
    assert_eq!(whole.digest(cpu)?, single.table().digest(stream)?);
    Ok(())
}
