"""Costs beside the kernels, each as one time over another: `python -m asv_bench.overheads`."""

from __future__ import annotations

import compileall
import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

import fastseg

from .devices import Call, Cpu, median_seconds

ROUNDS = 7
TURN_SECONDS = 0.1

rng = np.random.default_rng(0)
values = partial(rng.random, dtype=np.float32)
ids_below = partial(rng.integers, 0, dtype=np.int32)


def pairs() -> Iterator[tuple[str, Call, Call]]:
    x, ids = values((100, 8)), ids_below(10, 100)
    groups, plain = (
        fastseg.Segments.from_ids(ids, 10),
        partial(fastseg.unsorted_segment_sum, x, ids, 10),
    )
    yield "100 x 8: `Segments.sum` / `unsorted_segment_sum`", partial(groups.sum, x), plain
    yield "100 x 8: `from_ids` and `sum` / the same", lambda: groups.from_ids(ids, 10).sum(x), plain

    compileall.compile_dir(fastseg.__path__[0], quiet=1)  # as installing it does
    imports = ([sys.executable, "-c", f"import {name}"] for name in ("fastseg", "numpy"))
    yield "`import fastseg` / `import numpy`", *(partial(subprocess.run, each) for each in imports)

    days, months = values((1826, 16200)), fastseg.Segments.from_ids(np.arange(1826) // 30 % 12)
    for method in (months.sum, months.max):
        name = f"1826 x 16200 into 12: `{method.__name__}(v.T, axis=1)` / along axis 0"
        yield name, partial(method, days.T, axis=1), partial(method, days)

    nodes, weights = values((20_000, 64)), values((200_000, 64))
    sources, targets = ids_below(20_000, (2, 200_000))
    by_target = fastseg.Segments.from_ids(targets)
    yield (
        "200k edges x 64, a weight per channel: fused / `sum(x[sources] * w)`",
        partial(fastseg.Segments.from_ids(targets, indices=sources).sum, nodes, weights=weights),
        lambda: by_target.sum(nodes[sources] * weights),
    )

    into_many = partial(fastseg.segment_sum, values(1000), num_segments=4_000_000)
    name = "1,000 sorted rows into 4M segments: empty ones last / first"
    yield name, *(partial(into_many, np.arange(1000) + first) for first in (0, 3_999_000))

    loss, rows = fastseg.sparse_softmax_cross_entropy_with_logits, {27: 100_000, 10_000: 270}
    calls = (partial(loss, ids_below(n, each), values((each, n))) for n, each in rows.items())
    yield "Cross-entropy per element: 27 classes / 10,000", *calls

    yield "torch, 1,500 x 64 into 800, forward and backward / `scatter_add_`", *with_autograd()


def with_autograd() -> tuple[Call, Call]:
    import torch

    x, cotangent = torch.rand(1500, 64, requires_grad=True), torch.rand(800, 64)
    ids = torch.randint(800, (1500,))

    def theirs() -> torch.Tensor:
        return torch.zeros(800, 64).scatter_add_(0, ids[:, None].expand_as(x), x)

    return (
        lambda: torch.autograd.grad(fastseg.unsorted_segment_sum(x, ids, 800), x, cotangent),
        lambda: torch.autograd.grad(theirs(), x, cotangent),
    )


def on_a_busy_machine() -> float:
    """A mean, not a median, since the rare stalls are the cost."""
    call, threads = partial(fastseg.reduce_sum, values((2048, 1024)), 0), fastseg.get_num_threads()
    seconds = dict.fromkeys((threads, 1), 0.0)
    with contextlib.ExitStack() as stack:
        for _ in range(2 * threads):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(process.kill)
        time.sleep(0.5)
        for count in ROUNDS * (1, threads):
            fastseg.set_num_threads(count)
            seconds[count] += Cpu().time(call, 500)
    return seconds[threads] / seconds[1]


def main() -> None:
    print("| Time over time | Ratio |\n|---|--:|")
    print(f"| Two busy processes per core: all threads / one | {on_a_busy_machine():.2f} |")
    for name, *calls in pairs():
        turns = (
            [median_seconds(Cpu(), each, TURN_SECONDS) for each in calls] for _ in range(ROUNDS)
        )
        print(f"| {name} | {statistics.median(a / b for a, b in turns):.2f} |", flush=True)


if __name__ == "__main__":
    main()
