"""The loaders of `warpstore.graph`."""

import numpy as np
import pytest
import torch
from warpstore.graph import DenseFeatures, EdgeSet, Graph, LinkLoader, NodeLoader

NODES = np.arange(50)
NEXT = (NODES + 1) % 50


@pytest.fixture
def ring(device):
    return Graph(EdgeSet(np.r_[NODES, NEXT], np.r_[NEXT, NODES]), device=device)


def order(batches):
    return np.concatenate([batch.positions for batch in batches]).tolist()


def test_an_epoch_has_each_seed_once_with_its_rows(ring, device):
    x = DenseFeatures(np.stack([NODES, -NODES], 1), device=device)
    loader = NodeLoader(ring, NODES[10:], [1, 2], 16, features={"x": x})
    batches = list(loader)
    assert len(loader) == len(batches) == 3
    assert sorted(order(batches)) == list(range(40))
    for batch in batches:
        assert (batch.nodes[batch.index] == batch.positions + 10).all()
        assert batch.rows("x").tolist() == [[n, -n] for n in batch.nodes.tolist()]
    with pytest.raises(ValueError, match="no features `y`"):
        batches[0].rows("y")


def test_each_pass_is_the_next_epoch(ring):
    loader = NodeLoader(ring, NODES, [1], 16)
    first, second = order(loader), order(loader)
    assert first != second
    assert (first, second) == (order(loader.epoch(0)), order(loader.epoch(1)))
    assert first != order(NodeLoader(ring, NODES, [1], 16, seed=1))
    in_order = NodeLoader(ring, NODES, [1], 16, shuffle=False, drop_last=True)
    assert order(in_order) == list(range(48))


def test_a_batch_outlives_an_epoch_that_is_left_early(ring, device):
    batch = next(iter(NodeLoader(ring, torch.arange(50), [2], 1, shuffle=False)))
    assert batch.nodes.device.type == torch.device(device).type
    assert batch.nodes.tolist() == [0, 1, 49]


@pytest.mark.parametrize("exclude", [True, False])
def test_links_get_negatives_and_are_left_out(ring, exclude):
    loader = LinkLoader(ring, NODES, NEXT, [-1], 8, negatives=3, exclude=exclude)
    for batch in loader:
        ids, links = batch.nodes.astype(int), len(batch.positions)
        nodes, others = ids[batch.index]
        assert (nodes == np.r_[batch.positions, batch.positions.repeat(3)]).all()
        assert (others[:links] == NEXT[batch.positions]).all()
        assert not np.isin((others - nodes)[links:] % 50, [0, 1, 49]).any()
        edges = set(zip(*ids[batch.edges["edge"].index]))
        for a, b in zip(nodes[:links], others):
            assert ((a, b) in edges, (b, a) in edges) == (not exclude, not exclude)


def test_bad_arguments_are_named(ring):
    with pytest.raises(ValueError, match="batch size"):
        NodeLoader(ring, NODES, [1], 0)
    with pytest.raises(ValueError, match="length 1"):
        LinkLoader(ring, NODES, [1], [1], 4)
    with pytest.raises(TypeError, match="DenseFeatures"):
        NodeLoader(ring, NODES, [1], 4, features={"x": NODES})
    with pytest.raises(ValueError, match="weight"):
        list(NodeLoader(ring, NODES, [1], 4, method="weighted"))
