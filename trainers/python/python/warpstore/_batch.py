"""The arguments of a pull or a lookup, as the native module takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ._native import Layout

# A NumPy array, a flat list, or a torch tensor on the table's device.
Array = Any


@dataclass(slots=True)
class Batch:
    """The keys of some slots, one slot after another."""

    keys: Array
    layout: Layout
    # That of the output.
    dtype: str = "float32"
    lengths: Array = None
    offsets: Array = None
    weights: Array = None
    # The keys in each slot, if the host knows them.
    counts: Sequence[int] | None = None


def is_mean(pooling: str) -> bool:
    """Whether a pooling averages."""
    if pooling not in ("sum", "mean"):
        raise ValueError(f"the pooling is {pooling!r}, but must be 'sum' or 'mean'")
    return pooling == "mean"
