"""The training step of the benchmarks, written by hand in PyTorch.

It indexes one dense array and hashes nothing. For each dim given as an argument, it prints the dim
and the median microseconds of a step. Without PyTorch or a GPU it says so and exits with status 77.
"""

import statistics
import sys

SKIPPED = 77

try:
    import torch
except ImportError:
    print("PyTorch is not installed", file=sys.stderr)
    sys.exit(SKIPPED)

# The cardinalities of the Criteo Kaggle columns.
CARDINALITIES = (
    *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194),
    *(27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
)
SAMPLES = 65536
BATCHES = 8
RUNS = 24
RATE = 0.01
EPSILON = 1e-8


def draw_batch() -> torch.Tensor:
    """Row numbers, slot after slot, each slot following a power law over its own rows."""
    slots = []
    first = 0
    for size in CARDINALITIES:
        uniform = torch.rand(SAMPLES, dtype=torch.float64, device="cuda")
        rank = (((size + 1) ** -0.05 - 1) * uniform + 1) ** -20
        slots.append(rank.long().clamp(1, size) - 1 + first)
        first += size
    return torch.cat(slots)


def step(
    weights: torch.Tensor,
    sums: torch.Tensor,
    rows: torch.Tensor,
    gradients: torch.Tensor,
) -> torch.Tensor:
    """Pulls every position, and applies row-wise Adagrad once to each distinct row."""
    pulled = weights.index_select(0, rows)
    distinct, inverse = torch.unique(rows, return_inverse=True)
    merged = gradients.new_zeros(len(distinct), weights.shape[1]).index_add_(
        0, inverse, gradients
    )
    new_sums = sums.index_select(0, distinct) + merged.square().mean(1)
    sums.index_copy_(0, distinct, new_sums)
    weights.index_add_(
        0, distinct, merged / (new_sums.sqrt() + EPSILON)[:, None], alpha=-RATE
    )
    return pulled


def measure(dim: int, batches: list[torch.Tensor]) -> float:
    """Checks one step, and returns the median microseconds of many."""
    weights = torch.rand(sum(CARDINALITIES), dim, device="cuda")
    sums = torch.zeros(len(weights), device="cuda")
    gradients = torch.randn(len(batches[0]), dim, device="cuda")

    row = batches[0][0]
    merged = gradients[batches[0] == row].double().sum(0)
    expected = weights[row] - RATE * merged / (merged.square().mean().sqrt() + EPSILON)
    step(weights, sums, batches[0], gradients)
    torch.testing.assert_close(weights[row], expected.float(), rtol=0, atol=1e-5)

    times = []
    for run in range(BATCHES + RUNS):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        start.record()
        step(weights, sums, batches[run % BATCHES], gradients)
        stop.record()
        stop.synchronize()
        times.append(1000 * float(start.elapsed_time(stop)))
    return statistics.median(times[BATCHES:])


def main() -> int:
    """Measures each dim of the command line."""
    if not torch.cuda.is_available():
        print("PyTorch sees no GPU", file=sys.stderr)
        return SKIPPED
    torch.manual_seed(0)
    batches = [draw_batch() for _ in range(BATCHES)]
    for dim in [int(argument) for argument in sys.argv[1:]] or [16, 64, 128]:
        print(dim, f"{measure(dim, batches):.1f}")
        torch.cuda.empty_cache()
    return 0


if __name__ == "__main__":
    sys.exit(main())
