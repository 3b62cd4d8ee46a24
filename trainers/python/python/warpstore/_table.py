"""Trainable tables, and their checkpoints."""

import json
import os
from collections.abc import Sequence
from typing import Any, Literal

from . import _archive, _native
from ._batch import Array
from ._native import Pulled
from ._reader import Reader, Slot
from ._settings import (
    DEFAULT_LR,
    DEFAULT_OPTIMIZER,
    Eviction,
    Optimizer,
    Precision,
    Space,
    table_config,
)

Folder = str | os.PathLike[str]
SaveKind = Literal["full", "increment", "base", "delta"]


class Table(Reader):
    """Trainable rows under any 64-bit keys, which grows as keys arrive.

    `spaces` are dims or `Space`s. Each has one slot, unless `slots` lists the space of
    each slot. A key gets its row once it has been pulled `min_count` times. At
    `memory_limit` bytes, new keys are refused unless `eviction` makes room. With
    `device_memory`, the rows are in host memory, and the GPU caches so many bytes.
    The default device is `cuda` if there is a GPU, and otherwise the CPU.
    """

    _has_own_seed = False
    # Whether a `warpstore.torch.Optimizer` sets its rate.
    _has_optimizer = False

    def __init__(
        self,
        spaces: int | Space | Sequence[int | Space],
        optimizer: Optimizer = DEFAULT_OPTIMIZER,
        lr: float = DEFAULT_LR,
        *,
        slots: Sequence[int] | None = None,
        seed: int | None = None,
        precision: Precision = "f32",
        memory_limit: int | None = None,
        eviction: Eviction | None = None,
        track_usage: bool = False,
        min_count: int = 1,
        device_memory: int | None = None,
        device: object = None,
    ) -> None:
        config = table_config(
            spaces,
            optimizer,
            lr,
            slots=slots,
            seed=seed or 0,
            precision=precision,
            memory_limit=memory_limit,
            eviction=eviction,
            track_usage=track_usage,
            min_count=min_count,
        )
        super().__init__(_native.Table(config, device_memory, device, None))
        self._has_own_seed = seed is not None

    def pull(self, keys: Array, slot: Slot = 0) -> tuple[Array, Pulled]:
        """As `lookup`, but creates the missing rows and gives a handle for `push`."""
        return self._native.pull(self._rows(keys, slot))

    def pull_pooled(
        self,
        keys: Array,
        *,
        lengths: Array | None = None,
        offsets: Array | None = None,
        weights: Array | None = None,
        pooling: str | Sequence[str] = "sum",
        slots: Sequence[Slot] | None = None,
    ) -> tuple[Array, Pulled]:
        """Likewise for `lookup_pooled`."""
        bags = self._bags(keys, lengths, offsets, weights, pooling, slots)
        return self._native.pull(bags)

    def push(
        self,
        pulled: Pulled | Sequence[Pulled],
        gradients: Array | Sequence[Array],
        *,
        batch_size: int | None = None,
    ) -> None:
        """Runs the optimizer once for each key, on the sum of its gradients.

        It takes a handle and the gradient of its rows, or a list of each. Only a
        loaded `ctr` table needs the `batch_size`.
        """
        if isinstance(pulled, Pulled):
            pulled, gradients = [pulled], [gradients]
        pairs = zip(pulled, gradients, strict=True)
        parts = [_native.Gradient(*pair) for pair in pairs]
        self._native.push(parts, 1.0, 1.0, batch_size)

    def assign(self, keys: Array, rows: Array, slot: Slot = 0) -> None:
        """Sets rows, and keeps their optimizer state. The last of equal keys wins."""
        number = self._slot(slot)
        self._native.assign(keys, rows, number, self._widths[number])

    def erase(self, keys: Array, slot: Slot = 0) -> None:
        """Removes the keys that are present."""
        self._native.erase(keys, self._slot(slot))

    def evict(self, keep: int, eviction: Eviction = "least_recent") -> int:
        """Erases all but `keep` rows, and counts them. It needs `track_usage`."""
        return self._native.evict(eviction, keep)

    def reserve(self, additional: Sequence[int]) -> None:
        """Makes room for so many more keys in each key space."""
        self._native.reserve(additional)

    def set_lr(self, lr: float, slot: Slot | None = None) -> None:
        """Sets the table's learning rate, or gives a slot's key space its own."""
        if slot is None and self._has_optimizer:
            raise ValueError(
                "the table has a warpstore.torch.Optimizer: "
                "set the 'lr' in its param_groups"
            )
        space = None if slot is None else self._spaces[self._slot(slot)]
        self._native.set_learning_rate(lr, space)

    def set_rate_factor(self, factor: float) -> None:
        """Sets what every learning rate is multiplied by."""
        self._native.set_rate_factor(factor)

    def set_frozen(self, frozen: bool, slot: Slot = 0) -> None:
        """Stops or resumes the training of a slot's key space."""
        self._native.set_frozen(self._spaces[self._slot(slot)], frozen)

    def save(
        self, folder: Folder, kind: SaveKind = "full", *, metadata: Any = None
    ) -> None:
        """Replaces or adds to a folder's checkpoint, atomically.

        An `increment` has only the changed rows. A `base` and its `delta`s are for
        serving, and have no optimizer state. `metadata` is anything that JSON can
        hold. Without it the folder keeps what it has.
        """
        text = None if metadata is None else json.dumps(metadata, allow_nan=False)
        self._native.save(folder, kind, text)

    def load(self, folder: Folder) -> None:
        """Replaces all rows and their state by the saved ones.

        The settings stay, except that a table which was given no seed takes the saved one.
        """
        self._native.swap(self._loaded(folder))

    def _loaded(self, folder: Folder) -> _native.Table:
        return self._native.loaded(folder, not self._has_own_seed)

    def __reduce__(self) -> tuple[Any, ...]:
        packed = bytes(_archive.pack(self._native))
        return _unpickle, (packed, self._native.device_memory(), self.device)


def wrap(native: _native.Table) -> Table:
    """The public form of a trainable native table."""
    table = Table.__new__(Table)
    Reader.__init__(table, native)
    return table


def load(
    folder: Folder, *, device_memory: int | None = None, device: object = None
) -> Table:
    """A saved table, with its settings. The keywords are those of `Table`."""
    return wrap(_native.Table.open(folder, device_memory, device))


def read_metadata(folder: Folder) -> Any:
    """The metadata of a checkpoint, or None."""
    return json.loads(_native.saved_metadata(folder))


def _unpickle(packed: bytes, device_memory: int | None, device: str) -> Table:
    with _archive.unpacked(memoryview(packed)) as folder:
        return load(folder, device_memory=device_memory, device=device)
