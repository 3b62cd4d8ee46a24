//! Times `Block::sum` against the same sum from candle's `index_select` and `index_add`.

use std::time::Instant;

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor, Var};
use warpstore::graph::{EdgeList, GraphTable, Hop, HostGraph, Sampling};
use warpstore_candle::{Block, Bridge};

const NODES: u64 = 100_000;
const DEGREE: u64 = 12;
const WIDTH: usize = 128;
const RUNS: usize = 5;

fn main() -> Result<()> {
    let (bridge, mut rng) = (Bridge::auto()?, fastrand::Rng::with_seed(1));
    let (device, stream) = (bridge.device(), bridge.stream());
    let pairs = (0..NODES * DEGREE).map(|edge| (edge / DEGREE, rng.u64(..NODES)));
    let graph = GraphTable::new(stream, &HostGraph::new(&EdgeList::from_pairs(pairs))?)?;
    let seeds = Vec::from_iter(0..if device.is_cuda() { 1024 } else { 64 });
    let batch = graph.mini_batch(stream, &seeds, &[10, 10].map(Hop::new), Sampling::new(0))?;

    for hop in &batch.blocks {
        let block = Block::new(&bridge, hop, 0)?;
        let values = Vec::from_iter((0..block.src_nodes * WIDTH).map(|_| f32::from(rng.u8(..8))));
        let features = Var::from_tensor(&bridge.tensor(&values)?.reshape(((), WIDTH))?)?;
        // A training step has a new block, so making it counts.
        let ours = || Ok(Block::new(&bridge, hop, 0)?.sum(&features)?);
        let candle = || {
            let zeros = Tensor::zeros((block.dst_nodes, WIDTH), DType::F32, device)?;
            Ok(zeros.index_add(&block.dst, &features.index_select(&block.src, 0)?, 0)?)
        };
        ensure!(ours()?.to_vec2::<f32>()? == candle()?.to_vec2::<f32>()?, "the sums differ");

        println!("{} edges of width {WIDTH} on {:?}", block.src.elem_count(), device.location());
        let sums: [(_, &dyn Fn() -> Result<Tensor>); 2] =
            [("Block::sum", &ours), ("index_add", &candle)];
        for (name, sum) in sums {
            let forward = median(&bridge, || sum().map(drop))?;
            let both = median(&bridge, || Ok(sum()?.backward().map(drop)?))?;
            println!("  {name:10} forward {forward:9.0} us, forward and backward {both:9.0} us");
        }
    }
    Ok(())
}

/// The median microseconds until the device has finished `work`.
fn median(bridge: &Bridge, work: impl Fn() -> Result<()>) -> Result<f64> {
    let time = |_| {
        let start = Instant::now();
        work()?;
        bridge.device().synchronize()?;
        Ok(start.elapsed().as_secs_f64() * 1e6)
    };
    let mut times = (0..RUNS).map(time).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[RUNS / 2])
}
