//! Uploads from host slices and from pinned buffers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::channel;

use rayon::prelude::*;
use warpstore::embedding::{Bags, Keys, Optimizer, Table, TableConfig};
use warpstore::{Buffer, Device, Error, Input, PinnedBuffer, Stream};

use crate::support::{Rng, delay};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// The page-locked memory that a device's uploads share.
const AREA: usize = 64 * MIB;

on_each_device!(
    slices_of_every_size_arrive,
    a_slice_may_be_reused_while_its_copy_is_queued,
    a_stream_uploads_while_another_holds_the_staging_memory,
    threads_upload_at_once,
    rayon_tasks_upload_under_a_lock,
    a_pinned_buffer_holds_any_plain_type,
    a_refill_waits_for_the_copies_on_every_stream,
    a_pinned_buffer_may_be_dropped_while_its_copy_is_queued,
    a_pinned_buffer_of_the_cpu_serves_any_device,
    a_later_write_is_awaited_as_well_as_the_upload,
    pinned_offsets_are_checked_on_the_host,
    a_capture_refuses_host_memory,
    pinned_batches_train_as_slices_do,
);

/// Bytes that differ from those of another seed, and from themselves at any shift.
fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut rng = Rng::new(seed as u64);
    let words = Vec::from_iter((0..len.div_ceil(8)).map(|_| rng.next()));
    bytemuck::cast_slice(&words)[..len].to_vec()
}

fn pinned<T: bytemuck::Pod>(device: &Device, values: &[T]) -> PinnedBuffer<T> {
    let mut buffer = PinnedBuffer::zeroed(device, values.len()).unwrap();
    buffer.as_mut_slice().unwrap().copy_from_slice(values);
    buffer
}

fn slices_of_every_size_arrive(stream: &Stream) {
    // Where staging, a second piece, a helper, a whole chunk and a second part begin.
    let edges = [1, 64 * KIB, 128 * KIB, 512 * KIB, MIB, 2 * MIB, 16 * MIB];
    let lengths = edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]);
    let bytes = pattern(0, AREA + 20 * MIB);
    for (shift, len) in lengths.chain([AREA + 17 * MIB + 3]).enumerate() {
        let (from, mut to) = (&bytes[shift..][..len], Buffer::zeroed(stream, len + 2).unwrap());
        to.slice_mut(1..len + 1).unwrap().copy_from(stream, from).unwrap();
        let arrived = to.to_vec(stream).unwrap();
        assert!(arrived[1..=len] == *from, "{len} bytes");
        assert_eq!((arrived[0], arrived[len + 1]), (0, 0), "{len} bytes");
    }
}

fn a_slice_may_be_reused_while_its_copy_is_queued(stream: &Stream) {
    // Together they go round the staging memory, and leave gaps of many sizes in it.
    let lengths = [100, 70 * KIB, 13 * MIB + 1, 600 * KIB, 5 * MIB].repeat(5);
    let mut buffers =
        Vec::from_iter(lengths.iter().map(|&len| Buffer::zeroed(stream, len).unwrap()));
    let (bytes, mut slice) = (pattern(0, 14 * MIB), Vec::new());
    delay(stream);
    for (shift, buffer) in buffers.iter_mut().enumerate() {
        bytes[shift..][..buffer.len()].clone_into(&mut slice);
        buffer.copy_from(stream, &slice).unwrap();
        slice.fill(0);
    }
    for (shift, buffer) in buffers.iter().enumerate() {
        assert!(buffer.to_vec(stream).unwrap() == bytes[shift..][..buffer.len()], "upload {shift}");
    }
}

fn a_stream_uploads_while_another_holds_the_staging_memory(stream: &Stream) {
    let (other, bytes) = (stream.device().stream().unwrap(), pattern(0, AREA));
    // The staging memory is allocated before the delay.
    let mut held = Buffer::from_slice(stream, &vec![0; AREA]).unwrap();
    delay(stream);
    held.copy_from(stream, &bytes).unwrap();
    let late = Buffer::from_slice(&other, &bytes[1..MIB]).unwrap();
    assert!(late.to_vec(&other).unwrap() == bytes[1..MIB]);
    assert!(held.to_vec(stream).unwrap() == bytes);
}

/// Queues uploads of random sizes, and then checks them all.
fn upload_some(stream: &Stream, seed: usize) {
    let (mut rng, bytes) = (Rng::new(seed as u64), pattern(seed, 4 * MIB));
    let slices = [(); 6].map(|()| &bytes[rng.below(bytes.len())..]);
    let buffers = slices.map(|slice| Buffer::from_slice(stream, slice).unwrap());
    for (slice, buffer) in slices.into_iter().zip(buffers) {
        assert!(buffer.to_vec(stream).unwrap() == slice, "seed {seed}");
    }
}

fn threads_upload_at_once(stream: &Stream) {
    std::thread::scope(|scope| {
        for seed in 0..6 {
            scope.spawn(move || upload_some(stream, seed));
            scope.spawn(move || upload_some(&stream.device().stream().unwrap(), 6 + seed));
        }
    });
}

/// A worker that took up another task in the middle of its upload would wait for its own lock.
fn rayon_tasks_upload_under_a_lock(stream: &Stream) {
    let shared = std::sync::Mutex::new(stream);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    let task = |seed| upload_some(&shared.lock().unwrap(), seed);
    pool.install(|| (0..8).into_par_iter().for_each(task));
}

fn a_pinned_buffer_holds_any_plain_type(stream: &Stream) {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(64))]
    struct Line([u8; 64]);

    let device = stream.device();
    let lines = PinnedBuffer::<Line>::zeroed(device, 3).unwrap();
    assert!(lines.as_slice().as_ptr().is_aligned());
    assert_eq!(bytemuck::cast_slice::<_, u8>(lines.as_slice()), [0; 192]);

    let (bytes, mut to) = (pinned(device, &[1_u8, 2, 3, 4, 5]), Buffer::zeroed(stream, 3).unwrap());
    to.copy_from(stream, bytes.slice(1..4).unwrap()).unwrap();
    assert_eq!(to.to_vec(stream).unwrap(), [2, 3, 4]);
    assert_eq!(Input::from(&bytes).to_vec(stream).unwrap(), [1, 2, 3, 4, 5]);
    assert!(to.copy_from(stream, &bytes).is_err());
    assert!(matches!(bytes.slice(2..6), Err(Error::TooLarge { limit: 5, found: 6, .. })));

    let empty = pinned::<u64>(device, &[]);
    Buffer::zeroed(stream, 0).unwrap().copy_from(stream, &empty).unwrap();
    for len in [1 << 55, usize::MAX] {
        assert!(matches!(PinnedBuffer::<u64>::zeroed(device, len), Err(Error::OutOfMemory { .. })));
    }
}

fn a_refill_waits_for_the_copies_on_every_stream(stream: &Stream) {
    let (other, bytes) = (stream.device().stream().unwrap(), pattern(0, MIB));
    let mut from = pinned(stream.device(), &bytes);
    let mut targets = [stream, &other].map(|stream| (stream, Buffer::zeroed(stream, MIB).unwrap()));
    delay(stream);
    targets.iter_mut().for_each(|(stream, to)| to.copy_from(stream, &from).unwrap());
    from.as_mut_slice().unwrap().fill(0);
    assert!(targets.iter().all(|(stream, to)| to.to_vec(stream).unwrap() == bytes));
}

fn a_pinned_buffer_may_be_dropped_while_its_copy_is_queued(stream: &Stream) {
    let bytes = pattern(0, 4 * KIB);
    let from = pinned(stream.device(), &bytes);
    let mut to = Buffer::zeroed(stream, bytes.len()).unwrap();
    delay(stream);
    to.copy_from(stream, &from).unwrap();
    drop(from);
    let _in_its_place = pinned(stream.device(), &pattern(1, bytes.len()));
    assert!(to.to_vec(stream).unwrap() == bytes);
}

fn a_pinned_buffer_of_the_cpu_serves_any_device(stream: &Stream) {
    let bytes = pattern(0, MIB);
    let (mut from, mut to) = (pinned(&Device::cpu(), &bytes), Buffer::zeroed(stream, MIB).unwrap());
    delay(stream);
    to.copy_from(stream, &from).unwrap();
    from.as_mut_slice().unwrap().fill(0);
    assert!(to.to_vec(stream).unwrap() == bytes);
}

fn a_later_write_is_awaited_as_well_as_the_upload(stream: &Stream) {
    let (reader, ones) = (stream.device().stream().unwrap(), pinned(stream.device(), &[1_u32; 9]));
    let twos = Buffer::from_slice(stream, &[2; 9]).unwrap();
    let mut buffer = Buffer::zeroed(stream, 9).unwrap();
    delay(stream);
    buffer.copy_from(stream, &ones).unwrap();
    assert_eq!(buffer.to_vec(&reader).unwrap(), [1; 9]);
    buffer.copy_from(stream, &ones).unwrap();
    delay(stream);
    buffer.copy_from(stream, &twos).unwrap();
    assert_eq!(buffer.to_vec(&reader).unwrap(), [2; 9]);
}

fn small_table(stream: &Stream) -> Table {
    Table::new(stream, TableConfig::plain([4], Optimizer::adagrad(), 0.1)).unwrap()
}

fn pinned_offsets_are_checked_on_the_host(stream: &Stream) {
    let (mut table, offsets) = (small_table(stream), pinned(stream.device(), &[0, 2, 1, 3]));
    let (keys, bags) = (Keys::even(&[5, 6, 7]), Bags::sum(&offsets));
    let error = table.pull_pooled(stream, keys, bags, &mut [0.0_f32; 12]).map(drop).unwrap_err();
    assert!(error.to_string().contains("decrease after index 1"), "{error}");
    assert_eq!(table.len(stream).unwrap(), 0);
}

fn a_capture_refuses_host_memory(stream: &Stream) {
    let (mut table, keys) = (small_table(stream), pinned(stream.device(), &vec![7_u64; 64 * KIB]));
    let mut to = Buffer::zeroed(stream, keys.len()).unwrap();
    let mut rows = Buffer::<f32>::zeroed(stream, 4 * keys.len()).unwrap();
    for from in [Input::from(&keys), keys.as_slice().into()] {
        let copy = table.capture(stream, |_, stream| to.copy_from(stream, from));
        assert!(matches!(copy, Err(Error::NotCapturable { .. })));
        let lookup = table
            .capture(stream, |table, stream| table.lookup(stream, Keys::even(from), &mut rows));
        assert!(matches!(lookup, Err(Error::NotCapturable { .. })));
    }
}

fn pinned_batches_train_as_slices_do(stream: &Stream) {
    const KEYS: usize = 100;
    let (device, mut rng) = (stream.device(), Rng::new(0));
    let batches = &[(); 8].map(|()| [(); KEYS].map(|()| rng.below(300) as u64));
    let mut rows = Buffer::<f32>::zeroed(stream, 4 * KEYS).unwrap();
    let mut step = |table: &mut Table, keys: Input<u64>| {
        let pulled = table.pull(stream, Keys::even(keys), &mut rows).unwrap();
        table.push(stream, pulled, &rows).unwrap();
    };
    let [mut plain, mut direct, mut overlapped] = [(); 3].map(|()| small_table(stream));
    batches.iter().for_each(|batch| step(&mut plain, batch.into()));

    let mut keys = PinnedBuffer::zeroed(device, KEYS).unwrap();
    delay(stream);
    for batch in batches {
        keys.as_mut_slice().unwrap().copy_from_slice(batch);
        step(&mut direct, (&keys).into());
    }
    assert_eq!(direct.digest(stream).unwrap(), plain.digest(stream).unwrap());

    let uploads = device.stream().unwrap();
    let [mut current, mut next] = [(); 2].map(|()| Buffer::zeroed(&uploads, KEYS).unwrap());
    std::thread::scope(|scope| {
        let ((to_loader, used), (to_trainer, filled)) = (channel(), channel());
        (0..2).for_each(|_| to_loader.send(pinned(device, &[0; KEYS])).unwrap());
        scope.spawn(move || {
            for (batch, mut keys) in batches.iter().zip(used) {
                keys.as_mut_slice().unwrap().copy_from_slice(batch);
                to_trainer.send(keys).unwrap();
            }
        });
        delay(stream);
        for (number, keys) in filled.into_iter().enumerate() {
            next.copy_from(&uploads, &keys).unwrap();
            _ = to_loader.send(keys);
            if number > 0 {
                step(&mut overlapped, (&current).into());
            }
            std::mem::swap(&mut current, &mut next);
        }
    });
    step(&mut overlapped, (&current).into());
    assert_eq!(overlapped.digest(stream).unwrap(), plain.digest(stream).unwrap());
}

/// Shows how far a lock-step stream has come, without running any of its work.
struct Probe(&'static AtomicU64);

impl Probe {
    fn queue(stream: &Stream) -> Self {
        let word = &*Box::leak(Box::new(AtomicU64::new(0)));
        // SAFETY: the word is never freed, and lock-step work runs on this thread.
        let buffer = unsafe { Buffer::from_raw(stream, word.as_ptr().expose_provenance(), 1) };
        buffer.unwrap().copy_from(stream, &[1_u64]).unwrap();
        Self(word)
    }

    fn has_run(&self) -> bool {
        self.0.load(Relaxed) == 1
    }
}

#[test]
fn an_upload_waits_only_when_its_own_stream_fills_the_staging_memory() {
    let (device, bytes) = (Device::lockstep(), pattern(0, AREA / 4));
    let [stream, other] = [(); 2].map(|()| device.stream().unwrap());
    let mut to = Buffer::zeroed(&stream, bytes.len()).unwrap();
    let probes = [(); 4].map(|()| {
        let before = Probe::queue(&stream);
        to.copy_from(&stream, &bytes).unwrap();
        before
    });
    let _elsewhere = Buffer::from_slice(&other, &bytes).unwrap();
    assert!(!probes[0].has_run());
    to.copy_from(&stream, &bytes).unwrap();
    assert_eq!(probes.map(|probe| probe.has_run()), [true, false, false, false]);
}

#[test]
fn a_refill_waits_for_its_copy_and_no_further() {
    let stream = Device::lockstep().stream().unwrap();
    let (mut from, mut to) = (pinned(stream.device(), &[1]), Buffer::zeroed(&stream, 1).unwrap());
    let before = Probe::queue(&stream);
    to.copy_from(&stream, &from).unwrap();
    let after = Probe::queue(&stream);
    assert!(!before.has_run());
    from.as_mut_slice().unwrap();
    assert!(before.has_run() && !after.has_run());
}

#[test]
fn a_step_and_the_next_upload_do_not_wait_for_each_other() {
    for step_runs_first in [true, false] {
        let device = Device::lockstep();
        let [training, uploads] = [(); 2].map(|()| device.stream().unwrap());
        let keys = pinned(&device, &[7_u64]);
        let [mut current, mut next, mut read] =
            [(); 3].map(|()| Buffer::zeroed(&training, 1).unwrap());
        read.copy_from(&training, &next).unwrap();
        current.copy_from(&uploads, &keys).unwrap();

        let upload = Probe::queue(&uploads);
        next.copy_from(&uploads, &keys).unwrap();
        let step = Probe::queue(&training);
        read.copy_from(&training, &current).unwrap();
        if step_runs_first { &training } else { &uploads }.synchronize().unwrap();
        assert_eq!((step.has_run(), upload.has_run()), (step_runs_first, !step_runs_first));
        assert_eq!(read.to_vec(&training).unwrap(), [7]);
    }
}

#[test]
fn uploads_do_without_page_locked_memory() {
    let device = Device::lockstep();
    device.refuse_page_locked_memory();
    upload_some(&device.stream().unwrap(), 0);
    assert!(matches!(PinnedBuffer::<u8>::zeroed(&device, 1), Err(Error::OutOfMemory { .. })));
}
