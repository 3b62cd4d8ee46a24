//! Pooled steps: a pull of bags into one matrix, and a push of that matrix's gradient.

use anyhow::Result;
use warpstore::embedding::{Accessor, Ctr, Optimizer, Precision};

use super::runner::Runner;
use super::workload::{Lengths, Pooling, Workload};
use crate::harness::Suite;
use crate::workload::uniform;

/// The Criteo slots, in an order that lets rows share their tables.
pub fn run_criteo(suite: &mut Suite) -> Result<()> {
    let mut runner = Runner::new(suite);
    for (dim, sizes) in
        [(16, &[65536, 8192, 1024][..]), (64, &[65536]), (128, &[65536, 8192, 1024])]
    {
        for &samples in sizes {
            let workload = Workload { samples, ..Workload::criteo(dim) }.summed(Lengths::One);
            runner.step(&format!("one-hot/{samples}/{dim}"), workload);
        }
        if dim != 64 {
            runner.step(&format!("multi-hot/{dim}"), Workload::multi_hot(dim));
        }
    }

    let usual = || Workload::multi_hot(128);
    runner.pull("multi-hot/128/forward", usual());
    runner.step("multi-hot-uniform/128", Workload { draw: uniform, ..usual() });
    runner.step("multi-hot-mean/128", Workload { pooling: Some(Pooling::Mean), ..usual() });
    runner.step("multi-hot-weighted/128", Workload { pooling: Some(Pooling::Weighted), ..usual() });

    runner
        .step("multi-hot-f16/128", usual().configured(|config| config.precision = Precision::F16));
    runner.step("multi-hot-adam/128", usual().trained_by(Optimizer::adam()));
    let ctr = usual().configured(|config| config.accessor = Accessor::Ctr(Ctr::default()));
    runner.step("multi-hot-ctr/128", ctr);
    runner.step("multi-hot-shared/128", with_shared_spaces(usual()));
    for dim in [12, 48, 96, 256] {
        runner.step(&format!("multi-hot/{dim}"), Workload::multi_hot(dim));
    }
    Ok(())
}

/// Many slots, with bags whose lengths vary.
pub fn run_ragged(suite: &mut Suite) -> Result<()> {
    let mut runner = Runner::new(suite);
    let mixed_dims = || Workload::new((0..200).map(|slot| (8 << (slot % 5), 1_000_000)), 4096);
    runner.step("ragged", mixed_dims().summed(Lengths::UpTo(20)));
    runner.step("ragged-long-tail", mixed_dims().summed(Lengths::LongTail(5000)));
    let many_slots = Workload::new([(32, 30_000); 1000], 1024);
    runner.step("ragged-1000-slots/32", many_slots.summed(Lengths::UpTo(4)));
    Ok(())
}

/// Each slot of the first half shares a key space with one of the second. It has the keys of both.
fn with_shared_spaces(mut workload: Workload) -> Workload {
    let spaces = workload.slots() / 2;
    let second_half = workload.counts.split_off(spaces);
    workload.counts.iter_mut().zip(second_half).for_each(|(count, more)| *count += more);
    workload.configured(|config| {
        config.spaces.truncate(spaces);
        config.slots.iter_mut().for_each(|space| *space %= spaces);
    })
}
