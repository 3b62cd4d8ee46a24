"""Streams, graphs and moves between devices, which only a GPU has."""

import pytest
import torch
import warpstore
import warpstore.torch as wt
from torch.testing import assert_close
from twins import ids, rows_of, twins

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def keep_busy():
    torch.cuda._sleep(100_000_000)


def test_a_step_is_queued_behind_the_current_stream():
    ours, theirs = twins("Embedding", "cuda", {"lr": 0.5})
    keys, stream = (
        torch.zeros(10, dtype=torch.int64, device="cuda"),
        torch.cuda.Stream(),
    )
    ours.table.reserve([1000])
    for _ in range(2):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            keys.zero_()
            keep_busy()
            torch.arange(10, out=keys)
            ours(keys).sum().backward()
    assert not stream.query()
    assert_close(rows_of(ours), theirs.weight - 1)


def test_one_step_takes_pulls_from_two_streams():
    ours, theirs = twins("Embedding", "cuda")
    keys, stream = torch.arange(10, device="cuda"), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        rows = ours(keys)
        rows.register_hook(lambda gradient: keep_busy() or gradient * 2)
        first = rows.sum()
    torch.autograd.backward([first, ours(keys).sum()])
    assert_close(rows_of(ours), theirs.weight - 0.3)


def test_a_module_takes_its_rows_along():
    ours, theirs = twins("Embedding", "cpu")
    assert ours.cuda().table.device == "cuda:0"
    ours(torch.arange(10, device="cuda")).sum().backward()
    assert_close(rows_of(ours.cpu()), theirs.weight - 0.1)


def test_a_wrong_device_is_named():
    with pytest.raises(ValueError, match="on device cpu, but must be on cuda:0"):
        wt.Embedding(None, 4, device="cuda")(ids("cpu", 3))
    with pytest.raises(ValueError, match="on device cuda:0, but must be on cpu"):
        wt.Embedding(None, 4)(ids("cuda", 3))
    with pytest.raises(ValueError, match="rows is on device cuda:0"):
        warpstore.Table(1).assign([1], torch.ones(1, 1, device="cuda"))


def test_bad_offsets_are_a_fault():
    module = wt.EmbeddingBag(None, 4, device="cuda")
    module(ids("cuda", 3), torch.tensor([0, -7, 900], device="cuda")).sum().backward()
    with pytest.raises(warpstore.FaultError):
        module.table.check()


def test_a_capture_is_refused():
    module, keys = wt.Embedding(None, 4, device="cuda"), ids("cuda", 3)
    module(keys)
    with (
        torch.cuda.graph(torch.cuda.CUDAGraph()),
        pytest.raises(warpstore.Error, match="CUDA graph"),
    ):
        module(keys + 1)


def test_offsets_do_not_wrap_around():
    module = wt.EmbeddingBag(None, 4, device="cuda")
    module(ids("cuda", 3), torch.tensor([0, 2**32 + 1], device="cuda"))
    with pytest.raises(warpstore.FaultError):
        module.table.check()


@pytest.mark.parametrize("bags", [{"lengths": [1, 1]}, {"offsets": [0, 1, 2]}])
def test_ids_after_the_last_bag_are_a_fault(bags):
    configs = [wt.EmbeddingBagConfig(name=name, embedding_dim=4) for name in "ab"]
    module = wt.EmbeddingBagCollection(configs, device="cuda")
    bags = {name: torch.tensor(each, device="cuda") for name, each in bags.items()}
    module(wt.KeyedJaggedTensor(["a", "b"], ids("cuda", 2), **bags))
    module.table.check()
    module(wt.KeyedJaggedTensor(["a", "b"], ids("cuda", 3), **bags))
    with pytest.raises(warpstore.FaultError):
        module.table.check()


def test_a_full_device_makes_torch_empty_its_cache():
    table = warpstore.Table(256, device="cuda")
    torch.empty(torch.cuda.mem_get_info()[0] - 2**28, dtype=torch.uint8, device="cuda")
    table.reserve([2**20])
    assert table.stats()["capacity"] >= 2**20
    rows, pulled = table.pull(torch.arange(2**20, device="cuda"))
    torch.empty(torch.cuda.mem_get_info()[0] - 2**24, dtype=torch.uint8, device="cuda")
    table.push(pulled, rows)
    assert table.stats()["steps"] == 1
    torch.cuda.empty_cache()
