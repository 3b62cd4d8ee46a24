"""A torch optimizer that tells tables when to step, and at which rate."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ._module import TableModule


class Optimizer(torch.optim.Optimizer):
    """Steps the tables in a model, which from now on wait for it.

    Use it beside the optimizer of the other parameters, for gradient accumulation, a
    rate scheduler or a `GradScaler`. It has a parameter group for each table, with the
    module's `lr`. Each table keeps its own rule and state.
    """

    # A scaler then calls `step` after an overflow too, so the gradients can be dropped.
    _step_supports_amp_scaling = True

    def __init__(self, model: nn.Module) -> None:
        modules = [m for m in model.modules() if isinstance(m, TableModule)]
        if not modules:
            raise ValueError("the model has no module of warpstore's")
        groups = [{"params": [_Handle.of(m)], "lr": _rate(m)} for m in modules]
        # Cyclic schedulers insist on a momentum, though no table has one.
        super().__init__(groups, {"momentum": 0.0})
        for module in modules:
            module._wait_for_optimizer()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Makes one step in each table, of all gradients since the last."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        if getattr(self, "found_inf", False):
            self.zero_grad()
            return loss
        scale = 1 / float(getattr(self, "grad_scale", None) or 1)
        for group in self.param_groups:
            steps = group["params"][0].module._opened_steps()
            steps.push_kept(float(group["lr"]), scale)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients that have had no step."""
        for group in self.param_groups:
            if (steps := group["params"][0].module._steps) is not None:
                steps.forget()


def _rate(module: TableModule) -> float:
    config = module._config if module._table is None else module._table.config
    return config["accessor"]["plain"]["learning_rate"]


class _Handle(Tensor):
    """A table's place in a parameter group.

    Its `grad` is the norm of the table's gradients, and is worked out only if something
    asks. A `GradScaler` does. It sees an overflow on any rank there, and what it then
    multiplies the norm by is applied to the gradients in the step.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    module: TableModule

    @classmethod
    def of(cls, module: TableModule) -> "_Handle":
        handle = torch.empty((), device="cpu").as_subclass(cls)
        handle.module = module
        return handle

    @property
    def grad(self) -> Tensor:  # type: ignore[override]
        return self.module._opened_steps().shown_norm()
