//! A trainer in another process saves deltas, and is killed again and again.

use std::env;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::Duration;

use warpstore::checkpoint::{Checkpoint, Follower, Writer};
use warpstore::embedding::Encoding;
use warpstore::{Device, Stream};

use super::readers::{DIM, SetOnDrop, become_version, read_until, wait_until, whole_version};
use super::{BASE, DELTA, serve, vectors};
use crate::checkpoint::kills::kill_while_saving;
use crate::files::Scratch;
use crate::support::Rng;

on_cpu_and_gpu!(two_hundred_kills_leave_a_server_on_a_whole_version);

/// Makes the test the trainer, which saves to this folder.
const FOLDER: &str = "WARPSTORE_TEST_TRAIN_UNTIL_KILLED";
const TRAINER: &str = "serving::kills::two_hundred_kills_leave_a_server_on_a_whole_version::cpu";

fn saved_version(folder: &Path) -> u64 {
    Checkpoint::open(folder).unwrap().metadata().as_u64().unwrap()
}

/// Saves the versions after the folder's, and reports each.
fn train(stream: &Stream, folder: &Path) {
    let (mut table, mut writer) = (vectors(stream, DIM), Writer::open(folder).unwrap());
    // Printing fails, and ends the loop, if the parent has gone.
    for version in saved_version(folder) + 1.. {
        become_version(stream, &mut table, version);
        writer.set_metadata(version.into());
        writer.save_as(stream, &mut table, DELTA).unwrap();
        println!("\nsaved {version}");
    }
}

fn two_hundred_kills_leave_a_server_on_a_whole_version(stream: &Stream) {
    if let Some(folder) = env::var_os(FOLDER) {
        return train(stream, folder.as_ref());
    }
    thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || serve_through_kills(stream.device(), seed, 50));
        }
    });
}

fn serve_through_kills(device: &Device, seed: u64, kills: usize) {
    let (cpu, stream) = (&Device::cpu().stream().unwrap(), &device.stream().unwrap());
    let (scratch, mut table, mut rng) = (Scratch::new(), vectors(cpu, DIM), Rng::new(seed));
    let folder = &scratch.path("");
    become_version(cpu, &mut table, 1);
    let mut writer = Writer::open(folder).unwrap();
    writer.set_metadata(1.into());
    writer.save_as(cpu, &mut table, BASE).unwrap();
    drop(writer);

    let server = serve(stream, folder, Encoding::Int8);
    let server = &Follower::new(server, folder, Duration::from_millis(2)).unwrap();
    let stop = &AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(move || read_until(device, server, seed.is_multiple_of(2), stop));
        let _stopper = SetOnDrop(stop);
        for _ in 0..kills {
            let reported =
                kill_while_saving(TRAINER, (FOLDER, folder), rng.below(1000) as f64 / 500.0);
            let saved = saved_version(folder);
            assert!(saved == reported || saved == reported + 1, "version {saved} after {reported}");
            wait_until(|| server.metadata() == saved);
            assert_eq!(whole_version(stream, server, false), saved);
            assert!(server.error().is_none(), "{:?}", server.error());
        }
    });
}
