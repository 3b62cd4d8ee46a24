"""Times the batches of `warpstore.pyg.NeighborLoader`.

    python3 pyg_loader.py

Each graph has uniform edges and 100 floats for each node, and the fan-outs are 15, 10
and 5. It prints a line of JSON for each graph, with the microseconds of a batch by its
number of seeds. Without a GPU it says so and exits with status 77.
"""

import json
import statistics
import sys
import time
from itertools import islice

import torch
from torch_geometric.data import Data
from warpstore.pyg import DeviceData, NeighborLoader

# The numbers of nodes and of edges.
GRAPHS = ((100_000, 1_000_000), (2_400_000, 62_000_000))
SEEDS = (64, 1024, 8192)
FANOUTS = [15, 10, 5]
ROUNDS, BATCHES = 7, 40
SKIPPED = 77


def batch_time(data: DeviceData, nodes: int, seeds: int) -> int:
    """The median over some rounds of the mean time of a batch, by the wall clock."""
    given = torch.randint(nodes, ((ROUNDS + 1) * BATCHES * seeds,))
    batches = iter(NeighborLoader(data, FANOUTS, given, batch_size=seeds))
    times = []
    for _ in range(ROUNDS + 1):
        start = time.perf_counter()
        for batch in islice(batches, BATCHES):
            if len(batch.x) != len(batch.n_id):
                raise ValueError("a batch lacks the features of some nodes")
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / BATCHES)
    return round(1e6 * statistics.median(times[1:]))


def main() -> None:
    """Times every size of batch on every graph."""
    if not torch.cuda.is_available():
        print("PyTorch sees no GPU", file=sys.stderr)
        sys.exit(SKIPPED)
    torch.manual_seed(0)
    for nodes, edges in GRAPHS:
        data = Data(torch.randn(nodes, 100), torch.randint(nodes, (2, edges)))
        start = time.perf_counter()
        on_device = DeviceData(data)
        seconds = round(time.perf_counter() - start, 2)
        times = {seeds: batch_time(on_device, nodes, seeds) for seeds in SEEDS}
        line = {"nodes": nodes, "edges": edges, "seconds to build": seconds}
        print(json.dumps(line | {"batches": times}), flush=True)


if __name__ == "__main__":
    main()
