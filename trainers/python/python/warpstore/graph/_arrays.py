"""Tells NumPy's arrays from torch's tensors, without importing torch."""

import sys

from .._batch import Array


def is_tensor(value: object) -> bool:
    """Whether it is a torch tensor."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def on_host(array: Array) -> Array:
    """The array itself, unless it is a tensor on a GPU."""
    return array.cpu() if is_tensor(array) else array
