"""Tells which backward passes start from a loss that a `GradScaler` has scaled.

torch offers no way to ask, so `GradScaler.scale` is wrapped to mark its results.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from . import _engine

# The numbers of the latest such passes.
scaled_passes: deque[int] = deque(maxlen=64)


def watch(scaler: Any = torch.amp.GradScaler) -> None:
    """Wraps `scale` in a class and its subclasses, unless that has been done."""
    scale = vars(scaler).get("scale")
    if scale is not None and not hasattr(scale, "_marks_losses"):
        scaler.scale = _marking(scale)
    for subclass in scaler.__subclasses__():
        watch(subclass)


def _marking(scale: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(scale)
    def marking(scaler: Any, *args: Any, **keywords: Any) -> Any:
        scaled = scale(scaler, *args, **keywords)
        if not scaler.is_enabled():
            return scaled
        if torch.compiler.is_compiling():
            return torch.compiler.disable(_mark)(scaled)
        return _mark(scaled)

    vars(marking)["_marks_losses"] = True
    return marking


def _mark(scaled: Any) -> Any:
    if isinstance(scaled, Iterator):
        return map(_mark, scaled)
    if not isinstance(scaled, Tensor):
        for each in scaled:
            _mark(each)
    elif scaled.requires_grad:
        scaled.register_hook(lambda _: scaled_passes.append(_engine.current_pass()))
    return scaled
