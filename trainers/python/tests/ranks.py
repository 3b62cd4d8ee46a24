"""What each rank of `test_torch_ranks.py` runs, given a device and a folder."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import warpstore
import warpstore.torch as wt
from torch import nn
from torch.testing import assert_close

TIMEOUT = timedelta(seconds=200)
KEYS = torch.arange(50) * 2**40


def new_model(device, **settings):
    torch.manual_seed(0)
    rule = warpstore.Adagrad(eps=1)
    bag = wt.EmbeddingBag(None, 4, optimizer=rule, lr=0.5, seed=1, **settings)
    return nn.Sequential(bag, nn.Linear(4, 1)).to(device)


def train(model, device, share, optimizers=(), scaler=None):
    """Steps on a share of the samples of each batch."""
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1), *optimizers]
    scaler = scaler or torch.amp.GradScaler(device, enabled=False)
    for keys in KEYS[torch.randint(50, (3, 8, 3), generator=torch.manual_seed(1))]:
        scaler.scale(model(keys[share].to(device)).sin().mean()).backward()
        for optimizer in optimizers:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()


def main(device, folder):
    rank = int(os.environ["RANK"])
    # NCCL lets ranks share a GPU only if they seem to be on different machines.
    os.environ["NCCL_HOSTID"] = f"rank-{rank}"
    torch.manual_seed(0)
    lone_seed = wt.Embedding(None, 2, sharded=False).table.config["seed"]
    model = new_model(device)
    with pytest.raises(warpstore.Error, match="init_process_group"):
        model(KEYS[None].to(device))
    dist.init_process_group("nccl" if device == "cuda" else "gloo", timeout=TIMEOUT)
    assert wt._ranks._timeout(dist.group.WORLD) == TIMEOUT

    alone, share = new_model(device, sharded=False), slice(rank, None, 2)
    train(alone, device, slice(None))
    parallel = nn.parallel.DistributedDataParallel(model)
    train(parallel, device, share)
    assert_close(
        model[0].table.lookup(KEYS.numpy()), alone[0].table.lookup(KEYS.numpy())
    )
    assert 0 < len(model[0].table.export()[0]) < len(model[0].table)

    optimizer = wt.Optimizer(parallel)
    scaler = torch.amp.GradScaler(device, init_scale=4.0)
    train(alone, device, slice(None))
    train(parallel, device, share, [optimizer], scaler)
    assert_close(
        model[0].table.lookup(KEYS.numpy()), alone[0].table.lookup(KEYS.numpy())
    )

    # An overflow on one rank makes both skip the step.
    rows = model[0](model[0].anchor.new_zeros(1, 1, dtype=torch.int64))
    digest = model[0].table.digest()
    scaler.scale(rows.sum() * (torch.inf if rank else 1)).backward()
    scaler.step(optimizer)
    scaler.update()
    assert (scaler.get_scale(), model[0].table.digest()) == (2, digest)

    with pytest.raises(warpstore.Error, match="warpstore.torch.save"):
        model.state_dict()
    wt.save(parallel, folder)
    with pytest.raises(warpstore.Error, match="state_dict.pt"):
        model[0].table.save(folder / "state_dict.pt")
    for restored in (new_model(device), alone):
        wt.load(restored, folder)
        assert restored[0].table.digest() == digest

    # Whole tables are written once, with or without shards beside them.
    mixed = nn.ModuleList([model, alone])
    for name, saved in [("mixed", mixed), ("whole", alone)]:
        wt.save(saved, folder / name)
        wt.load(saved, folder / name)
        assert alone[0].table.digest() == digest

    # Ranks that seed torch differently agree with a lone process on new rows.
    torch.manual_seed(rank)
    module = wt.Embedding(None, 2, device=device)
    assert module.table.config["seed"] == lone_seed

    if device == "cpu":
        keys = KEYS[:1]
        rows = module(keys)
        with pytest.raises(warpstore.Error, match="warpstore.torch.Optimizer"):
            rows.sum().backward() if rank else module(keys)
    (folder / f"digest-{rank}").write_text(str(digest))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
