"""Collects a table's gradients, and makes steps of them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import torch
from torch import Tensor

from .. import _native
from .._batch import Batch
from . import _engine
from ._scaler import scaled_passes


class Steps:
    """Steps a table in each backward pass, or else when an optimizer says so."""

    def __init__(self, table: _native.Table, ranks: _native.Ranks | None) -> None:
        self.table = table
        self.ranks = ranks
        self.has_optimizer = False
        # The autograd nodes of the pulls that a backward pass may still reach.
        self.live: WeakSet[Any] = WeakSet()
        # DistributedDataParallel averages gradients, whereas shards add them up.
        self._share = 1.0 if ranks is None else 1.0 / ranks.count
        # Only its pass keeps each alive, so one that fails leaves nothing behind.
        self._passes: WeakValueDictionary[int, _Waiting] = WeakValueDictionary()
        self._kept: list[_native.Gradient] = []
        self._copies: list[tuple[Tensor, torch.cuda.Stream | None]] = []
        self._are_scaled = False
        self._norm = 0.0
        self._shown_norm: Tensor | None = None

    def pull(self, batch: Batch) -> tuple[Tensor, _native.Pulled]:
        """A training pull."""
        if self.ranks is None:
            return self.table.pull(batch)
        with self._among_ranks():
            return self.table.pull(batch)

    def take(self, pulled: _native.Pulled, gradient: Tensor) -> None:
        """Takes the gradient of a live pull, within a backward pass."""
        current = _engine.current_pass()
        if self.has_optimizer:
            self._are_scaled |= current in scaled_passes
            self._keep(pulled, gradient)
        elif current in scaled_passes:
            raise _native.Error(
                "a GradScaler has scaled this loss, but the table steps during "
                "backward: make a warpstore.torch.Optimizer, and pass it to scaler.step"
            )
        elif len(self.live) == 1 and self.ranks is None:
            # No other gradient can come. Ranks might disagree on that, so they wait.
            earlier = self._passes.pop(current, None)
            parts = [] if earlier is None else earlier.take_parts()
            parts.append(_native.Gradient(pulled, gradient))
            self.table.push(parts, 1.0, 1.0, None)
        else:
            waiting = self._passes.get(current)
            if waiting is None:
                waiting = self._passes[current] = _Waiting(self)
                _engine.after_pass(waiting.push)
            waiting.parts.append(_native.Gradient(pulled, _copy(gradient)))

    def push(self, parts: list[_native.Gradient], scale: float, factor: float) -> None:
        """Makes one step, with gradients times `scale` and rates times `factor`."""
        # A rank without gradients still has a shard for those of the others.
        if parts or self.ranks is not None:
            with self._among_ranks():
                self.table.push(parts, scale * self._share, factor, None)

    def push_kept(self, lr: float, scale: float) -> None:
        """Makes one step of the kept gradients, times `scale`."""
        if self._shown_norm is None:
            if self._are_scaled:
                raise _native.Error("the gradients are scaled: use scaler.step")
        elif 0 < self._norm < math.inf:
            scale *= self._shown_norm.item() / self._norm
        kept, base = self._kept, self.table.learning_rate()
        self.forget()
        if base:
            # A factor reaches the key spaces that have rates of their own too.
            self.push(kept, scale, lr / base)
            return
        self.table.set_learning_rate(lr, None)
        try:
            self.push(kept, scale, 1.0)
        finally:
            self.table.set_learning_rate(0.0, None)

    def forget(self) -> None:
        """Drops the kept gradients."""
        self._kept, self._copies = [], []
        self._are_scaled, self._shown_norm = False, None

    def shown_norm(self) -> Tensor:
        """The norm of all ranks' kept gradients. Scaling it in place scales them."""
        if self._shown_norm is None:
            squares = sum(_norm(*copy) ** 2 for copy in self._copies)
            if self.ranks is not None:
                squares = self.ranks.sum(squares)
            shown = torch.tensor(math.sqrt(squares), dtype=torch.float32, device="cpu")
            self._norm, self._shown_norm = shown.item(), shown.to(self.table.device)
        return self._shown_norm

    def _keep(self, pulled: _native.Pulled, gradient: Tensor) -> None:
        copy = _copy(gradient)
        stream = torch.cuda.current_stream(copy.device) if copy.is_cuda else None
        self._kept.append(_native.Gradient(pulled, copy))
        self._copies.append((copy, stream))
        self._shown_norm = None

    @contextmanager
    def _among_ranks(self) -> Iterator[None]:
        """Adds the usual reason to an error which says that ranks are out of step."""
        try:
            yield
        except _native.Error as error:
            if self.has_optimizer or "while this rank is in" not in str(error):
                raise
            raise _native.Error(
                f"{error}. If some rank's loss may leave out a module's output, "
                "step the tables with a warpstore.torch.Optimizer"
            ) from None


class _Waiting:
    """The gradients that wait for the rest of one backward pass."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.parts: list[_native.Gradient] = []

    def take_parts(self) -> list[_native.Gradient]:
        parts, self.parts = self.parts, []
        return parts

    def push(self) -> None:
        self.steps.push(self.take_parts(), 1.0, 1.0)


def _copy(gradient: Tensor) -> Tensor:
    """A gradient's memory may have other users, who can change it."""
    return gradient.detach().clone(memory_format=torch.contiguous_format)


def _norm(copy: Tensor, stream: torch.cuda.Stream | None) -> float:
    """It is worked out on the stream that made the copy."""
    with nullcontext() if stream is None else torch.cuda.stream(stream):
        return torch.linalg.vector_norm(copy, dtype=torch.float32).item()
