"""The modules in the usual kinds of training loop."""

import pytest
import torch
import warpstore
import warpstore.torch as wt
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from twins import DIM, ids, rows_of, twins


def with_optimizers(device):
    ours, theirs = twins("Embedding", device, {"optimizer": warpstore.Adagrad(eps=1)})
    adagrad = torch.optim.Adagrad(theirs.parameters(), lr=0.1, eps=1)
    return [(ours, wt.Optimizer(ours)), (theirs, adagrad)]


def test_accumulation_under_a_scheduler(device):
    runs = with_optimizers(device)
    batches = ids(device, 4, 3, 6)
    for module, optimizer in runs:
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 2)
        for parts in batches:
            module(parts[0]).sum().backward()
            optimizer.zero_grad()
            for part in parts:
                module(part).sin().sum().backward()
            optimizer.step()
            scheduler.step()
    assert_close(rows_of(runs[0][0]), runs[1][0].weight)
    assert runs[0][0].table.stats()["steps"] == 4


def test_a_kept_gradient_does_not_change_with_its_tensor(device):
    runs = with_optimizers(device)
    keys = ids(device, 3)
    for module, optimizer in runs:
        gradient = torch.ones(3, DIM, device=device)
        module(keys).backward(gradient)
        gradient.zero_()
        optimizer.step()
    assert_close(rows_of(runs[0][0]), runs[1][0].weight)


@pytest.mark.parametrize("unscales", [False, True])
def test_a_scaler_unscales_and_skips_overflows(device, unscales):
    runs, scales = with_optimizers(device), []
    batches = ids(device, 4, 6)
    for module, optimizer in runs:
        scaler = torch.amp.GradScaler(device, init_scale=1000.0)
        for keys, factor in zip(batches, [1, 1e38, 1, 1]):
            scaler.scale(module(keys).sin().sum() * factor).backward()
            if unscales:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
            module.zero_grad()
        scales.append(scaler.get_scale())
    assert scales == [500, 500]
    assert_close(rows_of(runs[0][0]), runs[1][0].weight)


def test_an_optimizer_restores_its_rate(device):
    (ours, optimizer), _ = with_optimizers(device)
    optimizer.param_groups[0]["lr"] = 0.0
    restored = wt.Optimizer(ours)
    restored.load_state_dict(optimizer.state_dict())
    before = rows_of(ours)
    ours(ids(device, 3)).sum().backward()
    restored.step()
    assert_close(rows_of(ours), before)


def test_autocast(device):
    ours, theirs = twins("EmbeddingBag", device, mode="sum")
    linear, keys = nn.Linear(DIM, 1, device=device), ids(device, 5, 3)
    weights = torch.rand(5, 3, device=device).bfloat16()
    with torch.autocast(device, torch.bfloat16):
        outputs = [ours(keys, None, weights), theirs(keys, None, weights.float())]
        loss = sum(linear(output).sum() for output in outputs)
    loss.backward()
    assert_close(*outputs)
    assert_close(rows_of(ours), theirs.weight - 0.1 * theirs.weight.grad)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_output_has_the_dtype_of_the_module(device, dtype):
    ours, theirs = twins("Embedding", device)
    keys = torch.arange(10, device=device)
    rows = ours.to(dtype)(keys)
    assert_close(rows, theirs(keys).to(dtype))
    rows.sum().backward()
    assert_close(rows_of(ours), theirs.weight - 0.1)
    with pytest.raises(ValueError, match="float64"):
        ours.double()(keys)


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode", "eval"])
def test_inference_changes_nothing(device, mode):
    module = wt.Embedding(None, 2, device=device).train(mode != "eval")
    with getattr(torch, mode, torch.enable_grad)():
        rows = module(ids(device, 1))
    assert (rows.tolist(), rows.requires_grad) == ([[0, 0]], False)
    assert len(module.table) == 0


def test_a_retained_graph_runs_again(device):
    ours, theirs = twins("Embedding", device)
    loss = ours(torch.arange(10, device=device)).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert_close(rows_of(ours), theirs.weight - 0.2)


def test_a_failed_backward_pass_leaves_nothing_behind(device):
    ours, theirs = twins("Embedding", device)
    keys, other = torch.arange(10, device=device), torch.ones(1, device=device)
    other.requires_grad_().register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (other.exp() * ours(keys)).sum().backward()
    ours(keys).sum().backward()
    assert_close(rows_of(ours), theirs.weight - 0.1)


@pytest.mark.parametrize("wrapper", ["checkpoint", "compile"])
def test_within_torch_wrappers(device, wrapper):
    ours, theirs = twins("Embedding", device)
    keys = ids(device, 6)

    def loss(keys):
        return (ours(keys).sin() * ours(keys)).sum()

    if wrapper == "compile":
        torch.compile(loss, backend="eager")(keys).backward()
    else:
        checkpoint(loss, keys, use_reentrant=False).backward()
    (theirs(keys).sin() * theirs(keys)).sum().backward()
    assert_close(rows_of(ours), theirs.weight - 0.1 * theirs.weight.grad)
