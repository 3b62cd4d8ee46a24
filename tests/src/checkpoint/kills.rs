//! A process that does nothing but save is killed again and again.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, thread};

use warpstore::Stream;
use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::embedding::Keys;

use super::{files, load};
use crate::command::device_flag;
use crate::files::Scratch;
use crate::support::Rng;
use crate::tables::{Step, configs, trained};

on_cpu_and_gpu!(two_hundred_kills_leave_the_old_or_the_new);

/// Makes the test the victim, which saves to this folder.
const FOLDER: &str = "WARPSTORE_TEST_SAVE_UNTIL_KILLED";
/// The victim goes round this many tables.
const STATES: u64 = 3;

fn two_hundred_kills_leave_the_old_or_the_new(stream: &Stream) {
    let mut tables = Vec::from_iter((0..STATES).map(|state| {
        let mut table = trained(stream, &configs()[0], state);
        let step = Step::random(table.config(), state, 2000, 5000);
        step.run(stream, &mut table);
        table.erase(stream, Keys::even(&step.keys[..1000])).unwrap();
        table
    }));
    if let Some(folder) = env::var_os(FOLDER) {
        let mut writer = Writer::open(folder).unwrap();
        // Printing fails, and ends the loop, if the parent has gone.
        for number in 0_u64.. {
            let save = if number % 2 == 0 { Save::Full } else { Save::Increment };
            writer.set_metadata(number.into());
            writer.save_as(stream, &mut tables[(number % STATES) as usize], save).unwrap();
            println!("\nsaved {number}");
        }
    }
    let digests = Vec::from_iter(tables.iter().map(|table| table.digest(stream).unwrap()));
    thread::scope(|scope| {
        for seed in 0..8 {
            let digests = &digests;
            scope.spawn(move || {
                let (scratch, mut rng) = (Scratch::new(), Rng::new(seed));
                let (folder, stream) = (scratch.path("model"), &stream.device().stream().unwrap());
                for _ in 0..25 {
                    let old = kill(stream, &folder, rng.below(1000) as f64 / 500.0);
                    let found = Checkpoint::open(&folder).unwrap().metadata().as_u64().unwrap();
                    assert!(found == old || found == old + 1, "save {found} after {old}");
                    let digest = load(stream, &folder).digest(stream).unwrap();
                    assert_eq!(digest, digests[(found % STATES) as usize]);
                }
                Writer::open(&folder).unwrap();
                let layers = Checkpoint::open(&folder).unwrap().layers();
                let parts: usize = layers.iter().map(|layer| layer.files).sum();
                assert_eq!(files(&folder, "").len(), parts + 3, "leftovers are removed");
            });
        }
    });
}

fn kill(stream: &Stream, folder: &Path, delay: f64) -> u64 {
    let test = "checkpoint::kills::two_hundred_kills_leave_the_old_or_the_new";
    kill_while_saving(&format!("{test}::{}", device_flag(stream)), (FOLDER, folder), delay)
}

/// Runs a test with a variable that names a folder, and kills it `delay` saves' time after its second
/// save. Returns the last that it reported.
pub fn kill_while_saving(test: &str, (variable, folder): (&str, &Path), delay: f64) -> u64 {
    let mut victim = Command::new(env::current_exe().unwrap());
    victim.args([test, "--exact", "--nocapture"]);
    let mut victim = victim.env(variable, folder).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(victim.stdout.take().unwrap()).lines();
    let mut saves = lines.filter_map(|line| line.unwrap().strip_prefix("saved ")?.parse().ok());
    let first: u64 = saves.next().unwrap();
    let started = Instant::now();
    assert_eq!(saves.next(), Some(first + 1));
    thread::sleep(started.elapsed().mul_f64(delay));
    victim.kill().unwrap();
    victim.wait().unwrap();
    saves.last().unwrap_or(first + 1)
}
