"""What trainable and serving tables have in common."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._batch import Array, Batch, is_mean

# A slot's number, or the name of its key space or of its feature in a collection.
Slot = int | str


class Reader:
    """The calls that only read a table.

    Keys are a NumPy array, a flat list, or a torch tensor on the table's device. Rows
    come as a tensor if the keys are one, and otherwise as a NumPy array.
    """

    def __init__(self, native: _native.Table) -> None:
        self._native = native
        config = native.config()
        self._spaces: list[int] = config["slots"]
        self._widths = native.widths()
        self._named_slots: dict[str, int] = {}
        for slot, space in enumerate(self._spaces):
            if (name := config["spaces"][space].get("name")) is not None:
                self._named_slots.setdefault(name, slot)

    @property
    def device(self) -> str:
        """`cpu`, or `cuda:` and a number."""
        return self._native.device

    @property
    def config(self) -> dict[str, Any]:
        """A copy of the settings, in the form that a checkpoint's manifest has."""
        return self._native.config()

    def lookup(self, keys: Array, slot: Slot = 0) -> Array:
        """The row of each key, along a new last axis. An unknown key gives zeros."""
        return self._native.lookup(self._rows(keys, slot))

    def lookup_pooled(
        self,
        keys: Array,
        *,
        lengths: Array | None = None,
        offsets: Array | None = None,
        weights: Array | None = None,
        pooling: str | Sequence[str] = "sum",
        slots: Sequence[Slot] | None = None,
    ) -> Array:
        """The sums or means of bags, as a `[samples, sum of the slots' dims]` matrix.

        The keys of the first slot's bags come first, then those of the second, and so
        on. Give each bag's length, or the offset of each and the end of the last.
        `slots` ascend, and are all by default. `pooling` may differ between them.
        """
        bags = self._bags(keys, lengths, offsets, weights, pooling, slots)
        return self._native.lookup(bags)

    def contains(self, keys: Array, slot: Slot = 0) -> Array:
        """Whether each key has a row."""
        return self._native.contains(self._rows(keys, slot)) != 0

    def export(self, slot: Slot = 0) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
        """All keys of a slot's key space in ascending order, and their rows."""
        number = self._slot(slot)
        return self._native.export(self._spaces[number], self._widths[number])

    def check(self) -> None:
        """Waits, and raises `FaultError` if the device has skipped anything."""
        self._native.check()

    def digest(self) -> int:
        """A hash of all keys, rows and optimizer state. Waits and checks."""
        return self._native.digest()

    def stats(self) -> dict[str, int]:
        """The numbers of keys and steps, and the memory in bytes. Waits and checks."""
        return self._native.stats()

    def __len__(self) -> int:
        return self.stats()["len"]

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"{type(self).__name__}(dims={self._widths}, device={self.device!r})"

    def _slot(self, slot: Slot) -> int:
        if isinstance(slot, str):
            if slot not in self._named_slots:
                names = list(self._named_slots)
                raise ValueError(f"no slot is named {slot!r}: there are {names}")
            return self._named_slots[slot]
        if not 0 <= operator.index(slot) < len(self._spaces):
            raise ValueError(f"slot {slot} is not among the {len(self._spaces)}")
        return slot

    def _rows(self, keys: Array, slot: Slot) -> Batch:
        number = self._slot(slot)
        return Batch(keys, _native.Layout([number], self._widths[number], None))

    def _bags(
        self,
        keys: Array,
        lengths: Array | None,
        offsets: Array | None,
        weights: Array | None,
        pooling: str | Sequence[str],
        slots: Sequence[Slot] | None,
    ) -> Batch:
        chosen = range(len(self._spaces)) if slots is None else slots
        numbers = [self._slot(slot) for slot in chosen]
        poolings = [pooling] * len(numbers) if isinstance(pooling, str) else pooling
        width = sum(self._widths[number] for number in numbers)
        means = [is_mean(each) for each in poolings]
        layout = _native.Layout(numbers, width, means)
        return Batch(keys, layout, "float32", lengths, offsets, weights)
