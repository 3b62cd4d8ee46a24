"""Times an eager training step through `warpstore.torch` and through FBGEMM.

    python3 pytorch_step.py [ROW ...]

Both start from the same rows, must agree on two steps, and are then timed on the same
batches. It prints a line of JSON for each row, with microseconds by setting. The rows of
`cargo xtask bench` with these names are the same steps from Rust. Without FBGEMM or a GPU
it says so and exits with status 77.
"""

import json
import statistics
import sys
from collections import defaultdict
from typing import Any

# This comes first, since it explains a missing PyTorch or FBGEMM.
import fbgemm_step as peer
import torch
import warpstore
from torch import Tensor
from warpstore.torch import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    KeyedJaggedTensor,
)

ROWS = ("multi-hot/128", "one-hot/8192/16", "one-hot/8192/128")
FBGEMM_SETTINGS = ("default", "i32", "i32-v2")
# The rows that one call copies from FBGEMM's tables to ours.
CHUNK = 1 << 20
# A host's speed drifts, so the steps take turns. Each time is the median of these rounds.
ROUNDS = 15


def keys_of(rows: Tensor) -> Tensor:
    """Spreads row numbers over all 64 bits, one to one."""
    return rows * 0x2545F4914F6CDD1D


def collection_like(trainer: peer.Trainer) -> EmbeddingBagCollection:
    """A collection with the rows and the optimizer of FBGEMM's module."""
    configs = [
        EmbeddingBagConfig(name=f"f{slot}", embedding_dim=dim)
        for slot, dim in enumerate(trainer.workload.dims)
    ]
    optimizer = warpstore.RowwiseAdagrad(eps=peer.EPSILON)
    module = EmbeddingBagCollection(
        configs, optimizer=optimizer, lr=peer.RATE, device=peer.DEVICE
    )
    module.table.reserve(trainer.workload.counts)
    for slot, table in enumerate(trainer.tables):
        numbers = torch.arange(len(table), device=peer.DEVICE)
        for keys, rows in zip(keys_of(numbers).split(CHUNK), table.split(CHUNK)):
            module.table.assign(keys, rows, slot)
    return module


def our_step(
    module: EmbeddingBagCollection, trainer: peer.Trainer, bags: str
) -> peer.Step:
    """A step whose bags are given by their `lengths` or by their `offsets`."""
    names = [config.name for config in module.embedding_bag_configs()]
    inputs = []
    for batch in trainer.drawn:
        ends = batch.offsets.int()
        inputs.append(
            KeyedJaggedTensor(
                names,
                keys_of(batch.indices),
                lengths=ends.diff() if bags == "lengths" else None,
                offsets=ends if bags == "offsets" else None,
                length_per_key=ends[:: trainer.workload.samples].diff().tolist(),
            )
        )

    def step(batch: int) -> list[Tensor]:
        output = module(inputs[batch]).values()
        output.backward(trainer.gradient)
        return [output]

    return step


def their_step(trainer: peer.Trainer, setting: str) -> peer.Step:
    """A step of FBGEMM's module, which is good until another is made."""
    trainer.configure(peer.settings(trainer.workload)[setting])

    def step(batch: int) -> list[Tensor]:
        output = trainer.module(*trainer.arguments[batch])
        output.backward(trainer.gradient)
        return [output]

    return step


def empty_step(trainer: peer.Trainer) -> peer.Step:
    """What autograd itself takes, for a function that queues nothing."""

    class Empty(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, leaf: Tensor) -> Tensor:
            return trainer.gradient.detach()

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor) -> None:
            return None

    leaf = torch.empty(0, device=peer.DEVICE, requires_grad=True)

    def step(batch: int) -> list[Tensor]:
        Empty.apply(leaf).backward(trainer.gradient)
        return []

    return step


def check(ours: peer.Step, theirs: peer.Step) -> None:
    """Raises an error unless the first outputs agree, and so does what a step changes."""

    def output_and_change(step: peer.Step) -> tuple[Tensor, Tensor]:
        before, after = (step(0)[0].detach().double() for _ in range(2))
        return before, after - before

    pairs = zip(output_and_change(ours), output_and_change(theirs))
    for what, (found, right) in zip(("output", "update"), pairs):
        error = float((found - right).norm() / right.norm())
        if not error < 1e-3:
            raise ValueError(f"the {what} has a relative error of {error:.1e}")


def time_row(workload: peer.Workload) -> dict[str, float]:
    """The times with torch's defaults, and with the backward pass on the caller's thread."""
    torch.manual_seed(0)
    trainer = peer.Trainer(workload)
    module = collection_like(trainer)
    ours = {bags: our_step(module, trainer, bags) for bags in ("lengths", "offsets")}
    check(ours["lengths"], their_step(trainer, "default"))
    steps = ours | {"empty": empty_step(trainer)}
    times: dict[str, float] = {}
    for suffix, has_threads in (("", True), ("-one-thread", False)):
        rounds = defaultdict(list)
        with torch.autograd.set_multithreading_enabled(has_threads):
            for _ in range(ROUNDS):
                for name, step in steps.items():
                    rounds[name].append(peer.median_time(step))
                for setting in FBGEMM_SETTINGS:
                    step = their_step(trainer, setting)
                    rounds[f"fbgemm-{setting}"].append(peer.median_time(step))
        times |= {name + suffix: statistics.median(t) for name, t in rounds.items()}
    module.table.check()
    return times


def main() -> None:
    """Runs the rows that the arguments name."""
    if not torch.cuda.is_available():
        print("PyTorch sees no GPU", file=sys.stderr)
        sys.exit(peer.SKIPPED)
    names = sys.argv[1:] or ROWS
    if unknown := [name for name in names if name not in ROWS]:
        sys.exit(f"there is no row {unknown[0]}, only {', '.join(ROWS)}")
    for name in names:
        print(json.dumps({"row": name} | time_row(peer.rows()[name])), flush=True)
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
