//! Dense node features: every size of row, both placements, and bad input.

use std::fmt::Debug;

use bytemuck::Pod;
use warpstore::graph::{DenseFeatures, FeatureTable, NodeFeature};
use warpstore::{Buffer, Device, Error, Placement, Stream, bf16, f16};

use super::model::{assert_error, read};
use crate::support::{Rng, delay};

const PLACEMENTS: [Placement; 2] = [Placement::Device, Placement::Host];

/// The rows with these numbers, each filled up to `wide` values. Those that do not exist are zeros.
fn rows_of<T: Pod>(values: &[T], width: usize, numbers: &[u64], wide: usize) -> Vec<T> {
    let row = |&number: &u64| {
        let mut row = values.chunks(width).nth(number as usize).unwrap_or(&[]).to_vec();
        row.resize(wide, T::zeroed());
        row
    };
    numbers.iter().flat_map(row).collect()
}

fn gathers_rows<T: Pod + PartialEq + Debug>(stream: &Stream, value: impl Fn(usize) -> T) {
    let mut rng = Rng::new(1);
    for width in [1, 2, 3, 8, 16, 17, 100, 255, 256, 257, 602, 1433] {
        let values = Vec::from_iter((0..40 * width).map(|_| value(1 + rng.below(250))));
        let mut nodes = Vec::from_iter((0..67).map(|_| rng.below(44) as u64));
        nodes.extend([39, 40, 1 << 32, u64::MAX]);
        let expected = rows_of(&values, width, &nodes, width);
        for placement in PLACEMENTS {
            let features = DenseFeatures::new(stream, &values, width, placement).unwrap();
            assert_eq!((features.rows(), features.width()), (40, width));
            assert!(read(stream, &features.gather(stream, &nodes).unwrap()) == expected, "{width}");

            // An output that starts anywhere, and whose neighbours stay as they are.
            let (guard, len) = (value(255), expected.len());
            let mut rows = Buffer::from_slice(stream, &vec![guard; len + 2]).unwrap();
            features.gather_into(stream, &nodes, rows.slice_mut(1..len + 1).unwrap()).unwrap();
            assert!(read(stream, &rows) == [&[guard], &expected[..], &[guard]].concat(), "{width}");
        }
    }
}

fn rows_of_any_size_are_gathered(stream: &Stream) {
    gathers_rows(stream, |number| number as f32);
    gathers_rows(stream, |number| f16::from_f32(number as f32));
    gathers_rows(stream, |number| number as u8);
    gathers_rows(stream, |number| -(number as i64));
}

fn given_ids_name_the_rows(stream: &Stream) {
    let values = [1.0, 2.0, 3.0].map(bf16::from_f32);
    for placement in PLACEMENTS {
        let features = DenseFeatures::new(stream, &values, 1, placement).unwrap();
        let features = features.with_ids(stream, &[u64::MAX, 70, 0]).unwrap();
        let mut rows = [bf16::MAX; 4];
        features.gather_into(stream, &[0, 1, u64::MAX, 70], &mut rows).unwrap();
        assert_eq!(rows.map(bf16::to_f32), [3.0, 0.0, 1.0, 2.0]);
        assert!(features.gather(stream, &[]).unwrap().is_empty());
    }
}

fn written_rows_follow_earlier_gathers(stream: &Stream) {
    let other = stream.device().stream().unwrap();
    for (placement, bytes) in [(Placement::Device, 24), (Placement::Host, 0)] {
        let mut features = DenseFeatures::<i32>::zeroed(stream, 3, 2, placement).unwrap();
        assert_eq!(features.bytes(), bytes);
        features.write_rows(stream, 1, &[5, 6]).unwrap();
        delay(&other);
        let before = features.gather(&other, &[0, 1, 2]).unwrap();
        features.write_rows(stream, 1, &[1, 2, 3, 4]).unwrap();
        delay(&other);
        let after = features.gather(&other, &[0, 1, 2]).unwrap();
        drop(features);
        stream.synchronize().unwrap();
        assert_eq!(read(stream, &before), [0, 0, 5, 6, 0, 0]);
        assert_eq!(read(stream, &after), [0, 0, 1, 2, 3, 4]);
    }
}

fn threads_gather_at_once(stream: &Stream) {
    let values = Vec::from_iter(0..500 * 12);
    let features = &DenseFeatures::<i32>::new(stream, &values, 12, Placement::Host).unwrap();
    let work = |seed| {
        let (stream, mut rng) = (stream.device().stream().unwrap(), Rng::new(seed));
        for _ in 0..10 {
            let nodes = Vec::from_iter((0..99).map(|_| rng.below(500) as u64));
            let rows = read(&stream, &features.gather(&stream, &nodes).unwrap());
            assert!(rows == rows_of(&values, 12, &nodes, 12));
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || work(seed))));
}

fn a_feature_table_pads_equal_rows(stream: &Stream) {
    let nodes = [7, 2, 9, 0, 2];
    for (width, wide) in [(4, 4), (4, 8), (4, 5), (3, 4), (100, 602)] {
        let (values, mut feature) = (Vec::from_iter(1..=8 * width as i32), NodeFeature::default());
        values.chunks(width).zip(0..).for_each(|(row, node)| feature.push(node, row.to_vec()));
        let mut rows = vec![-1; nodes.len() * wide];
        let table = FeatureTable::new(stream, &feature).unwrap();
        table.gather_dense(stream, &nodes, wide as u32, &mut rows).unwrap();
        assert_eq!(rows, rows_of(&values, width, &nodes, wide));
    }
    let (table, mut rows) = (FeatureTable::new(stream, &NodeFeature::default()).unwrap(), [-1; 3]);
    table.gather_dense(stream, &[0], 3, &mut rows).unwrap();
    assert_eq!(rows, [0; 3]);
}

fn bad_input_is_refused(stream: &Stream) {
    let new = |len, width| DenseFeatures::new(stream, &vec![1_f32; len], width, Placement::Device);
    assert_error(new(7, 2), "7 values are not whole rows of 2");
    assert_error(new(0, 0), "at least one value");
    assert_error(new(6, 2).unwrap().with_ids(stream, &[1, 2]), "the list of ids has length 2");
    assert_error(new(6, 2).unwrap().with_ids(stream, &[1, 2, 1]), "node 1 is listed twice");
    assert_error(new(6, 2).unwrap().gather_into(stream, &[0], &mut [0.0; 3]), "the output has");
    assert_error(new(6, 2).unwrap().write_rows(stream, 2, &[0.0; 4]), "the end of the rows");
    assert_error(new(6, 2).unwrap().write_rows(stream, 0, &[0.0; 3]), "not whole rows");
    assert_eq!(read(stream, &new(0, 2).unwrap().gather(stream, &[0]).unwrap()), [0.0; 2]);
    for placement in PLACEMENTS {
        let huge = DenseFeatures::<u8>::zeroed(stream, 1 << 29, 1 << 29, placement);
        assert!(matches!(huge, Err(Error::OutOfMemory { .. })), "{huge:?}");
    }
}

#[test]
fn a_refusal_of_page_locked_memory_is_an_error() {
    let stream = Device::lockstep().stream().unwrap();
    stream.device().refuse_page_locked_memory();
    let refused = DenseFeatures::new(&stream, &[1_u8], 1, Placement::Host);
    assert!(matches!(refused, Err(Error::OutOfMemory { bytes: 1 })));
}

fn tables_and_results_pass_32_bits(stream: &Stream) {
    let (rows, width) = ((1 << 20) + 3, 4099);
    let last = Vec::from_iter((0..width).map(|at| (at % 251) as u8));
    let nodes =
        Vec::from_iter((0..rows as u64).map(|at| if at % 2 == 0 { rows as u64 - 1 } else { at }));
    for placement in PLACEMENTS {
        let mut features = DenseFeatures::zeroed(stream, rows, width, placement).unwrap();
        features.write_rows(stream, rows - 1, &last).unwrap();
        let found = features.gather(stream, &nodes).unwrap();
        let end = found.slice((rows - 2) * width..rows * width).unwrap().to_vec(stream).unwrap();
        assert!(end == [&vec![0; width], &last[..]].concat());
    }
}

on_each_device!(
    rows_of_any_size_are_gathered,
    given_ids_name_the_rows,
    written_rows_follow_earlier_gathers,
    threads_gather_at_once,
    a_feature_table_pads_equal_rows,
    bad_input_is_refused,
);
on_gpu!(tables_and_results_pass_32_bits);
