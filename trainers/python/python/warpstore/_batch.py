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

    def guard_last_bag(self) -> None:
        """Makes it a fault if bags on a GPU do not end where the keys do.

        The table sees that by itself only with one slot, or with `counts`.
        """
        bags = self.offsets if self.lengths is None else self.lengths
        is_on_gpu = getattr(bags, "is_cuda", False) and bags.dim() == 1 and len(bags)
        if not is_on_gpu or len(self.layout.slots) < 2:
            return
        if not bags.is_signed():
            bags = bags.long()
        keys = len(self.keys)
        if self.lengths is None:
            self.offsets = bags.where(bags[-1] == keys, keys + 1)
        else:
            self.lengths = bags.where(bags.sum() == keys, keys + 1)


def is_mean(pooling: str) -> bool:
    """Whether a pooling averages."""
    if pooling not in ("sum", "mean"):
        raise ValueError(f"the pooling is {pooling!r}, but must be 'sum' or 'mean'")
    return pooling == "mean"
