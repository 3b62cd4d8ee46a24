//! Random histories of a trainer and of servers that follow it, against a fresh load.

use warpstore::Stream;
use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{Accessor, Keys, Serving, Table, TableConfig, TableOf, Trainable};

use super::summary;
use crate::files::Scratch;
use crate::support::Rng;
use crate::tables::{Step, configs};

on_each_device!(servers_equal_a_fresh_load);

fn servers_equal_a_fresh_load(stream: &Stream) {
    // The longer histories have folds.
    let (seeds, saves) = if stream.device().name() == "lockstep" { (2, 6) } else { (6, 45) };
    for seed in 0..seeds {
        let mut config = configs().swap_remove([2, 4, 0, 6][seed as usize % 4]);
        config.min_count = 1 + (seed as u32 + 1) % 3 % 2;
        follow(stream, config, seed, saves);
    }
}

fn follow(stream: &Stream, config: TableConfig, seed: u64, saves: usize) {
    let (scratch, rng) = (Scratch::new(), &mut Rng::new(seed));
    let rules = Serving { min_score: 0.5, ..Serving::default() };
    let (whole, part) = match config.accessor {
        Accessor::Ctr(_) if seed != 3 => (Save::Base(rules), Save::Delta(rules)),
        _ => (Save::Full, Save::Increment),
    };
    let mut trainer = Table::new(stream, config.clone()).unwrap();
    let mut writer = Writer::open(scratch.path("")).unwrap();
    let cluster = Cluster::new(&vec![stream.device().clone(); 3]).unwrap();
    let mut single = Table::new(stream, config.clone()).unwrap();
    let mut sharded = ShardedTable::new(&cluster, config).unwrap();
    for save in 0..saves {
        (0..rng.below(3)).for_each(|_| change(stream, &mut trainer, rng));
        writer.save_as(stream, &mut trainer, if save + 3 == saves { whole } else { part }).unwrap();
        let saved = Checkpoint::open(scratch.path("")).unwrap();
        let fresh = summary(stream, &saved.load_table(stream).unwrap());
        assert!(saved.is_for_serving() || fresh == summary(stream, &trainer));

        let what = format!("seed {seed}, save {save}");
        // The first merge makes each server a follower. Then they lag, and meddle now and then.
        if save == 0 || rng.below(2) == 0 {
            assert_eq!(catch_up(stream, &saved, &mut single, rng), fresh, "{what}");
        }
        if save == 0 || rng.below(4) == 0 || save + 1 == saves {
            assert_eq!(catch_up(stream, &saved, &mut sharded, rng), fresh, "{what}");
        }
    }
}

/// Returns the server's summary just after the merge.
fn catch_up(
    stream: &Stream,
    saved: &Checkpoint,
    server: &mut TableOf<impl Trainable>,
    rng: &mut Rng,
) -> (u64, usize, usize) {
    saved.merge_into(stream, server).unwrap();
    let merged = summary(stream, server);
    if rng.below(5) == 0 {
        change(stream, server, rng);
    }
    merged
}

fn change(stream: &Stream, table: &mut TableOf<impl Trainable>, rng: &mut Rng) {
    let step = Step::random(table.config(), rng.next(), 1 + rng.below(12), 25);
    match rng.below(8) {
        0 | 1 => table.erase(stream, Keys::even(&step.keys)).unwrap(),
        2 => table.assign(stream, Keys::even(&step.keys), &step.gradients).unwrap(),
        3 => table.forget_waiting_keys(stream).unwrap(),
        _ => _ = step.run(stream, table),
    }
}
