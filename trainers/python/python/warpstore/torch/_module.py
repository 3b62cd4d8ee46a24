"""What all modules share: a table that follows the module's device and state."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any, TypedDict

import torch
from torch import Tensor, nn

from .. import _archive, _native, _settings
from .._batch import Batch
from .._settings import DEFAULT_LR, DEFAULT_OPTIMIZER, Space, table_config
from .._table import Table, wrap
from . import _engine, _ranks, _scaler
from ._autograd import REENTRANT, Weighted, apply_pull
from ._steps import Steps

DTYPES = {
    torch.float32: "float32",
    torch.bfloat16: "bfloat16",
    torch.float16: "float16",
}


class Settings(TypedDict, total=False):
    """The keywords that every module takes.

    `device` and `dtype` are as in torch, and `dtype` is that of the output. With
    `sharded=False`, each rank of `torch.distributed` has a table of its own. The others
    are those of `warpstore.Table` and `warpstore.Space`.
    """

    device: torch.device | str | int | None
    dtype: torch.dtype | None
    sharded: bool
    optimizer: _settings.Optimizer
    lr: float
    seed: int
    precision: _settings.Precision
    memory_limit: int | None
    eviction: _settings.Eviction | None
    track_usage: bool
    min_count: int
    device_memory: int | None
    initializer: _settings.Initializer | None
    weight_decay: float
    decoupled_weight_decay: float
    clip_value: float | None
    clip_norm: float | None


class TableModule(nn.Module):
    """A module whose weights are in `table`, and are trained by the table's optimizer.

    Its one parameter, `anchor`, is empty. It ties the table to autograd, and carries
    the device, the output's dtype and `requires_grad`.
    """

    def __init__(
        self, spaces: Sequence[Space], slots: Sequence[int], settings: Settings
    ) -> None:
        super().__init__()
        for unknown in settings.keys() - Settings.__annotations__.keys():
            raise TypeError(f"{type(self).__name__} takes no argument {unknown!r}")
        rest: dict[str, Any] = dict(settings)
        device, dtype = rest.pop("device", None), rest.pop("dtype", None)
        self.anchor = nn.Parameter(torch.empty(0, device=device, dtype=dtype))
        self._is_sharded: bool = rest.pop("sharded", True)
        self._device_memory: int | None = rest.pop("device_memory", None)
        optimizer = rest.pop("optimizer", DEFAULT_OPTIMIZER)
        lr = rest.pop("lr", DEFAULT_LR)
        if "seed" not in rest:
            rest["seed"] = int(torch.randint(2**53, (), device="cpu"))
        self._has_own_seed = "seed" in settings
        of_spaces = {f.name: rest.pop(f.name) for f in fields(Space) if f.name in rest}
        spaces = [replace(space, **of_spaces) for space in spaces]
        self._config = table_config(spaces, optimizer, lr, slots=slots, **rest)
        # The real table is made on first use, when the device and the ranks are known.
        _native.Table(self._config, None, "cpu", None)
        self._table: Table | None = None
        self._steps: Steps | None = None
        self._has_optimizer = False
        self._is_saved_apart = False
        self._named_slots: dict[str, int] = {}
        _scaler.watch()

    @property
    def table(self) -> Table:
        """The rows. Moving the module to another device makes a new table."""
        if self._table is None:
            return self._open(self.anchor.device)
        return self._table

    def get_extra_state(self) -> Tensor:
        """The table's checkpoint as bytes, for `state_dict`."""
        if self._is_saved_apart:
            return torch.empty(0, dtype=torch.uint8, device="cpu")
        self._ensure_whole("put in a state_dict or copied")
        self._warn_of_faults()
        return torch.frombuffer(_archive.pack(self.table._native), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        """Loads what `get_extra_state` gave, and keeps this module's settings."""
        if self._is_saved_apart:
            return
        if len(state) == 0:
            raise ValueError("the table was saved apart: use warpstore.torch.load")
        with _archive.unpacked(state.cpu().numpy().data) as folder:
            self._take_rows(self.table._loaded(folder))

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_table": None, "_steps": None}
        state["_has_optimizer"] = False
        if self._table is not None:
            state.update(_config=self._table.config, _rows=self.get_extra_state())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        rows = state.pop("_rows", None)
        super().__setstate__(state)
        _scaler.watch()
        if rows is not None:
            self.set_extra_state(rows)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Takes the table along in `to`, `cuda` and `cpu`."""
        with torch.no_grad():
            device = fn(self.anchor).device
        if self._table is not None and device != self.anchor.device:
            self._ensure_whole("moved to another device")
            self._config = self._table.config
            self._open(device, self._table)
        return super()._apply(fn, recurse)

    def _open(self, device: torch.device, source: Table | None = None) -> Table:
        ranks = _ranks.join(device) if self._is_sharded and source is None else None
        config = self._config
        if ranks is not None and not self._has_own_seed:
            # Ranks may have seeded torch differently, so all take the seed of the first.
            own = config["seed"] if torch.distributed.get_rank() == 0 else 0
            config = {**config, "seed": int(ranks.sum(own))}
        native = _native.Table(config, self._device_memory, device, ranks)
        if source is not None:
            with _archive.unpacked(_archive.pack(source._native)) as folder:
                native = native.loaded(folder, False)
        table, steps = wrap(native), Steps(native, ranks)
        table._has_own_seed = self._has_own_seed
        table._named_slots.update(self._named_slots)
        table._has_optimizer = steps.has_optimizer = self._has_optimizer
        self._table, self._steps = table, steps
        return table

    def _wait_for_optimizer(self) -> None:
        self._has_optimizer = True
        if self._table is not None:
            self._table._has_optimizer = self._opened_steps().has_optimizer = True

    def _opened_steps(self) -> Steps:
        if self._steps is None:
            self._open(self.anchor.device)
        assert self._steps is not None
        return self._steps

    def _take_rows(self, loaded: _native.Table) -> None:
        self.table._native.swap(loaded)
        self._opened_steps().forget()

    def _ensure_whole(self, action: str) -> None:
        if self._opened_steps().ranks is not None:
            raise _native.Error(
                f"a sharded table cannot be {action}: "
                "call warpstore.torch.save and load on every rank"
            )

    def _warn_of_faults(self) -> None:
        try:
            self.table.check()
        except _native.FaultError as error:
            warnings.warn(f"warpstore: {error}", RuntimeWarning, stacklevel=2)

    def _fetch(self, batch: Batch) -> Tensor:
        """The rows of a batch, in the module's dtype."""
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._fetch)(batch)
        # The device is idle until the pull, so little is done before it.
        steps = self._steps or self._opened_steps()
        anchor = self._parameters.get("anchor")
        if anchor is None:
            anchor = self.anchor
        batch.dtype = DTYPES.get(anchor.dtype) or str(anchor.dtype)
        trains = self.training and anchor.requires_grad
        if not torch.is_grad_enabled():
            if trains and _engine.is_within_function():
                raise _native.Error(REENTRANT)
            return steps.table.lookup(batch)
        if not trains:
            rows = steps.table.lookup(batch)
        elif "_optimizer_classes" in anchor.__dict__:
            raise _native.Error(
                "apply_optimizer_in_backward does not reach a table: leave out the "
                "module's parameter, and give the module an optimizer and an lr"
            )
        elif _engine.current_pass() == -1:
            rows = apply_pull(anchor, steps, batch, steps.pull(batch))
        else:
            rows = apply_pull(anchor, steps, batch, (self._fetch_again(batch), None))
        if batch.weights is not None and batch.weights.requires_grad:
            return Weighted.apply(rows, batch.weights, self.table, batch)
        return rows

    def _fetch_again(self, batch: Batch) -> Tensor:
        """The rows of a pull that a checkpoint repeats. Its ids have been counted."""
        steps = self._opened_steps()
        min_count = self._config["spaces"][0].get("min_count") or 1
        if min_count > 1 and len(steps.live) > 1:
            raise _native.Error(
                "with min_count, a checkpoint can repeat only a module's one call of a "
                "step, since later calls make rows that it did not see"
            )
        return steps.table.lookup(batch)


def ensure_tensor(what: str, value: object) -> None:
    """Raises unless the value is a tensor."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{what} must be a tensor, not {type(value).__name__}")
