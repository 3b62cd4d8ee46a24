//! Bags whose weights are a tensor.

use burn::tensor::{DType, Tensor};
use warpstore::embedding::{Bags, Keys};
use warpstore_burn::{Bridge, Error, Result};

use super::{flat, ones};

on_each_device!(weights_and_rows_both_get_gradients, constant_weights_scale_the_rows);

fn weights_and_rows_both_get_gradients(bridge: &Bridge) -> Result<()> {
    for dtype in [DType::F32, DType::BF16] {
        let mut layer = ones(bridge, &[2])?.with_dtype(dtype)?;
        let rows = [1.0_f32, 2.0, 3.0, 4.0];
        layer.table_mut().assign(bridge.stream(), Keys::even(&[7, 8]), &rows)?;
        // The bags are the means of {7, 8} and {7}, with the weights 2, 4 and 6.
        let halves = bridge.tensor(&[1.0_f32, 2.0, 3.0])?.require_grad();
        let (keys, bags) = (Keys::even(&[7, 8, 7]), Bags::mean(&[0, 2, 3]));
        let read = layer.lookup_weighted(keys, bags, halves.clone() * 2.0)?;
        assert_eq!((read.is_autodiff(), flat(read)), (false, vec![7.0, 10.0, 6.0, 12.0]));
        let pooled = layer.forward_weighted(keys, bags, halves.clone() * 2.0)?;
        assert_eq!(flat(pooled.clone()), [7.0, 10.0, 6.0, 12.0]);

        let slopes = Tensor::<2>::from_data([[1.0, 2.0], [-1.0, 1.0]], (bridge.device(), dtype));
        let mut gradients = (pooled * slopes).sum().backward();
        layer.step(&mut gradients)?;
        // Twice a row's product with its bag's slopes, over the bag's length.
        assert_eq!(flat(halves.grad(&gradients).unwrap()), [5.0, 11.0, 2.0]);
        // Key 7 has gone down by (1, 2) + 6 * (-1, 1), and key 8 by 2 * (1, 2).
        assert_eq!(flat(layer.lookup(&[7, 8])?), [6.0, -6.0, 1.0, 0.0]);
    }
    Ok(())
}

fn constant_weights_scale_the_rows(bridge: &Bridge) -> Result<()> {
    let (mut layer, keys, bags) = (ones(bridge, &[1])?, Keys::even(&[7, 8]), Bags::sum(&[0, 2]));
    let too_few = layer.forward_weighted(keys, bags, bridge.tensor(&[2.0_f32])?);
    assert!(matches!(too_few, Err(Error::Store(_))));

    let weights = bridge.tensor(&[2.0_f32, 3.0])?.without_autodiff();
    let pooled = layer.forward_weighted(keys, bags, weights)?;
    assert_eq!(flat(pooled.clone()), [5.0]);
    layer.step(&mut pooled.sum().backward())?;
    assert_eq!(flat(layer.lookup(&[7, 8])?), [-1.0, -2.0]);
    Ok(())
}
