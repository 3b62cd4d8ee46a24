"""Saves a model with each of its tables in a checkpoint of its own."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch
import torch.distributed as dist
from torch import Tensor, nn

from .._native import CheckpointError
from .._table import Folder
from . import _ranks
from ._module import TableModule

STATE = "state_dict.pt"


def save(model: nn.Module, folder: Folder) -> None:
    """Saves to a folder that has no model yet. Every rank must call it.

    The table of the module `NAME` goes to `tables/NAME`, or that of the model itself to
    `table`. The rest of the `state_dict` is written last, so that a save which is cut
    short does not load.
    """
    folder, model = Path(folder), _unwrapped(model)
    with _tables_apart(model, folder) as tables:
        device = _device(model)
        is_sharded = [module._opened_steps().ranks is not None for module, _ in tables]
        folders = _ranks.gather(folder.resolve(), device)
        rank = dist.get_rank() if len(folders) > 1 else 0
        # Of the ranks that name one folder, the first writes what each has whole.
        writes = rank == (0 if any(is_sharded) else folders.index(folders[rank]))
        if any(_ranks.gather((folder / STATE).exists(), device)):
            raise FileExistsError(f"{folder} has a model: save to a new folder")
        for (module, path), is_shared in zip(tables, is_sharded):
            with _on_all_ranks(device):
                module._warn_of_faults()
                if writes or is_shared:
                    module.table.save(path)
        with _on_all_ranks(device):
            if writes:
                _write(model, folder)


def load(model: nn.Module, folder: Folder) -> None:
    """Loads what `save` wrote, on any device and at any number of ranks.

    If it fails, the model is as it was. With shards, every rank must call it.
    """
    folder, model = Path(folder), _unwrapped(model)
    with _tables_apart(model, folder) as tables:
        is_sharded = [module._opened_steps().ranks is not None for module, _ in tables]
        together: Any = nullcontext
        if any(is_sharded):
            together = partial(_on_all_ranks, _device(model))
        with together():
            state = torch.load(folder / STATE, map_location="cpu", weights_only=True)
        loaded = []
        for module, path in tables:
            with together():
                loaded.append(module.table._loaded(path))
        before = model.state_dict()
        before.update({name: _backup(value) for name, value in before.items()})
        try:
            with together():
                model.load_state_dict(state)
        except BaseException:
            model.load_state_dict(before)
            raise
        for (module, _), rows in zip(tables, loaded):
            module._take_rows(rows)


def _backup(value: Any) -> Any:
    if nn.parameter.is_lazy(value):
        return value
    return value.to("cpu", copy=True) if isinstance(value, Tensor) else deepcopy(value)


def _write(model: nn.Module, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    unfinished = folder / f"{STATE}.partial"
    torch.save(model.state_dict(), unfinished)
    unfinished.replace(folder / STATE)


def _device(model: nn.Module) -> torch.device:
    return next((each.device for each in model.parameters()), torch.device("cpu"))


@contextmanager
def _on_all_ranks(device: torch.device) -> Iterator[None]:
    """If the block fails on any rank, it raises on all."""
    try:
        yield
    except Exception as error:
        _ranks.gather(str(error), device)
        raise
    for rank, reason in enumerate(_ranks.gather(None, device)):
        if reason is not None:
            raise CheckpointError(f"rank {rank} has failed: {reason}")


def _unwrapped(model: nn.Module) -> nn.Module:
    """The model within the wrappers that would change its modules' names."""
    while True:
        if isinstance(model, nn.parallel.DistributedDataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model.get_submodule("_orig_mod")
        else:
            return model


@contextmanager
def _tables_apart(
    model: nn.Module, folder: Path
) -> Iterator[list[tuple[TableModule, Path]]]:
    """Keeps the tables out of the `state_dict`, and gives each with its folder."""
    tables = [
        (module, folder / "tables" / quote(name, "") if name else folder / "table")
        for name, module in model.named_modules()
        if isinstance(module, TableModule)
    ]
    try:
        for module, _ in tables:
            module._is_saved_apart = True
        yield tables
    finally:
        for module, _ in tables:
            module._is_saved_apart = False
