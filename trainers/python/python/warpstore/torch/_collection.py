"""A stand-in for TorchRec's `EmbeddingBagCollection`."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .._batch import Batch, is_mean
from .._native import Layout
from .._settings import Space
from . import _configs
from ._jagged import Features, KeyedTensor
from ._module import Settings, TableModule, ensure_tensor

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, kw_only=True)
class EmbeddingBagConfig:
    """A key space, and the features that share it. By default it has one, of its name."""

    name: str
    embedding_dim: int
    feature_names: Sequence[str] = ()
    pooling: str = "sum"


class EmbeddingBagCollection(TableModule):
    """Pools the bags of many features in one call, for any 64-bit ids.

    `tables` are `EmbeddingBagConfig`s, TorchRec's or ours. Each is a key space of the
    module's table, and each of its features is a slot.
    """

    def __init__(
        self,
        tables: Sequence[Any],
        is_weighted: bool = False,
        **settings: Unpack[Settings],
    ) -> None:
        uses = [
            (space, feature)
            for space, table in enumerate(tables)
            for feature in table.feature_names or [table.name]
        ]
        slots = [space for space, _ in uses]
        if "precision" not in settings:
            settings["precision"] = _configs.precision(tables)
        initializer = settings.pop("initializer", None)
        spaces = [
            Space(
                t.embedding_dim,
                t.name,
                initializer=initializer or _configs.initializer(t),
            )
            for t in tables
        ]
        super().__init__(spaces, slots, settings)
        self._configs, self._is_weighted = list(tables), is_weighted
        self._features = [feature for _, feature in uses]
        self._dims = [tables[space].embedding_dim for space in slots]
        means = [is_mean(_configs.pooling(tables[space])) for space in slots]
        self._layout = Layout(range(len(uses)), sum(self._dims), means)
        if is_weighted and any(means):
            raise ValueError("a weighted collection needs the pooling 'sum'")
        repeats = Counter(self._features)
        self._names = [
            feature if repeats[feature] == 1 else f"{feature}@{tables[space].name}"
            for space, feature in uses
        ]
        self._named_slots = {name: slot for slot, name in enumerate(self._names)}

    def embedding_bag_configs(self) -> list[Any]:
        """The `tables` that it was given."""
        return self._configs

    def is_weighted(self) -> bool:
        """Whether it multiplies each row by its weight in the input."""
        return self._is_weighted

    def forward(self, features: Features) -> KeyedTensor:
        """The pooled bags. If TorchRec has been imported, they are its `KeyedTensor`."""
        if not hasattr(features, "lengths_or_none"):
            found = type(features).__name__
            raise TypeError(f"the input must be a KeyedJaggedTensor, not {found}")
        if features.variable_stride_per_key():
            raise ValueError("every feature must have one bag for each sample")
        keys, counts = features.values(), features.length_per_key_or_none()
        ensure_tensor("the input's values", keys)
        lengths, offsets = features.lengths_or_none(), features.offsets_or_none()
        # Of the two, offsets save a launch, unless they have to be narrowed.
        if lengths is None or getattr(offsets, "dtype", None) is torch.int32:
            lengths = None
        else:
            offsets = None
        batch = Batch(keys, self._layout, "float32", lengths, offsets, None, counts)
        if self._is_weighted:
            batch.weights = features.weights_or_none()
            ensure_tensor("the input's weights", batch.weights)
        if features.keys() != self._features:
            _select(batch, features.keys(), self._features)
        rows = self._fetch(batch)
        torchrec = sys.modules.get("torchrec.sparse.jagged_tensor")
        output = getattr(torchrec, "KeyedTensor", KeyedTensor)
        return output(self._names, self._dims, rows)

    def extra_repr(self) -> str:
        return f"features={self._names}"


def _select(batch: Batch, given: Sequence[str], wanted: Sequence[str]) -> None:
    """Leaves the batch with the wanted features, in their order."""
    numbers = {feature: number for number, feature in enumerate(given)}
    if missing := [feature for feature in wanted if feature not in numbers]:
        raise ValueError(f"the input lacks the features {missing}")
    order = [numbers[feature] for feature in wanted]
    bags = batch.offsets if batch.lengths is None else batch.lengths
    ensure_tensor("the input's lengths or offsets", bags)
    lengths = bags.diff() if batch.lengths is None else bags
    if lengths.dim() != 1 or len(lengths) % len(given):
        shape = list(lengths.shape)
        raise ValueError(f"bags of shape {shape} do not fit {len(given)} features")
    lengths = lengths.reshape(len(given), len(lengths) // len(given))
    counts = batch.counts or lengths.sum(1).tolist()
    if [sum(counts)] != list(batch.keys.shape):
        shape = list(batch.keys.shape)
        raise ValueError(
            f"the bags hold {sum(counts)} ids, but the ids have shape {shape}"
        )

    def arrange(tensor: Tensor, sizes: Sequence[int]) -> Tensor:
        parts = tensor.split(list(sizes))
        return torch.cat([parts[number] for number in order])

    batch.keys, batch.counts = arrange(batch.keys, counts), [counts[n] for n in order]
    batch.lengths, batch.offsets = arrange(lengths, [1] * len(given)).flatten(), None
    if batch.weights is not None:
        batch.weights = arrange(batch.weights, counts)
