"""PyG's GraphSAGE (Hamilton et al. 2017) on warpstore's loader.

    python graphsage.py [EDGES LABELS WORDS]

It reads an edge list, a CSV file of `id,class` with a header, and a JSON object from id to
a list of word numbers. Without them it generates a graph. A node's input is the mean of
its words' embeddings. Nodes whose id is a multiple of 5 are held out.
"""

import csv
import gzip
import json
import sys
from typing import IO

import numpy as np
import torch
import warpstore
import warpstore.torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from warpstore.graph import DenseFeatures, EdgeSet, Graph, RaggedFeatures
from warpstore.pyg import DeviceData, NeighborLoader

DIM, BATCH, EPOCHS = 16, 512, 4

# The graph, each labelled node's class, and each node's words.
Dataset = tuple[Graph, dict[int, int], dict[int, list[int]]]


class Model(nn.Module):
    """Gives the logits of a batch's seeds."""

    def __init__(self, words: dict[int, list[int]], classes: int, device: str) -> None:
        super().__init__()
        offsets = np.cumsum([0, *map(len, words.values())])
        values = [word for own in words.values() for word in own]
        self.words = RaggedFeatures(values, offsets, list(words), device=device)
        self.embedding = warpstore.torch.EmbeddingBag(
            None, DIM, mode="mean", optimizer=warpstore.Adam(), lr=0.03, device=device
        )
        self.sage = GraphSAGE(DIM, DIM, num_layers=2, out_channels=classes).to(device)

    def forward(self, batch: Data) -> Tensor:
        words, counts = self.words.gather(batch.n_id)
        x = self.embedding(words, counts.cumsum(0) - counts)
        # With these counts, each layer leaves out the nodes that no longer reach a seed.
        logits = self.sage(
            x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )
        return logits[: batch.batch_size]


def main() -> None:
    """Trains, and prints the held-out accuracy after each epoch."""
    if len(sys.argv) not in (1, 4):
        sys.exit("usage: graphsage.py [EDGES LABELS WORDS]")
    torch.manual_seed(0)
    device = "cuda:0" if torch.cuda.is_available() else "cpu"
    print(f"Training on {device}.")
    paths = sys.argv[1:]
    graph, labels, words = read(paths, device) if paths else generate(device)

    y = DenseFeatures(list(labels.values()), list(labels), device=device)
    data, nodes = DeviceData.from_graph(graph, {"y": y}), torch.tensor(list(labels))
    train_nodes, test_nodes = nodes[nodes % 5 != 0], nodes[nodes % 5 == 0]
    train = NeighborLoader(data, [8, 4], train_nodes, batch_size=BATCH, shuffle=True)
    test = NeighborLoader(data, [25, 10], test_nodes, batch_size=4096)
    model = Model(words, max(labels.values()) + 1, device)
    optimizer = torch.optim.Adam(model.sage.parameters(), lr=0.01)

    for epoch in range(1, EPOCHS + 1):
        model.train()
        for batch in train:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(
                model(batch), batch.y[: batch.batch_size]
            )
            # This also steps the embeddings.
            loss.backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            right = sum(
                int((model(batch).argmax(1) == batch.y[: batch.batch_size]).sum())
                for batch in test.epoch(0)
            )
        print(f"epoch {epoch}: held-out accuracy {right / len(test_nodes):.4f}")


def read(paths: list[str], device: str) -> Dataset:
    """Reads the three files, which may be compressed with gzip."""

    def open_text(path: str) -> IO[str]:
        return gzip.open(path, "rt") if path.endswith(".gz") else open(path)

    classes: dict[str, int] = {}
    with open_text(paths[1]) as file:
        rows = [row for row in csv.reader(file) if row][1:]
    labels = {int(node): classes.setdefault(name, len(classes)) for node, name in rows}
    with open_text(paths[2]) as file:
        words = {int(node): own for node, own in json.load(file).items()}
    return Graph.read(paths[0], direction="undirected", device=device), labels, words


def generate(device: str) -> Dataset:
    """Four communities. Few of a node's words hint at its own, so neighbours matter."""
    random, nodes = np.random.default_rng(0), np.arange(6000)

    def draws(count: int, below: int, own_share: float) -> np.ndarray:
        """For each node, numbers of which this share has its remainder by 4."""
        numbers = random.integers(below, size=(len(nodes), count))
        own = numbers - numbers % 4 + nodes[:, None] % 4
        return np.where(random.random(numbers.shape) < own_share, own, numbers)

    a, b = nodes.repeat(8), draws(8, len(nodes), 0.9).ravel()
    graph = Graph(EdgeSet(np.r_[a, b], np.r_[b, a]), device=device)
    words = dict(enumerate(draws(10, 200, 0.2).tolist()))
    return graph, dict(enumerate((nodes % 4).tolist())), words


if __name__ == "__main__":
    main()
