//! The operation that passes a pooled output's gradient on to its bags' weights.

use candle_core::backend::BackendStorage;
use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, CudaStorage, CustomOp2, Layout, Shape, Tensor};
use warpstore::embedding::KeptRows;

use crate::memory::with_row_type;
use crate::{Bridge, Result};

/// A copy of the variable `pooled`, whose gradient reaches both that and the `f32` weights.
pub(crate) fn with_gradient(
    bridge: Bridge,
    kept: KeptRows,
    pooled: &Tensor,
    weights: &Tensor,
) -> Result<Tensor> {
    Ok(pooled.apply_op2(weights, Weighted { bridge, kept })?)
}

struct Weighted {
    bridge: Bridge,
    kept: KeptRows,
}

impl CustomOp2 for Weighted {
    fn name(&self) -> &'static str {
        "warpstore-weighted"
    }

    fn cpu_fwd(
        &self,
        pooled: &CpuStorage,
        layout: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> candle_core::Result<(CpuStorage, Shape)> {
        Ok((pooled.try_clone(layout)?, layout.shape().clone()))
    }

    fn cuda_fwd(
        &self,
        pooled: &CudaStorage,
        layout: &Layout,
        _: &CudaStorage,
        _: &Layout,
    ) -> candle_core::Result<(CudaStorage, Shape)> {
        Ok((pooled.try_clone(layout)?, layout.shape().clone()))
    }

    fn bwd(
        &self,
        _: &Tensor,
        weights: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> candle_core::Result<(Option<Tensor>, Option<Tensor>)> {
        let Self { bridge, kept } = self;
        let storage = with_row_type!(gradient.dtype(), T => {
            bridge.map::<T, f32>(gradient, weights.elem_count(), |gradient, output| {
                kept.weight_gradients(bridge.stream(), gradient, output)
            })
        })?;
        let of_weights = Tensor::from_storage(storage, weights.shape(), BackpropOp::none(), false);
        Ok((Some(gradient.clone()), Some(of_weights)))
    }
}
