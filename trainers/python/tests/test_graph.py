"""Building, saving and sampling graphs, and gathering features."""

from collections import Counter

import numpy as np
import pytest
import torch
import warpstore
from warpstore.graph import DenseFeatures, EdgeSet, Graph, RaggedFeatures

TOP = 2**64 - 1


@pytest.fixture
def small(device):
    edges = EdgeSet([1, 1, 2, 4], [2, 3, TOP, 1], ids=[10, 11, 12, 13])
    return Graph(edges, nodes={"node": [9]}, device=device)


@pytest.fixture
def shop(device):
    buys = EdgeSet(
        [0, 0, 0, 1],
        [0, 1, 2, 1],
        name="buys",
        node_type="user",
        neighbor_type="item",
        times=[30, 10, 20, 15],
        reverse="sold",
    )
    return Graph(buys, device=device)


def random_edges():
    return EdgeSet(*np.random.default_rng(0).integers(300, size=(2, 6000)))


def test_a_graph_tells_what_it_holds(small, shop):
    assert small.nodes().tolist() == [9, 1, 2, 3, TOP, 4]
    assert (small.node_counts, small.edge_count) == ({"node": 6}, 4)
    assert small.degrees([1, 2, 9, 77]).tolist() == [2, 1, 0, 0]
    assert shop.node_counts == {"user": 2, "item": 3}
    assert shop.edge_types == {"buys": ("user", "item"), "sold": ("item", "user")}
    assert (small.reverse_of(), shop.reverse_of("buys")) == (None, "sold")


def test_neighbors_come_with_counts_and_edge_ids(small):
    found = small.sample_neighbors([2, 77, 1], -1, seed=0, edge_ids=True)
    assert [own.tolist() for own in found] == [[TOP, 2, 3], [1, 0, 2], [12, 10, 11]]
    assert found.neighbors.dtype == np.uint64


def test_a_tensor_of_ids_gives_tensors(small, device):
    found = small.sample_neighbors(torch.tensor([2, 1], device=device), 5, seed=0)
    assert found.neighbors.tolist() == [-1, 2, 3]
    assert {own.device.type for own in found[:2]} == {torch.device(device).type}


def test_weights_set_the_chances(device):
    graph = Graph(EdgeSet([0, 0, 0], [1, 2, 3], weights=[1, 3, 0]), device=device)
    drawn = graph.sample_neighbors([0] * 4000, 1, seed=1, method="weighted")
    counts = Counter(drawn.neighbors.tolist())
    assert set(counts) == {1, 2} and 2850 < counts[2] < 3150


def test_a_batch_has_a_block_for_each_hop(small):
    batch = small.sample([4, 1, 4], [5, 5], seed=0, edge_ids=True)
    assert batch.nodes.tolist() == [4, 1, 2, 3, TOP]
    assert batch.index.tolist() == [0, 1, 0]
    first, second = batch.blocks
    assert (first.dst_nodes, first.src_nodes) == ({"node": 2}, {"node": 4})
    assert first.edges["edge"].index.tolist() == [[1, 2, 3], [0, 1, 1]]
    assert second.edges["edge"].index.tolist() == [[1, 2, 3, 4], [0, 1, 1, 2]]
    assert second.edges["edge"].ids.tolist() == [13, 10, 11, 12]

    once = small.sample([4, 1], [5, 5], seed=0, expand_once=True)
    assert once.edges["edge"].index.tolist() == [[1, 2, 3, 4], [0, 1, 1, 2]]
    assert once.edge_counts == {"edge": [3, 1]}


def test_types_have_their_own_ids_and_fan_outs(shop):
    batch = shop.sample([1], [{"buys": -1}, {"sold": -1}], seed=0, node_type="user")
    assert batch.nodes_of("user").tolist() == [1, 0]
    assert batch.nodes_of("item").tolist() == [1]
    assert batch.edge_counts == {"buys": [1, 0], "sold": [0, 2]}


def test_a_cut_off_hides_later_edges(shop):
    batch = shop.sample(
        [0, 0], [1], seed=0, node_type="user", before=[30, 99], method="latest"
    )
    assert batch.nodes_of("item").tolist() == [2, 0]
    assert batch.cutoffs.tolist() == [30, 99, 30, 99]
    assert batch.edges["buys"].times.tolist() == [20, 30]


def test_the_seed_alone_decides_a_draw(device):
    def draw(graph, seed):
        batch = graph.sample(range(20), [3, 3], seed=seed)
        return batch.nodes.tolist(), batch.edges["edge"].index.tolist()

    graph = Graph(random_edges(), device=device)
    assert draw(graph, 1) == draw(Graph(random_edges(), device="cpu"), 1)
    assert draw(graph, 1) == draw(Graph(random_edges(), device=device, edge_bytes=0), 1)
    assert draw(graph, 1) != draw(graph, 2)


def test_a_walk_ends_where_there_is_no_neighbor(small, shop):
    paths, lengths = small.random_walks([2, 9], 2, seed=0)
    assert (paths.tolist(), lengths.tolist()) == ([[2, TOP, 0], [9, 0, 0]], [2, 1])
    paths, _ = shop.random_walks([2], ["sold", "buys"], seed=0, method="latest")
    assert paths.tolist() == [[2, 0, 0]]


def test_negatives_are_no_neighbors(shop):
    rows, counts = shop.sample_negatives([0, 1], 40, seed=0, edge_type="buys")
    assert counts.tolist() == [0, 40] and set(rows[1].tolist()) == {0, 2}


def test_a_saved_graph_keeps_its_types_and_times(shop, device, tmp_path):
    shop.save(tmp_path / "shop")
    loaded = Graph.load(tmp_path / "shop", device=device)
    assert loaded.edge_types == shop.edge_types
    batch = loaded.sample([0], [-1], seed=0, node_type="user", before=[25])
    assert batch.edges["buys"].times.tolist() == [10, 20]
    with pytest.raises(warpstore.CheckpointError):
        Graph.load(tmp_path / "none", device=device)


def test_files_may_have_text_ids_and_times(device, tmp_path):
    path = tmp_path / "orders.csv"
    path.write_text("day,user,item\n7,ann,hat\n9,bob,hat\n")
    graph = Graph.read(
        path,
        columns=("user", 3),
        times="day",
        text_ids=True,
        bipartite=True,
        direction="undirected",
        device=device,
    )
    bob = graph.ids_of(["bob"], "source")
    batch = graph.sample(bob, [5, 5], seed=0, node_type="source", before=[10])
    assert graph.texts_of(batch.nodes_of("source"), "source") == ["bob", "ann"]
    with pytest.raises(ValueError, match="no source `cy`"):
        graph.ids_of(["cy"], "source")
    with pytest.raises(warpstore.DataError, match="orders.csv"):
        Graph.read(path, columns=("user", "item"), device=device)


@pytest.mark.parametrize("dtype", ["bool", "int16", "int64", "float16", ">f4"])
@pytest.mark.parametrize("shape", [(3,), (3, 5), (3, 2, 2)])
@pytest.mark.parametrize("in_host_memory", [False, True])
def test_features_keep_their_dtype_and_shape(device, dtype, shape, in_host_memory):
    values = np.asfortranarray(np.arange(np.prod(shape)).reshape(shape), dtype)
    features = DenseFeatures(values, device=device, in_host_memory=in_host_memory)
    rows = features.gather([2, 50, 0])
    assert rows.dtype.name == values.dtype.name
    assert rows.tolist() == np.stack([values[2], 0 * values[0], values[0]]).tolist()
    none = features.gather(torch.zeros(0, dtype=torch.int64, device=device))
    assert none.shape == (0, *shape[1:])


def test_features_may_be_tensors_with_ids(device):
    values = torch.arange(6, dtype=torch.bfloat16, device=device).reshape(3, 2).T
    features = DenseFeatures(values, [TOP, 5], device=values.device)
    assert torch.equal(
        features.gather(torch.tensor([5, -1], device=device)), values[[1, 0]]
    )
    with pytest.raises(TypeError, match="bfloat16"):
        features.gather([5])


def test_ragged_features_have_rows_of_any_length(device):
    words = RaggedFeatures([7, 8, TOP], [0, 2, 2, 3], [30, 20, 10], device=device)
    values, counts = words.gather([10, 20, 99, 30])
    assert (values.tolist(), counts.tolist()) == ([TOP, 7, 8], [1, 0, 0, 2])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda g: g.degrees(np.zeros(2)), TypeError, "float64"),
        (lambda g: g.degrees(np.zeros((2, 2), int)), ValueError, "shape"),
        (lambda g: g.degrees(torch.ones(1, device="meta").long()), ValueError, "meta"),
        (lambda g: g.degrees([1], "likes"), ValueError, "likes"),
        (lambda g: g.sample([1], [-2], seed=0), ValueError, "fan-out is -2"),
        (lambda g: g.sample([1], [], seed=0), ValueError, "empty"),
        (lambda g: g.sample([1], [{"likes": 1}], seed=0), ValueError, "likes"),
        (lambda g: g.sample([1], [1], seed=0, method="best"), ValueError, "best"),
        (lambda g: g.sample([1], [1], seed=0, method="weighted"), ValueError, "weight"),
        (lambda g: g.sample([1], [1], seed=0, before=[1]), ValueError, "times"),
        (lambda g: g.random_walks([1], -1, seed=0), ValueError, "steps"),
        (lambda g: g.texts_of([1]), ValueError, "not text"),
        (lambda _: Graph(EdgeSet([1, 2], [3])), ValueError, "length"),
        (lambda _: Graph(EdgeSet([1], [3], weights=[-1])), ValueError, "weight"),
        (lambda g: Graph(g.nodes()), TypeError, "EdgeSet"),
        (lambda _: Graph(EdgeSet([1], [3]), device="tpu"), ValueError, "tpu"),
        (lambda _: DenseFeatures(["a"]), TypeError, "dtype"),
        (lambda _: DenseFeatures([1, 2], [5]), ValueError, "length"),
        (lambda _: DenseFeatures(torch.ones(2).requires_grad_()), ValueError, "grad"),
        (lambda _: RaggedFeatures([1], [0, 2]), ValueError, "offset"),
    ],
)
def test_a_bad_argument_is_named(small, call, error, words):
    with pytest.raises(error, match=words):
        call(small)


def test_a_type_must_be_named_where_there_are_several(shop):
    with pytest.raises(ValueError, match="node_type must be given"):
        shop.sample([0], [1], seed=0)
