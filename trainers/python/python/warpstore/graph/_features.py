"""The features of nodes, from which a batch's rows are gathered."""

import math
import sys

import numpy as np

from .. import _native
from .._batch import Array
from ._arrays import is_tensor, on_host


class DenseFeatures:
    """A copy of an array or a tensor of any numeric dtype, with a row for each node.

    Row `i` belongs to the node with id `i`, unless `ids` gives an id for each row. Any
    other id has a row of zeros. With `in_host_memory` the rows stay in page-locked host
    memory, from where a GPU reads those that it needs.
    """

    def __init__(
        self,
        values: Array,
        ids: Array | None = None,
        *,
        device: object = None,
        in_host_memory: bool = False,
    ) -> None:
        if not is_tensor(values):
            values = np.asarray(values)
        if values.ndim == 0:
            raise ValueError("values has shape [], but must have a row for each node")
        self._row_shape = tuple(values.shape[1:])
        self._dtype, rows = _as_bytes(values)
        # Only a tensor that is on the features' own GPU is read there.
        if is_tensor(rows) and (rows.is_cpu or str(rows.device) != str(device)):
            rows = rows.cpu().numpy()
        self._native = _native.DenseFeatures(rows, on_host(ids), device, in_host_memory)

    @property
    def device(self) -> str:
        """The device that gathers the rows, such as `cpu` or `cuda:0`."""
        return self._native.device

    def gather(self, nodes: Array) -> Array:
        """The rows of these nodes."""
        return self._from_bytes(self._native.gather(nodes))

    def _from_bytes(self, rows: Array) -> Array:
        if is_tensor(rows):
            dtype = getattr(sys.modules["torch"], self._dtype)
        elif self._dtype == "bfloat16":
            raise TypeError("NumPy has no dtype bfloat16, so pass the ids as a tensor")
        else:
            dtype = np.dtype(self._dtype)
        return rows.view(dtype).reshape(len(rows), *self._row_shape)


class RaggedFeatures:
    """A list of 64-bit ids for each node, such as its words.

    Row `i` is `values[offsets[i]:offsets[i + 1]]`. It belongs to the node with id `i`,
    unless `ids` gives an id for each row. Any other id has an empty row.
    """

    def __init__(
        self,
        values: Array,
        offsets: Array,
        ids: Array | None = None,
        *,
        device: object = None,
    ) -> None:
        self._native = _native.RaggedFeatures(
            on_host(values), on_host(offsets), on_host(ids), device
        )

    def gather(self, nodes: Array) -> tuple[Array, Array]:
        """The values of these nodes, one node after another, and how many each has."""
        return self._native.gather(nodes)


def _as_bytes(values: Array) -> tuple[str, Array]:
    """The name of the dtype, and a matrix of the bytes of each row."""
    if is_tensor(values):
        torch = sys.modules["torch"]
        if values.layout != torch.strided:
            raise ValueError(f"values has layout {values.layout}, but must be strided")
        if values.requires_grad:
            raise ValueError("values requires a gradient, but features are not trained")
        name = str(values.dtype).removeprefix("torch.")
        dense = values.resolve_conj().resolve_neg().contiguous()
        flat = dense.as_strided([dense.numel()], [1]).view(torch.uint8)
    else:
        if values.dtype.kind not in "biufc":
            raise TypeError(f"values has dtype {values.dtype}, but must hold numbers")
        name = values.dtype.name
        flat = np.ascontiguousarray(values, name).reshape(-1).view(np.uint8)
    width = math.prod(values.shape[1:]) * values.dtype.itemsize
    return name, flat.reshape(len(values), width)
