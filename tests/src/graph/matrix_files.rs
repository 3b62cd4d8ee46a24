//! `.npy` and safetensors files. `tests/golden/matrices.py` writes the cases with NumPy.

use bytemuck::cast_slice;
use warpstore::data::{DataError, MatrixFile, MatrixValue};
use warpstore::{Placement, Stream, bf16, f16};

use super::model::{assert_error, read};
use crate::files::{Scratch, gzip};

macro_rules! case {
    ($name:literal) => {
        &include_bytes!(concat!("../../cases/matrices/", $name))[..]
    };
}

fn open(bytes: &[u8], tensor: Option<&str>) -> Result<MatrixFile, DataError> {
    let scratch = Scratch::new();
    let path = scratch.write("matrix", bytes);
    tensor.map_or_else(|| MatrixFile::open(&path), |name| MatrixFile::open_tensor(&path, name))
}

fn values<T: MatrixValue>(bytes: &[u8], tensor: Option<&str>) -> Result<Vec<T>, DataError> {
    open(bytes, tensor)?.read()
}

fn npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn column(numbers: &[f64]) -> Vec<u8> {
    npy("<f8", "False", &format!("({},)", numbers.len()), cast_slice(numbers))
}

#[test]
fn every_type_and_order_gives_the_same_matrix() {
    let python_2 = npy("|u1", "False", "(2L, 3L)", &[0, 25, 50, 75, 100, 125]);
    let files = [
        [case!("i1.npy"), case!("i2.npy"), case!("i4.npy"), case!("i8.npy")],
        [case!("u1.npy"), case!("u2.npy"), case!("u4.npy"), case!("u8.npy")],
        [case!("f2.npy"), case!("f4.npy"), case!("f8.npy"), case!("one.safetensors")],
        [case!("big_endian.npy"), case!("by_column.npy"), case!("version_3.npy"), &python_2],
    ];
    let expected = [0_u8, 25, 50, 75, 100, 125];
    for bytes in files.as_flattened() {
        let file = open(bytes, None).unwrap();
        assert_eq!((file.rows(), file.width()), (2, 3));
        assert_eq!(file.read::<u8>().unwrap(), expected);
        assert_eq!(file.read::<i64>().unwrap(), expected.map(i64::from));
        assert_eq!(file.read::<f32>().unwrap(), expected.map(f32::from));
        assert_eq!(file.read::<f16>().unwrap(), expected.map(f16::from));
        assert_eq!(file.read::<bf16>().unwrap(), expected.map(bf16::from));
    }
    let mask = open(case!("mask.npy"), None).unwrap();
    assert_eq!((mask.rows(), mask.width(), mask.read::<u8>().unwrap()), (3, 1, vec![1, 0, 1]));
    assert!(values::<f32>(&npy("<f4", "True", "(0, 5)", &[]), None).unwrap().is_empty());
}

#[test]
fn floats_are_rounded_as_numpy_rounds_them() {
    fn bits<T: MatrixValue>(tensor: &str) -> Vec<u8> {
        cast_slice(&values::<T>(case!("rounding.safetensors"), Some(tensor)).unwrap()).to_vec()
    }
    assert_eq!(bits::<f32>("f64"), bits::<f32>("f32"));
    assert_eq!(bits::<f16>("f64"), bits::<f16>("f16"));
    assert_eq!(bits::<bf16>("f32"), bits::<bf16>("bf16_of_f32"));
    assert!(values::<f16>(&column(&[f64::NAN]), None).unwrap()[0].is_nan());
}

#[test]
fn a_value_that_does_not_fit_is_an_error() {
    let too_large = column(&[1.0, 65520.0, 1e39]);
    assert_error(values::<f16>(&too_large, None), "65520 in row 1, column 0 (counted from 0)");
    assert_error(values::<f32>(&too_large, None), "in row 2, column 0");
    assert_error(values::<bf16>(&too_large, None), "does not fit bf16");
    for number in [0.5, -1.0, 256.0, f64::NAN, f64::INFINITY] {
        assert_error(values::<u8>(&column(&[number]), None), "does not fit u8");
    }
    let by_column = npy("|i1", "True", "(2, 3)", &[0, 0, 0, 0, 0, 0xff]);
    assert_error(values::<u64>(&by_column, None), "-1 in row 1, column 2");
    let exact = npy("<u8", "False", "(1,)", &(u64::MAX - 1).to_le_bytes());
    assert_eq!(values::<u64>(&exact, None).unwrap(), [u64::MAX - 1]);
}

#[test]
fn other_files_are_refused_by_name() {
    let refusals = [
        (case!("archive.npz"), ".npz"),
        (case!("array.pkl"), "a pickle"),
        (case!("objects.npy"), "pickled Python objects"),
        (case!("records.npy"), "records with named fields"),
        (case!("text.npy"), "holds text"),
        (case!("cube.npy"), "shape is [1, 2, 3]"),
        (case!("fp8.safetensors"), "F8_E4M3"),
        (case!("rounding.safetensors"), "chosen by name (found: bf16_of_f32, f16, f32, f64)"),
        (&gzip(case!("f4.npy")), "gzip"),
        (&case!("f4.npy").repeat(2), "several arrays"),
        (&npy("<f4", "False", "()", &[0; 4]), "shape is []"),
        (&npy("<f4", "False", "(3, 0)", &[]), "shape is [3, 0]"),
        (&npy("<f4", "False", "(-1, 2)", &[]), "the header cannot be read"),
        (&npy("<f4", "False", "(4611686018427387904, 4)", &[]), "cut short"),
        (b"1,2,3\n4,5,6\n", "expected a .npy file"),
        (b"", "empty"),
    ];
    refusals.into_iter().for_each(|(bytes, cause)| assert_error(open(bytes, None), cause));
    assert_error(open(case!("one.safetensors"), Some("y")), "no tensor `y` (found: x)");
    assert_error(open(case!("f4.npy"), Some("x")), "one array, without a name");
    assert_error(MatrixFile::open(Scratch::new().path("")), "a folder");
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for whole in [case!("f4.npy"), case!("version_3.npy"), case!("one.safetensors")] {
        (0..12).for_each(|len| assert!(open(&whole[..len], None).is_err()));
        (12..whole.len()).for_each(|len| assert_error(open(&whole[..len], None), "cut short"));
    }
    let scratch = Scratch::new();
    let file = MatrixFile::open(scratch.write("x.npy", case!("f4.npy"))).unwrap();
    scratch.write("x.npy", "");
    assert_error(file.read::<f32>(), "changed while being read");
}

fn a_large_file_is_loaded_in_blocks(stream: &Stream) {
    let (rows, width) = (170_001, 101);
    let value = |row: usize, column: usize| ((row * 7 + column * 3) % 251) as u8;
    let by_row = Vec::from_iter((0..rows * width).map(|at| value(at / width, at % width)));
    let by_column = Vec::from_iter((0..rows * width).map(|at| value(at % rows, at / rows)));
    let nodes = Vec::from_iter(0..rows as u64);
    let cases = [("False", &by_row, Placement::Device), ("True", &by_column, Placement::Host)];
    for (order, data, placement) in cases {
        let file = open(&npy("|u1", order, &format!("({rows}, {width})"), data), None).unwrap();
        let features = file.load::<u8>(stream, placement).unwrap();
        assert!(read(stream, &features.gather(stream, &nodes).unwrap()) == by_row, "{order}");
    }
}

on_cpu_and_gpu!(a_large_file_is_loaded_in_blocks);
