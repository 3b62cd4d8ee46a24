"""PyTorch modules whose weights are the rows of a warpstore table."""

from ._collection import EmbeddingBagCollection, EmbeddingBagConfig
from ._embedding import Embedding, EmbeddingBag
from ._jagged import KeyedJaggedTensor, KeyedTensor
from ._module import Settings, TableModule
from ._optimizer import Optimizer
from ._saving import load, save

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingBagConfig",
    "KeyedJaggedTensor",
    "KeyedTensor",
    "Optimizer",
    "Settings",
    "TableModule",
    "load",
    "save",
]
