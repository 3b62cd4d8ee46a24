"""The modules, beside the ones of torch that they stand in for."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
import warpstore
import warpstore.torch as wt
from torch import nn
from torch.testing import assert_close
from twins import ROWS, ids, rows_of, twins

OPTIMIZERS = [
    (warpstore.Sgd(), torch.optim.SGD),
    (warpstore.Adagrad(), torch.optim.Adagrad),
    (warpstore.Adam(), torch.optim.SparseAdam),
]


@pytest.mark.parametrize(("rule", "torch_rule"), OPTIMIZERS)
def test_two_calls_make_one_step_as_in_torch(device, rule, torch_rule):
    ours, theirs = twins("Embedding", device, {"optimizer": rule}, padding_idx=-1)
    theirs.sparse = True
    optimizer = torch_rule(theirs.parameters(), lr=0.1)
    for _ in range(3):
        first, second = ids(device, 5, 4), ids(device, 5, 2).int()[:, :1]
        for module in (ours, theirs):
            (module(first).relu_() + module(second)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert_close(rows_of(ours), theirs.weight)


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("form", ["matrix", "starts", "starts and end"])
def test_bags_are_as_in_torch(device, mode, form):
    options = {"mode": mode, "include_last_offset": form == "starts and end"}
    ours, theirs = twins("EmbeddingBag", device, padding_idx=0, **options)
    offsets = torch.tensor([0, 5, 5, 7, 12], device=device)
    arguments = {
        "matrix": [ids(device, 3, 4).T],
        "starts": [ids(device, 12), offsets[:-1]],
        "starts and end": [ids(device, 12).int(), offsets.int()],
    }[form]
    outputs = [module(*arguments) for module in (ours, theirs)]
    assert_close(*outputs)
    sum(output.sin().sum() for output in outputs).backward()
    assert_close(rows_of(ours), theirs.weight - 0.1 * theirs.weight.grad)


@pytest.mark.parametrize("trains", [True, False])
def test_weights_get_their_gradients(device, trains):
    ours, theirs = twins("EmbeddingBag", device, mode="sum")
    ours.requires_grad_(trains)
    keys, offsets = ids(device, 9), torch.tensor([0, 4, 4], device=device)
    logits = torch.randn(9, device=device, requires_grad=True)
    gradients = []
    for module in (ours, theirs):
        module(keys, offsets, logits.sigmoid()).mul_(2).sin().sum().backward()
        gradients.append(logits.grad)
        logits.grad = None
    assert_close(*gradients)
    assert_close(rows_of(ours), theirs.weight - 0.1 * trains * theirs.weight.grad)


def test_asking_for_the_gradient_of_weights_makes_no_step(device):
    ours, theirs = twins("EmbeddingBag", device, mode="sum")
    keys, weights = ids(device, 2, 3), torch.rand(2, 3, device=device).requires_grad_()
    losses = [module(keys, None, weights).sum() for module in (ours, theirs)]
    assert_close(*(torch.autograd.grad(loss, weights) for loss in losses))
    assert_close(rows_of(ours), theirs.weight)


def collection(device, pooling="mean", **settings):
    tables = [
        wt.EmbeddingBagConfig(name="user", embedding_dim=1),
        wt.EmbeddingBagConfig(
            name="item", embedding_dim=2, feature_names=["ad", "seen"], pooling=pooling
        ),
    ]
    module = wt.EmbeddingBagCollection(tables, device=device, lr=1.0, **settings)
    module.table.assign([1, 2], [[1], [2]], "user")
    module.table.assign([1, 2], [[10, 20], [30, 40]], "item")
    return module


def features(device, names, lengths="lengths", **more):
    bags = {"user": [[1], [2]], "ad": [[2], []], "seen": [[1, 2], [1]], "x": [[9], [9]]}
    chosen = [bag for name in names for bag in bags[name]]
    values = torch.tensor([key for bag in chosen for key in bag], device=device)
    sizes = torch.tensor([0] + [len(bag) for bag in chosen], device=device)
    division = {lengths: sizes[1:] if lengths == "lengths" else sizes.cumsum(0).int()}
    return wt.KeyedJaggedTensor(names, values, **division, **more)


@pytest.mark.parametrize("division", ["lengths", "offsets"])
@pytest.mark.parametrize("names", [["user", "ad", "seen"], ["seen", "x", "user", "ad"]])
def test_a_collection_pools_each_feature(device, names, division):
    module = collection(device)
    output = module(features(device, names, division))
    assert output.keys() == ["user", "ad", "seen"]
    assert output.values().tolist() == [[1, 30, 40, 20, 30], [2, 0, 0, 10, 20]]
    assert output["ad"].tolist() == [[30, 40], [0, 0]]
    output.to_dict()["seen"].sum().backward()
    assert module.table.lookup([1, 2], "item").tolist() == [[8.5, 18.5], [29.5, 39.5]]


@pytest.mark.parametrize("trains", [True, False])
@pytest.mark.parametrize("counts", [None, [2, 1, 3]])
def test_a_weighted_collection(device, counts, trains):
    module = collection(device, "sum", is_weighted=True).train(trains)
    weights = torch.full((6,), 2.0, device=device, requires_grad=True)
    names = ["user", "ad", "seen"]
    output = module(features(device, names, weights=weights, length_per_key=counts))
    assert output["seen"].tolist() == [[80, 120], [20, 40]]
    output.values().sum().backward()
    assert weights.grad.tolist() == [1, 2, 70, 30, 70, 30]


def test_a_collection_names_a_missing_feature(device):
    with pytest.raises(ValueError, match="lacks the features.*seen"):
        collection(device)(features(device, ["user", "ad"]))


def test_ids_may_be_any_64_bits(device):
    module = wt.Embedding(embedding_dim=4, device=device)
    rows = module(torch.tensor([-(2**63), 2**63 - 1, -1, 0], device=device))
    assert len(rows.unique(dim=0)) == 4
    assert module.table.export()[0].tolist() == [0, 2**63 - 1, 2**63, 2**64 - 1]


def test_torch_seeds_the_rows():
    def first_row(seed):
        torch.manual_seed(seed)
        return wt.Embedding(None, 4)(torch.tensor(1)).tolist()

    assert first_row(1) == first_row(1) != first_row(2)


def test_empty_batches(device):
    empty = torch.empty(0, dtype=torch.int64, device=device)
    rows = wt.Embedding(None, 4, device=device)(empty)
    bag = wt.EmbeddingBag(None, 4, device=device)
    none, zeros = bag(empty, empty), bag(empty, empty.new_zeros(2))
    torch.cat([rows, none, zeros]).sum().backward()
    assert (rows.shape, none.shape, zeros.tolist()) == ((0, 4), (0, 4), [[0] * 4] * 2)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (lambda k: [k.float()], TypeError, "dtype torch.float32"),
        (lambda k: [k.short()], TypeError, "dtype torch.int16"),
        (lambda k: [k.tolist()], TypeError, "must be a tensor"),
        (lambda k: [k.to("meta")], ValueError, "device meta"),
        (lambda k: [k[0].to_sparse(), k[0, :1] * 0], ValueError, "layout"),
        (lambda k: [k[None]], ValueError, r"shape \[1, 2, 3\]"),
        (lambda k: [k[0]], ValueError, "with offsets"),
        (lambda k: [k[0], k], ValueError, r"offsets has shape \[2, 3\]"),
        (lambda k: [k[0], k[0].float()], TypeError, "offsets has dtype"),
        (lambda k: [k, None, k.float().T], ValueError, r"shape \[3, 2\]"),
        (lambda k: [k, None, k], TypeError, "weights has dtype"),
    ],
)
def test_a_bad_argument_is_named(device, arguments, error, words):
    module = wt.EmbeddingBag(None, 4, mode="sum", device=device)
    with pytest.raises(error, match=words):
        module(*arguments(ids(device, 2, 3)))
    assert len(module.table) == 0


def test_a_bad_setting_is_named_at_once():
    with pytest.raises(TypeError, match="max_norm"):
        wt.Embedding(ROWS, 4, max_norm=1.0)
    with pytest.raises(ValueError, match="learning rate"):
        wt.Embedding(ROWS, 4, lr=-1)
    with pytest.raises(ValueError, match="'max'"):
        wt.EmbeddingBag(ROWS, 4, mode="max")


def test_a_parent_freezes_the_table(device):
    model = nn.Sequential(wt.Embedding(None, 4), nn.Linear(4, 1)).to(device)
    model.requires_grad_(False)
    assert not model(ids(device, 3)).requires_grad
    assert len(model[0].table) == 0


def test_a_feature_names_its_slot():
    config = wt.EmbeddingBagConfig(name="t", embedding_dim=1, feature_names=["a", "b"])
    table = wt.EmbeddingBagCollection([config]).table
    table.assign([1], [[2.0]], "b")
    assert table.lookup([1], "t").tolist() == [[2]]
    assert table.lookup_pooled([1], lengths=[1], slots=["b"]).tolist() == [[2]]


def test_the_init_fn_and_data_type_of_a_config():
    def collection(init_fn, data_type, **settings):
        config = SimpleNamespace(
            name="t", embedding_dim=1, feature_names=[], pooling="sum"
        )
        config.init_fn, config.data_type = init_fn, SimpleNamespace(name=data_type)
        return wt.EmbeddingBagCollection([config], **settings)

    table = collection(partial(torch.nn.init.constant_, val=7), "FP16").table
    assert (table.pull([1])[0].item(), table.config["precision"]) == (7, "f16")
    with pytest.raises(ValueError, match="init_fn"):
        collection(lambda weight: weight, "FP32")
    with pytest.raises(ValueError, match="INT8"):
        collection(None, "INT8")
    collection(print, "INT8", initializer=warpstore.Normal(), precision="bf16")
