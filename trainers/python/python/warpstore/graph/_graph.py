"""A graph on a device: building, saving and sampling it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from .. import _native
from .._batch import Array
from ._arrays import on_host
from ._batch import Batch, one_of
from ._numbers import unsigned

Path: TypeAlias = str | os.PathLike[str]
Method: TypeAlias = Literal[
    "uniform", "with_replacement", "weighted", "weighted_with_replacement", "latest"
]
# For each hop, one fan-out for all edge types, or one for each type that is sampled.
# -1 takes every neighbour.
Fanouts: TypeAlias = Sequence[int | Mapping[str, int]]


@dataclass(frozen=True, eq=False)
class EdgeSet:
    """The edges of one type: `neighbors[i]` is a neighbour of `nodes[i]`.

    Ids are any 64-bit integers. `reverse` names a further type, which has each edge the
    other way round, with the same weight, id and time.
    """

    nodes: Array
    neighbors: Array
    _: KW_ONLY
    name: str = "edge"
    node_type: str = "node"
    neighbor_type: str = "node"
    weights: Array | None = None
    ids: Array | None = None
    times: Array | None = None
    reverse: str | None = None

    def _on_host(self) -> EdgeSet:
        arrays = ("nodes", "neighbors", "weights", "ids", "times")
        return replace(self, **{name: on_host(getattr(self, name)) for name in arrays})


class EdgeType(NamedTuple):
    """The two node types that an edge type joins."""

    node_type: str
    neighbor_type: str


class Neighbors(NamedTuple):
    """The sampled neighbours, node after node, how many each node has, and their edges."""

    neighbors: Array
    counts: Array
    edge_ids: Array | None


class Graph:
    """A graph in the memory of a device, which is a GPU if there is one.

    Every end of an edge is a node. `nodes` gives further ones by their type, which need
    no edges. Edges beyond `edge_bytes` of them stay in page-locked host memory.

    A type may be left out of a call where the graph has only one. An unknown id is a node
    without neighbours. The same arguments and `seed` give the same result on every run
    and device, so pass a new seed at each step.
    """

    def __init__(
        self,
        *edges: EdgeSet,
        nodes: Mapping[str, Array] | None = None,
        device: object = None,
        edge_bytes: int | None = None,
    ) -> None:
        if not isinstance(nodes, Mapping | None):
            raise TypeError("nodes must map the name of each node type to its ids")
        declared = {name: on_host(ids) for name, ids in (nodes or {}).items()}
        for own in edges:
            if not isinstance(own, EdgeSet):
                raise TypeError(f"edges must be an EdgeSet, not {type(own).__name__}")
            declared.setdefault(own.node_type, [])
            declared.setdefault(own.neighbor_type, [])
        self._native = _native.GraphTable.of_arrays(
            list(declared.items()),
            [own._on_host() for own in edges],
            _place(device, edge_bytes),
        )

    @classmethod
    def read(
        cls,
        *paths: Path,
        direction: Literal["forward", "reverse", "undirected"] = "forward",
        columns: tuple[str | int, str | int] | None = None,
        weights: str | int | None = None,
        times: str | int | None = None,
        time_decimals: int = 0,
        text_ids: bool = False,
        bipartite: bool = False,
        header: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        device: object = None,
        edge_bytes: int | None = None,
    ) -> Graph:
        """Reads edge lists as `warpstore sample` does, from files or folders.

        A line `a b` makes `b` a neighbour of `a`, unless `direction` says otherwise. A
        column is given by its name, or by its number from 1.
        """
        if not paths:
            raise ValueError("no path is given")
        options = {
            "direction": direction,
            "columns": None if columns is None else tuple(map(str, columns)),
            "weights": None if weights is None else str(weights),
            "times": None if times is None else str(times),
            "time_decimals": unsigned("time_decimals", time_decimals, 8),
            "text_ids": text_ids,
            "bipartite": bipartite,
            "header": header,
            "delimiter": delimiter,
            "encoding": encoding,
        }
        place = _place(device, edge_bytes)
        return cls._of(_native.GraphTable.of_files(list(paths), options, place))

    @classmethod
    def load(
        cls, folder: Path, *, device: object = None, edge_bytes: int | None = None
    ) -> Graph:
        """Loads a graph that Python or Rust has saved."""
        return cls._of(_native.GraphTable.load(folder, _place(device, edge_bytes)))

    @classmethod
    def _of(cls, native: _native.GraphTable) -> Graph:
        graph = cls.__new__(cls)
        graph._native = native
        return graph

    def save(self, folder: Path) -> None:
        """Saves the graph, in place of any other graph in the folder."""
        self._native.save(folder)

    @property
    def device(self) -> str:
        """The graph's device, such as `cpu` or `cuda:0`."""
        return self._native.device

    @property
    def node_counts(self) -> dict[str, int]:
        """The number of nodes of each type."""
        return dict(self._native.node_counts)

    @property
    def edge_count(self) -> int:
        """The number of edges of all types."""
        return self._native.edge_count

    @property
    def edge_types(self) -> dict[str, EdgeType]:
        """The edge types, by their names."""
        return {name: EdgeType(*ends) for name, *ends in self._native.edge_types}

    def reverse_of(self, edge_type: str | None = None) -> str | None:
        """The first type that has exactly these edges, turned round, if any does."""
        return self._native.reverse_of(self._edge_type(edge_type))

    def nodes(self, node_type: str | None = None) -> Array:
        """The ids of one type's nodes, in the order in which they were first named."""
        return self._native.nodes(self._node_type(node_type))

    def ids_of(self, texts: Sequence[str], node_type: str | None = None) -> Array:
        """The ids of these nodes, in a graph that was read with `text_ids`."""
        return self._native.ids_of(self._node_type(node_type), texts)

    def texts_of(self, ids: Array, node_type: str | None = None) -> list[str]:
        """The texts of these nodes, in a graph that was read with `text_ids`."""
        return self._native.texts_of(self._node_type(node_type), on_host(ids))

    def degrees(self, nodes: Array, edge_type: str | None = None) -> Array:
        """The number of neighbours of each node."""
        return self._native.degrees(self._edge_type(edge_type), nodes)

    def sample_neighbors(
        self,
        nodes: Array,
        fanout: int,
        *,
        seed: int,
        edge_type: str | None = None,
        method: Method = "uniform",
        edge_ids: bool = False,
    ) -> Neighbors:
        """Samples up to `fanout` neighbours for each node, or all for -1."""
        sampling = _native.Sampling(unsigned("seed", seed), method, edge_ids)
        edge_type = self._edge_type(edge_type)
        return Neighbors(*self._native.neighbors(edge_type, nodes, fanout, sampling))

    def sample(
        self,
        nodes: Array,
        fanouts: Fanouts,
        *,
        seed: int,
        node_type: str | None = None,
        before: Array | None = None,
        method: Method = "uniform",
        edge_ids: bool = False,
        expand_once: bool = False,
    ) -> Batch:
        """Samples a hop for each of `fanouts`, and relabels the nodes.

        A hop samples for every node so far, as in DGL. With `expand_once` it samples only
        for the new ones, as in PyG. `before` gives each node a cut-off, so that all of
        its neighbourhood has only edges that are strictly earlier.
        """
        is_timed = before is not None
        sampling = _native.Sampling(
            unsigned("seed", seed), method, edge_ids, is_timed, expand_once
        )
        sample = self._native.sample(
            self._node_type(node_type), nodes, before, self._hops(fanouts), sampling
        )
        return Batch(sample, self.node_counts, list(self.edge_types))

    def random_walks(
        self,
        starts: Array,
        steps: int | Sequence[str],
        *,
        seed: int,
        method: Method = "uniform",
    ) -> tuple[Array, Array]:
        """Walks a number of steps from each start, or along a sequence of edge types.

        Gives a row for each walk, with its start and a node for each step, and the number
        of nodes in each. A walk ends at a node without neighbours, and zeros fill its row.
        """
        if not isinstance(steps, Sequence):
            if steps < 0 or len(self.edge_types) != 1:
                raise ValueError(
                    f"steps is {steps}, but must be a list of edge types"
                    " or, in a graph with only one, a count"
                )
            steps = list(self.edge_types) * steps
        return self._native.random_walks(
            starts, steps, _native.Sampling(unsigned("seed", seed), method)
        )

    def sample_negatives(
        self,
        nodes: Array,
        count: int,
        *,
        seed: int,
        edge_type: str | None = None,
        by_degree: bool = False,
    ) -> tuple[Array, Array]:
        """Draws `count` nodes for each node that are neither itself nor its neighbours.

        Gives a row for each node, and how many it got. That is none, with a row of zeros,
        if the node is joined to every candidate.
        """
        edge_type = self._edge_type(edge_type)
        count, seed = unsigned("count", count, 32), unsigned("seed", seed)
        return self._native.negatives(edge_type, nodes, count, by_degree, seed)

    def _node_type(self, name: str | None) -> str:
        return one_of(self.node_counts, name, "node_type")

    def _edge_type(self, name: str | None) -> str:
        return one_of(self.edge_types, name, "edge_type")

    def _hops(self, fanouts: Fanouts) -> list[list[int]]:
        """For each hop, the fan-out of each edge type."""
        names, hops = list(self.edge_types), []
        for hop in fanouts:
            by_name = hop if isinstance(hop, Mapping) else dict.fromkeys(names, hop)
            if unknown := [name for name in by_name if name not in names]:
                raise ValueError(f"the graph has no edge type `{unknown[0]}`: {names}")
            hops.append([by_name.get(name, 0) for name in names])
        if not hops:
            raise ValueError("the list of fan-outs is empty")
        return hops

    def __repr__(self) -> str:
        nodes = sum(self.node_counts.values())
        return f"Graph({nodes} nodes and {self.edge_count} edges on {self.device})"


def _place(device: object, edge_bytes: int | None) -> tuple[object, int | None]:
    return device, None if edge_bytes is None else unsigned("edge_bytes", edge_bytes)
