"""Uses tables, graphs and checkpoints in an environment with only NumPy and warpstore."""

import sys
import tempfile

import numpy as np
import warpstore
from warpstore.graph import EdgeSet, Graph, NodeLoader

rows = np.arange(8, dtype=np.float32).reshape(2, 4)
table = warpstore.Table([4])
table.assign([7, 2**64 - 1], rows, slot=0)
with tempfile.TemporaryDirectory() as folder:
    table.save(folder)
    assert (warpstore.load(folder).lookup([7, 2**64 - 1], slot=0) == rows).all()

with tempfile.TemporaryDirectory() as folder:
    Graph(EdgeSet([1, 1, 2], [2, 3, 4])).save(folder)
    graph = Graph.load(folder)
(batch,) = NodeLoader(graph, [1], [5, 5], batch_size=1)
assert batch.nodes.tolist() == [1, 2, 3, 4]

assert "torch" not in sys.modules
print(f"warpstore {warpstore.__version__} works on {graph.device} with NumPy alone")
