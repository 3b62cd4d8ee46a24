"""Saves a model with each of its tables in a checkpoint of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import torch
import torch.distributed as dist
from torch import nn

from .._native import CheckpointError, Ranks
from .._table import Folder
from ._module import TableModule

STATE = "state_dict.pt"


def save(model: nn.Module, folder: Folder) -> None:
    """Saves to a folder that has no model yet. With shards, every rank must call it.

    The table of the module `NAME` goes to `tables/NAME`, or that of the model itself to
    `table`. The rest of the `state_dict` is written last, so that a save which is cut
    short does not load.
    """
    folder, model = Path(folder), _unwrapped(model)
    with _tables_apart(model, folder) as tables:
        ranks = next(filter(None, (m._opened_steps().ranks for m, _ in tables)), None)
        if ranks and any(m._opened_steps().ranks is None for m, _ in tables):
            raise ValueError("save sharded tables and the ranks' own ones separately")
        if _on_any(ranks, (folder / STATE).exists()):
            raise FileExistsError(f"{folder} has a model: save to a new folder")
        for module, path in tables:
            module._warn_of_faults()
            module.table.save(path)
        has_failed = True
        try:
            if ranks is None or dist.get_rank() == 0:
                _write(model, folder)
            has_failed = False
        finally:
            has_failed = _on_any(ranks, has_failed)
        if has_failed:
            raise CheckpointError(f"rank 0 could not write {folder / STATE}")


def load(model: nn.Module, folder: Folder) -> None:
    """Loads what `save` wrote, on any device and at any number of ranks."""
    folder, model = Path(folder), _unwrapped(model)
    state = torch.load(folder / STATE, map_location="cpu", weights_only=True)
    with _tables_apart(model, folder) as tables:
        model.load_state_dict(state)
        for module, path in tables:
            module._load(path)


def _write(model: nn.Module, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f"{STATE}.partial"
    torch.save(model.state_dict(), partial)
    partial.replace(folder / STATE)


def _on_any(ranks: Ranks | None, is_so: bool) -> bool:
    return is_so if ranks is None else ranks.sum(is_so) > 0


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
