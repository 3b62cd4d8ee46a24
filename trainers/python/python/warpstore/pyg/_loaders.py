"""The loaders for nodes and for links, with the arguments of PyG's."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ..graph import Batch, LinkLoader, NodeLoader
from ._data import DeviceData, Triple, ensure_within, pair_of_rows

AnyData: TypeAlias = Data | HeteroData
# A fan-out for each hop, or such a list for each edge type. -1 takes every neighbour.
NumNeighbors: TypeAlias = Sequence[int] | Mapping[Triple, Sequence[int]]


class _Loader:
    """What the two kinds of loader have in common."""

    data: DeviceData
    """The data on the device, which a further loader can take."""
    _loader: NodeLoader | LinkLoader

    def __init__(
        self, data: AnyData | DeviceData, time_attr: str | None, weight_attr: str | None
    ) -> None:
        if not isinstance(data, DeviceData):
            data = DeviceData(data, time_attr=time_attr, weight_attr=weight_attr)
        if time_attr not in (None, data._time_attr):
            raise ValueError(f"the DeviceData was not made with {time_attr=}")
        if weight_attr not in (None, data._weight_attr):
            raise ValueError(f"the DeviceData was not made with {weight_attr=}")
        self.data = data

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._loader)

    def __iter__(self) -> Iterator[AnyData]:
        """Epoch 0 the first time, epoch 1 the second time, and so on."""
        return map(self._convert, iter(self._loader))

    def epoch(self, number: int) -> Iterator[AnyData]:
        """The batches of one epoch, which depend only on its number and on `seed`."""
        return map(self._convert, self._loader.epoch(number))

    def _convert(self, batch: Batch) -> AnyData:
        raise NotImplementedError

    def _options(
        self,
        num_neighbors: NumNeighbors,
        times: Tensor | None,
        replace: bool,
        temporal_strategy: str,
        seed: int | None,
    ) -> dict[str, Any]:
        """The arguments that both loaders of `warpstore.graph` take."""
        if self.data._time_attr and times is None:
            raise ValueError("the data has a time_attr, so the seeds must have times")
        return {
            "fanouts": self._fanouts(num_neighbors),
            "features": self.data._features,
            "seed": int(torch.randint(2**62, (), device="cpu"))
            if seed is None
            else seed,
            "method": self._method(replace, temporal_strategy),
            "edge_ids": self.data._has_edge_ids,
            "expand_once": True,
        }

    def _fanouts(self, num_neighbors: NumNeighbors) -> Sequence[int | dict[str, int]]:
        if not isinstance(num_neighbors, Mapping):
            return num_neighbors
        if set(num_neighbors) != set(self.data._names):
            triples = list(self.data._names)
            raise ValueError(f"num_neighbors must have a list for each of {triples}")
        if len(set(map(len, num_neighbors.values()))) > 1:
            raise ValueError("the lists of num_neighbors differ in length")
        names = [self.data._names[triple] for triple in num_neighbors]
        return [dict(zip(names, hop)) for hop in zip(*num_neighbors.values())]

    def _method(self, replace: bool, strategy: str) -> str:
        is_weighted = self.data._is_weighted
        if strategy == "last":
            if replace or is_weighted:
                raise ValueError("the last edges cannot be replaced or go by weight")
            return "latest"
        if strategy != "uniform":
            raise ValueError(f"temporal_strategy is {strategy}, not uniform or last")
        if replace:
            return "weighted_with_replacement" if is_weighted else "with_replacement"
        return "weighted" if is_weighted else "uniform"

    def _ensure_known(self, what: str, ids: Tensor, node_type: str) -> None:
        if self.data._links is not None:
            ensure_within(what, ids, self.data.graph.node_counts[node_type])


class NeighborLoader(_Loader):
    """Batches of `input_nodes` with their sampled neighbours, on the data's device.

    The seeds are a batch's first `batch_size` nodes. A seed that it has twice counts once,
    and `seed_index` gives the place of each. Without `seed`, torch draws one. The
    arguments about workers have no effect, since a thread samples ahead.
    """

    def __init__(
        self,
        data: AnyData | DeviceData,
        num_neighbors: NumNeighbors,
        input_nodes: Tensor | str | tuple[str, Tensor | None] | None = None,
        input_time: Tensor | None = None,
        *,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        replace: bool = False,
        temporal_strategy: Literal["uniform", "last"] = "uniform",
        seed: int | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        num_workers: int = 0,
        persistent_workers: bool = False,
    ) -> None:
        super().__init__(data, time_attr, weight_attr)
        self._node_type, nodes = self._input(input_nodes)
        # As in PyG, the `input_id` of a seed from a mask is its place in that mask.
        self._input_ids = None
        if nodes.dtype == torch.bool:
            self._check_mask(len(nodes))
            nodes = nodes.nonzero().flatten()
            self._input_ids = nodes.to(self.data.device)
        self._ensure_known("input_nodes", nodes, self._node_type)
        self._loader = NodeLoader(
            self.data.graph,
            nodes,
            batch_size=batch_size,
            node_type=self._node_type,
            before=input_time,
            shuffle=shuffle,
            drop_last=drop_last,
            **self._options(
                num_neighbors, input_time, replace, temporal_strategy, seed
            ),
        )

    def _input(self, given: Any) -> tuple[str, Tensor]:
        if isinstance(given, str):
            given = (given, None)
        node_type, nodes = given if isinstance(given, tuple) else (None, given)
        graph = self.data.graph
        if node_type is None and len(graph.node_counts) == 1:
            (node_type,) = graph.node_counts
        if node_type not in graph.node_counts:
            names = list(graph.node_counts)
            raise ValueError(f"input_nodes must start with a node type of {names}")
        if nodes is None:
            nodes = graph.nodes(node_type).view("int64")
        nodes = torch.as_tensor(nodes)
        if not nodes.numel() and nodes.is_floating_point():
            nodes = nodes.long()
        if nodes.ndim != 1:
            shape = list(nodes.shape)
            raise ValueError(f"input_nodes has shape {shape}, but must be 1-D")
        return node_type, nodes

    def _check_mask(self, length: int) -> None:
        graph, node_type = self.data.graph, self._node_type
        count = graph.node_counts[node_type]
        if self.data._links is None and (graph.nodes(node_type) >= count).any():
            raise ValueError(
                f"input_nodes is a mask, but the ids are not 0 to {count - 1}: give ids"
            )
        if length != count:
            raise ValueError(f"input_nodes is a mask of {length} for {count} nodes")

    def _convert(self, batch: Batch) -> AnyData:
        out = self.data._convert(batch)
        store, ids = self.data._store(out, self._node_type), self._input_ids
        store.batch_size = batch.node_counts[self._node_type][0]
        store.seed_index = batch.index.long()
        store.input_id = batch.positions if ids is None else ids[batch.positions]
        if batch.cutoffs is not None:
            cutoffs = batch.cutoffs[batch.range_of(self._node_type)]
            store.seed_time = cutoffs[store.seed_index]
        return out


class LinkNeighborLoader(_Loader):
    """Batches of links and negatives with their sampled neighbours, on the data's device.

    A batch leaves out its links and their reverses, unless `exclude` is false. Each link
    gets `neg_sampling_ratio` negatives, which are no edges. They have the link's source if
    the data has the reverse of its edges, and otherwise its target.
    """

    def __init__(
        self,
        data: AnyData | DeviceData,
        num_neighbors: NumNeighbors,
        edge_label_index: Tensor | Triple | tuple[Triple, Tensor | None] | None = None,
        edge_label: Tensor | None = None,
        edge_label_time: Tensor | None = None,
        *,
        neg_sampling_ratio: float = 0,
        exclude: bool = True,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        replace: bool = False,
        temporal_strategy: Literal["uniform", "last"] = "uniform",
        seed: int | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        num_workers: int = 0,
        persistent_workers: bool = False,
    ) -> None:
        super().__init__(data, time_attr, weight_attr)
        if neg_sampling_ratio < 0 or neg_sampling_ratio % 1 != 0:
            raise ValueError(f"neg_sampling_ratio is {neg_sampling_ratio}, not a count")
        self._triple, (sources, targets) = self._input(edge_label_index)
        self._ensure_known("edge_label_index", sources, self._triple[0])
        self._ensure_known("edge_label_index", targets, self._triple[2])
        self._labels = self._labels_of(edge_label, len(sources), neg_sampling_ratio > 0)

        # A negative keeps a link's node, which in PyG's own direction is its target.
        name = self.data._names[self._triple]
        reverse = self.data.graph.reverse_of(name)
        self._nodes_are_sources = reverse is not None
        self._loader = LinkLoader(
            self.data.graph,
            *((sources, targets) if self._nodes_are_sources else (targets, sources)),
            batch_size=batch_size,
            edge_type=name if reverse is None else reverse,
            times=edge_label_time,
            negatives=int(neg_sampling_ratio),
            exclude=exclude,
            shuffle=shuffle,
            drop_last=drop_last,
            **self._options(
                num_neighbors, edge_label_time, replace, temporal_strategy, seed
            ),
        )

    def _input(self, given: Any) -> tuple[Triple, Tensor]:
        if isinstance(given, tuple) and len(given) == 3:
            given = (given, None)
        triple, index = given if isinstance(given, tuple) else (None, given)
        triples = list(self.data._names)
        if triple is None and len(triples) == 1:
            (triple,) = triples
        if triple not in triples:
            raise ValueError(f"edge_label_index must start with a type of {triples}")
        if index is None and self.data._links is not None:
            index = self.data._links[triple]
        return triple, pair_of_rows("edge_label_index", index)

    def _labels_of(
        self, labels: Tensor | None, links: int, has_negatives: bool
    ) -> Tensor | None:
        if labels is None:
            return torch.ones(links, device=self.data.device) if has_negatives else None
        labels = torch.atleast_1d(torch.as_tensor(labels))
        if len(labels) != links:
            raise ValueError(f"edge_label has {len(labels)} labels for {links} links")
        # As in PyG, classes that count from 0 make way for the negatives.
        if has_negatives and links and labels.min() == 0:
            labels = labels + 1
        return labels.to(self.data.device, copy=True)

    def _convert(self, batch: Batch) -> AnyData:
        out = self.data._convert(batch)
        store, index = self.data._store(out, self._triple), batch.index.long()
        store.edge_label_index = index if self._nodes_are_sources else index.flip(0)
        store.input_id = batch.positions
        # Any that the data has are not those of the batch's links.
        del store.edge_label, store.edge_label_time
        if self._labels is not None:
            labels = self._labels[batch.positions]
            negatives = labels.new_zeros(
                index.shape[1] - len(labels), *labels.shape[1:]
            )
            store.edge_label = torch.cat([labels, negatives])
        if batch.cutoffs is not None:
            cutoffs = batch.cutoffs[batch.range_of(self._triple[0])]
            store.edge_label_time = cutoffs[store.edge_label_index[0]]
        return out
