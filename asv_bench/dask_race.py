"""fastseg beside flox on Dask arrays: `python -m asv_bench.dask_race [WORD ...]`.

A time is that of building the graph and computing it on Dask's threads. flox runs with each of its
engines, and the ratio is to the fastest. WORDs select workloads by name.
"""

from __future__ import annotations

import functools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import fastseg

ROUNDS = 3
ENGINES = ("flox", "numpy", "numbagg")


class Workload(NamedTuple):
    name: str
    data: Any
    """A Dask array whose first axis is grouped."""
    ids: Any
    segments: int
    flox_function: str
    call: Callable[[Any, Any, int], Any]


def method(name: str, **options: Any) -> Callable[[Any, Any, int], Any]:
    return lambda data, ids, n: getattr(fastseg.Segments.from_ids(ids, n), name)(data, **options)


def workloads(folder: str) -> Iterator[Workload]:
    # asv imports this module where only fastseg is installed.
    import dask.array as da

    rng = da.random.default_rng(0)
    rng.random((16_000, 4000), dtype=np.float32, chunks=(1000, 2000)).to_zarr(
        folder, compressors=None
    )
    field, hours = da.from_zarr(folder), np.arange(16_000)
    month, day = hours // 730 % 12, hours // 24
    name = "Zarr 16k x 4k"
    for op in ("mean", "var", "max"):
        call = method(op, skipna=True)
        yield Workload(f"{name}, {op} skipping NaN by month", field, month, 12, f"nan{op}", call)
    yield Workload(f"{name}, mean by day", field, day, 667, "mean", fastseg.segment_mean)

    column = rng.random(20_000_000, dtype=np.float32, chunks=2_000_000).persist()
    ids = rng.integers(0, 1000, 20_000_000, dtype=np.int32, chunks=2_000_000).persist()
    name = "20M x 1, lazy ids"
    yield Workload(
        f"{name}, mean into 1k", column, ids, 1000, "mean", fastseg.unsorted_segment_mean
    )
    ids = (da.arange(20_000_000, dtype=np.int32, chunks=2_000_000) // 20).persist()
    yield Workload(f"{name}, sorted sum into 1M", column, ids, 10**6, "sum", fastseg.segment_sum)


def with_fastseg(workload: Workload) -> Any:
    return workload.call(workload.data, workload.ids, workload.segments).compute()


def with_flox(workload: Workload, engine: str) -> Any:
    import flox
    import pandas as pd

    result, _ = flox.groupby_reduce(
        workload.data.T,
        workload.ids,
        func=workload.flox_function,
        expected_groups=pd.RangeIndex(workload.segments),
        engine=engine,
    )
    return result.compute().T


def race(workload: Workload) -> dict[str, float]:
    """Each runner's best time. The first round warms up, and checks that results agree."""
    runners = {"fastseg": functools.partial(with_fastseg, workload)}
    runners |= {engine: functools.partial(with_flox, workload, engine) for engine in ENGINES}
    expected = runners["fastseg"]()
    for engine in ENGINES:
        np.testing.assert_allclose(runners[engine](), expected, rtol=1e-3)
    best = dict.fromkeys(runners, float("inf"))
    for _ in range(ROUNDS):
        for name, runner in runners.items():
            started = time.perf_counter()
            runner()
            best[name] = min(best[name], time.perf_counter() - started)
        # An engine that is far behind another cannot be flox's best, and would only take time.
        cutoff = 2 * min(best[engine] for engine in ENGINES)
        runners = {k: v for k, v in runners.items() if k == "fastseg" or best[k] <= cutoff}
    return best


def main(words: list[str]) -> None:
    print("| Workload | fastseg | flox | Its engine | Ratio |\n|---|--:|--:|---|--:|")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for workload in workloads(folder):
            if not words or any(word in workload.name for word in words):
                best = race(workload)
                engine = min(ENGINES, key=best.__getitem__)
                ratios.append(best[engine] / best["fastseg"])
                times = " | ".join(f"{best[name] * 1e3:.0f} ms" for name in ("fastseg", engine))
                print(f"| {workload.name} | {times} | {engine} | {ratios[-1]:.1f} |", flush=True)
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main(sys.argv[1:])
