//! How warpstore lives beside other users of the CUDA driver.

use std::ptr::null_mut;

use cust::sys;
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
use warpstore::{Buffer, Device, Error, Stream};

use crate::support::delay;
use crate::tables::{configs, train, trained};

on_gpu!(
    calls_leave_the_current_context_alone,
    a_page_locked_slice_is_read_before_the_call_returns,
    running_out_of_memory_does_not_spoil_a_capture,
    many_tables_fit_the_address_space,
    a_missing_gpu_is_named,
);

#[track_caller]
fn ok(status: sys::CUresult) {
    assert_eq!(status, sys::CUresult::CUDA_SUCCESS);
}

fn current() -> sys::CUcontext {
    let mut context = null_mut();
    // SAFETY: the pointer outlives the call.
    ok(unsafe { sys::cuCtxGetCurrent(&mut context) });
    context
}

fn calls_leave_the_current_context_alone(stream: &Stream) {
    let use_the_gpu = || {
        let mut table = trained(&stream.device().stream().unwrap(), &configs()[0], 2);
        train(stream, &mut table, 0..1);
        drop(table.capture(stream, |_, _| Ok(())).unwrap());
        table.digest(stream).unwrap()
    };
    let (digest, mut foreign) = (use_the_gpu(), null_mut());
    assert!(current().is_null());
    // SAFETY: the pointer outlives the call.
    ok(unsafe { sys::cuCtxCreate_v2(&mut foreign, 0, 0) });
    assert_eq!((use_the_gpu(), current()), (digest, foreign));
    // SAFETY: the context is ours, and nothing has used it.
    ok(unsafe { sys::cuCtxDestroy_v2(foreign) });
}

fn a_page_locked_slice_is_read_before_the_call_returns(stream: &Stream) {
    const LEN: usize = 1 << 16;
    let (mut context, mut memory) = (null_mut(), null_mut());
    // SAFETY: the stream is live and the pointers outlive the calls. The memory has room for the
    // slice, which is filled before it is read and not used once the memory is freed.
    unsafe {
        ok(sys::cuStreamGetCtx(stream.as_raw().unwrap().cast(), &mut context));
        ok(sys::cuCtxPushCurrent_v2(context));
        ok(sys::cuMemHostAlloc(&mut memory, 4 * LEN, 0));
        memory.cast::<u32>().write_bytes(1, LEN);
        let slice = std::slice::from_raw_parts_mut(memory.cast::<u32>(), LEN);
        let mut buffer = Buffer::zeroed(stream, LEN).unwrap();
        delay(stream);
        buffer.copy_from(stream, &*slice).unwrap();
        slice.fill(0);
        assert!(buffer.to_vec(stream).unwrap() == [0x0101_0101; LEN]);
        ok(sys::cuMemFreeHost(memory));
        ok(sys::cuCtxPopCurrent_v2(&mut context));
    }
}

fn running_out_of_memory_does_not_spoil_a_capture(stream: &Stream) {
    let mut total = 0;
    // SAFETY: the pointer outlives the call.
    ok(unsafe { sys::cuDeviceTotalMem_v2(&mut total, 0) });
    let mut table = Table::new(stream, TableConfig::plain([4], Optimizer::Sgd, 1.0)).unwrap();
    let (keys, values) =
        (Buffer::from_slice(stream, &[7]).unwrap(), Buffer::zeroed(stream, 4).unwrap());
    let step = table.capture(stream, |table, capturing| {
        // No GPU has all its memory free, so this is tried twice and takes nothing.
        assert!(matches!(Buffer::<u8>::zeroed(capturing, total), Err(Error::OutOfMemory { .. })));
        table.assign(capturing, Keys::even(&keys), &values)
    });
    table.replay(stream, &step.unwrap()).unwrap();
    assert_eq!(table.len(stream).unwrap(), 1);
}

fn many_tables_fit_the_address_space(stream: &Stream) {
    let config = TableConfig::plain([2], Optimizer::adagrad(), 0.1);
    let cluster = Cluster::new(&vec![stream.device().clone(); 1024]).unwrap();
    let mut table = ShardedTable::new(&cluster, config).unwrap();
    table.assign(stream, Keys::even(&Vec::from_iter(0..20_000)), &vec![1.0; 40_000]).unwrap();
    assert_eq!(table.len(stream).unwrap(), 20_000);
}

fn a_missing_gpu_is_named(_: &Stream) {
    let Err(Error::Cuda { name, code, .. }) = Device::cuda(1 << 20) else { panic!() };
    assert_eq!((&*name, code), ("CUDA_ERROR_INVALID_DEVICE", 101));
}
