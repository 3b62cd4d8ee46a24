"""Loaders that stand in for those of PyTorch Geometric, and sample on the GPU."""

from ._data import DeviceData
from ._loaders import LinkNeighborLoader, NeighborLoader

__all__ = ["DeviceData", "LinkNeighborLoader", "NeighborLoader"]
