"""PyG's data on a device, and the sampled parts of it in PyG's own classes."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData

from ..graph import Batch, DenseFeatures, EdgeSet, Graph
from ..graph._loaders import Features, by_type

# As PyG names an edge type: by its source's type, its relation and its target's type.
Triple: TypeAlias = tuple[str, str, str]

# The labels of links are arguments of a loader, even where they are as many as the edges.
_LABELS = ("edge_label", "edge_label_index")


class DeviceData:
    """A copy of a `Data` or a `HeteroData` on a device, which several loaders can share.

    The device is torch's current GPU if there is one. `time_attr` and `weight_attr` name
    attributes of the edges, by which loaders then sample. `in_host_memory` keeps all
    attributes in page-locked host memory, where edges beyond `edge_bytes` also stay.
    """

    graph: Graph
    """The graph, in which the neighbours of a node are the sources of its edges."""
    # Each type's `edge_index`, unless the ids may be any.
    _links: dict[Triple, Tensor] | None = None
    _is_timed = _is_weighted = _has_edge_ids = False

    def __init__(
        self,
        data: Data | HeteroData,
        *,
        device: object = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        in_host_memory: bool = False,
        edge_bytes: int | None = None,
    ) -> None:
        if isinstance(data, HeteroData):
            nodes, edges = dict(data.node_items()), dict(data.edge_items())
            names = {triple: "__".join(triple) for triple in edges}
        elif isinstance(data, Data):
            nodes = {"node": data.stores[0]}
            edges = {("node", "edge", "node"): data.stores[0]}
            names = dict.fromkeys(edges, "edge")
        else:
            found = type(data).__name__
            raise TypeError(f"data must be a Data or a HeteroData, not {found}")
        counts = {name: store.num_nodes for name, store in nodes.items()}
        for name in (time_attr, weight_attr):
            if name and not any(_has_edge_attr(own, name) for own in edges.values()):
                raise ValueError(f"`{name}` is no attribute of the edges")
        sets = [
            _edge_set(names[triple], triple, store, counts, time_attr, weight_attr)
            for triple, store in edges.items()
        ]
        ids = {name: np.arange(count or 0) for name, count in counts.items()}
        if device is None:
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if str(device) == "cuda":
            device = torch.device("cuda", torch.cuda.current_device())
        graph = Graph(*sets, nodes=ids, device=device, edge_bytes=edge_bytes)

        self._start(graph, names, isinstance(data, HeteroData))
        self._links = {triple: store.edge_index for triple, store in edges.items()}
        self._has_edge_ids = True
        self._is_timed, self._is_weighted = bool(time_attr), bool(weight_attr)
        for name, store in nodes.items():
            for key in filter(store.is_node_attr, _copied(store)):
                self._features[name, key] = self._copy(store, key, in_host_memory)
        for triple, store in edges.items():
            for key in filter(store.is_edge_attr, _copied(store)):
                if self._is_typed or ("node", key) not in self._features:
                    copy = self._copy(store, key, in_host_memory)
                    self._edge_features[triple, key] = copy
        self._keep_the_rest(data)

    @classmethod
    def from_graph(
        cls,
        graph: Graph,
        features: Features | None = None,
        *,
        weighted: bool = False,
        edge_ids: bool = False,
    ) -> DeviceData:
        """A graph with any ids, whose batches have an attribute for each of `features`.

        Messages flow from neighbours to nodes, so PyG's name for an edge type is
        `(neighbor_type, name, node_type)`. Batches are a `HeteroData` if there are several
        types. With `edge_ids` they have `e_id`.
        """
        names = {
            (own.neighbor_type, name, own.node_type): name
            for name, own in graph.edge_types.items()
        }
        data = cls.__new__(cls)
        data._start(graph, names, len(graph.node_counts) > 1 or len(names) != 1)
        data._features = by_type(graph, features)
        data._is_weighted, data._has_edge_ids = weighted, edge_ids
        return data

    def _start(self, graph: Graph, names: dict[Triple, str], is_typed: bool) -> None:
        self.graph, self._names, self._is_typed = graph, names, is_typed
        self._features: dict[tuple[str, str], DenseFeatures] = {}
        self._edge_features: dict[tuple[Triple, str], DenseFeatures] = {}
        # The attributes that every batch has whole, by their type or, under None, by none.
        self._rest: dict[str | Triple | None, dict[str, Any]] = {}

    @property
    def device(self) -> torch.device:
        """The device of every batch."""
        return torch.device(self.graph.device)

    def metadata(self) -> tuple[list[str], list[Triple]]:
        """The node types and the edge types, as PyG's `to_hetero` takes them."""
        return list(self.graph.node_counts), list(self._names)

    def _copy(self, store: Any, key: str, in_host_memory: bool) -> DenseFeatures:
        value = store[key]
        if isinstance(value, Tensor) and value.ndim > 1 and "index" in key:
            raise ValueError(f"`{key}` has a column, not a row, for each node or edge")
        try:
            return DenseFeatures(
                value, device=self.graph.device, in_host_memory=in_host_memory
            )
        except (TypeError, ValueError) as error:
            raise type(error)(f"the attribute `{key}` is refused: {error}") from None

    def _keep_the_rest(self, data: Data | HeteroData) -> None:
        places: dict[Any, Any] = {None: data.stores[0]}
        if isinstance(data, HeteroData):
            places |= dict(data.node_items()) | dict(data.edge_items())
        gathered = {
            (place if self._is_typed else None, key)
            for place, key in [*self._features, *self._edge_features]
        }
        for place, store in places.items():
            for key in _copied(store):
                if (place, key) not in gathered:
                    value = store[key]
                    if isinstance(value, Tensor):
                        value = value.to(self.device)
                    self._rest.setdefault(place, {})[key] = value

    def _store(self, out: Data | HeteroData, place: str | Triple | None) -> Any:
        """Where a batch has the attributes of a type."""
        return out[place] if self._is_typed and place is not None else out.stores[0]

    def _convert(self, batch: Batch) -> Data | HeteroData:
        """The nodes and edges of a batch, with their attributes."""
        out = HeteroData() if self._is_typed else Data()
        for name, counts in batch.node_counts.items():
            store, own = self._store(out, name), batch.range_of(name)
            store.n_id, store.num_nodes = batch.nodes[own], counts[-1]
            store.num_sampled_nodes = [b - a for a, b in pairwise([0, *counts])]
            if batch.cutoffs is not None:
                store.cutoff = batch.cutoffs[own]
        for triple, name in self._names.items():
            store, edges = self._store(out, triple), batch.edges[name]
            store.edge_index = edges.index.long()
            store.num_sampled_edges = batch.edge_counts[name]
            if edges.ids is not None:
                store.e_id = edges.ids
            if edges.times is not None:
                store.edge_time = edges.times
        for name, key in self._features:
            self._store(out, name)[key] = batch.rows(key, name)
        for (triple, key), features in self._edge_features.items():
            ids = batch.edges[self._names[triple]].ids
            self._store(out, triple)[key] = features.gather(ids)
        for place, rest in self._rest.items():
            self._store(out, place).update(rest)
        return out


def ensure_within(what: str, ids: Tensor, count: int | None) -> None:
    """Fails unless the ids are those of `count` nodes."""
    for end in map(int, ids.aminmax() if ids.numel() else ()):
        if not 0 <= end < (count or 0):
            raise ValueError(f"{what} has node {end}, but there are {count or 0} nodes")


def pair_of_rows(what: str, index: object) -> Tensor:
    """`index`, which must have a row of sources and a row of targets."""
    if not isinstance(index, Tensor):
        raise TypeError(f"{what} must be a tensor, not {type(index).__name__}")
    if index.ndim != 2 or len(index) != 2:
        raise ValueError(f"{what} has shape {list(index.shape)}, but must have 2 rows")
    if index.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"{what} has dtype {index.dtype}, but must have int64 or int32")
    return index.as_tensor() if isinstance(index, EdgeIndex) else index


def _copied(store: Any) -> list[str]:
    structure = ("edge_index", "num_nodes")
    return [key for key in store if key not in structure and not key.endswith(_LABELS)]


def _has_edge_attr(store: Any, name: str) -> bool:
    return name in store and store.is_edge_attr(name)


def _edge_set(
    name: str,
    triple: Triple,
    store: Any,
    counts: Mapping[str, int | None],
    time_attr: str | None,
    weight_attr: str | None,
) -> EdgeSet:
    what = f"the edge_index of `{name}`"
    sources, targets = pair_of_rows(what, store.get("edge_index")).cpu()
    ensure_within(what, sources, counts.get(triple[0]))
    ensure_within(what, targets, counts.get(triple[2]))
    weights = store.get(weight_attr)
    if weight_attr and weights is None:
        weights = np.ones(len(sources), np.float32)
    return EdgeSet(
        targets,
        sources,
        name=name,
        node_type=triple[2],
        neighbor_type=triple[0],
        weights=weights,
        ids=np.arange(len(sources)),
        times=store.get(time_attr),
    )
