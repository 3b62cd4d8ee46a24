"""A module of ours and one of torch's with the same rows."""

import torch
import warpstore.torch as wt

ROWS, DIM = 10, 4


def twins(kind, device, settings=None, **options):
    torch.manual_seed(0)
    theirs = getattr(torch.nn, kind)(ROWS, DIM, device=device, **options)
    settings = {"lr": 0.1, **(settings or {})}
    ours = getattr(wt, kind)(ROWS, DIM, device=device, **options, **settings)
    ours.table.assign(torch.arange(ROWS, device=device), theirs.weight)
    return ours, theirs


def ids(device, *shape):
    return torch.randint(ROWS, shape).to(device)


def rows_of(module):
    return module.table.lookup(torch.arange(ROWS, device=module.anchor.device))
