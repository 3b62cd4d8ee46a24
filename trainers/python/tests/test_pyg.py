"""PyG's layers on the loaders' batches, against the same layers on the whole graph."""

import numpy as np
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GAT, GINEConv, GraphSAGE, to_hetero
from torch_geometric.transforms import RandomLinkSplit, ToUndirected
from warpstore.graph import DenseFeatures, EdgeSet, Graph
from warpstore.pyg import DeviceData, LinkNeighborLoader, NeighborLoader

BUYS, SOLD = ("user", "buys", "item"), ("item", "rev_buys", "user")
WEIGHT = torch.ones(1, requires_grad=True)


@pytest.fixture
def data():
    torch.manual_seed(0)
    return Data(
        x=torch.randn(200, 4),
        y=torch.randint(3, (200,)),
        train_mask=torch.arange(200) % 3 == 0,
        edge_index=torch.randint(200, (2, 700)),
        edge_attr=torch.randn(700, 4),
        edge_time=torch.randint(100, (700,)),
        name="random",
    )


@pytest.fixture
def shop():
    torch.manual_seed(0)
    shop = HeteroData()
    shop["user"].x, shop["item"].x = torch.randn(60, 4), torch.randn(40, 4)
    pairs = torch.randperm(60 * 40)[:150]
    shop[BUYS].edge_index = torch.stack([pairs // 40, pairs % 40])
    return ToUndirected()(shop)


def pairs(sources, targets):
    return set(zip(sources.tolist(), targets.tolist()))


def id_pairs(batch, triple, index):
    return pairs(batch[triple[0]].n_id[index[0]], batch[triple[2]].n_id[index[1]])


@pytest.mark.parametrize("kind", [GraphSAGE, GAT])
def test_with_every_neighbor_a_model_gives_what_it_does_on_the_whole_graph(
    data, device, kind
):
    model = kind(4, 8, num_layers=3).to(device)
    expected = model(data.x.to(device), data.edge_index.to(device))
    on_device = DeviceData(data, device=device)
    for batch in NeighborLoader(on_device, [-1] * 3, batch_size=30, shuffle=True):
        batch.validate()
        seeds = slice(batch.batch_size)
        counts = {
            "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
            "num_sampled_edges_per_hop": batch.num_sampled_edges,
        }
        for trim in [{}, counts]:
            found = model(batch.x, batch.edge_index, **trim)
            torch.testing.assert_close(found[seeds], expected[batch.input_id])


def test_a_batch_has_the_attributes_of_its_nodes_and_edges(data, device):
    data.edge_index = EdgeIndex(data.edge_index)
    on_device = DeviceData(data, device=device, in_host_memory=True)
    loader, seen = NeighborLoader(on_device, [2, 2], data.train_mask, batch_size=16), []
    for batch in loader:
        layer = GINEConv(torch.nn.Identity()).to(device)
        assert layer(batch.x, batch.edge_index, batch.edge_attr).shape == batch.x.shape
        batch = batch.cpu()
        assert torch.equal(batch.x, data.x[batch.n_id])
        assert torch.equal(batch.y, data.y[batch.n_id])
        assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        assert batch.edge_index[1].bincount().max() == 2
        assert batch.train_mask[: batch.batch_size].all() and batch.name == "random"
        seen += batch.input_id.tolist()
    assert seen == list(range(0, 200, 3)) and len(loader) == 5


def test_a_typed_model_gives_what_it_does_on_the_whole_graph(shop, device):
    on_device = DeviceData(shop, device=device)
    model = to_hetero(GraphSAGE(4, 8, num_layers=2), on_device.metadata()).to(device)
    whole = shop.clone().to(device)
    expected = model(whole.x_dict, whole.edge_index_dict)["item"]
    for batch in NeighborLoader(on_device, [-1, -1], "item", batch_size=7):
        batch.validate()
        found = model(batch.x_dict, batch.edge_index_dict)["item"]
        items = batch["item"]
        torch.testing.assert_close(found[: items.batch_size], expected[items.input_id])


def test_each_edge_type_has_its_own_fan_outs(shop, device):
    fanouts, seeds = {SOLD: [1, 0], BUYS: [0, 0]}, ("user", torch.arange(20))
    loader = NeighborLoader(
        DeviceData(shop, device=device), fanouts, seeds, batch_size=20
    )
    (batch,) = loader
    buyers = shop[BUYS].edge_index[0].unique()
    assert batch[SOLD].num_sampled_edges == [int((buyers < 20).sum()), 0]
    assert batch[BUYS].edge_index.shape == (2, 0)


def test_a_repeated_seed_counts_once(data, device):
    seeds = torch.tensor([5, 9, 5])
    (batch,) = NeighborLoader(DeviceData(data, device=device), [1], seeds, batch_size=3)
    assert (batch.batch_size, batch.seed_index.tolist()) == (2, [0, 1, 0])


def test_torchs_seed_decides_the_batches(data, device):
    def first(seed, device):
        torch.manual_seed(seed)
        loader = NeighborLoader(
            DeviceData(data, device=device), [2, 2], batch_size=9, shuffle=True
        )
        return next(iter(loader)).e_id.tolist()

    assert first(1, device) == first(1, "cpu") != first(2, device)


def test_a_seed_sees_only_earlier_edges(data, device):
    on_device = DeviceData(data, device=device, time_attr="edge_time")
    seeds, times = torch.arange(200), torch.arange(200) % 100
    for batch in NeighborLoader(on_device, [-1, -1], seeds, times, batch_size=50):
        batch = batch.cpu()
        assert torch.equal(batch.seed_time, times[batch.input_id])
        sources, targets = batch.cutoff[batch.edge_index]
        assert torch.equal(sources, targets) and (batch.edge_time < targets).all()
        ends = data.edge_index[1]
        earlier = torch.isin(ends, batch.input_id) & (data.edge_time < times[ends])
        assert batch.num_sampled_edges[0] == earlier.sum()
    with pytest.raises(ValueError, match="must have times"):
        NeighborLoader(on_device, [1])


def test_an_edge_of_weight_zero_is_never_drawn(data, device):
    data.weight = (torch.arange(700) % 2).float()
    on_device = DeviceData(data, device=device, weight_attr="weight")
    (batch,) = NeighborLoader(on_device, [3], batch_size=200, replace=True)
    assert batch.weight.unique().tolist() == [1]
    assert batch.edge_index[1].bincount().unique().tolist() == [0, 3]


def test_negatives_keep_the_source_and_links_stay_hidden(shop, device):
    edges = pairs(*shop[BUYS].edge_index)
    loader = LinkNeighborLoader(
        DeviceData(shop, device=device),
        [-1, -1],
        BUYS,
        neg_sampling_ratio=2,
        batch_size=32,
    )
    for batch in loader:
        index, labels = batch[BUYS].edge_label_index, batch[BUYS].edge_label
        links = len(batch[BUYS].input_id)
        assert labels.tolist() == [1] * links + [0] * 2 * links
        assert torch.equal(index[0, links:], index[0, :links].repeat_interleave(2))
        positives = id_pairs(batch, BUYS, index[:, :links])
        assert positives == pairs(*shop[BUYS].edge_index[:, batch[BUYS].input_id.cpu()])
        assert not edges & id_pairs(batch, BUYS, index[:, links:])
        assert not positives & id_pairs(batch, BUYS, batch[BUYS].edge_index)
        assert not positives & id_pairs(batch, BUYS, batch[SOLD].edge_index.flip(0))


def test_directed_links_keep_their_direction_labels_and_times(data, device):
    on_device = DeviceData(data, device=device, time_attr="edge_time")
    classes = torch.arange(700) % 3
    loader = LinkNeighborLoader(
        on_device,
        [2],
        None,
        classes,
        data.edge_time,
        neg_sampling_ratio=1,
        batch_size=350,
    )
    for batch in loader:
        batch = batch.cpu()
        ends, links = batch.n_id[batch.edge_label_index], batch.input_id
        assert torch.equal(ends[:, :350], data.edge_index[:, links])
        assert torch.equal(ends[1, 350:], ends[1, :350])
        assert batch.edge_label.tolist() == (classes[links] + 1).tolist() + [0] * 350
        assert torch.equal(batch.edge_label_time, data.edge_time[links].repeat(2))


def test_the_parts_of_a_link_split_load_as_they_are(shop, device):
    split = RandomLinkSplit(edge_types=BUYS, rev_edge_types=SOLD)
    for part in split(shop):
        index, labels = part[BUYS].edge_label_index, part[BUYS].edge_label
        on_device = DeviceData(part, device=device)
        (batch,) = LinkNeighborLoader(
            on_device, [2], (BUYS, index), labels, batch_size=999
        )
        assert id_pairs(batch, BUYS, batch[BUYS].edge_label_index) == pairs(*index)
        assert torch.equal(batch[BUYS].edge_label.cpu(), labels)


def test_a_graph_may_have_any_ids(device):
    graph = Graph(EdgeSet([2**64 - 1, 2**40], [2**40, 7]), device=device)
    x = DenseFeatures([1.0, 2.0], [7, 2**40], device=device)
    data = DeviceData.from_graph(graph, {"x": x})
    (batch,) = NeighborLoader(data, [1, 1], torch.tensor([-1]))
    assert (batch.n_id.tolist(), batch.x.tolist()) == ([-1, 2**40, 7], [0, 2, 1])
    assert batch.edge_index.tolist() == [[1, 2], [0, 1]]


def test_a_mask_needs_ids_that_count_from_zero(device):
    def seeds(nodes, neighbors):
        data = DeviceData.from_graph(Graph(EdgeSet(nodes, neighbors), device=device))
        (batch,) = NeighborLoader(data, [0], torch.tensor([True, False, False]))
        return batch.n_id.tolist()

    assert seeds([2, 2], [1, 0]) == [0]
    with pytest.raises(ValueError, match="the ids are not 0 to 2"):
        seeds([10, 10], [20, 30])


def test_a_time_that_would_show_a_link_is_refused(data, device):
    on_device = DeviceData(data, device=device, time_attr="edge_time")
    for times in [data.edge_time + 1, torch.full((700,), 100)]:
        with pytest.raises(ValueError, match="edge's own time"):
            LinkNeighborLoader(on_device, [-1], edge_label_time=times)
    for batch in LinkNeighborLoader(
        on_device, [-1], edge_label_time=data.edge_time, batch_size=100
    ):
        link_of_edge = batch.e_id[:, None] == batch.input_id
        ends_at_link = batch.edge_index[1, :, None] == batch.edge_label_index[1]
        assert ends_at_link.any() and not (link_of_edge & ends_at_link).any()


@pytest.mark.parametrize("first", [0, 1])
def test_a_reverse_without_times_is_refused(shop, device, first):
    shop[BUYS].time = torch.arange(150)
    shop[SOLD].edge_index = shop[SOLD].edge_index[:, first:]
    with pytest.raises(ValueError, match="`item__rev_buys__user` has edges of"):
        DeviceData(shop, device=device, time_attr="time")


def test_another_relation_without_times_is_always_seen(shop, device):
    shop[BUYS].time = torch.arange(150)
    shop[SOLD].edge_index = torch.stack([torch.zeros(60).long(), torch.arange(60)])
    on_device = DeviceData(shop, device=device, time_attr="time")
    times = torch.zeros(60).long()
    (batch,) = NeighborLoader(on_device, [-1, -1], "user", times, batch_size=60)
    assert (batch[SOLD].num_edges, batch[BUYS].num_edges) == (60, 0)


def test_later_changes_do_not_reach_a_loader(data, device):
    data.scale, data.notes, data.tags = torch.ones(3), {"a": 1}, ["a"] * 200
    before, labels = data.clone(), np.ones(700)
    on_device = DeviceData(data, device=device)
    for value in [data.edge_index, data.scale, data.x, data.edge_attr]:
        value.zero_()
    data.notes["a"], data.tags[:] = 2, ["b"] * 200
    loader = LinkNeighborLoader(on_device, [1], edge_label=labels, batch_size=700)
    labels *= 7
    batch = next(iter(loader)).cpu()
    assert torch.equal(batch.n_id[batch.edge_label_index], before.edge_index)
    assert torch.equal(batch.x, before.x[batch.n_id])
    assert (batch.scale == 1).all() and (batch.edge_label == 1).all()
    assert batch.notes == {"a": 1} and set(batch.tags) == {"a"}


def test_only_a_link_loader_replaces_the_labels_of_the_data(data, device):
    data.edge_label, data.knowledge_label = torch.arange(700), torch.arange(200)
    data.edge_label_index = data.edge_index.flip(0)
    on_device = DeviceData(data, device=device)
    batch = next(iter(NeighborLoader(on_device, [2], batch_size=9))).cpu()
    assert torch.equal(batch.edge_label, batch.e_id)
    assert torch.equal(batch.knowledge_label, batch.n_id)
    assert torch.equal(batch.edge_label_index, data.edge_label_index[:, batch.e_id])
    batch = next(iter(LinkNeighborLoader(on_device, [2], batch_size=9)))
    assert "edge_label" not in batch and batch.edge_label_index.shape == (2, 9)


def test_a_batch_of_a_batch_has_its_own_counts(data, device):
    outer = next(iter(NeighborLoader(data, [5, 5], batch_size=10)))
    inner = next(iter(NeighborLoader(DeviceData(outer, device=device), [1]))).cpu()
    assert inner.num_sampled_nodes == [1, inner.num_nodes - 1]
    assert (inner.num_sampled_edges, inner.batch_size) == ([inner.num_edges], 1)
    assert torch.equal(inner.x, data.x[inner.n_id])


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("in_host_memory", [False, True])
def test_attributes_need_not_be_dense_numbers(data, device, in_host_memory):
    words = torch.randn(200, 9).relu()
    data.coo, data.csr = words.to_sparse(), words.to_sparse_csr()
    data.names, data.nothing = list(map(str, range(200))), torch.zeros(200, 0)
    data.edge_names = np.arange(700).astype(str)
    on_device = DeviceData(data, device=device, in_host_memory=in_host_memory)
    batch = next(iter(NeighborLoader(on_device, [3], batch_size=20, shuffle=True)))
    assert batch.names == list(map(str, batch.n_id.tolist()))
    assert batch.edge_names.tolist() == list(map(str, batch.e_id.tolist()))
    assert batch.nothing.shape == (batch.num_nodes, 0)
    for key in ["coo", "csr"]:
        assert (batch[key].layout, batch[key].device) == (
            data[key].layout,
            batch.x.device,
        )
        assert torch.equal(batch[key].to_dense().cpu(), words[batch.n_id.cpu()])


def test_a_loader_takes_pygs_arguments_for_times_weights_and_workers(data):
    data.weight = (torch.arange(700) % 2)[:, None]
    (batch,) = NeighborLoader(
        data,
        [3],
        input_time=torch.full((200,), 50),
        time_attr="edge_time",
        weight_attr="weight",
        batch_size=200,
        num_workers=4,
        persistent_workers=True,
    )
    assert batch.weight.unique().tolist() == [1] and batch.edge_time.max() < 50
    assert list(NeighborLoader(data, [1], [])) == []


def test_batches_are_ready_on_the_current_stream(data, device):
    if device == "cpu":
        pytest.skip("only a GPU has streams")
    loader = NeighborLoader(DeviceData(data, device=device), [3, 3], batch_size=10)
    expected = [batch.x.sum().item() for batch in loader.epoch(0)]
    with torch.cuda.stream(torch.cuda.Stream()):
        sums = []
        for batch in loader.epoch(0):
            torch.cuda._sleep(2_000_000)
            sums.append(batch.x.sum())
        assert torch.stack(sums).tolist() == expected


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda d: DeviceData(d.x), TypeError, "Data or a HeteroData"),
        (lambda d: DeviceData(Data(x=d.x)), TypeError, "edge_index"),
        (lambda d: DeviceData(Data(d.x, d.edge_index.T)), ValueError, "shape"),
        (lambda d: DeviceData(Data(d.x, d.edge_index.float())), TypeError, "float32"),
        (lambda d: DeviceData(Data(d.x[:9], d.edge_index)), ValueError, "are 9 nodes"),
        (lambda d: DeviceData(d, time_attr="y"), ValueError, "`y` is no attribute"),
        (lambda d: DeviceData(Data(x=d.x, adj_t=d.x)), TypeError, "has `adj_t`"),
        (lambda d: DeviceData(d.update({"g": WEIGHT})), ValueError, "`g` is refused"),
        (lambda d: NeighborLoader(d, [1], d.train_mask[:9]), ValueError, "9 for 200"),
        (lambda d: NeighborLoader(d, [1], batch_size=-1), ValueError, "batch_size is"),
        (lambda d: LinkNeighborLoader(d, [1], seed=-1), ValueError, "seed is -1"),
        (
            lambda d: NeighborLoader(DeviceData(d), [1], weight_attr="edge_time"),
            ValueError,
            "not made with weight_attr='edge_time'",
        ),
        (lambda d: NeighborLoader(d, [1], torch.tensor([200])), ValueError, "node 200"),
        (lambda d: NeighborLoader(d, [1], torch.ones(2)), TypeError, "float32"),
        (lambda d: NeighborLoader(d, [1], "user"), ValueError, "node type"),
        (lambda d: NeighborLoader(d, {BUYS: [1]}), ValueError, "num_neighbors"),
        (lambda d: LinkNeighborLoader(d, [1], None, d.y), ValueError, "200 labels"),
        (
            lambda d: LinkNeighborLoader(d, [1], neg_sampling_ratio=0.5),
            ValueError,
            "0.5",
        ),
    ],
)
def test_a_bad_argument_is_named(data, call, error, words):
    with pytest.raises(error, match=words):
        call(data)
