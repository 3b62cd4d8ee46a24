//! Enters a function that warpstore computed in burn's autodiff graph.

use std::fmt;

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, unary};
use burn::backend::{Autodiff, Backend, DispatchKindConversion, DispatchTensor, Flex};
use burn::tensor::{GradientCheckpointingStrategy, Tensor};

use crate::Result;

/// Makes `output`, which has no autodiff, a function of `input`. `derivative` turns the output's
/// gradient into the input's.
pub(crate) fn record<const D: usize>(
    input: Tensor<D>,
    output: Tensor<2>,
    derivative: impl FnOnce(Tensor<2>) -> Result<Tensor<D>> + Send + 'static,
) -> Tensor<2> {
    let Some(strategy) = input.gradient_checkpointing_strategy() else { return output };
    // The output is never computed again, so the step is the same under every strategy.
    let input = input.with_gradient_checkpointing_strategy(GradientCheckpointingStrategy::Disabled);
    let step = Derivative(Box::new(derivative));
    let output = match output.device().as_dispatch() {
        #[cfg(feature = "cuda")]
        burn::backend::DispatchDevice::Cube(_) => step.record::<burn::backend::Cube>(input, output),
        _ => step.record::<Flex>(input, output),
    };
    output.with_gradient_checkpointing_strategy(strategy)
}

struct Derivative<const D: usize>(Box<dyn FnOnce(Tensor<2>) -> Result<Tensor<D>> + Send>);

const ON_THE_BRIDGE: &str = "the tensor is on the bridge's device";

impl<const D: usize> Derivative<D> {
    fn record<B: Backend>(self, input: Tensor<D>, output: Tensor<2>) -> Tensor<2>
    where
        DispatchTensor: DispatchKindConversion<B> + DispatchKindConversion<Autodiff<B>>,
    {
        let input = input.try_into_primitive::<Autodiff<B>>().expect(ON_THE_BRIDGE);
        let output = output.try_into_primitive::<B>().expect(ON_THE_BRIDGE);
        let step = Backward::<B, 1>::prepare::<NoCheckpointing>(self, [input.node()]);
        Tensor::from_primitive::<Autodiff<B>>(step.compute_bound().stateless(output))
    }
}

impl<B: Backend, const D: usize> Backward<B, 1> for Derivative<D>
where
    DispatchTensor: DispatchKindConversion<B>,
{
    type State = ();

    fn backward(self, ops: Ops<(), 1>, gradients: &mut Gradients, _: &mut Checkpointer) {
        unary::<B, _>(ops.parents, ops.node, gradients, |gradient| {
            // burn's backward pass has no way to return an error.
            let gradient = (self.0)(Tensor::from_primitive::<B>(gradient))
                .unwrap_or_else(|error| panic!("warpstore could not compute a gradient: {error}"));
            gradient.try_into_primitive::<B>().expect(ON_THE_BRIDGE)
        });
    }
}

impl<const D: usize> fmt::Debug for Derivative<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Derivative").finish_non_exhaustive()
    }
}
