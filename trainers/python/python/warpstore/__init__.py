"""Embedding tables and graph sampling that live on the GPU."""

from ._native import CheckpointError, DataError, Error, FaultError, __version__

__all__ = ["CheckpointError", "DataError", "Error", "FaultError", "__version__"]
