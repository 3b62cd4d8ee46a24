"""Collects a table's gradients, and makes steps of them."""

import math
from functools import partial

import torch
from torch import Tensor

from .. import _native


class Steps:
    """Steps a table at the end of each backward pass, or else when it is told to."""

    def __init__(self, table: _native.Table, ranks: _native.Ranks | None) -> None:
        self.table = table
        self.ranks = ranks
        # DistributedDataParallel averages gradients, whereas shards add them up.
        self._share = 1.0 if ranks is None else 1.0 / ranks.count
        self._backward_pass: tuple[int, list[_native.Gradient]] = (-1, [])
        self._kept: list[_native.Gradient] = []
        self._kept_tensors: list[Tensor] = []
        self._norm = 0.0
        self._shown_norm: Tensor | None = None

    def push_after_backward(self, pulled: _native.Pulled, gradient: Tensor) -> None:
        """Makes the gradient part of one step, at the end of this backward pass."""
        current = torch._C._current_graph_task_id()
        latest, gradients = self._backward_pass
        if current != latest:
            # A new list, since a pass that has failed must leave nothing to this one.
            gradients = []
            self._backward_pass = current, gradients
            push = partial(self.table.push, gradients, self._share, None)
            torch.autograd.Variable._execution_engine.queue_callback(push)
        gradients.append(_native.Gradient(pulled, gradient))

    def keep(self, pulled: _native.Pulled, gradient: Tensor) -> None:
        """Keeps a copy of the gradient, whose memory may have other users."""
        copy = gradient.detach().clone(memory_format=torch.contiguous_format)
        self._kept.append(_native.Gradient(pulled, copy))
        self._kept_tensors.append(copy)
        self._shown_norm = None

    def push_kept(self, lr: float) -> None:
        """Makes one step of the kept gradients."""
        kept, scale = self._kept, self._share
        if self._shown_norm is not None and 0 < self._norm < math.inf:
            scale *= self._shown_norm.item() / self._norm
        self.forget()
        # A factor reaches the key spaces that have rates of their own too.
        base = self.table.learning_rate()
        if base == 0:
            self.table.set_learning_rate(lr, None)
        self.table.set_rate_factor(lr / base if base else 1.0)
        # A rank without gradients still has a shard for those of the others.
        if kept or self.ranks is not None:
            self.table.push(kept, scale, None)

    def forget(self) -> None:
        """Drops the kept gradients."""
        self._kept, self._kept_tensors, self._shown_norm = [], [], None

    def shown_norm(self) -> Tensor:
        """The norm of all ranks' kept gradients. Scaling it in place scales them."""
        if self._shown_norm is None:
            norm = partial(torch.linalg.vector_norm, dtype=torch.float32)
            squares = sum(norm(kept).item() ** 2 for kept in self._kept_tensors)
            if self.ranks is not None:
                squares = self.ranks.sum(squares)
            if not math.isfinite(squares):
                # A scaler skips this step, and so never comes to drop them.
                self.forget()
            shown = torch.tensor(math.sqrt(squares), dtype=torch.float32, device="cpu")
            self._norm, self._shown_norm = shown.item(), shown.to(self.table.device)
        return self._shown_norm
