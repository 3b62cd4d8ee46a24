//! Copies between buffers and tensors.

use std::fmt::Debug;

use burn::tensor::{DType, Device, Tensor, s};
use warpstore::{Buffer, bf16, f16};
use warpstore_burn::{Bridge, Element, Error, Result};

on_each_device!(
    values_cross_in_both_directions,
    views_are_read_in_row_major_order,
    a_tensor_of_another_thread_is_read,
    wrong_tensors_are_refused,
);

fn values_cross_in_both_directions(bridge: &Bridge) -> Result<()> {
    fn check<T: Element + PartialEq + Debug>(bridge: &Bridge, values: &[T]) -> Result<()> {
        let tensor = bridge.tensor(&Buffer::from_slice(bridge.stream(), values)?)?;
        assert_eq!((tensor.dims(), tensor.dtype()), ([values.len()], T::dtype()));
        if !values.is_empty() {
            assert_eq!(tensor.to_data().as_slice::<T>().unwrap(), values);
        }
        assert_eq!(bridge.buffer::<T, 1>(tensor)?.to_vec(bridge.stream())?, values);
        Ok(())
    }
    check(bridge, &[0, u64::MAX, 1 << 63])?;
    check(bridge, &[i64::MIN, -1])?;
    check(bridge, &[u32::MAX, 7])?;
    check(bridge, &[-7_i32])?;
    check(bridge, &[1_u8, 2, 255])?;
    check(bridge, &[0.1_f32, -2.0])?;
    check(bridge, &[0.1_f64])?;
    check(bridge, &[bf16::from_f32(0.1); 3])?;
    check(bridge, &[f16::from_f32(0.1); 3])?;
    check::<f32>(bridge, &[])
}

fn views_are_read_in_row_major_order(bridge: &Bridge) -> Result<()> {
    // A GPU pads rows of three numbers.
    let matrix = Tensor::<2>::from_data([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], bridge.device());
    let read = |view| Ok::<_, Error>(bridge.buffer::<f32, 2>(view)?.to_vec(bridge.stream())?);
    assert_eq!(read(matrix.clone())?, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    assert_eq!(read(matrix.clone().transpose())?, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
    assert_eq!(read(matrix.clone().slice(s![1.., ..]))?, [4.0, 5.0, 6.0]);
    assert_eq!(read(matrix.clone().slice(s![.., 1..]))?, [2.0, 3.0, 5.0, 6.0]);
    assert_eq!(read(matrix.slice(s![1.., 2..]).expand([2, 2]))?, [6.0; 4]);
    Ok(())
}

/// On a GPU each thread has a stream of its own.
fn a_tensor_of_another_thread_is_read(bridge: &Bridge) -> Result<()> {
    let numbers = bridge.tensor(&vec![1.5_f32; 1 << 16])?;
    let doubled = std::thread::spawn(move || numbers * 2.0).join().unwrap();
    assert_eq!(bridge.buffer::<f32, 1>(doubled)?.to_vec(bridge.stream())?, vec![3.0; 1 << 16]);
    Ok(())
}

fn wrong_tensors_are_refused(bridge: &Bridge) -> Result<()> {
    let refused = bridge.buffer::<bf16, 1>(bridge.tensor(&[1.0_f32])?);
    assert!(matches!(refused, Err(Error::DType { expected: DType::BF16, found: DType::F32 })));
    if bridge.stream().device().is_cuda() {
        let cpu = Bridge::new(&Device::flex())?;
        for (from, to) in [(&cpu, bridge), (bridge, &cpu)] {
            let refused = to.buffer::<f32, 1>(from.tensor(&[1.0_f32])?);
            assert!(matches!(refused, Err(Error::ForeignTensor(_))));
        }
    }
    Ok(())
}
