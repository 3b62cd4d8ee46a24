//! Buffers and streams.

use warpstore::{Buffer, Device, Error, Stream};

use crate::support::delay;

fn buffers_round_trip(stream: &Stream) {
    let buffer = Buffer::from_slice(stream, &[1_u64, 2, 3, u64::MAX]).unwrap();
    assert_eq!(buffer.slice(1..4).unwrap().to_vec(stream).unwrap(), [2, 3, u64::MAX]);
    assert_eq!(Buffer::<f32>::zeroed(stream, 3).unwrap().to_vec(stream).unwrap(), [0.0; 3]);
    assert_eq!(Buffer::<u8>::from_slice(stream, &[]).unwrap().to_vec(stream).unwrap(), [0_u8; 0]);
    assert!(matches!(buffer.slice(2..5), Err(Error::TooLarge { limit: 4, found: 5, .. })));
}

fn an_impossible_allocation_is_an_error(stream: &Stream) {
    assert!(matches!(Buffer::<u64>::zeroed(stream, 1 << 55), Err(Error::OutOfMemory { .. })));
    assert_eq!(Buffer::from_slice(stream, &[5_u32]).unwrap().to_vec(stream).unwrap(), [5]);
}

fn another_stream_sees_a_slow_write(stream: &Stream) {
    let other = stream.device().stream().unwrap();
    let source = Buffer::from_slice(stream, &[7_u32; 100]).unwrap();
    let mut target = Buffer::zeroed(stream, 100).unwrap();
    delay(stream);
    target.copy_from(stream, &source).unwrap();
    drop(source);
    assert_eq!(target.to_vec(&other).unwrap(), [7; 100]);
}

fn a_buffer_of_another_device_is_refused(stream: &Stream) {
    let on_cpu = Buffer::from_slice(&Device::cpu().stream().unwrap(), &[1_u32]).unwrap();
    assert!(matches!(on_cpu.to_vec(stream), Err(Error::WrongDevice { .. })));
}

on_each_device!(
    buffers_round_trip,
    an_impossible_allocation_is_an_error,
    another_stream_sees_a_slow_write
);
on_gpu!(a_buffer_of_another_device_is_refused);
