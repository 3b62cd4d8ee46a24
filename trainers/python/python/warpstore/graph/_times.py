"""Checks that a loader's cut-offs hide what they are meant to hide."""

import numpy as np

from .._batch import Array
from ._arrays import on_host
from ._graph import Graph

_END_OF_TIME = np.iinfo(np.int64).max
# About as many edges are read at once.
_CHUNK = 1 << 22


def timed_types(graph: Graph) -> list[str]:
    """The edge types that have times. Fails if the reverse of one has none."""
    node_type = next(iter(graph.node_counts))
    edges = graph.sample([], [1], seed=0, node_type=node_type, before=[]).edges
    timed = [name for name, own in edges.items() if own.times is not None]
    for name in edges:
        reverse = graph.reverse_of(name)
        if reverse is not None and (name in timed) != (reverse in timed):
            raise untimed_reverse(*sorted([name, reverse], key=timed.__contains__))
    return timed


def untimed_reverse(untimed: str, timed: str) -> ValueError:
    """The error for a type without times that repeats the edges of one with times."""
    return ValueError(
        f"`{untimed}` has edges of `{timed}`, turned round, but not their times, so it"
        " would show the future: give it times too"
    )


def ensure_hidden(
    graph: Graph, edge_type: str, nodes: Array, neighbors: Array, times: Array
) -> None:
    """Fails if the graph has a link, or its reverse, only before that link's time."""
    nodes, neighbors = _ids(nodes), _ids(neighbors)
    times = np.asarray(on_host(times), np.int64)
    reverse = graph.reverse_of(edge_type)
    for name, ends in [(edge_type, (nodes, neighbors)), (reverse, (neighbors, nodes))]:
        if name is None:
            continue
        last = _last_times(graph, name, *ends)
        for link in np.flatnonzero(last < times)[:1]:
            raise ValueError(
                f"link {link} has time {times[link]}, but its last edge in `{name}` has"
                f" time {last[link]}, so its batch would show it: give each link its"
                " edge's own time, or pass exclude=False if the links are later events"
                " that the graph does not have"
            )


def _ids(values: Array) -> Array:
    if isinstance(values, list | tuple | range):
        return np.array([int(value) % 2**64 for value in values], np.uint64)
    return np.asarray(on_host(values)).astype(np.uint64)


def _last_times(graph: Graph, edge_type: str, nodes: Array, neighbors: Array) -> Array:
    """For each pair the time of its last edge, or the end of time if it has none."""
    node_type, neighbor_type = graph.edge_types[edge_type]
    seeds, rows = np.unique(nodes, return_inverse=True)
    others, columns = np.unique(neighbors, return_inverse=True)
    pairs, pair_of_link = np.unique(rows * len(others) + columns, return_inverse=True)
    is_edge, last = np.zeros(len(pairs), bool), np.full(len(pairs), -_END_OF_TIME - 1)

    chunks = graph.degrees(seeds, edge_type).cumsum() // _CHUNK
    first_row = 0
    for part in np.split(seeds, np.flatnonzero(np.diff(chunks)) + 1):
        before, hop = np.full(len(part), _END_OF_TIME), {edge_type: -1}
        batch = graph.sample(part, [hop], seed=0, node_type=node_type, before=before)
        edges = batch.edges[edge_type]
        column = _places(others, batch.nodes_of(neighbor_type))[edges.index[0]]
        row = edges.index[1].astype(np.int64) + first_row
        pair = _places(pairs, np.where(column < 0, -1, row * len(others) + column))
        is_link = pair >= 0
        is_edge[pair[is_link]] = True
        np.maximum.at(last, pair[is_link], np.asarray(edges.times)[is_link])
        first_row += len(part)
    return np.where(is_edge, last, _END_OF_TIME)[pair_of_link]


def _places(ascending: Array, values: Array) -> Array:
    """The place of each value, or -1."""
    places = ascending.searchsorted(values).clip(max=len(ascending) - 1)
    return np.where(ascending[places] == values, places, -1)
