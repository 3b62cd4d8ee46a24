"""Times FBGEMM's table-batched embeddings on the benchmarks' training rows.

    python3 fbgemm_step.py [FILTER ...]

Runs the rows whose names match each regular expression in turn, and prints a line of JSON
for each. A row runs as CUDA graphs under several settings, of which only those that agree
with float64 are timed. Without FBGEMM or a GPU it says so and exits with status 77.
"""

import gc
import json
import re
import statistics
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

SKIPPED = 77

try:
    import fbgemm_gpu
    import torch
    from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
    from fbgemm_gpu.split_table_batched_embeddings_ops_common import (
        BoundsCheckMode,
        EmbeddingLocation,
        PoolingMode,
    )
    from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
        ComputeDevice,
        SplitTableBatchedEmbeddingBagsCodegen,
    )
    from torch import Tensor
except (ImportError, OSError) as missing:
    print(f"cannot import FBGEMM: {missing}", file=sys.stderr)
    sys.exit(SKIPPED)

# fmt: off
CRITEO = (
    1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194,
    27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572,
)
MLPERF_BAGS = (
    3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1,
)
# fmt: on
DEVICE = "cuda"
BATCHES, RUNS = 8, 24
RATE, EPSILON, BETA1, BETA2 = 0.01, 1e-8, 0.9, 0.999
CHECKED_TABLES = 26

# Gives the length of every bag, for a shape of (tables, samples).
Lengths = Callable[[tuple[int, int]], Tensor]
# Takes the number of a batch, and gives each module's output.
Step = Callable[[int], list[Tensor]]


def by_table(*lengths: int) -> Lengths:
    """One length for each table, or one for all."""
    return lambda shape: torch.tensor(lengths, device=DEVICE)[:, None].expand(shape)


def up_to(most: int) -> Lengths:
    """Uniform from none to `most`."""
    return lambda shape: torch.randint(most + 1, shape, device=DEVICE)


def long_tail(most: int) -> Lengths:
    """`1 / u` for a uniform `u`, but at most `most`."""
    return lambda shape: (1 / torch.rand(shape, device=DEVICE)).clamp(max=most).long()


ONE_KEY = by_table(1)


@dataclass(frozen=True)
class Batch:
    """Row numbers table after table, where each bag starts, and each row's weight."""

    indices: Tensor
    offsets: Tensor
    weights: Tensor | None


@dataclass(frozen=True)
class Workload:
    """Dense tables, and what their batches look like."""

    counts: tuple[int, ...]
    dims: tuple[int, ...]
    samples: int
    lengths: Lengths = ONE_KEY
    pooling: PoolingMode = PoolingMode.SUM
    optimizer: EmbOptimType = EmbOptimType.EXACT_ROWWISE_ADAGRAD
    stored: SparseType = SparseType.FP32
    output: SparseType = SparseType.FP32
    is_uniform: bool = False
    is_weighted: bool = False
    is_forward_only: bool = False

    def draw(self) -> Batch:
        """A new batch, whose keys follow a power law unless they are uniform."""
        lengths = self.lengths((len(self.counts), self.samples))
        counts = torch.tensor(self.counts, device=DEVICE)
        counts = counts.repeat_interleave(lengths.sum(1))
        unit = torch.rand(len(counts), dtype=torch.float64, device=DEVICE)
        if self.is_uniform:
            ranks = unit * counts + 1
        else:
            ranks = (((counts.double() + 1) ** -0.05 - 1) * unit + 1) ** -20
        return Batch(
            ranks.long().clamp(min=1).minimum(counts) - 1,
            torch.nn.functional.pad(lengths.flatten().cumsum(0), (1, 0)),
            0.5 + torch.rand(len(counts), device=DEVICE) if self.is_weighted else None,
        )

    def split_by_dim(self) -> list["Workload"]:
        """The tables of each dim by themselves."""
        parts = []
        for dim in sorted(set(self.dims)):
            counts = tuple(n for n, own in zip(self.counts, self.dims) if own == dim)
            parts.append(replace(self, counts=counts, dims=(dim,) * len(counts)))
        return parts

    def change(self, gradients: Tensor) -> Tensor:
        """What step 2 adds to rows that have no optimizer state."""
        if self.optimizer == EmbOptimType.EXACT_SGD:
            return -RATE * gradients
        if self.optimizer == EmbOptimType.ADAM:
            scale = gradients.abs() / (1 + BETA2) ** 0.5 + EPSILON
            return -RATE * gradients / (1 + BETA1) / scale
        scale = gradients.square().mean(1, keepdim=True).sqrt() + EPSILON
        return -RATE * gradients / scale


@dataclass(frozen=True)
class Setting:
    """Choices that change only the speed and the rounding."""

    index: torch.dtype = torch.int32
    bounds: BoundsCheckMode = BoundsCheckMode.NONE
    is_deterministic: bool = False
    # The second kernel for a pooled forward pass, `use_experimental_tbe`.
    is_v2: bool = False
    # Unpooled keys may be passed in bags of any length.
    regroup: int = 1
    # By default a weighted step also works out the weights' gradients.
    skips_weight_gradients: bool = False


def settings(workload: Workload) -> dict[str, Setting]:
    """The settings that are worth a try."""
    found = {
        "default": Setting(torch.int64, BoundsCheckMode.WARNING),
        "i64": Setting(torch.int64),
        "i32": Setting(),
        "i32-deterministic": Setting(is_deterministic=True),
    }
    if workload.pooling == PoolingMode.NONE:
        return found | {f"i32-bags-of-{n}": Setting(regroup=n) for n in (4, 32)}
    found["i32-v2"] = Setting(is_v2=True)
    if workload.is_weighted:
        for name in ("i32", "i32-v2"):
            lean = replace(found[name], skips_weight_gradients=True)
            found[f"{name}-no-weight-gradients"] = lean
    return found


@dataclass(frozen=True)
class Expected:
    """What a step on batch 0 should do with one table."""

    window: tuple[slice, slice]
    output: Tensor
    rows: Tensor
    before: Tensor
    change: Tensor


class Trainer:
    """One module of FBGEMM's, with its batches."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        place = (EmbeddingLocation.DEVICE, ComputeDevice.CUDA)
        self.module = SplitTableBatchedEmbeddingBagsCodegen(
            [(*table, *place) for table in zip(workload.counts, workload.dims)],
            optimizer=workload.optimizer,
            learning_rate=RATE,
            eps=EPSILON,
            beta1=BETA1,
            beta2=BETA2,
            weights_precision=workload.stored,
            output_dtype=workload.output,
            stochastic_rounding=False,
            pooling_mode=workload.pooling,
        )
        self.tables = [t.detach() for t in self.module.split_embedding_weights()]
        for table in self.tables:
            table.uniform_(-0.5, 0.5)
        self.drawn = [workload.draw() for _ in range(BATCHES)]
        self.arguments: list[tuple[Tensor | None, ...]] = []
        shape = (workload.samples, sum(workload.dims))
        if workload.pooling == PoolingMode.NONE:
            shape = (len(self.drawn[0].indices), workload.dims[0])
        self.gradient = torch.randn(shape, device=DEVICE).to(workload.output.as_dtype())
        checked = range(min(len(self.tables), CHECKED_TABLES))
        self.expected = [self.expect(table) for table in checked]

    def expect(self, table: int) -> Expected:
        """Works out one table's part of the step in float64."""
        workload, batch = self.workload, self.drawn[0]
        offsets = batch.offsets[table * workload.samples :][: workload.samples + 1]
        positions = slice(int(offsets[0]), int(offsets[-1]))
        bags = torch.repeat_interleave(offsets.diff())
        first = sum(workload.dims[:table])
        window = (slice(None), slice(first, first + workload.dims[table]))
        if workload.pooling == PoolingMode.NONE:
            window = (positions, slice(None))
        scales = torch.ones(len(bags), 1, dtype=torch.float64, device=DEVICE)
        if workload.pooling == PoolingMode.MEAN:
            scales /= offsets.diff()[bags, None]
        if batch.weights is not None:
            scales *= batch.weights[positions, None]

        def add_up(terms: Tensor, lines: Tensor, like: Tensor) -> Tensor:
            sums = torch.zeros_like(like, dtype=torch.float64)
            return sums.index_add_(0, lines, terms.double() * scales)

        rows, inverse = batch.indices[positions].unique(return_inverse=True)
        before, gradient = self.tables[table][rows], self.gradient[window]
        output = add_up(before[inverse], bags, gradient)
        change = workload.change(add_up(gradient[bags], inverse, before))
        return Expected(window, output, rows, before, change)

    def configure(self, setting: Setting) -> None:
        """Does what the constructor's options would, without filling the tables again."""
        self.module.bounds_check_mode_int = setting.bounds.value
        self.module.is_experimental = setting.is_v2
        needs_gradients = None
        if setting.skips_weight_gradients:
            needs_gradients = torch.zeros(len(self.tables), device=DEVICE).int()
        self.arguments = []
        for batch in self.drawn:
            starts = batch.offsets[:-1].view(-1, self.workload.samples)
            starts = starts[:, :: setting.regroup].flatten()
            offsets = torch.cat([starts, batch.offsets[-1:]]).to(setting.index)
            indices = batch.indices.to(setting.index)
            self.arguments.append((indices, offsets, batch.weights, needs_gradients))

    def restart(self) -> None:
        """Restores the rows that are checked, and empties the optimizer's state."""
        for name in ("momentum1_dev", "momentum1_host", "momentum2_dev"):
            getattr(self.module, name).detach().zero_()
        # A count of zero is fetched from the device, which would break a capture.
        self.module.iter_cpu.fill_(1)
        for table, expected in zip(self.tables, self.expected):
            table[expected.rows] = expected.before

    def check(self, output: Tensor) -> None:
        """Raises an error unless the step on batch 0, after a restart, was right."""
        tolerance = 1e-3 if self.workload.stored == SparseType.FP32 else 2e-2
        for table, expected in zip(self.tables, self.expected):
            pairs = {"output": (output[expected.window], expected.output)}
            if not self.workload.is_forward_only:
                change = table[expected.rows].double() - expected.before.double()
                pairs["update"] = (change, expected.change)
            for what, (found, right) in pairs.items():
                error = float((found.double() - right).norm() / right.norm())
                if not error < tolerance:
                    raise ValueError(f"the {what} has a relative error of {error:.1e}")


def capture(step: Step) -> Step:
    """The same step as CUDA graphs. Its outputs are always those of batch 0."""
    graphs = [torch.cuda.CUDAGraph() for _ in range(BATCHES)]
    memory, outputs = torch.cuda.graph_pool_handle(), []
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch, graph in enumerate(graphs):
            graph.capture_begin(memory)
            try:
                if batch == 0:
                    outputs = step(batch)
                else:
                    step(batch)
            finally:
                graph.capture_end()

    def replay(batch: int) -> list[Tensor]:
        graphs[batch].replay()
        return outputs

    return replay


def median_time(step: Step) -> float:
    """Microseconds between CUDA events around a step that starts on an idle GPU."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times = []
    for run in range(BATCHES + RUNS):
        torch.cuda.synchronize()
        start.record()
        step(run % BATCHES)
        stop.record()
        stop.synchronize()
        times.append(1000 * start.elapsed_time(stop))
    return round(statistics.median(times[BATCHES:]), 1)


def time_setting(trainers: list[Trainer], setting: Setting) -> tuple[float, bool]:
    """Checks and times a step of all the trainers, and says if it could be captured."""

    def step(batch: int) -> list[Tensor]:
        outputs = [each.module(*each.arguments[batch]) for each in trainers]
        if not trainers[0].workload.is_forward_only:
            torch.autograd.backward(outputs, [each.gradient for each in trainers])
        return [output.detach() for output in outputs]

    def restart() -> None:
        for trainer in trainers:
            trainer.restart()

    torch.use_deterministic_algorithms(setting.is_deterministic)
    try:
        for trainer in trainers:
            trainer.configure(setting)
        restart()
        for batch in range(BATCHES):
            step(batch)
        restart()
        try:
            call, is_captured = capture(step), True
        except RuntimeError:
            traceback.print_exc(limit=-3)
            call, is_captured = step, False
        restart()
        for trainer, output in zip(trainers, call(0)):
            trainer.check(output)
        return median_time(call), is_captured
    finally:
        torch.use_deterministic_algorithms(False)


def time_row(workload: Workload) -> dict[str, Any]:
    """The time of each setting that works, and what went wrong with the others."""
    times, failures = {}, {}

    def attempt(name: str, call: Callable[[], None]) -> None:
        try:
            call()
        except Exception as failure:  # noqa: BLE001
            traceback.print_exc(limit=-3)
            failures[name] = repr(failure)[:300]
        torch.cuda.empty_cache()

    def record(name: str, trainers: list[Trainer], setting: Setting) -> None:
        time, is_captured = time_setting(trainers, setting)
        times[name if is_captured else f"{name}-eager"] = time

    def time_layout(suffix: str, parts: list[Workload]) -> None:
        torch.manual_seed(0)
        trainers = [Trainer(part) for part in parts]
        for name, setting in settings(workload).items():
            attempt(name + suffix, partial(record, name + suffix, trainers, setting))

    layouts = {"": [workload]}
    if len(set(workload.dims)) > 1:
        layouts["-by-dim"] = workload.split_by_dim()
    for suffix, parts in layouts.items():
        attempt(f"set-up{suffix}", partial(time_layout, suffix, parts))
        gc.collect()
        torch.cuda.empty_cache()
    return {"settings": times, "failures": failures}


def rows() -> dict[str, Workload]:
    """The workloads, by the names of our rows."""

    def one_hot(dim: int, samples: int = 65536) -> Workload:
        return Workload(CRITEO, (dim,) * len(CRITEO), samples)

    def multi_hot(dim: int) -> Workload:
        return replace(one_hot(dim, 8192), lengths=by_table(*MLPERF_BAGS))

    def step(dim: int) -> Workload:
        return replace(one_hot(dim), pooling=PoolingMode.NONE)

    half, usual = SparseType.FP16, multi_hot(128)
    ragged = Workload((1_000_000,) * 200, (8, 16, 32, 64, 128) * 40, 4096, up_to(20))
    wide = Workload((1_677_721,) * 10, (128,) * 10, 104_857, pooling=PoolingMode.NONE)
    return {
        **{f"one-hot/65536/{dim}": one_hot(dim) for dim in (16, 64, 128)},
        **{f"one-hot/{n}/{d}": one_hot(d, n) for n in (8192, 1024) for d in (16, 128)},
        **{f"multi-hot/{dim}": multi_hot(dim) for dim in (12, 16, 48, 96, 128, 256)},
        "multi-hot/128/forward": replace(usual, is_forward_only=True),
        "multi-hot-uniform/128": replace(usual, is_uniform=True),
        "multi-hot-f16/128": replace(usual, stored=half),
        "multi-hot-mean/128": replace(usual, pooling=PoolingMode.MEAN),
        "multi-hot-weighted/128": replace(usual, is_weighted=True),
        "multi-hot-adam/128": replace(usual, optimizer=EmbOptimType.ADAM),
        "ragged": ragged,
        "ragged-long-tail": replace(ragged, lengths=long_tail(5000)),
        "ragged-1000-slots/32": Workload(
            (30_000,) * 1000, (32,) * 1000, 1024, up_to(4)
        ),
        **{f"step/{dim}": step(dim) for dim in (16, 64, 128)},
        "step-half/128": replace(step(128), stored=half, output=half),
        "wide-step/sgd": replace(wide, optimizer=EmbOptimType.EXACT_SGD),
        "wide-step/adam": replace(wide, optimizer=EmbOptimType.ADAM),
    }


def main() -> None:
    """Runs the rows that the arguments select."""
    if not torch.cuda.is_available():
        print("PyTorch sees no GPU", file=sys.stderr)
        sys.exit(SKIPPED)
    # In FBGEMM's favour: no hand-over to another thread, and no filling of new buffers.
    torch.autograd.set_multithreading_enabled(False)
    torch.utils.deterministic.fill_uninitialized_memory = False
    version = f"{fbgemm_gpu.__version__} on PyTorch {torch.__version__}"
    for pattern in sys.argv[1:] or [""]:
        for name, workload in rows().items():
            if re.search(pattern, name):
                result = time_row(workload)
                # After a fault on the GPU this ends the process, which can run no more.
                torch.cuda.synchronize()
                print(
                    json.dumps({"row": name, "version": version} | result), flush=True
                )


if __name__ == "__main__":
    main()
