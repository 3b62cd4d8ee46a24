//! How a table's memory grows, and moves between dims under a limit.

use warpstore::checkpoint::{Checkpoint, Writer};
use warpstore::embedding::{Eviction, Keys, Optimizer, Push, Table, TableConfig};
use warpstore::{FaultKind, Stream};

use super::{constant, counter};
use crate::files::Scratch;
use crate::support::{Rng, assert_fault};
use crate::tables::Step;

fn two_dims(dims: [usize; 2], limit: usize) -> TableConfig {
    let mut config = constant(&dims, Optimizer::Sgd, 1.0, 0.0);
    (config.track_usage, config.memory_limit) = (true, Some(limit));
    config
}

/// Fills the table with `len` keys of one slot, whose rows become their key.
fn fill(stream: &Stream, table: &mut Table, slot: usize, len: usize) {
    let (keys, width) = (Vec::from_iter(0..len as u64), table.config().width(slot));
    let gradients =
        Vec::from_iter(keys.iter().flat_map(|&key| std::iter::repeat_n(-(key as f32), width)));
    let lengths = [0, 1].map(|own| if own == slot { len } else { 0 });
    table.apply(stream, Push::new().keys(Keys::new(&keys, &lengths), &gradients)).unwrap();
}

fn what_one_dim_gives_up_goes_to_another(stream: &Stream) {
    let scale = if stream.device().to_string() == "lockstep" { 1 } else { 4000 };
    // A key costs 64 and 320 bytes.
    let (narrow, wide, limit) = (500 * scale, 100 * scale, 32_000 * scale);
    let mut table = Table::new(stream, two_dims([1, 65], limit)).unwrap();
    for (slot, len) in [(0, narrow), (1, wide), (0, narrow)] {
        fill(stream, &mut table, slot, len + 1);
        assert_fault(table.check(stream), FaultKind::NoRoom, 1, len as u64);
        let stats = table.stats(stream).unwrap();
        // A GPU maps whole pages.
        let pages = if stream.device().is_cuda() { 12 << 20 } else { 2048 };
        assert!(
            stats.len == len && stats.row_bytes + stats.index_bytes <= limit + pages,
            "{stats:?}"
        );
        table.evict(stream, Eviction::LeastRecent, 0).unwrap();
    }
}

fn rows_that_move_keep_their_values_and_their_gradients(stream: &Stream) {
    let mut table = Table::new(stream, two_dims([1, 65], 32_000)).unwrap();
    fill(stream, &mut table, 0, 500);
    let (kept, gone): (Vec<u64>, Vec<u64>) = (0..500).partition(|key| key % 5 == 3);
    let keys = Keys::new(&kept, &[100, 0]);
    let pulled = table.pull(stream, keys, &mut [0.0_f32; 100]).unwrap();
    table.erase(stream, Keys::new(&gone, &[400, 0])).unwrap();
    fill(stream, &mut table, 1, 80);
    table.push(stream, pulled, &[-0.5; 100]).unwrap();
    let rows = table.export(stream).unwrap();
    assert_eq!(rows[0].values, Vec::from_iter(kept.iter().map(|&key| key as f32 + 0.5)));
    assert_eq!(rows[1].keys.len(), 80);
}

fn a_resumed_run_under_a_limit_equals_a_straight_one(stream: &Stream) {
    let (scratch, config, mut rng) = (Scratch::new(), two_dims([2, 24], 6000), Rng::new(4));
    let mut writer = Writer::open(scratch.path("model")).unwrap();
    let mut tables = [(); 2].map(|()| Table::new(stream, config.clone()).unwrap());
    let mut refusals = 0;
    for seed in 0..12 {
        let (step, slot) = (Step::random(&config, seed, 60, 500), rng.below(2));
        let step = Step {
            keys: step.keys[..60].to_vec(),
            lengths: Vec::from_iter((0..2).map(|own| if own == slot { 60 } else { 0 })),
            gradients: rng.floats(60 * config.width(slot)),
        };
        let keep = rng.below(60);
        let seen = tables.each_mut().map(|table| {
            let rows = step.run(stream, table);
            let faults = table.check(stream).err().map(|faults| faults.to_string());
            table.evict(stream, Eviction::LeastFrequent, keep).unwrap();
            (rows, faults, table.digest(stream).unwrap())
        });
        assert!(seen[0] == seen[1], "step {seed}");
        refusals += usize::from(seen[0].1.is_some());
        writer.save(stream, &tables[1]).unwrap();
        tables[1] = Checkpoint::open(scratch.path("model")).unwrap().load_table(stream).unwrap();
    }
    assert!(refusals > 2);
}

fn reserving_before_each_batch_grows_by_shares(stream: &Stream) {
    let (mut table, mut sizes) = (counter(stream, &[1]), std::collections::BTreeSet::new());
    for first in (0..20_000).step_by(20) {
        table.reserve(stream, &[20]).unwrap();
        table.assign(stream, Keys::even(&Vec::from_iter(first..first + 20)), &[1.0; 20]).unwrap();
        let stats = table.stats(stream).unwrap();
        sizes.insert((stats.capacity, stats.index_slots));
    }
    assert!(sizes.len() < 100, "{} sizes in 1,000 batches", sizes.len());
}

on_each_device!(
    what_one_dim_gives_up_goes_to_another,
    rows_that_move_keep_their_values_and_their_gradients,
    a_resumed_run_under_a_limit_equals_a_straight_one,
);
on_cpu_and_gpu!(reserving_before_each_batch_grows_by_shares);
