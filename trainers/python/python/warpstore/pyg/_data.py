"""PyG's data on a device, and the sampled parts of it in PyG's own classes."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise, product
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData

from ..graph import Batch, DenseFeatures, EdgeSet, Graph
from ..graph._loaders import Features, by_type
from ._attributes import Gather, copy_rows, copy_whole

# As PyG names an edge type: by its source's type, its relation and its target's type.
Triple: TypeAlias = tuple[str, str, str]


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
    _time_attr: str | None = None
    _weight_attr: str | None = None
    _is_weighted = _has_edge_ids = False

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
        links = {
            triple: _links_of(names[triple], triple, store, counts)
            for triple, store in edges.items()
        }
        if time_attr:
            timed = [triple for triple in edges if time_attr in edges[triple]]
            _refuse_untimed_reverses(links, timed, names, counts)
        sets = [
            _edge_set(names[triple], triple, links[triple], own, time_attr, weight_attr)
            for triple, own in edges.items()
        ]
        ids = {name: np.arange(count or 0) for name, count in counts.items()}
        graph = Graph(*sets, nodes=ids, device=device, edge_bytes=edge_bytes)

        self._start(graph, names, isinstance(data, HeteroData))
        self._links, self._has_edge_ids = links, True
        self._time_attr, self._weight_attr = time_attr, weight_attr
        self._is_weighted = bool(weight_attr)
        stores: dict[Any, Any] = {None: data.stores[0]}
        if self._is_typed:
            stores |= nodes | edges
        for place, store in stores.items():
            for key in [key for key in store if key not in ("edge_index", "num_nodes")]:
                try:
                    self._copy(data, place, store, key, in_host_memory)
                except (TypeError, ValueError) as error:
                    message = f"the attribute `{key}` is refused: {error}"
                    raise type(error)(message) from None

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
        # The attributes of nodes and edges that are not among those, which loaders gather.
        self._gathers: dict[tuple[str | Triple, str], Gather] = {}
        # The attributes that every batch has whole, by their type or, under None, by none.
        self._rest: dict[str | Triple | None, dict[str, Any]] = {}

    @property
    def device(self) -> torch.device:
        """The device of every batch."""
        return torch.device(self.graph.device)

    def metadata(self) -> tuple[list[str], list[Triple]]:
        """The node types and the edge types, as PyG's `to_hetero` takes them."""
        return list(self.graph.node_counts), list(self._names)

    def _copy(
        self, data: Any, place: Any, store: Any, key: str, in_host_memory: bool
    ) -> None:
        value, can_have_rows = store[key], place is not None or not self._is_typed
        if can_have_rows and store.is_node_attr(key):
            place = place or "node"
        elif can_have_rows and store.is_edge_attr(key):
            place = place or next(iter(self._names))
        else:
            self._rest.setdefault(place, {})[key] = copy_whole(value, self.device)
            return
        dim = data.__cat_dim__(key, value, store)
        rows = copy_rows(value, dim, self.device, in_host_memory)
        if not isinstance(rows, DenseFeatures):
            self._gathers[place, key] = rows
        elif isinstance(place, str):
            self._features[place, key] = rows
        else:
            self._gathers[place, key] = rows.gather

    def _store(self, out: Data | HeteroData, place: str | Triple | None) -> Any:
        """Where a batch has the attributes of a type."""
        return out[place] if self._is_typed and place is not None else out.stores[0]

    def _convert(self, batch: Batch) -> Data | HeteroData:
        """The nodes and edges of a batch, with their attributes."""
        out = HeteroData() if self._is_typed else Data()
        for place, rest in self._rest.items():
            self._store(out, place).update(rest)
        # As in PyG, the data's own `n_id` and `e_id` take the place of these.
        ids: dict[str | Triple, Any] = {}
        for name in batch.node_counts:
            self._store(out, name).n_id = ids[name] = batch.nodes_of(name)
        for triple, name in self._names.items():
            store, edges = self._store(out, triple), batch.edges[name]
            if edges.ids is not None:
                store.e_id = ids[triple] = edges.ids
            if edges.times is not None:
                store.edge_time = edges.times

        for name, key in self._features:
            self._store(out, name)[key] = batch.rows(key, name)
        for (place, key), gather in self._gathers.items():
            self._store(out, place)[key] = gather(ids[place])

        for name, counts in batch.node_counts.items():
            store = self._store(out, name)
            store.num_nodes = counts[-1]
            store.num_sampled_nodes = [b - a for a, b in pairwise([0, *counts])]
            if batch.cutoffs is not None:
                store.cutoff = batch.cutoffs[batch.range_of(name)]
        for triple, name in self._names.items():
            store = self._store(out, triple)
            store.edge_index = batch.edges[name].index.long()
            store.num_sampled_edges = batch.edge_counts[name]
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


def _has_edge_attr(store: Any, name: str) -> bool:
    return name in store and store.is_edge_attr(name)


def _links_of(
    name: str, triple: Triple, store: Any, counts: Mapping[str, int | None]
) -> Tensor:
    """A checked copy of a type's `edge_index`, in host memory."""
    what = f"the edge_index of `{name}`"
    for key in ("adj_t", "adj"):
        if key in store and "edge_index" not in store:
            raise TypeError(
                f"`{name}` has `{key}`, but its edges must be an edge_index: leave out"
                " ToSparseTensor, or use torch_geometric.utils.to_edge_index"
            )
    links = pair_of_rows(what, store.get("edge_index")).to("cpu", copy=True)
    ensure_within(what, links[0], counts.get(triple[0]))
    ensure_within(what, links[1], counts.get(triple[2]))
    return links


def _refuse_untimed_reverses(
    links: Mapping[Triple, Tensor],
    timed: list[Triple],
    names: Mapping[Triple, str],
    counts: Mapping[str, int | None],
) -> None:
    """Fails if a type without times has only reverses of the edges of one with times."""
    untimed = [own for own in links if own not in timed and links[own].numel()]
    for own, other in product(untimed, timed):
        if (own[0], own[2]) == (other[2], other[0]):
            (a, b), (c, d) = links[own].long(), links[other].long()
            width = counts[own[2]] or 0
            if torch.isin(a * width + b, d * width + c).all():
                raise ValueError(
                    f"`{names[own]}` has edges of `{names[other]}`, turned round, but not"
                    " their times, so it would show the future: give it times too"
                )


def _edge_set(
    name: str,
    triple: Triple,
    links: Tensor,
    store: Any,
    time_attr: str | None,
    weight_attr: str | None,
) -> EdgeSet:
    (sources, targets), weights = links, None
    if weight_attr in store:
        weights = torch.as_tensor(store[weight_attr]).squeeze(-1)
        weights = torch.atleast_1d(weights).float()
    elif weight_attr:
        weights = torch.ones(len(sources), dtype=torch.float32, device="cpu")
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
