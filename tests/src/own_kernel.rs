//! A kernel from a crate of its own: that of the example `own_kernel`.

use huber_kernels::HuberGradient;
use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
use warpstore::{Buffer, Error, Input, Output, Result, Stream};

use crate::support::{Rng, delay};

on_each_device!(
    it_runs_on_host_slices_and_parts_of_buffers,
    it_follows_a_write_on_another_stream,
    it_runs_between_the_pull_and_the_push_of_a_captured_step,
    a_part_of_a_buffer_can_be_overwritten,
);

const LIMIT: f32 = 0.5;

fn gradient(value: f32, target: f32) -> f32 {
    (value - target).clamp(-LIMIT, LIMIT)
}

fn launch_on_buffers(stream: &Stream, rows: &mut Buffer<f32>, targets: &Buffer<f32>) -> Result<()> {
    let len = rows.len();
    assert_eq!(targets.len(), len);
    let (values, targets) = (rows.as_mut_ptr(stream)?, targets.as_ptr(stream)?);
    // SAFETY: both buffers have `len` elements and are borrowed, and no other thread knows them.
    unsafe { stream.launch(HuberGradient { values, targets, len: len as u32, limit: LIMIT }, len) }
}

fn launch_on_any(stream: &Stream, values: Output<f32>, targets: Input<f32>) -> Result<()> {
    let len = values.len();
    assert_eq!(targets.len(), len);
    values.with_ptr(stream, |values| {
        targets.with_ptr(stream, |targets| {
            let kernel = HuberGradient { values, targets, len: len as u32, limit: LIMIT };
            // SAFETY: both arrays have `len` elements, and are used within their `with_ptr`.
            unsafe { stream.launch(kernel, len) }
        })
    })
}

fn it_runs_on_host_slices_and_parts_of_buffers(stream: &Stream) {
    for len in [0, 1, 33, 10_000] {
        let rng = &mut Rng::new(len as u64);
        let (values, targets) = (rng.floats(len), rng.floats(len));
        let expected = Vec::from_iter(values.iter().zip(&targets).map(|(&a, &b)| gradient(a, b)));

        let mut on_host = values.clone();
        launch_on_any(stream, (&mut on_host).into(), (&targets).into()).unwrap();
        assert_eq!(on_host, expected);

        let padded = |inner: &[f32]| [&[9.0], inner, &[9.0]].concat();
        let [mut values, targets] =
            [values, targets].map(|inner| Buffer::from_slice(stream, &padded(&inner)).unwrap());
        let (part, targets) = (values.slice_mut(1..len + 1), targets.slice(1..len + 1));
        launch_on_any(stream, part.unwrap(), targets.unwrap()).unwrap();
        assert_eq!(values.to_vec(stream).unwrap(), padded(&expected));
    }
}

fn it_follows_a_write_on_another_stream(stream: &Stream) {
    let other = stream.device().stream().unwrap();
    let source = Buffer::from_slice(stream, &[0.25, -3.0]).unwrap();
    let [mut values, mut targets] = [(); 2].map(|()| Buffer::zeroed(stream, 2).unwrap());
    delay(&other);
    targets.copy_from(&other, &source).unwrap();
    launch_on_buffers(stream, &mut values, &targets).unwrap();
    drop(targets);
    assert_eq!(values.to_vec(&other).unwrap(), [-0.25, LIMIT]);
}

fn it_runs_between_the_pull_and_the_push_of_a_captured_step(stream: &Stream) {
    const DIM: usize = 3;
    let mut table = Table::new(stream, TableConfig::plain([DIM], Optimizer::Sgd, 0.25)).unwrap();
    let (rng, all_keys) = (&mut Rng::new(3), Vec::from_iter(0..50));
    let mut expected = rng.floats(all_keys.len() * DIM);
    table.assign(stream, Keys::even(&all_keys), &expected).unwrap();

    let mut keys = Buffer::zeroed(stream, 20).unwrap();
    let [mut rows, mut targets] = [(); 2].map(|()| Buffer::zeroed(stream, 20 * DIM).unwrap());
    let step = table.capture(stream, |table, stream| {
        let pulled = table.pull(stream, Keys::even(&keys), &mut rows)?;
        launch_on_buffers(stream, &mut rows, &targets)?;
        table.push(stream, pulled, &rows)
    });
    let step = step.unwrap();
    for first in [0, 10, 30, 5] {
        let wanted = rng.floats(20 * DIM);
        keys.copy_from(stream, &all_keys[first..first + 20]).unwrap();
        targets.copy_from(stream, &wanted).unwrap();
        table.replay(stream, &step).unwrap();
        for (value, target) in expected[first * DIM..].iter_mut().zip(wanted) {
            *value -= 0.25 * gradient(*value, target);
        }
    }
    let mut found = vec![0.0_f32; expected.len()];
    table.lookup(stream, Keys::even(&all_keys), &mut found).unwrap();
    assert_eq!(found, expected);
}

fn a_part_of_a_buffer_can_be_overwritten(stream: &Stream) {
    let (mut buffer, mut on_host) = (Buffer::<u32>::zeroed(stream, 4).unwrap(), [9; 4]);
    buffer.slice_mut(1..3).unwrap().copy_from(stream, &[5, 6]).unwrap();
    let result = buffer.slice_mut(0..1).unwrap().copy_from(stream, &[7, 8]);
    assert!(matches!(result, Err(Error::Length { .. })));
    Output::from(&mut on_host).copy_from(stream, &buffer).unwrap();
    assert_eq!(on_host, [0, 5, 6, 0]);
}
