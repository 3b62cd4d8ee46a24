"""A collection's input and output, for programs that have no TorchRec."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Protocol

from torch import Tensor


class Features(Protocol):
    """What a collection reads of a `KeyedJaggedTensor`, TorchRec's or ours."""

    def keys(self) -> Sequence[str]: ...
    def values(self) -> Tensor: ...
    def lengths_or_none(self) -> Tensor | None: ...
    def offsets_or_none(self) -> Tensor | None: ...
    def weights_or_none(self) -> Tensor | None: ...
    def length_per_key_or_none(self) -> Sequence[int] | None: ...
    def variable_stride_per_key(self) -> bool: ...


class KeyedJaggedTensor:
    """A bag of ids for each feature and sample, with all bags of a feature together.

    Give each bag's length, or the offset of each and the end of the last.
    `length_per_key` is each feature's number of ids. It is optional, and saves memory.
    """

    def __init__(
        self,
        keys: Sequence[str],
        values: Tensor,
        *,
        lengths: Tensor | None = None,
        offsets: Tensor | None = None,
        weights: Tensor | None = None,
        length_per_key: Sequence[int] | None = None,
    ) -> None:
        self._keys, self._values, self._weights = list(keys), values, weights
        self._lengths, self._offsets = lengths, offsets
        self._length_per_key = length_per_key

    def keys(self) -> list[str]:
        return self._keys

    def values(self) -> Tensor:
        return self._values

    def lengths_or_none(self) -> Tensor | None:
        return self._lengths

    def offsets_or_none(self) -> Tensor | None:
        return self._offsets

    def weights_or_none(self) -> Tensor | None:
        return self._weights

    def length_per_key_or_none(self) -> Sequence[int] | None:
        return self._length_per_key

    def variable_stride_per_key(self) -> bool:
        return False


class KeyedTensor:
    """A matrix with a row for each sample, and some columns for each feature."""

    def __init__(
        self, keys: list[str], length_per_key: list[int], values: Tensor
    ) -> None:
        self._keys, self._length_per_key, self._values = keys, length_per_key, values

    def keys(self) -> list[str]:
        return self._keys

    def values(self) -> Tensor:
        return self._values

    def length_per_key(self) -> list[int]:
        return self._length_per_key

    def offset_per_key(self) -> list[int]:
        return [0, *accumulate(self._length_per_key)]

    def to_dict(self) -> dict[str, Tensor]:
        return dict(zip(self._keys, self._values.split(self._length_per_key, dim=1)))

    def __getitem__(self, key: str) -> Tensor:
        if key not in self._keys:
            raise KeyError(key)
        index = self._keys.index(key)
        start, end = self.offset_per_key()[index : index + 2]
        return self._values[:, start:end]
