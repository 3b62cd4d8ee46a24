//! The new settings in a host tier.

use warpstore::embedding::{HostTier, Keys, Optimizer, SpaceConfig, Table, TableConfig};
use warpstore::{Device, Stream};

use super::{mixed, rows};
use crate::tables::{Step, assert_error};

on_each_device!(passes_follow_every_change, a_frozen_space_gives_zeros_and_keeps_handles);

fn passes_follow_every_change(stream: &Stream) {
    let (cpu, mut config) = (&Device::cpu().stream().unwrap(), mixed([4, 3]));
    let mut resident = Table::new(stream, config.clone()).unwrap();
    let whole = Table::new(cpu, config.clone()).unwrap();
    let (mut tier, mut table) = HostTier::new(stream, whole, 2000).unwrap();
    for seed in 0..4 {
        if seed == 2 {
            config = resident.config().clone();
            config.add_space(SpaceConfig::new(4));
            (config.spaces[0].frozen, config.spaces[1].optimizer) = (true, Some(Optimizer::adam()));
            assert_error(table.reconfigure(stream, config.clone()), "it holds only a pass");
            assert_error(table.set_frozen(stream, 0, true), "it holds only a pass");
            resident.reconfigure(stream, config.clone()).unwrap();
            let (cpu, whole) = tier.whole_mut().unwrap();
            whole.reconfigure(cpu, config.clone()).unwrap();
        }
        for own in [&mut resident, &mut table] {
            own.set_rate_factor(stream, 1.0 / (2 + seed) as f32).unwrap();
            own.set_gradient_scale(stream, 0.5 + seed as f32).unwrap();
        }
        let step = Step::random(&config, seed, 8, 30);
        step.run(stream, &mut resident);
        let batch = (&step.keys[..], &step.lengths[..]);
        tier.push_in_passes(stream, &mut table, batch, (&step.gradients).into(), 2).unwrap();
    }
    tier.check(stream, &table).unwrap();
    let (cpu, whole) = tier.whole().unwrap();
    assert_eq!((whole.config(), rows(cpu, whole)), (resident.config(), rows(stream, &resident)));
}

fn a_frozen_space_gives_zeros_and_keeps_handles(stream: &Stream) {
    let (cpu, mut config) =
        (&Device::cpu().stream().unwrap(), TableConfig::plain([1], Optimizer::Sgd, 0.1));
    config.spaces[0].frozen = true;
    let mut whole = Table::new(cpu, config).unwrap();
    whole.assign(cpu, Keys::even(&[1]), &[0.5]).unwrap();
    let (mut tier, mut table) = HostTier::new(stream, whole, 1000).unwrap();
    let (mut keys, mut output) = (tier.pass_keys(), [9.0_f32; 2]);
    assert!(keys.add(&[1, 2], &[2]).unwrap());
    tier.begin_pass(stream, &mut table, &keys).unwrap();
    let pulled = table.pull(stream, Keys::even(&[1, 2]), &mut output).unwrap();
    table.push(stream, pulled, &[1.0; 2]).unwrap();
    let held = table.pull(stream, Keys::even(&[1]), &mut [0.0_f32]).unwrap();
    tier.end_pass(stream, &mut table).unwrap();
    tier.check(stream, &table).unwrap();
    assert_eq!(
        (output, rows(cpu, tier.whole().unwrap().1).remove(0).values),
        ([0.5, 0.0], vec![0.5])
    );

    tier.whole_mut().unwrap().1.set_frozen(cpu, 0, false).unwrap();
    tier.begin_pass(stream, &mut table, &keys).unwrap();
    table.push(stream, held, &[1.0]).unwrap();
    tier.end_pass(stream, &mut table).unwrap();
    assert_eq!(rows(cpu, tier.whole().unwrap().1)[0].values[0], 0.4);
}
