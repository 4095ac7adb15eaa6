"""The workloads of `training_race`. Each gives one function per contestant, fastseg's first, that
takes a step and returns its loss.

asv imports this module where only fastseg is installed, so the frameworks are imported on use.
"""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

import fastseg

Steps: TypeAlias = dict[str, Callable[[], Any]]

FEATURES, HIDDEN = 128, 64


def descent(parameters: Any, loss_of: Callable[[], Any]) -> Callable[[], float]:
    import torch

    optimizer = torch.optim.SGD(parameters, lr=0.1)

    def step() -> float:
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def network(layers: Any, kind: str, next_batch: Callable[[], Any]) -> Callable[[], float]:
    """Two layers of a kind from the module `layers`, which classify nodes. GAT has four heads."""
    import torch

    torch.manual_seed(0)
    size = (HIDDEN // 4, 4) if kind == "GATConv" else (HIDDEN,)
    first, second = (getattr(layers, kind)(inputs, *size) for inputs in (FEATURES, HIDDEN))

    def loss() -> Any:
        x, graph, labels = next_batch()
        return torch.nn.functional.cross_entropy(second(first(x, graph).relu(), graph), labels)

    return descent([*first.parameters(), *second.parameters()], loss)


def with_nodes(edges: Any, nodes: int) -> tuple[Any, Any, Any]:
    import torch

    return torch.randn(nodes, FEATURES), edges, torch.randint(HIDDEN, (nodes,))


def large_graph(kind: str, scale: float) -> Steps:
    import torch
    import torch_geometric

    from fastseg.torch import geometric

    warnings.filterwarnings("ignore", "Sparse ")
    torch.manual_seed(0)
    nodes = math.ceil(50_000 * scale) + 1
    edges = torch.randint(nodes, (2, 11 * nodes)).unique(dim=1)
    # PyG's two forms of a graph differ on a repeated edge, and on a loop.
    edges = edges[:, edges[0] != edges[1]]
    x, edges, labels = with_nodes(edges[:, torch.randperm(edges.shape[1])], nodes)
    matrix = torch_geometric.utils.to_torch_csr_tensor(edges.flip(0), size=(nodes, nodes))
    return {
        "fastseg": network(geometric, kind, lambda: (x, edges, labels)),
        "PyG": network(torch_geometric.nn, kind, lambda: (x, edges, labels)),
        "PyG, on CSR": network(torch_geometric.nn, kind, lambda: (x, matrix, labels)),
    }


def molecules(kind: str, scale: float) -> Steps:
    """Each molecule is a random tree with two more bonds, and each step has new edges."""
    import torch
    import torch_geometric

    from fastseg.torch import geometric

    torch.manual_seed(0)
    count, atoms = math.ceil(32 * scale), 25

    def draw() -> tuple[Any, Any, Any]:
        ends = torch.cat([torch.arange(1, atoms), torch.randint(1, atoms, (2,))]).expand(count, -1)
        bonds = torch.stack([ends, (ends * torch.rand(ends.shape)).long()])
        bonds = bonds + atoms * torch.arange(count)[:, None]
        return with_nodes(torch.cat([bonds, bonds.flip(0)], 2).flatten(1), count * atoms)

    def loader() -> Callable[[], Any]:
        return ((x, edges.clone(), y) for x, edges, y in itertools.cycle(batches)).__next__

    batches = [draw() for _ in range(16)]
    return {
        "fastseg": network(geometric, kind, loader()),
        "PyG": network(torch_geometric.nn, kind, loader()),
    }


def embedding_bags(scale: float) -> Steps:
    import torch

    import fastseg.torch

    torch.manual_seed(0)
    rows, bags = math.ceil(1_000_000 * scale), math.ceil(2048 * scale)
    batches, wanted = torch.randint(rows, (64, bags, 20)), torch.randn(bags, 64)

    def model(module: Any) -> Callable[[], float]:
        torch.manual_seed(1)
        table, inputs = module(rows, 64, sparse=True), itertools.cycle(batches)
        loss = torch.nn.functional.mse_loss
        return descent(table.parameters(), lambda: loss(table(next(inputs)), wanted))

    return {"fastseg": model(fastseg.torch.EmbeddingBag), "torch": model(torch.nn.EmbeddingBag)}


def language_loss(scale: float) -> Steps:
    import torch

    import fastseg.torch

    torch.manual_seed(0)
    logits = torch.randn(math.ceil(1024 * scale) + 1, 50_000, requires_grad=True)
    labels = torch.randint(50_000, logits.shape[:1])

    def step(function: Any) -> float:
        loss = function(logits, labels)
        torch.autograd.grad(loss, logits)
        return loss.item()

    theirs = torch.nn.functional.cross_entropy
    return {
        "fastseg": partial(step, fastseg.torch.cross_entropy),
        "torch": partial(step, theirs),
        "torch, compiled": partial(step, torch.compile(theirs, dynamic=False)),
    }


def jitted_sum(is_gathered: bool, scale: float) -> Steps:
    import jax

    rng, nodes = np.random.default_rng(0), math.ceil(50_000 * scale)
    sources, targets = jax.numpy.asarray(rng.integers(0, nodes, (2, 10 * nodes), np.int32))
    x = jax.numpy.asarray(rng.random((nodes if is_gathered else 10 * nodes, 64), np.float32))
    x.block_until_ready()  # or the first contestant would be charged for its copy
    if is_gathered:
        ours = fastseg.Segments.from_ids(targets, nodes, indices=sources).sum
    else:
        ours = partial(fastseg.unsorted_segment_sum, segment_ids=targets, num_segments=nodes)

    def theirs(x: Any) -> Any:
        return jax.ops.segment_sum(x[sources] if is_gathered else x, targets, nodes)

    def step(function: Any) -> float:
        return float(np.asarray(function(x))[0].sum())

    return {"fastseg": partial(step, jax.jit(ours)), "JAX": partial(step, jax.jit(theirs))}


_LAYERS = {"GCN": "GCNConv", "GraphSAGE": "SAGEConv", "GAT": "GATConv"}
WORKLOADS: dict[str, Callable[[float], Steps]] = {
    **{f"{name}, 550k edges": partial(large_graph, kind) for name, kind in _LAYERS.items()},
    **{f"{name}, 32 molecules": partial(molecules, kind) for name, kind in _LAYERS.items()},
    "Embedding bags": embedding_bags,
    "Loss, 1,024 x 50k": language_loss,
    "Jitted gathered sum": partial(jitted_sum, True),
    "Jitted sum": partial(jitted_sum, False),
}
