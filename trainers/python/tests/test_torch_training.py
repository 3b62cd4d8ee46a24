"""The modules in the usual kinds of training loop."""

import threading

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
    keys = torch.arange(10, device=device)
    first = ours(keys)
    first.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (first + ours(keys)).sum().backward()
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


def test_a_reentrant_checkpoint_is_refused(device):
    module, keys = wt.Embedding(None, 2, device=device), ids(device, 3)
    factor = torch.ones(1, device=device, requires_grad=True)
    with pytest.raises(warpstore.Error, match="use_reentrant=False"):
        checkpoint(lambda x: module(keys) * x, factor, use_reentrant=True)
    assert len(module.table) == 0


def test_a_checkpoint_counts_ids_once(device):
    module = wt.Embedding(None, 2, min_count=2, device=device)
    keys, factor = ids(device, 1), torch.ones(1, device=device, requires_grad=True)

    def loss():
        return checkpoint(lambda x: module(keys) * x, factor, use_reentrant=False).sum()

    loss().backward()
    assert (len(module.table), factor.grad.item()) == (0, 0)
    with pytest.raises(warpstore.Error, match="min_count"):
        (loss() + loss()).backward()


@pytest.mark.parametrize("has_optimizer", [False, True])
def test_scaled_gradients_never_reach_a_table(device, has_optimizer):
    ours, theirs = twins("Embedding", device)
    keys, scaler = torch.arange(10, device=device), torch.amp.GradScaler(device)
    # A scaler that has other losses, or is off, does no harm.
    scaler.scale(theirs(keys).sum()).backward()
    torch.amp.GradScaler(device, enabled=False).scale(ours(keys).sum()).backward()
    optimizer = wt.Optimizer(ours) if has_optimizer else None
    with pytest.raises(warpstore.Error, match="scaler.step"):
        scaler.scale(ours(keys).sum()).backward()
        optimizer.step()
    assert_close(rows_of(ours), theirs.weight - 0.1)


def test_an_overflow_drops_the_gradients_of_all_tables(device):
    pairs = [twins("Embedding", device) for _ in range(3)]
    model, keys = nn.ModuleList(ours for ours, _ in pairs), torch.arange(10).to(device)
    optimizer, scaler = wt.Optimizer(model), torch.amp.GradScaler(device)
    for factors in ([1, torch.inf, 1], [1, 1, 1]):
        scaler.scale(sum(m(keys).sum() * f for m, f in zip(model, factors))).backward()
        scaler.step(optimizer)
        scaler.update()
    for ours, theirs in pairs:
        assert_close(rows_of(ours), theirs.weight - 0.1)


@pytest.mark.parametrize("calls", [1, 2])
def test_a_hook_that_overwrites_a_shared_gradient(device, calls):
    ours, theirs = twins("Embedding", device)
    keys = ids(device, 6)
    for module in (ours, theirs):
        total = 0
        for _ in range(calls):
            other = torch.zeros(6 * DIM, device=device, requires_grad=True)
            other.register_post_accumulate_grad_hook(
                lambda p: (p.grad.zero_(), None)[1]
            )
            view = other.view(6, DIM)
            total += (module(keys) + view).square().sum()
        total.backward()
    assert_close(rows_of(ours), theirs.weight - 0.1 * theirs.weight.grad)
    assert ours.table.stats()["steps"] == 1


def test_a_retained_pull_shares_a_step_with_a_new_one(device):
    module, keys = wt.Embedding(None, 2, device=device), ids(device, 3)
    loss = module(keys).sum()
    loss.backward(retain_graph=True)
    (loss + module(keys).sum()).backward()
    assert module.table.stats()["steps"] == 2


def test_concurrent_backward_passes_make_a_step_each():
    module, keys = wt.Embedding(None, 1), torch.tensor([1])
    other = threading.Thread(target=lambda: module(keys + 1).sum().backward())
    first = module(keys)
    first.register_hook(lambda _: other.start() or other.join())
    (first + module(keys)).sum().backward()
    assert module.table.stats()["steps"] == 2


def test_only_a_pass_that_accumulates_takes_a_step(device):
    ours, theirs = twins("Embedding", device)
    loss = ours(torch.arange(10, device=device)).sum()
    torch.autograd.grad(loss, list(ours.parameters()), retain_graph=True)
    assert_close(rows_of(ours), theirs.weight)
    loss.backward(inputs=list(ours.parameters()))
    assert_close(rows_of(ours), theirs.weight - 0.1)


def test_rates_under_an_optimizer(device):
    ours, theirs = twins("Embedding", device)
    optimizer = wt.Optimizer(ours)
    torch.optim.lr_scheduler.OneCycleLR(optimizer, 10, total_steps=10)
    ours.table.set_rate_factor(0.5)
    ours(torch.arange(10, device=device)).sum().backward()
    optimizer.step()
    assert_close(rows_of(ours), theirs.weight - 0.5 * 10 / 25)
    with pytest.raises(ValueError, match="param_groups"):
        ours.table.set_lr(1)


def test_an_optimizer_in_backward_is_refused():
    from torch.distributed.optim import _apply_optimizer_in_backward

    module = wt.Embedding(None, 2)
    _apply_optimizer_in_backward(torch.optim.SGD, module.parameters(), {"lr": 1})
    with pytest.raises(warpstore.Error, match="apply_optimizer_in_backward"):
        module(ids("cpu", 3))
