"""Writes training_loop.json to the given folder. The FBGEMM case needs a GPU."""

import json
import sys

import torch

ROWS, DIM, RATE, LOSS_SCALE = 3, 4, 0.1, 1024.0
FACTORS = [0.25, 1.0, 0.5, 0.1]
# Every row is in every step, since PyTorch's dense optimizers step them all.
KEYS = [0, 1, 2, 1, 0, 1]


def draw():
    """The first weights, and each step's gradients, which the loss scale has multiplied."""
    torch.manual_seed(1)
    sizes = torch.tensor([0.1, 1.0, 3.0])[KEYS, None]
    return torch.randn(ROWS, DIM), [
        torch.randn(len(KEYS), DIM) * sizes * LOSS_SCALE for _ in FACTORS
    ]


def case(name, space, start, gradients, weights):
    steps = [
        {
            "factor": factor,
            "gradients": given.flatten().tolist(),
            "weights": after.flatten().tolist(),
        }
        for factor, given, after in zip(FACTORS, gradients, weights)
    ]
    settings = {"dim": DIM, "learning_rate": RATE, "weight_decay": 0.0, **space}
    return {
        "name": name,
        "space": settings,
        "loss_scale": LOSS_SCALE,
        "keys": KEYS,
        "start": start.flatten().tolist(),
        "steps": steps,
    }


def pytorch(name, space, make):
    start, gradients = draw()
    rows = [torch.nn.Parameter(row.clone()) for row in start]
    optimizer, weights = make(rows), []
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: FACTORS[step % len(FACTORS)]
    )
    scaler = torch.amp.GradScaler("cpu", init_scale=LOSS_SCALE)
    for given in gradients:
        optimizer.zero_grad()
        scaler.scale((torch.stack(rows)[KEYS] * given / LOSS_SCALE).sum()).backward()
        scaler.unscale_(optimizer)
        for kind, bound in space.get("clip", {}).items():
            for row in rows:
                getattr(torch.nn.utils, f"clip_grad_{kind}_")(row, bound)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        weights.append(torch.stack(rows).detach().clone())
    return case(name, space, start, gradients, weights)


def fbgemm():
    import fbgemm_gpu.split_table_batched_embeddings_ops_training as tbe

    start, gradients = draw()
    table = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(ROWS, DIM, tbe.EmbeddingLocation.DEVICE, tbe.ComputeDevice.CUDA)],
        optimizer=tbe.OptimType.EXACT_ROWWISE_ADAGRAD,
        eps=1e-8,
        weight_decay=0.3,
        weight_decay_mode=tbe.WeightDecayMode.DECOUPLE,
    )
    table.split_embedding_weights()[0].copy_(start)
    weights = []
    for factor, given in zip(FACTORS, gradients):
        table.set_learning_rate(RATE * factor)
        output = table(torch.tensor(KEYS).cuda(), torch.arange(len(KEYS) + 1).cuda())
        output.backward(given.cuda() / LOSS_SCALE)
        weights.append(table.split_embedding_weights()[0].cpu())
    optimizer = {"rowwise_adagrad": {"initial_accumulator": 0.0, "epsilon": 1e-8}}
    space = {"optimizer": optimizer, "decoupled_weight_decay": 0.3}
    return case("FBGEMM's decoupled row-wise Adagrad", space, start, gradients, weights)


# AdamW and SparseAdam add epsilon at different points, so it is too small to matter here.
ADAM = {"adam": {"betas": [0.8, 0.95], "epsilon": 1e-12}}
ADAGRAD = {"adagrad": {"initial_accumulator": 0.1, "epsilon": 1e-10}}
cases = [
    pytorch(
        "AdamW with a clipped norm",
        {"optimizer": ADAM, "decoupled_weight_decay": 0.3, "clip": {"norm": 1.5}},
        lambda rows: torch.optim.AdamW(rows, RATE, (0.8, 0.95), 1e-12, 0.3),
    ),
    pytorch(
        "SGD with a clipped norm and an L2 penalty",
        {"optimizer": "sgd", "weight_decay": 0.2, "clip": {"norm": 1.5}},
        lambda rows: torch.optim.SGD(rows, RATE, weight_decay=0.2),
    ),
    pytorch(
        "Adagrad with clipped values and an L2 penalty",
        {"optimizer": ADAGRAD, "weight_decay": 0.2, "clip": {"value": 0.7}},
        lambda rows: torch.optim.Adagrad(
            rows, RATE, weight_decay=0.2, initial_accumulator_value=0.1
        ),
    ),
    fbgemm(),
]
versions = {"torch": torch.__version__, "fbgemm": sys.modules["fbgemm_gpu"].__version__}
with open(f"{sys.argv[1]}/training_loop.json", "w") as file:
    json.dump({"versions": versions, "cases": cases}, file)
