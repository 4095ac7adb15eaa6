"""Time what tensors add to a small call, and forward plus backward of aggregations beside torch."""

import argparse
import time
from collections.abc import Callable

import torch
from torch import Tensor

import fastseg

Layer = Callable[[Tensor], Tensor]


def best_seconds(calls: list[Callable[[], object]], repeats: int, rounds: int) -> list[float]:
    """Each call's best time. They take turns, so that a change in the machine's pace hits all."""
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for at, call in enumerate(calls):
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            best[at] = min(best[at], (time.perf_counter() - start) / repeats)
    return best


def print_overhead(repeats: int) -> None:
    data, ids = torch.randn(100, 8), torch.randint(10, (100,))
    segments = fastseg.Segments.from_ids(ids, 10)
    arrays = data.numpy(), ids.numpy()
    tracked = data.clone().requires_grad_()
    print(f"{'100 x 8 into 10, us':<28}{'NumPy':>8}{'tensors add':>14}{'with autograd':>16}")
    for name, function in {
        "unsorted_segment_sum": lambda x, ids: fastseg.unsorted_segment_sum(x, ids, 10),
        "unsorted_segment_max": lambda x, ids: fastseg.unsorted_segment_max(x, ids, 10),
        "Segments.sum": lambda x, _: segments.sum(x),
        "Segments.softmax": lambda x, _: segments.softmax(x),
    }.items():
        cases = [arrays, (data, ids), (tracked, ids)]
        calls = [lambda f=function, case=case: f(*case) for case in cases]
        base, plain, recorded = (1e6 * each for each in best_seconds(calls, repeats, 15))
        print(f"{name:<28}{base:>8.1f}{plain - base:>14.1f}{recorded - base:>16.1f}")


def aggregations(nodes: int, edges: int) -> dict[str, tuple[Tensor, Layer, list[Layer]]]:
    """For each: its input, the fastseg layer, and torch's ways to do the same."""
    targets = ((nodes + 1.0) ** torch.rand(edges).double() - 1).long()  # Zipf degrees
    targets = torch.randperm(nodes)[targets]
    sources = torch.randint(nodes, (edges,))
    by_target = fastseg.Segments.from_ids(targets, nodes)
    neighbours = fastseg.Segments.from_ids(targets, nodes, indices=sources)
    degrees = torch.bincount(targets, minlength=nodes)
    bags, offsets = sources[targets.argsort(stable=True)], degrees.cumsum(0) - degrees

    def scatter_add(x: Tensor) -> Tensor:
        return x.new_zeros(nodes, x.shape[1]).scatter_add_(0, targets[:, None].expand_as(x), x)

    def index_add(x: Tensor) -> Tensor:
        return x.new_zeros(nodes, x.shape[1]).index_add_(0, targets, x)

    def scatter_max(x: Tensor) -> Tensor:
        lowest = x.new_full((nodes, x.shape[1]), -torch.inf)
        return lowest.scatter_reduce_(0, targets[:, None].expand_as(x), x, "amax")

    def softmax(x: Tensor) -> Tensor:
        powers = (x - scatter_max(x.detach()).index_select(0, targets)).exp()
        return powers / scatter_add(powers).index_select(0, targets)

    def bag(x: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(bags, x, offsets, mode="sum")

    messages, sums = torch.randn(edges, 64), [scatter_add, index_add]
    divisors = degrees.clamp(min=1)[:, None].float()
    means = [lambda x, add=add: add(x) / divisors for add in sums]
    gathers = [bag, lambda x: scatter_add(x.index_select(0, sources))]
    return {
        "sum, width 64": (messages, by_target.sum, sums),
        "mean, width 64": (messages, lambda x: by_target.mean(x, fill_value=0), means),
        "max, width 64": (messages, by_target.max, [scatter_max]),
        "softmax, 8 heads": (torch.randn(edges, 8), by_target.softmax, [softmax]),
        "gathered sum, width 64": (torch.randn(nodes, 64), neighbours.sum, gathers),
    }


def print_aggregations(nodes: int, edges: int) -> None:
    print(f"\n{edges:,} edges into {nodes:,} nodes")
    print(f"{'forward plus backward, ms':<28}{'fastseg':>8}{'torch':>14}{'ratio':>16}")
    for name, (data, ours, theirs) in aggregations(nodes, edges).items():
        cotangent = torch.randn_like(ours(data.requires_grad_()))
        calls = [
            lambda f=layer, x=data, c=cotangent: torch.autograd.grad(f(x), x, c)
            for layer in (ours, *theirs)
        ]
        our_time, *their_times = (1e3 * each for each in best_seconds(calls, 1, 3))
        best = min(their_times)
        print(f"{name:<28}{our_time:>8.1f}{best:>14.1f}{best / our_time:>16.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200_000)
    parser.add_argument("--edges", type=int, default=2_000_000)
    options = parser.parse_args()
    torch.manual_seed(0)
    print_overhead(repeats=300)
    print_aggregations(options.nodes, options.edges)
