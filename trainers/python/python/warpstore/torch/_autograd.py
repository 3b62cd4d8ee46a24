"""The nodes that connect a table to torch's backward pass."""

from typing import Any

import torch
from torch import Tensor

from .. import Table
from .._batch import Batch


class Pull(torch.autograd.Function):
    """A training pull, whose gradient goes to the module's table."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, module: Any, batch: Batch) -> Tensor:
        rows, ctx.pulled = module._steps.table.pull(batch)
        ctx.module, ctx.batch = module, replace_arrays(batch)
        ctx.save_for_backward(batch.keys, batch.lengths, batch.offsets, batch.weights)
        return rows

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, None, None]:
        module, pulled, ctx.pulled = ctx.module, ctx.pulled, None
        if pulled is None:
            # A retained graph is run again, and a handle serves only once.
            batch = replace_arrays(ctx.batch, *ctx.saved_tensors)
            _, pulled = module._steps.table.pull(batch)
        if module._has_optimizer:
            module._steps.keep(pulled, gradients[0])
        else:
            module._steps.push_after_backward(pulled, gradients[0])
        return None, None, None


def replace_arrays(
    batch: Batch,
    keys: Tensor | None = None,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    weights: Tensor | None = None,
) -> Batch:
    """The batch with other tensors, which autograd keeps and frees by itself."""
    slots, width, dtype, means = batch.slots, batch.width, batch.dtype, batch.means
    return Batch(
        keys, slots, width, dtype, means, lengths, offsets, weights, batch.counts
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
    lengths = batch.offsets.diff() if batch.lengths is None else batch.lengths
    lengths = lengths.reshape(len(batch.slots), -1)
    counts = batch.counts or lengths.sum(1).tolist()
    *keys, unused = batch.keys.split([*counts, len(batch.keys) - sum(counts)])
    columns = gradient.split([table._widths[slot] for slot in batch.slots], dim=1)
    parts = []
    for slot, own, bags, of_bags in zip(batch.slots, keys, lengths, columns):
        of_keys = of_bags.repeat_interleave(bags, dim=0, output_size=len(own))
        parts.append((table.lookup(own, slot) * of_keys).sum(1))
    return torch.cat([*parts, torch.zeros_like(unused, dtype=torch.float32)])
