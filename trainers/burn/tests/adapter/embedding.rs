//! Forward calls and steps of a layer.

use burn::module::Param;
use burn::optim::{AdaGradConfig, GradientsParams};
use burn::tensor::{DType, Device, Int, Tensor};
use warpstore::FaultKind;
use warpstore::embedding::{Bags, Ctr, Keys, Optimizer, Pooling, TableConfig};
use warpstore_burn::{Bridge, Embedding, Error, Result};

use super::{assert_close, flat, ones, random};

on_each_device!(
    training_agrees_with_burns_own_embedding,
    a_layer_used_twice_updates_each_key_once,
    pooled_bags_share_their_gradient,
    only_outputs_in_the_loss_are_trained,
    several_backward_passes_make_one_step,
    a_late_gradient_is_refused,
    a_trained_output_takes_no_second_gradient,
    a_deep_pipeline_is_refused,
    a_lookup_creates_and_trains_nothing,
    outputs_of_16_bits_train,
    no_keys_give_an_empty_matrix,
    a_gradient_that_is_not_finite_is_reported,
    bad_arguments_are_refused,
    a_step_follows_slow_work_of_burn,
);

/// AdaGrad leaves a row without a gradient as it is, so burn's dense form is the same optimizer.
fn training_agrees_with_burns_own_embedding(bridge: &Bridge) -> Result<()> {
    let (all, mut rng): (Vec<_>, _) = ((0..12).collect(), fastrand::Rng::with_seed(0));
    let mut layer = Embedding::new(bridge, TableConfig::plain([5], Optimizer::adagrad(), 0.1))?;
    let start = random(bridge, &mut rng, [12, 5]);
    layer.table_mut().assign(bridge.stream(), Keys::even(&all), &flat(start.clone()))?;
    let mut dense = burn::nn::Embedding { weight: Param::from_tensor(start) };
    let mut optimizer = AdaGradConfig::new().with_epsilon(1e-10).init();

    for _ in 0..5 {
        let keys: [u64; 8] = std::array::from_fn(|_| rng.u64(..12));
        let target = random(bridge, &mut rng, [5, 8]);
        let loss = |rows: Tensor<2>| (rows.transpose() - target.clone()).square().sum();

        let mut gradients = loss(layer.forward(&keys)?).backward();
        layer.step(&mut gradients)?;
        let ids = Tensor::<2, Int>::from_data([keys.map(|key| key as i32)], bridge.device());
        let gradients = loss(dense.forward(ids).squeeze_dim(0)).backward();
        let gradients = GradientsParams::from_grads(gradients, &dense);
        dense = optimizer.step(0.1, dense, gradients);
    }
    assert_close(&flat(layer.lookup(&all)?), &flat(dense.weight.val()));
    Ok(())
}

fn a_layer_used_twice_updates_each_key_once(bridge: &Bridge) -> Result<()> {
    let mut layer = Embedding::new(bridge, TableConfig::plain([1], Optimizer::adagrad(), 1.0))?;
    layer.table_mut().assign(bridge.stream(), Keys::even(&[5]), &[0.0_f32])?;
    let loss = layer.forward(&[5])? * 3.0 + layer.forward(&[5])? * 4.0;
    layer.step(&mut loss.sum().backward())?;
    // AdaGrad's first step is the rate. Two steps would be 1 + 4/5.
    assert_close(&flat(layer.lookup(&[5])?), &[-1.0]);
    Ok(())
}

fn pooled_bags_share_their_gradient(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1, 7, 2])?;
    // Two samples have the bags {1, 2} and {2} in the first slot, and {3, 4} and none in the last.
    let keys = Keys::in_bags(&[1, 2, 2, 3, 4]).only(&[0, 2]);
    let bags = Bags::from_lengths(&[2, 1, 2, 0]).each(&[Pooling::Sum, Pooling::Mean]);
    let pooled = layer.forward_pooled(keys, bags)?;
    assert_eq!(pooled.dims(), [2, 3]);
    assert_eq!(flat(pooled.clone()), [2.0, 1.0, 1.0, 1.0, 0.0, 0.0]);

    let slopes = Tensor::<2>::from_data([[1.0, 2.0, 4.0], [8.0, 16.0, 32.0]], bridge.device());
    layer.step(&mut (pooled * slopes).sum().backward())?;
    // Key 1 has gone down by 1, key 2 by 1 + 8, and keys 3 and 4 by half of (2, 4).
    assert_eq!(flat(layer.lookup_pooled(keys, bags)?), [-8.0, 0.0, -1.0, -8.0, 0.0, 0.0]);
    Ok(())
}

fn only_outputs_in_the_loss_are_trained(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1])?;
    let (used, _unused) = (layer.forward(&[1])?, layer.forward(&[2])?);
    layer.step(&mut used.sum().backward())?;
    assert_eq!(flat(layer.lookup(&[1, 2])?), [0.0, 1.0]);
    Ok(())
}

fn several_backward_passes_make_one_step(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1])?;
    let first = layer.forward(&[1, 2])?;
    layer.accumulate(&mut (first.clone() * 2.0).sum().backward())?;
    layer.accumulate(&mut (first * 4.0).sum().backward())?;
    assert_eq!(flat(layer.lookup(&[1, 2])?), [1.0, 1.0]);
    let second = layer.forward(&[2, 3])?;
    layer.step(&mut (second * 8.0).sum().backward())?;
    assert_eq!(flat(layer.lookup(&[1, 2, 3])?), [-5.0, -13.0, -7.0]);
    Ok(())
}

fn a_late_gradient_is_refused(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1])?;
    let (first, late) = (layer.forward(&[1])?, layer.forward(&[2])?);
    let mut gradients = late.clone().sum().backward();
    layer.step(&mut first.sum().backward())?;
    assert!(matches!(layer.accumulate(&mut gradients), Err(Error::LateGradient)));
    assert!(matches!(layer.step(&mut gradients), Err(Error::LateGradient)));
    for expected in [0.0, -1.0, -2.0] {
        let fresh = layer.forward(&[3])?;
        let mut both = (fresh.clone() + late.clone()).sum().backward();
        assert!(matches!(layer.step(&mut both), Err(Error::LateGradient)));
        layer.step(&mut (fresh + late.clone().detach()).sum().backward())?;
        assert_eq!(flat(layer.lookup(&[1, 2, 3])?), [0.0, 1.0, expected]);
    }
    Ok(())
}

fn a_trained_output_takes_no_second_gradient(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1])?;
    let rows = layer.forward(&[1])?;
    layer.step(&mut rows.clone().sum().backward())?;
    assert!(matches!(layer.step(&mut rows.clone().sum().backward()), Err(Error::LateGradient)));
    let loss = (layer.forward(&[2])? + rows).sum();
    layer.step(&mut loss.backward())?;
    assert_eq!(flat(layer.lookup(&[1, 2])?), [0.0, 0.0]);
    Ok(())
}

/// More calls are ahead of the step than the layer keeps.
fn a_deep_pipeline_is_refused(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1])?;
    let ahead = (0..40).map(|key| layer.forward(&[key])).collect::<Result<Vec<_>>>()?;
    layer.step(&mut ahead[0].clone().sum().backward())?;
    layer.forward(&[0])?;
    assert!(matches!(layer.step(&mut ahead[1].clone().sum().backward()), Err(Error::LateGradient)));
    Ok(())
}

fn a_lookup_creates_and_trains_nothing(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1])?;
    let (trained, read) = (layer.forward(&[1, 1])?, layer.lookup(&[1, 2])?);
    assert!(!read.is_autodiff());
    layer.step(&mut (trained * read).sum().backward())?;
    assert_eq!(flat(layer.lookup(&[1, 2])?), [0.0, 0.0]);
    assert_eq!(layer.table().len(bridge.stream())?, 1);
    Ok(())
}

fn outputs_of_16_bits_train(bridge: &Bridge) -> Result<()> {
    for dtype in [DType::BF16, DType::F16] {
        let mut layer = ones(bridge, &[3])?.with_dtype(dtype)?;
        let rows = layer.forward(&[1])?;
        assert_eq!((rows.dtype(), layer.lookup(&[1])?.dtype()), (dtype, dtype));
        layer.step(&mut (rows * 0.25).sum().backward())?;

        // One step may have outputs of several types.
        let narrow = layer.forward(&[1])?.cast(DType::F32);
        let mut layer = layer.with_dtype(DType::F32)?;
        let loss = narrow * 0.5 + layer.forward(&[1])? / 4096.0;
        layer.step(&mut loss.sum().backward())?;
        assert_eq!(flat(layer.lookup(&[1])?), [0.25 - 1.0 / 4096.0; 3]);
    }
    Ok(())
}

fn no_keys_give_an_empty_matrix(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[2])?;
    let (none, one) = (layer.forward(&[])?, layer.forward(&[1])?);
    assert_eq!((none.dims(), layer.lookup(&[])?.dims()), ([0, 2], [0, 2]));
    layer.step(&mut Tensor::cat(vec![none, one], 0).sum().backward())?;
    assert_eq!(flat(layer.lookup(&[1])?), [0.0; 2]);
    Ok(())
}

fn a_gradient_that_is_not_finite_is_reported(bridge: &Bridge) -> Result<()> {
    let mut layer = ones(bridge, &[1])?;
    let slopes = bridge.tensor(&[1.0, f32::INFINITY])?.reshape([2, 1]);
    let loss = (layer.forward(&[1, 2])? * slopes).sum();
    layer.step(&mut loss.backward())?;
    assert_eq!(flat(layer.lookup(&[1, 2])?), [0.0, 1.0]);
    let Err(warpstore::Error::Faults(faults)) = layer.table().check(bridge.stream()) else {
        panic!("the check has passed");
    };
    assert_eq!(faults.iter().map(|fault| fault.kind).collect::<Vec<_>>(), [FaultKind::NonFinite]);
    Ok(())
}

fn bad_arguments_are_refused(bridge: &Bridge) -> Result<()> {
    let ctr = Embedding::new(bridge, TableConfig::ctr([4], Ctr::default()));
    assert!(matches!(ctr, Err(Error::NotPlain)));
    assert!(matches!(ones(bridge, &[1])?.with_dtype(DType::I32), Err(Error::RowType(DType::I32))));
    assert!(matches!(ones(bridge, &[1, 2])?.forward(&[1, 2]), Err(Error::UnevenWidths(1, 2))));

    let mut layer = ones(bridge, &[1, 1])?;
    assert!(matches!(layer.forward(&[1, 2, 3]), Err(Error::Store(_))));
    assert!(matches!(layer.forward_slots(&[1, 2], &[2, 1]), Err(Error::Store(_))));
    for bags in [Bags::sum(&[0, 2, 1]), Bags::from_lengths(&[1, 1]).all(Pooling::Sequence)] {
        assert!(matches!(layer.forward_pooled(Keys::even(&[1, 2]), bags), Err(Error::Store(_))));
    }
    assert_eq!(layer.table().len(bridge.stream())?, 0);
    Ok(())
}

/// Every gradient comes from a long product, so a push that began too early would change the result.
fn a_step_follows_slow_work_of_burn(bridge: &Bridge) -> Result<()> {
    let side = if bridge.stream().device().is_cuda() { 4096 } else { 8 };
    let mut layer = ones(bridge, &[1])?;
    let square = Tensor::<2>::ones([side, side], bridge.device());
    for _ in 0..10 {
        let rows = layer.forward(&[5])?;
        let one = square.clone().matmul(square.clone()).slice([0..1, 0..1]) / side as f32;
        // The gradient of w^2 / 4 is w / 2.
        layer.step(&mut (rows.square() * one / 4.0).sum().backward())?;
    }
    assert_eq!(flat(layer.lookup(&[5])?), [1.0 / 1024.0]);
    Ok(())
}

#[test]
fn a_layer_trains_on_a_device_without_autodiff() -> Result<()> {
    let bridge = Bridge::new(&Device::flex())?;
    let (mut layer, slope) = (ones(&bridge, &[1])?, bridge.tensor(&[3.0_f32])?.unsqueeze());
    assert!(!slope.is_autodiff());
    let loss = (layer.forward(&[1])? * slope).sum();
    layer.step(&mut loss.backward())?;
    assert_eq!(flat(layer.lookup(&[1])?), [-2.0]);
    Ok(())
}
