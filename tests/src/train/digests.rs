//! A model has the same bits however its run is spread over threads, shards, passes and resumes.

use warpstore::Stream;

use super::clicks;
use crate::command::{Shell, device_flag, json, outcome};
use crate::support::Rng;

on_cpu_and_gpu!(shuffled, with_a_minimum_count, with_weight_decay, with_values, with_everything);

/// Rows of libsvm, whose values have many sizes and both signs.
fn terms(rows: usize) -> String {
    let rng = &mut Rng::new(3);
    let row = |_| {
        let (user, item, size) = (rng.below(300), rng.below(20), rng.below(1000) as f64);
        let label = u8::from(rng.below(20) < item);
        format!("{label} {item}:0.5 20:{} {}:{}\n", size - 400.0, 21 + user, size / 700.0)
    };
    (0..rows).map(row).collect()
}

fn shuffled(stream: &Stream) {
    assert_same_bits(stream, clicks(1, 700), "--shuffle");
}

fn with_a_minimum_count(stream: &Stream) {
    assert_same_bits(stream, clicks(1, 700), "--min-count 4");
}

fn with_weight_decay(stream: &Stream) {
    assert_same_bits(stream, clicks(1, 700), "--weight-decay 0.03");
}

fn with_values(stream: &Stream) {
    assert_same_bits(stream, terms(700), "");
}

fn with_everything(stream: &Stream) {
    assert_same_bits(stream, terms(700), "--shuffle --min-count 4 --weight-decay 0.01 --seed 5");
}

/// A resumed run is not given `settings` again. With 4 kB, a batch takes several passes.
fn assert_same_bits(stream: &Stream, log: String, settings: &str) {
    let shell = Shell::empty(device_flag(stream));
    shell.scratch.write("log", log);
    let run = |flags: &str, threads| {
        let mut command = shell.command(&format!("train --data log --holdout 0.2 {flags}"));
        outcome(&json(command.env("RAYON_NUM_THREADS", threads)))
    };
    let (plain, placements) = (
        "--batch-size 50 --epochs 3",
        [
            "",
            "--shards 3",
            "--device-memory 1kB",
            "--device-memory 20kB",
            "--shards 2 --device-memory 20kB",
        ],
    );
    let expected = run(&format!("{plain} {settings}"), "2");
    assert_eq!(expected == run(plain, "2"), settings.is_empty());
    for threads in ["1", "7"] {
        assert_eq!(run(&format!("{plain} {settings}"), threads), expected, "{threads} threads");
    }
    for (first, second) in placements.iter().zip(placements.iter().cycle().skip(1)) {
        assert_eq!(run(&format!("{plain} {settings} {first}"), "2"), expected, "{first}");
        run(&format!("--batch-size 50 {settings} {first} --save m --overwrite"), "2");
        let resumed = run(&format!("--resume m --epochs 2 {second}"), "3");
        assert_eq!(resumed, expected, "saved with `{first}`, resumed with `{second}`");
    }
}

#[test]
fn the_seed_decides_the_shuffle() {
    let shell = Shell::empty("cpu");
    shell.scratch.write("log", clicks(1, 300));
    // Without vectors, the seed decides nothing else.
    let run = |flags| shell.json(&format!("train --data log --dim 0 --holdout 0 {flags}"));
    let digest = |flags| run(flags)["digest"].clone();
    assert_eq!(digest("--seed 1"), digest("--seed 2"));
    assert_ne!(digest("--shuffle --seed 1"), digest("--shuffle --seed 2"));
}
