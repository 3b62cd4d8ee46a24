"""The arguments of a pull or a lookup, as the native module takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

# A NumPy array, a flat list, or a torch tensor on the table's device.
Array = Any


@dataclass(slots=True)
class Batch:
    """The keys of some slots, one slot after another."""

    keys: Array
    # In ascending order.
    slots: Sequence[int]
    # The numbers in a row of the output, and their type.
    width: int
    dtype: str = "float32"
    # For each slot, whether its bags are averaged or summed. None if there are no bags.
    means: Sequence[bool] | None = None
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
