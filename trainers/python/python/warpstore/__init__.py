"""Embedding tables and graph sampling that live on the GPU.

This module needs only NumPy. `warpstore.torch` has the modules for PyTorch.
"""

from ._native import CheckpointError, DataError, Error, FaultError, Pulled, __version__
from ._serving import ServingTable
from ._settings import (
    Adagrad,
    Adam,
    Constant,
    Normal,
    RowwiseAdagrad,
    Sgd,
    Space,
    Uniform,
)
from ._table import Table, load, read_metadata

__all__ = [
    "Adagrad",
    "Adam",
    "CheckpointError",
    "Constant",
    "DataError",
    "Error",
    "FaultError",
    "Normal",
    "Pulled",
    "RowwiseAdagrad",
    "ServingTable",
    "Sgd",
    "Space",
    "Table",
    "Uniform",
    "__version__",
    "load",
    "read_metadata",
]
