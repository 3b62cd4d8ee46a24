"""Copies of PyG's attributes, of each kind that it allows."""

import copy
from collections.abc import Callable
from numbers import Number
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..graph import DenseFeatures

# Gives an attribute's values for some nodes or edges.
Gather: TypeAlias = Callable[[Tensor], Any]


def copy_whole(value: Any, device: torch.device) -> Any:
    """A copy, which is on the device if it is a tensor."""
    if not isinstance(value, Tensor):
        return copy.deepcopy(value)
    if value.requires_grad:
        raise ValueError("it requires a gradient, but its copy would not be trained")
    return value.to(device, copy=True)


def copy_rows(
    value: Any, dim: int, device: torch.device, in_host_memory: bool
) -> DenseFeatures | Gather:
    """A copy of an attribute that has an entry along `dim` for each node or edge."""
    if isinstance(value, list | tuple):
        if not all(isinstance(entry, Number) for entry in value):
            entries = copy.deepcopy(value)
            return lambda ids: [entries[at] for at in ids.tolist()]
        value, dim = np.asarray(value), 0
    if isinstance(value, Tensor):
        if value.layout != torch.strided:
            home = torch.device("cpu") if in_host_memory else device
            return _sparse_rows(copy_whole(value, home), dim)
    elif not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
        rows = copy.deepcopy(value)
        return lambda ids: rows[ids.cpu().numpy()]

    has_columns = dim % value.ndim != 0
    if has_columns:
        value = value.swapaxes(0, dim)
    if 0 in value.shape[1:]:
        empty = torch.as_tensor(value[:0], device=device)
        return lambda ids: empty.new_empty(len(ids), *empty.shape[1:]).swapaxes(0, dim)
    dense = DenseFeatures(value, device=device, in_host_memory=in_host_memory)
    return (lambda ids: dense.gather(ids).swapaxes(0, dim)) if has_columns else dense


def _sparse_rows(value: Tensor, dim: int) -> Gather:
    """Reads only the rows that are asked for, whereas `index_select` reads all."""
    layout, value = value.layout, value.to_sparse_coo().transpose(0, dim).coalesce()
    rows = torch.arange(len(value) + 1, device=value.device)
    starts = torch.searchsorted(value.indices()[0], rows)

    def gather(ids: Tensor) -> Tensor:
        own = ids.to(value.device)
        counts = starts[own + 1] - starts[own]
        rows = torch.repeat_interleave(counts)
        places = (starts[own + 1] - counts.cumsum(0))[rows]
        places += torch.arange(len(rows), device=value.device)
        index = torch.cat([rows[None], value.indices()[1:, places]])
        shape = (len(ids), *value.shape[1:])
        part = torch.sparse_coo_tensor(
            index, value.values()[places], shape, check_invariants=False
        )
        part = part.transpose(0, dim).coalesce().to(ids.device)
        is_compressed = layout in (torch.sparse_csr, torch.sparse_csc)
        return part.to_sparse(layout=layout) if is_compressed else part

    return gather
