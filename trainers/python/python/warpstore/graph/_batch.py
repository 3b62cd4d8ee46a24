"""A sampled and relabelled neighbourhood."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from .. import _native
from .._batch import Array


@dataclass(frozen=True, eq=False)
class Edges:
    """Sampled edges of one type, as places among a batch's nodes of their two types."""

    index: Array
    """A row of sampled neighbours, above a row of the nodes that they were sampled for."""
    ids: Array | None
    """The id of each edge, if asked for."""
    times: Array | None
    """The time of each edge, if the seeds have cut-offs and the type has times."""

    def _part(self, part: slice) -> Edges:
        ids = None if self.ids is None else self.ids[part]
        times = None if self.times is None else self.times[part]
        return Edges(self.index[:, part], ids, times)


@dataclass(frozen=True, eq=False)
class Block:
    """One hop of a batch."""

    dst_nodes: dict[str, int]
    """For each node type, how many of the batch's nodes were there before the hop."""
    src_nodes: dict[str, int]
    """How many there were after it."""
    edges: dict[str, Edges]
    """The hop's edges of each type."""


class Batch:
    """Seeds, their sampled neighbours, and the edges between them.

    Each node type is numbered by itself, in the order of first appearance, so the seeds
    lead. A node is listed once, or once for each cut-off that it has.
    """

    nodes: Array
    """The ids of the nodes, type after type."""
    cutoffs: Array | None
    """The cut-off of each of `nodes`, if the seeds have them."""
    index: Array
    """The place of each seed among the nodes of its type.

    For links it is a row of nodes above a row of neighbours. The links come first, and
    then their negatives.
    """
    edges: dict[str, Edges]
    """The edges of each type, hop after hop."""
    node_counts: dict[str, list[int]]
    """For each node type, the number of nodes before the first hop and after each."""
    edge_counts: dict[str, list[int]]
    """For each edge type, the number of edges of each hop."""
    positions: Array | None
    """From a loader, where each seed or link is in the list that the loader was given."""

    def __init__(
        self,
        sample: _native.Sample,
        node_types: Iterable[str],
        edge_types: Sequence[str],
        positions: Array | None = None,
        rows: dict[tuple[str, str], Array] | None = None,
    ) -> None:
        self.nodes, self.cutoffs = sample.nodes, sample.cutoffs
        self.index, self.positions = sample.index, positions
        edges = map(Edges, sample.edges, sample.edge_ids, sample.times)
        self.edges = dict(zip(edge_types, edges))
        self.node_counts = dict(zip(node_types, map(list, zip(*sample.node_counts))))
        self.edge_counts = dict(zip(edge_types, sample.edge_counts))
        self._rows = rows or {}

    def range_of(self, node_type: str) -> slice:
        """Where the nodes of one type lie in `nodes` and in `cutoffs`."""
        start = 0
        for name, counts in self.node_counts.items():
            if name == node_type:
                return slice(start, start + counts[-1])
            start += counts[-1]
        raise ValueError(f"the graph has no node type `{node_type}`")

    def nodes_of(self, node_type: str) -> Array:
        """The ids of the nodes of one type."""
        return self.nodes[self.range_of(node_type)]

    def rows(self, name: str, node_type: str | None = None) -> Array:
        """A row for each node of one type, of the features that the loader calls `name`."""
        key = (one_of(self.node_counts, node_type, "node_type"), name)
        if key not in self._rows:
            raise ValueError(f"the loader has no features `{name}` for `{key[0]}`")
        return self._rows[key]

    @cached_property
    def blocks(self) -> list[Block]:
        """The hops, from the seeds outwards. A model applies them in reverse."""
        starts = {
            name: list(accumulate(counts, initial=0))
            for name, counts in self.edge_counts.items()
        }
        nodes = [
            dict(zip(self.node_counts, counts))
            for counts in zip(*self.node_counts.values())
        ]

        def edges(hop: int) -> dict[str, Edges]:
            return {
                name: self.edges[name]._part(slice(own[hop], own[hop + 1]))
                for name, own in starts.items()
            }

        hops = range(len(nodes) - 1)
        return [Block(nodes[hop], nodes[hop + 1], edges(hop)) for hop in hops]

    def __repr__(self) -> str:
        edges = sum(map(sum, self.edge_counts.values()))
        return f"Batch({len(self.nodes)} nodes, {edges} edges)"


def one_of(names: Iterable[str], name: str | None, argument: str) -> str:
    """`name`, which may be left out where there is no choice."""
    if name is not None:
        return name
    names = list(names)
    if len(names) != 1:
        raise ValueError(f"{argument} must be given, as one of {names}")
    return names[0]
