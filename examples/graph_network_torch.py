"""Train one graph attention network twice, on fastseg and on plain torch, and compare them."""

import argparse
import statistics
import time

import torch
from torch import Tensor, nn

import fastseg

CLASSES, FEATURES, HEADS, WIDTH = 8, 32, 4, 16


class FastsegGraph:
    """Groups the edges once. No (edges, heads, width) tensor of messages is ever built."""

    def __init__(self, sources: Tensor, targets: Tensor, nodes: int) -> None:
        self.by_source = fastseg.Segments.from_ids(sources, nodes)
        self.by_target = fastseg.Segments.from_ids(targets, nodes)
        self.neighbours = fastseg.Segments.from_ids(targets, nodes, indices=sources)

    def attend(self, hidden: Tensor, source_scores: Tensor, target_scores: Tensor) -> Tensor:
        scores = self.by_source.broadcast(source_scores) + self.by_target.broadcast(target_scores)
        weights = self.by_target.softmax(nn.functional.leaky_relu(scores, 0.2))
        return self.neighbours.sum(hidden, weights=weights)


class TorchGraph:
    """The same, from torch's gathers and scatters."""

    def __init__(self, sources: Tensor, targets: Tensor, nodes: int) -> None:
        self.sources, self.targets, self.nodes = sources, targets, nodes

    def attend(self, hidden: Tensor, source_scores: Tensor, target_scores: Tensor) -> Tensor:
        sources, targets = self.sources, self.targets
        scores = source_scores.index_select(0, sources) + target_scores.index_select(0, targets)
        scores = nn.functional.leaky_relu(scores, 0.2)
        peaks = self.scatter(scores.detach(), "amax")
        weights = (scores - peaks.index_select(0, targets)).exp()
        weights = weights / self.scatter(weights, "sum").index_select(0, targets)
        messages = weights[..., None] * hidden.index_select(0, sources)
        return self.scatter(messages.flatten(1), "sum").view_as(hidden)

    def scatter(self, rows: Tensor, reduction: str) -> Tensor:
        index = self.targets[:, None].expand_as(rows)
        zeros = rows.new_zeros(self.nodes, rows.shape[1])
        if reduction == "sum":
            return zeros.scatter_add_(0, index, rows)
        return zeros.scatter_reduce_(0, index, rows, reduction, include_self=False)


Graph = FastsegGraph | TorchGraph


class Attention(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.project = nn.Linear(inputs, HEADS * WIDTH)
        self.score = nn.Linear(HEADS * WIDTH, 2 * HEADS)

    def forward(self, features: Tensor, graph: Graph) -> Tensor:
        hidden = self.project(features)
        scores = self.score(hidden).chunk(2, dim=1)
        return graph.attend(hidden.view(-1, HEADS, WIDTH), *scores).flatten(1).relu()


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = Attention(FEATURES), Attention(HEADS * WIDTH)
        self.classify = nn.Linear(HEADS * WIDTH, CLASSES)

    def forward(self, features: Tensor, graph: Graph) -> Tensor:
        return self.classify(self.second(self.first(features, graph), graph))


def make_communities(nodes: int, edges: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A random graph whose edges mostly stay within a class, with features that hint at it."""
    labels = torch.arange(nodes) % CLASSES
    features = torch.randn(nodes, FEATURES) + 0.3 * torch.randn(CLASSES, FEATURES)[labels]
    targets = (nodes * torch.rand(edges) ** 2).long()  # a few nodes get many edges
    classes = torch.where(
        torch.rand(edges) < 0.7, labels[targets], torch.randint(CLASSES, (edges,))
    )
    sources = torch.randint(nodes // CLASSES, (edges,)) * CLASSES + classes
    return features, labels, sources, targets


def train(graph: Graph, features: Tensor, labels: Tensor, epochs: int) -> tuple[list[float], float]:
    """Return each epoch's loss, and the median seconds per epoch."""
    torch.manual_seed(1)
    network = Network()
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    losses, seconds = [], []
    for _ in range(epochs):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(features, graph), labels)
        loss.backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
    return losses, statistics.median(seconds)


def main(nodes: int, edges: int, epochs: int) -> None:
    torch.manual_seed(0)
    features, labels, sources, targets = make_communities(nodes, edges)
    print(f"Training on {nodes:,} nodes and {edges:,} edges, twice...")
    (ours, our_time), (theirs, their_time) = (
        train(kind(sources, targets, nodes), features, labels, epochs)
        for kind in (FastsegGraph, TorchGraph)
    )
    print(f"{'epoch':>5} {'fastseg loss':>14} {'torch loss':>14}")
    for epoch, (our_loss, their_loss) in enumerate(zip(ours, theirs, strict=True), 1):
        print(f"{epoch:>5} {our_loss:>14.6f} {their_loss:>14.6f}")
    print(
        f"An epoch takes {our_time * 1e3:.0f} ms on fastseg "
        f"and {their_time * 1e3:.0f} ms on torch: a ratio of {their_time / our_time:.1f}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=20_000)
    parser.add_argument("--edges", type=int, default=400_000)
    parser.add_argument("--epochs", type=int, default=10)
    main(**vars(parser.parse_args()))
