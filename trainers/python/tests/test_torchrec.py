"""TorchRec's DLRM on our collection, against the same model on FBGEMM's fused kernels."""

import pytest
import torch
import warpstore
import warpstore.torch

torchrec = pytest.importorskip("torchrec")
dlrm = pytest.importorskip("torchrec.models.dlrm")
fused = pytest.importorskip("torchrec.modules.fused_embedding_modules")

STEPS, SAMPLES, DENSE, DIM = 50, 128, 13, 16
# Each table's rows and pooling, and the longest bag of each of its features.
TABLES = {
    "user": (1000, "SUM", {"user": 1}),
    "item": (400, "SUM", {"item": 1, "history": 20}),
    "hour": (24, "SUM", {"hour": 1}),
    "tag": (50, "MEAN", {"tags": 6}),
}
# Ours, TorchRec's with its arguments, and the rate.
OPTIMIZERS = {
    "sgd": (warpstore.Sgd(), torch.optim.SGD, {}, 2.0),
    "adagrad": (warpstore.Adagrad(eps=1e-4), torch.optim.Adagrad, {"eps": 1e-4}, 0.05),
    "rowwise": (
        warpstore.RowwiseAdagrad(eps=1e-8),
        torchrec.optim.RowWiseAdagrad,
        {"eps": 1e-8},
        0.05,
    ),
}


def configs():
    return [
        torchrec.EmbeddingBagConfig(
            name=name,
            num_embeddings=rows,
            embedding_dim=DIM,
            feature_names=list(features),
            pooling=torchrec.PoolingType[pooling],
        )
        for name, (rows, pooling, features) in TABLES.items()
    ]


def spread(rows):
    """Our ids, which use all 64 bits, for FBGEMM's row numbers."""
    return rows * 0x2545F4914F6CDD1D


def batches(ids_of):
    """Skewed ids in bags that may be empty. The label depends on both kinds of feature."""
    random = torch.Generator().manual_seed(1)
    for _ in range(STEPS):
        values, lengths = {}, []
        for rows, _, features in TABLES.values():
            for feature, most in features.items():
                least = 1 if most == 1 else 0
                bags = torch.randint(least, most + 1, [SAMPLES], generator=random)
                units = torch.rand(int(bags.sum()), generator=random)
                values[feature] = (units**3 * rows).long()
                lengths.append(bags.int())
        sparse = torchrec.KeyedJaggedTensor.from_lengths_sync(
            list(values), ids_of(torch.cat(list(values.values()))), torch.cat(lengths)
        )
        dense = torch.randn(SAMPLES, DENSE, generator=random)
        yield dense, sparse, (dense[:, 0] + 2 * (values["hour"] % 2) > 1).float()


def train(collection, ids_of):
    """Each step's loss and logits, and the dense weights at the end."""
    torch.manual_seed(2)
    model = dlrm.DLRM(collection, DENSE, [32, DIM], [32, 1])
    weights = [*model.dense_arch.parameters(), *model.over_arch.parameters()]
    optimizer, losses, logits = torch.optim.SGD(weights, lr=0.3), [], []
    for dense, sparse, labels in batches(ids_of):
        output = model(dense, sparse).squeeze(1)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(output, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
        logits.append(output.detach())
    return torch.stack(losses), torch.stack(logits), weights


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_dlrm_trains_as_on_fbgemm(optimizer):
    our_optimizer, their_optimizer, arguments, lr = OPTIMIZERS[optimizer]
    torch.manual_seed(0)
    theirs = fused.FusedEmbeddingBagCollection(
        configs(), their_optimizer, {"lr": lr, **arguments}
    )
    ours = warpstore.torch.EmbeddingBagCollection(
        configs(), optimizer=our_optimizer, lr=lr
    )
    tables = {name: theirs.embedding_bags[name].weight.detach() for name in TABLES}
    before = {name: rows.clone() for name, rows in tables.items()}
    keys = {name: spread(torch.arange(len(rows))) for name, rows in tables.items()}
    for name, rows in tables.items():
        ours.table.assign(keys[name], rows, slot=name)

    found, expected = train(ours, spread), train(theirs, lambda rows: rows)

    losses = expected[0]
    assert losses[-5:].mean() < losses[:5].mean() - 0.05
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)
    for name, rows in tables.items():
        assert (rows - before[name]).abs().max() > 0.01
        our_rows = ours.table.lookup(keys[name], slot=name)
        torch.testing.assert_close(our_rows, rows, rtol=1e-5, atol=1e-5)
    assert len(ours.table) == sum(map(len, tables.values()))
