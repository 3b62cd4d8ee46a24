"""The loaders of `warpstore.graph`."""

import subprocess
import sys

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


def test_a_link_whose_edges_are_all_earlier_is_refused(device):
    big = 2**64 - 1
    edges = EdgeSet([1, 1, 1, 2, big], [2, 2, 3, 3, 1], times=[-5, 7, 9, 4, 6])
    graph = Graph(edges, device=device)

    def seen(nodes, neighbors, times, **options):
        loader = LinkLoader(
            graph, nodes, neighbors, [-1], 9, times=times, negatives=0, **options
        )
        return [sorted(batch.edges["edge"].times.tolist()) for batch in loader]

    assert seen([], [], []) == []
    # An earlier edge between the same two stays, and a link need not be an edge.
    assert seen([1, 8], [2, 2], [7, 99]) == [[-5, 4, 4]]
    with pytest.raises(ValueError, match="link 2 has time 7, .* has time 6"):
        seen([1, 2, big], [2, 3, 1], [7, 4, 7])
    assert seen([2], [3], [5], exclude=False) == [[4]]


def test_a_reverse_must_have_times(device):
    back = EdgeSet([2], [1], name="back")
    graph = Graph(EdgeSet([1], [2], times=[5]), back, device=device)
    with pytest.raises(ValueError, match="`back` has the edges of `edge`"):
        NodeLoader(graph, [1], [1], 1, before=[5])
    with pytest.raises(ValueError, match="`back` has the edges of `edge`"):
        LinkLoader(graph, [1], [2], [1], 1, edge_type="edge", times=[5])


def test_bad_arguments_are_named(ring):
    with pytest.raises(ValueError, match="negatives is -1"):
        LinkLoader(ring, NODES, NEXT, [1], 4, negatives=-1)
    with pytest.raises(ValueError, match="seed is -1"):
        ring.sample(NODES, [1], seed=-1)
    with pytest.raises(ValueError, match="batch size"):
        NodeLoader(ring, NODES, [1], 0)
    with pytest.raises(ValueError, match="length 1"):
        LinkLoader(ring, NODES, [1], [1], 4)
    with pytest.raises(TypeError, match="DenseFeatures"):
        NodeLoader(ring, NODES, [1], 4, features={"x": NODES})
    with pytest.raises(ValueError, match="weight"):
        list(NodeLoader(ring, NODES, [1], 4, method="weighted"))


def output_of(program, *arguments):
    """What a program prints, which must succeed and report no error."""
    command = [sys.executable, "-W", "ignore", "-c", program, *arguments]
    done = subprocess.run(
        command, capture_output=True, check=True, text=True, timeout=60
    )
    assert done.stderr == ""
    return done.stdout


def test_a_fork_refuses_and_drops_a_running_epoch():
    program = """
import os
from warpstore.graph import EdgeSet, Graph, NodeLoader

graph = Graph(EdgeSet(range(50), range(1, 51)), device="cpu")
used, unused = (iter(NodeLoader(graph, range(50), [1], 1)) for _ in range(2))
next(used), next(unused)
if os.fork() == 0:
    del unused
    try:
        next(used)
    except ValueError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print(len(list(used)), len(list(unused)))
"""
    assert output_of(program).endswith("before this process was forked\n49 49\n")


def test_a_fork_makes_large_graphs_of_its_own(tmp_path):
    program = """
import os, signal, sys
import numpy as np
from warpstore.graph import DenseFeatures, EdgeSet, Graph, LinkLoader, RaggedFeatures

def work(folder):
    ids = np.arange(200_000) * 7919
    Graph(EdgeSet(ids, ids[::-1].copy()), device="cpu").save(folder)
    graph = Graph.load(folder, device="cpu")
    RaggedFeatures(ids, np.arange(len(ids) + 1), ids=ids, device="cpu")
    features = {"x": DenseFeatures(ids.reshape(-1, 1), ids=ids, device="cpu")}
    loader = LinkLoader(graph, ids, ids, [2], 100_000, features=features)
    print(len(list(loader)), flush=True)

work(sys.argv[1] + "/parent")
if os.fork() == 0:
    signal.alarm(60)
    work(sys.argv[1] + "/child")
    os._exit(0)
os.wait()
"""
    assert output_of(program, tmp_path) == "2\n2\n"
