"""The nodes that connect a table to torch's backward pass."""

from typing import Any

import torch
from torch import Tensor

from .. import Error, Table
from .._batch import Batch
from .._native import Pulled
from . import _engine
from ._steps import Steps

REENTRANT = (
    "a table cannot be trained within a reentrant checkpoint, a backward pass or "
    "another autograd.Function: give checkpoint use_reentrant=False"
)


class Pull(torch.autograd.Function):
    """Sends the gradient of pulled rows to their table.

    The pull comes first, so that the device works while autograd keeps its books.
    Rows without a handle are those that a checkpoint has computed again.
    """

    @staticmethod
    def forward(
        ctx: Any,
        anchor: Tensor,
        steps: Steps,
        batch: Batch,
        pull: tuple[Tensor, Pulled | None],
    ) -> Tensor:
        rows, ctx.pulled = pull
        ctx.steps, ctx.batch = steps, replace_arrays(batch)
        ctx.is_repeat = ctx.pulled is None
        ctx.save_for_backward(batch.keys, batch.lengths, batch.offsets, batch.weights)
        if not ctx.is_repeat:
            steps.live.add(ctx)
        return rows

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.is_repeat:
            raise Error(REENTRANT)
        steps, of_anchor = ctx.steps, None
        try:
            if _engine.accumulates_first_input(ctx):
                pulled, ctx.pulled = ctx.pulled, None
                if pulled is None:
                    # A retained graph is run again, and a handle serves only once.
                    _, pulled = steps.pull(
                        replace_arrays(ctx.batch, *ctx.saved_tensors)
                    )
                steps.take(pulled, gradients[0])
            else:
                of_anchor = gradients[0].new_empty(0)
        finally:
            if not _engine.retains_graph():
                steps.live.discard(ctx)
        return of_anchor, None, None, None


# `Pull.apply` spends microseconds on `torch.func`, whose transforms this refuses too.
apply_pull = super(torch.autograd.Function, Pull).apply  # type: ignore[misc]


def replace_arrays(
    batch: Batch,
    keys: Tensor | None = None,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    weights: Tensor | None = None,
) -> Batch:
    """The batch with other tensors, which autograd keeps and frees by itself."""
    return Batch(
        keys, batch.layout, batch.dtype, lengths, offsets, weights, batch.counts
    )


class Weighted(torch.autograd.Function):
    """Passes summed bags through, and gives their weights a gradient."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weights: Tensor, table: Table, batch: Batch
    ) -> Tensor:
        ctx.table, ctx.batch, ctx.pull = table, replace_arrays(batch), rows.grad_fn
        ctx.save_for_backward(batch.keys, batch.lengths, batch.offsets)
        ctx.mark_dirty(rows)
        return rows

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        batch = replace_arrays(ctx.batch, *ctx.saved_tensors)
        (gradient,), native = gradients, ctx.table._native
        if ctx.pull is None or ctx.pull.pulled is None:
            return gradient, _without_pull(ctx.table, batch, gradient), None, None
        of_weights = native.weight_gradients(ctx.pull.pulled, gradient, len(batch.keys))
        return gradient, of_weights, None, None


def _without_pull(table: Table, batch: Batch, gradient: Tensor) -> Tensor:
    """The gradients of the weights of a lookup: each row times its bag's gradient."""
    slots = batch.layout.slots
    lengths = batch.offsets.diff() if batch.lengths is None else batch.lengths
    lengths = lengths.reshape(len(slots), -1)
    counts = batch.counts or lengths.sum(1).tolist()
    *keys, unused = batch.keys.split([*counts, len(batch.keys) - sum(counts)])
    columns = gradient.split([table._widths[slot] for slot in slots], dim=1)
    parts = []
    for slot, own, bags, of_bags in zip(slots, keys, lengths, columns):
        of_keys = of_bags.repeat_interleave(bags, dim=0, output_size=len(own))
        parts.append((table.lookup(own, slot) * of_keys).sum(1))
    return torch.cat([*parts, torch.zeros_like(unused, dtype=torch.float32)])
