"""Epochs of sampled batches, which are made ahead on a thread of their own."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from .. import _native
from .._batch import Array
from ._arrays import is_tensor, on_host
from ._batch import Batch, one_of
from ._features import DenseFeatures
from ._graph import Fanouts, Graph, Method
from ._numbers import unsigned

# By their names or, in a graph with several node types, by (node type, name).
Features: TypeAlias = (
    Mapping[str, DenseFeatures] | Mapping[tuple[str, str], DenseFeatures]
)


def by_type(
    graph: Graph, features: Features | None
) -> dict[tuple[str, str], DenseFeatures]:
    """The features by their node type and their name."""
    found = {}
    for key, own in (features or {}).items():
        if not isinstance(own, DenseFeatures):
            raise TypeError(f"features must be DenseFeatures, not {type(own).__name__}")
        if isinstance(key, str):
            key = (one_of(graph.node_counts, None, f"the node type of `{key}`"), key)
        found[key] = own
    return found


def _try_cutoffs(graph: Graph, fanouts: Fanouts) -> None:
    """Raises now what cut-offs in this graph would raise at the first batch."""
    node_type = next(iter(graph.node_counts))
    graph.sample([], fanouts, seed=0, node_type=node_type, before=[])


class _Loader:
    """What the two kinds of loader have in common."""

    _loader: _native.Loader

    def __init__(self, graph: Graph, features: Features | None) -> None:
        self._types = (list(graph.node_counts), list(graph.edge_types))
        self._features = by_type(graph, features)
        self._next_epoch = 0

    def _gathered(self) -> list[tuple[str, _native.DenseFeatures]]:
        return [(key[0], own._native) for key, own in self._features.items()]

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        """Epoch 0 the first time, epoch 1 the second time, and so on."""
        self._next_epoch += 1
        return self.epoch(self._next_epoch - 1)

    def epoch(self, number: int) -> Iterator[Batch]:
        """The batches of one epoch, which depend only on its number and on `seed`."""
        number = unsigned("the number of the epoch", number)
        for sample, positions, gathered in self._loader.epoch(number):
            rows = {
                key: own._from_bytes(values)
                for (key, own), values in zip(self._features.items(), gathered)
            }
            yield Batch(sample, *self._types, positions, rows)


class NodeLoader(_Loader):
    """Batches as `Graph.sample` gives them, each for `batch_size` of `nodes`.

    They hold tensors on the graph's device if `nodes` is a tensor, on whichever device.
    `Batch.rows` gives their rows of `features`.
    """

    def __init__(
        self,
        graph: Graph,
        nodes: Array,
        fanouts: Fanouts,
        batch_size: int,
        *,
        node_type: str | None = None,
        before: Array | None = None,
        features: Features | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        method: Method = "uniform",
        edge_ids: bool = False,
        expand_once: bool = False,
    ) -> None:
        super().__init__(graph, features)
        batch_size, seed = unsigned("batch_size", batch_size), unsigned("seed", seed)
        is_timed = before is not None
        self._loader = _native.Loader.of_nodes(
            graph._native,
            graph._node_type(node_type),
            on_host(nodes),
            on_host(before),
            (graph._hops(fanouts), batch_size, shuffle, drop_last),
            _native.Sampling(seed, method, edge_ids, is_timed, expand_once),
            (self._gathered(), is_tensor(nodes)),
        )
        if is_timed:
            _try_cutoffs(graph, fanouts)


class LinkLoader(_Loader):
    """Batches of links, which make `neighbors[i]` a neighbour of `nodes[i]`.

    Each link gets `negatives` further pairs of its node and one that is no neighbour of
    it. A batch is sampled for the ends of all these pairs. It leaves out its links and
    their reverses, unless `exclude` is false. `times` are the cut-offs of each link's ends
    and negatives. With `exclude`, a link whose edges are all earlier than that is refused.
    The other arguments are those of `NodeLoader`.
    """

    def __init__(
        self,
        graph: Graph,
        nodes: Array,
        neighbors: Array,
        fanouts: Fanouts,
        batch_size: int,
        *,
        edge_type: str | None = None,
        times: Array | None = None,
        negatives: int = 1,
        by_degree: bool = False,
        exclude: bool = True,
        features: Features | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        method: Method = "uniform",
        edge_ids: bool = False,
        expand_once: bool = False,
    ) -> None:
        super().__init__(graph, features)
        batch_size, seed = unsigned("batch_size", batch_size), unsigned("seed", seed)
        edge_type, is_timed = graph._edge_type(edge_type), times is not None
        self._loader = _native.Loader.of_links(
            graph._native,
            edge_type,
            (on_host(nodes), on_host(neighbors), on_host(times)),
            (unsigned("negatives", negatives, 32), by_degree, exclude),
            (graph._hops(fanouts), batch_size, shuffle, drop_last),
            _native.Sampling(seed, method, edge_ids, is_timed, expand_once),
            (self._gathered(), is_tensor(nodes)),
        )
        if is_timed:
            _try_cutoffs(graph, fanouts)
