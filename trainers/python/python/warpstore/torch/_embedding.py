"""Stand-ins for `nn.Embedding` and `nn.EmbeddingBag`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._batch import Batch, is_mean
from .._native import Layout
from .._settings import Normal, Space
from ._module import Settings, TableModule, ensure_tensor

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _OneSpace(TableModule):
    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int | None,
        padding_idx: int | None,
        settings: Settings,
    ) -> None:
        if embedding_dim is None:
            raise TypeError(f"{type(self).__name__} needs an embedding_dim")
        if padding_idx is not None and padding_idx < 0 and num_embeddings is not None:
            padding_idx += num_embeddings
        space = Space(embedding_dim, initializer=Normal(), padding_key=padding_idx)
        super().__init__([space], [0], settings)
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.padding_idx = padding_idx

    def extra_repr(self) -> str:
        return f"embedding_dim={self.embedding_dim}"


class Embedding(_OneSpace):
    """`nn.Embedding` for any 64-bit ids, which `num_embeddings` does not bound.

    `sparse` changes nothing: a step always touches only the rows that were used.
    """

    def __init__(
        self,
        num_embeddings: int | None = None,
        embedding_dim: int | None = None,
        padding_idx: int | None = None,
        *,
        sparse: bool = True,
        **settings: Unpack[Settings],
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, padding_idx, settings)
        self._layout = Layout([0], self.embedding_dim, None)

    def forward(self, input: Tensor) -> Tensor:
        """The row of each id, along a new last axis."""
        ensure_tensor("the input", input)
        return self._fetch(Batch(input, self._layout))


class EmbeddingBag(_OneSpace):
    """`nn.EmbeddingBag` for any 64-bit ids. Its `mode` is `mean` or `sum`.

    `num_embeddings` and `sparse` are as in `Embedding`.
    """

    def __init__(
        self,
        num_embeddings: int | None = None,
        embedding_dim: int | None = None,
        *,
        mode: str = "mean",
        sparse: bool = True,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        is_mean(mode)
        super().__init__(num_embeddings, embedding_dim, padding_idx, settings)
        self.mode = mode
        self._layouts = [Layout([0], self.embedding_dim, [m]) for m in (False, True)]
        self.include_last_offset = include_last_offset

    def forward(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        """A row for each bag: each row of a matrix, or the ids from each offset on."""
        ensure_tensor("the input", input)
        batch = Batch(input, self._layouts[is_mean(self.mode)])
        if per_sample_weights is not None:
            batch.weights = self._flat_weights(input, per_sample_weights)
        if input.dim() == 2 and offsets is None:
            bags, length = input.shape
            batch.keys = input.reshape(-1)
            batch.lengths = input.new_full((bags,), length, dtype=torch.int32)
        elif input.dim() == 1 and offsets is not None:
            ensure_tensor("offsets", offsets)
            if offsets.dim() == 1 and not self.include_last_offset:
                offsets = torch.constant_pad_nd(offsets, (0, 1), len(input))
            batch.offsets = offsets
        else:
            raise ValueError(
                f"the input has shape {list(input.shape)}, but must be "
                "1-D with offsets or 2-D without them"
            )
        return self._fetch(batch)

    def _flat_weights(self, input: Tensor, weights: Tensor) -> Tensor:
        ensure_tensor("per_sample_weights", weights)
        if self.mode != "sum":
            raise ValueError("per_sample_weights need mode='sum'")
        if weights.shape != input.shape:
            raise ValueError(
                f"per_sample_weights has shape {list(weights.shape)}, "
                f"but the input has {list(input.shape)}"
            )
        return weights.reshape(-1)
