//! The adapter against numbers that can be checked by hand, and against burn's own operations.

use burn::tensor::Tensor;
use warpstore::embedding::{Initializer, Optimizer, TableConfig};
use warpstore_burn::{Bridge, Embedding, Result};

/// Runs each test on the CPU, there again with gradient checkpointing, and on a GPU.
macro_rules! on_each_device {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use burn::tensor::Device;
            use warpstore_burn::{Bridge, Result};

            #[test]
            fn flex() -> Result<()> {
                super::$name(&Bridge::new(&Device::flex().autodiff())?)
            }

            #[test]
            fn flex_with_checkpointing() -> Result<()> {
                super::$name(&Bridge::new(&Device::flex().autodiff().gradient_checkpointing())?)
            }

            #[test]
            #[cfg_attr(not(feature = "cuda"), ignore = "needs a GPU")]
            fn cuda() -> Result<()> {
                let bridge = Bridge::auto()?;
                assert!(bridge.stream().device().is_cuda(), "there is no GPU");
                super::$name(&bridge)
            }
        }
    )+};
}

mod block;
mod bridge;
mod embedding;
mod tables;
mod weights;

/// A layer with SGD at rate 1, whose vectors start as ones.
fn ones(bridge: &Bridge, dims: &[usize]) -> Result<Embedding> {
    let mut config = TableConfig::plain(dims.iter().copied(), Optimizer::Sgd, 1.0);
    for space in &mut config.spaces {
        space.initializer = Some(Initializer::Constant(1.0));
    }
    Embedding::new(bridge, config)
}

/// A tensor's numbers, as burn reads them.
fn flat<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}

/// A matrix of numbers from -1 to 1.
fn random(bridge: &Bridge, rng: &mut fastrand::Rng, shape: [usize; 2]) -> Tensor<2> {
    let values: Vec<_> = (0..shape[0] * shape[1]).map(|_| 2.0 * rng.f32() - 1.0).collect();
    Tensor::from_data(burn::tensor::TensorData::new(values, shape), bridge.device())
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    assert_eq!(found.len(), expected.len());
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        let is_close = (found - expected).abs() <= 1e-4 * expected.abs().max(1.0);
        assert!(is_close, "element {at} is {found}, but {expected} is expected");
    }
}
