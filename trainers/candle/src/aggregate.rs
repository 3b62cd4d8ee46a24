//! An [`Aggregator`] as an operation with a backward pass.

use std::sync::Mutex;

use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, CudaStorage, CustomOp1, Layout, Shape, Storage, Tensor};
use warpstore::aggregate::{Aggregator, Reduction};

use crate::memory::with_row_type;
use crate::{Bridge, Result};

/// The `[destinations, width]` sums or means of a matrix's rows.
pub(crate) fn aggregate(
    bridge: &Bridge,
    edges: Aggregator,
    reduction: Reduction,
    features: &Tensor,
) -> Result<Tensor> {
    let (stream, width) = (bridge.stream(), features.dim(1)?);
    let shape = Shape::from((edges.dst_nodes(), width));
    let storage = with_row_type!(features.dtype(), T => {
        bridge.map::<T, T>(features, shape.elem_count(), |rows, output| {
            edges.forward(stream, reduction, width, rows, output)
        })
    })?;
    let output = Mutex::new(Some((storage, shape)));
    Ok(features.apply_op1(Aggregation { bridge: bridge.clone(), edges, reduction, output })?)
}

struct Aggregation {
    bridge: Bridge,
    edges: Aggregator,
    reduction: Reduction,
    /// Already written. candle gives a tensor a backward pass only if it asks an operation for it.
    output: Mutex<Option<(Storage, Shape)>>,
}

impl Aggregation {
    fn take_output(&self) -> Option<(Storage, Shape)> {
        self.output.lock().ok()?.take()
    }
}

impl CustomOp1 for Aggregation {
    fn name(&self) -> &'static str {
        "warpstore-aggregate"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> candle_core::Result<(CpuStorage, Shape)> {
        match self.take_output() {
            Some((Storage::Cpu(storage), shape)) => Ok((storage, shape)),
            _ => unreachable!("it is applied once, on the device of its output"),
        }
    }

    fn cuda_fwd(&self, _: &CudaStorage, _: &Layout) -> candle_core::Result<(CudaStorage, Shape)> {
        match self.take_output() {
            Some((Storage::Cuda(storage), shape)) => Ok((storage, shape)),
            _ => unreachable!("it is applied once, on the device of its output"),
        }
    }

    fn bwd(
        &self,
        features: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> candle_core::Result<Option<Tensor>> {
        let (Self { bridge, edges, reduction, .. }, width) = (self, features.dim(1)?);
        let storage = with_row_type!(features.dtype(), T => {
            bridge.map::<T, T>(gradient, features.elem_count(), |gradient, output| {
                edges.backward(bridge.stream(), *reduction, width, gradient, output)
            })
        })?;
        Ok(Some(Tensor::from_storage(storage, features.shape(), BackpropOp::none(), false)))
    }
}
