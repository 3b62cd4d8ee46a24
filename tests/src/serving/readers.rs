//! Lookups beside updates.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use warpstore::checkpoint::{Follower, Writer};
use warpstore::embedding::{Bags, Encoding, Keys, ServingTable, Table};
use warpstore::{Buffer, Device, FaultKind, Stream};

use super::{BASE, DELTA, contents, erase, fill, serve, served, vectors};
use crate::checkpoint::{blank, parts};
use crate::files::Scratch;
use crate::support::{assert_fault, delay};

on_each_device!(
    queued_lookups_keep_their_version,
    each_stream_has_its_own_faults,
    a_follower_reports_damage_and_recovers
);
on_cpu_and_gpu!(threads_see_only_whole_versions, a_stream_for_each_request_leaves_nothing_behind);

pub const DIM: usize = 4;
/// The keys of a version.
const KEYS: u64 = 3000;
/// How far they move with each version, before they start again.
const DRIFT: u64 = 200;
const TURN: u64 = 8;

fn keys_in(version: u64) -> std::ops::Range<u64> {
    version % TURN * DRIFT..version % TURN * DRIFT + KEYS
}

/// Makes a table the version with this number, which is the value of all its coordinates.
pub fn become_version(stream: &Stream, table: &mut Table, version: u64) {
    erase(stream, table, (0..KEYS + TURN * DRIFT).filter(|key| !keys_in(version).contains(key)));
    fill(stream, table, keys_in(version), version as f32);
}

/// Looks up the keys of all versions, asserts that they show one, and returns its number.
pub fn whole_version(stream: &Stream, server: &ServingTable, is_pooled: bool) -> u64 {
    let keys = Vec::from_iter(0..KEYS + TURN * DRIFT);
    let (offsets, mut rows) =
        (Vec::from_iter(0..=keys.len() as u32), vec![f32::NAN; keys.len() * DIM]);
    match is_pooled {
        true => {
            server.lookup_pooled(stream, Keys::even(&keys), Bags::sum(&offsets), &mut rows).unwrap()
        }
        false => server.lookup(stream, Keys::even(&keys), &mut rows).unwrap(),
    }
    let version = rows[(TURN * DRIFT) as usize * DIM] as u64;
    for (key, row) in keys.iter().zip(rows.chunks(DIM)) {
        let expected = if keys_in(version).contains(key) { version as f32 } else { 0.0 };
        assert_eq!(row, [expected; DIM], "key {key} in version {version}");
    }
    version
}

/// Waits for what another thread is about to bring about.
#[track_caller]
pub fn wait_until(is_done: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < Duration::from_secs(60), "it has not happened");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Sets a flag when it is dropped, also by a panic.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Asserts that versions are whole and never go back, until told to stop. Returns how many it saw.
pub fn read_until(
    device: &Device,
    server: &ServingTable,
    is_pooled: bool,
    stop: &AtomicBool,
) -> usize {
    let (stream, mut seen) = (&device.stream().unwrap(), vec![0]);
    while !stop.load(Relaxed) {
        seen.push(whole_version(stream, server, is_pooled));
        seen.dedup();
    }
    assert!(seen.is_sorted(), "{seen:?}");
    seen.len() - 1
}

fn threads_see_only_whole_versions(stream: &Stream) {
    let (cpu, scratch) = (&Device::cpu().stream().unwrap(), Scratch::new());
    let (mut table, mut writer) = (vectors(cpu, DIM), Writer::open(scratch.path("")).unwrap());
    become_version(cpu, &mut table, 1);
    writer.save_as(cpu, &mut table, BASE).unwrap();
    let (server, stop) =
        (&serve(stream, scratch.path(""), Encoding::Int8), &AtomicBool::new(false));
    thread::scope(|scope| {
        let readers = [true, false].map(|is_pooled| {
            scope.spawn(move || read_until(stream.device(), server, is_pooled, stop))
        });
        let stopper = SetOnDrop(stop);
        for version in 2..100 {
            become_version(cpu, &mut table, version);
            writer.save_as(cpu, &mut table, if version % 20 == 0 { BASE } else { DELTA }).unwrap();
            server.update(scratch.path("")).unwrap();
            assert_eq!(whole_version(stream, server, false), version);
        }
        drop(stopper);
        assert!(readers.into_iter().all(|reader| reader.join().unwrap() > 1));
    });
}

fn queued_lookups_keep_their_version(stream: &Stream) {
    let (cpu, scratch) = (&Device::cpu().stream().unwrap(), Scratch::new());
    let (mut table, mut writer) = (vectors(cpu, DIM), Writer::open(scratch.path("")).unwrap());
    // Few of the rows change, so the versions share their index.
    fill(cpu, &mut table, 0..500, 0.0);
    writer.save_as(cpu, &mut table, BASE).unwrap();
    let server = serve(stream, scratch.path(""), Encoding::F16);
    let (keys, mut outputs) = (Buffer::from_slice(stream, &[1, 2, 3]).unwrap(), Vec::new());
    for (version, save) in [DELTA, DELTA, BASE, DELTA, DELTA].into_iter().enumerate() {
        fill(cpu, &mut table, 1..4, version as f32 + 1.0);
        writer.save_as(cpu, &mut table, save).unwrap();
        let (own, mut output) =
            (stream.device().stream().unwrap(), Buffer::<f32>::zeroed(stream, 3 * DIM).unwrap());
        delay(&own);
        server.lookup(&own, Keys::even(&keys), &mut output).unwrap();
        server.update(scratch.path("")).unwrap();
        outputs.push(output);
    }
    drop(server);
    for (version, output) in outputs.iter().enumerate() {
        assert_eq!(output.to_vec(stream).unwrap(), [version as f32; 3 * DIM]);
    }
}

fn a_follower_reports_damage_and_recovers(stream: &Stream) {
    let (cpu, scratch) = (&Device::cpu().stream().unwrap(), Scratch::new());
    let mut table = vectors(cpu, DIM);
    let mut save = |folder: &str, value| {
        fill(cpu, &mut table, [7], value);
        Writer::open(scratch.path(folder)).unwrap().save_as(cpu, &mut table, BASE).unwrap();
    };
    save("served", 1.0);
    let server = serve(stream, scratch.path("served"), Encoding::Int4);
    let server = Follower::new(server, scratch.path("served"), Duration::from_millis(1)).unwrap();
    let value = || server.export(stream).unwrap()[0].values[0];

    // A copy arrives with its part still blank, and is completed later.
    save("next", 2.0);
    let part = parts(scratch.path("next")).remove(0);
    let copy = scratch.path("served").join(part.file_name().unwrap());
    std::fs::copy(&part, &copy).unwrap();
    blank(std::slice::from_ref(&copy));
    std::fs::rename(scratch.path("next/manifest.json"), scratch.path("served/manifest.json"))
        .unwrap();
    wait_until(|| server.error().is_some());
    assert!(server.error().unwrap().to_string().contains(copy.to_str().unwrap()));
    assert_eq!(value(), 1.0);
    std::fs::rename(part, copy).unwrap();
    wait_until(|| server.error().is_none());
    assert_eq!((value(), server.version()), (2.0, 2));
    save("served", 3.0);
    wait_until(|| server.version() == 3);
    assert_eq!(value(), 3.0);
}

fn each_stream_has_its_own_faults(stream: &Stream) {
    let server = served(stream, &vectors(stream, 1), Encoding::F32);
    let (other, offsets) =
        (&stream.device().stream().unwrap(), Buffer::from_slice(stream, &[0, 9]).unwrap());
    let mut sums = Buffer::<f32>::zeroed(stream, 1).unwrap();
    server.lookup_pooled(stream, Keys::even(&[7]), Bags::sum(&offsets), &mut sums).unwrap();
    server.lookup(other, Keys::even(&[7]), &mut [0.0_f32]).unwrap();
    assert_fault(server.check(stream), FaultKind::BadOffset, 1, 0);
}

fn a_stream_for_each_request_leaves_nothing_behind(stream: &Stream) {
    let server = served(stream, &vectors(stream, 1), Encoding::F32);
    let request = |_| {
        let own = &stream.device().stream().unwrap();
        server.lookup(own, Keys::even(&[7]), &mut [0.0_f32]).unwrap();
        own.synchronize().unwrap();
        stream.device().allocated_bytes()
    };
    let held = Vec::from_iter((0..100).map(request));
    assert!(held[99] <= held[5], "{held:?}");
}

#[test]
fn updates_and_exports_need_no_worker_of_a_busy_pool() {
    let (cpu, scratch) = (&Device::cpu().stream().unwrap(), Scratch::new());
    let (mut table, mut writer) = (vectors(cpu, 1), Writer::open(scratch.path("")).unwrap());
    writer.save_as(cpu, &mut table, BASE).unwrap();
    let server = serve(cpu, scratch.path(""), Encoding::F32);
    fill(cpu, &mut table, 0..40_000, 1.0);
    writer.save_as(cpu, &mut table, DELTA).unwrap();
    erase(cpu, &mut table, [7]);
    writer.save_as(cpu, &mut table, DELTA).unwrap();
    let is_done = &AtomicBool::new(false);
    let served = rayon::in_place_scope(|scope| {
        let _done = SetOnDrop(is_done);
        scope.spawn_broadcast(|_, _| wait_until(|| is_done.load(Relaxed)));
        server.update(scratch.path("")).unwrap();
        contents(cpu, &server)
    });
    assert!(served == contents(cpu, &table));
}
