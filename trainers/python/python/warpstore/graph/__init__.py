"""Graphs in device memory, with sampling, features and loaders. NumPy alone is enough.

A call gives NumPy arrays, unless its ids are a torch tensor. Then it gives tensors on the
graph's device, and runs on torch's current stream.
"""

from ._batch import Batch, Block, Edges
from ._features import DenseFeatures, RaggedFeatures
from ._graph import EdgeSet, EdgeType, Graph, Neighbors
from ._loaders import LinkLoader, NodeLoader

__all__ = [
    "Batch",
    "Block",
    "DenseFeatures",
    "EdgeSet",
    "EdgeType",
    "Edges",
    "Graph",
    "LinkLoader",
    "Neighbors",
    "NodeLoader",
    "RaggedFeatures",
]
