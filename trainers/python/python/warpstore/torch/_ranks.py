"""Joins the ranks of `torch.distributed`, so that they can share tables."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from functools import cache, partial
from typing import Any

import torch
import torch.distributed as dist

from .._native import Error, Ranks

Messages = list[tuple[int, bytearray]]


def join(device: torch.device) -> Ranks | None:
    """All ranks, or None if this process is alone. The first call is collective."""
    if dist.is_available() and dist.is_initialized():
        return _join(dist.group.WORLD, device) if dist.get_world_size() > 1 else None
    if os.environ.get("WORLD_SIZE", "1") != "1" and "RANK" in os.environ:
        raise Error(
            "this process is one of several ranks: call init_process_group before "
            "using the module, or pass sharded=False for a table of its own"
        )
    return None


def gather(value: Any, device: torch.device) -> list[Any]:
    """The values of all ranks in their order, or only this one if it is alone."""
    if not (dist.is_available() and dist.is_initialized()):
        return [value]
    values = [None] * dist.get_world_size()
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        dist.all_gather_object(values, value)
    return values


@cache
def _join(world: Any, device: torch.device) -> Ranks:
    place, timeout = (world.rank(), world.size()), _timeout(world)
    if device.type == "cpu":
        # A group of its own keeps its messages apart from the program's.
        group = dist.new_group(backend="gloo", timeout=timeout)
        return Ranks.on_cpus(partial(_exchange, group), place)
    made: list[bytes | str] = [_nccl_id() if world.rank() == 0 else b""]
    with torch.cuda.device(device):
        dist.broadcast_object_list(made, src=0)
    if isinstance(made[0], str):
        raise Error(made[0])
    return Ranks.on_gpus(device, made[0], place, timeout)


def _timeout(world: Any) -> timedelta:
    """What `init_process_group` was given, if the backend tells."""
    try:
        return world._get_backend(world._device_types[0]).options._timeout
    except AttributeError:
        return dist.default_pg_timeout


def _nccl_id() -> bytes | str:
    """An id, or else the reason, which the other ranks must hear too."""
    try:
        return Ranks.nccl_id()
    except Error as error:
        return str(error)


def _exchange(group: Any, sends: Messages, receives: Messages) -> None:
    def start(move: Callable[..., Any], messages: Messages) -> list[Any]:
        tags: Counter[int] = Counter()
        started = []
        for rank, message in messages:
            tags[rank] += 1
            tensor = torch.frombuffer(message, dtype=torch.uint8)
            started.append(move(tensor, rank, group, tags[rank]))
        return started

    for work in start(dist.irecv, receives) + start(dist.isend, sends):
        work.wait()
