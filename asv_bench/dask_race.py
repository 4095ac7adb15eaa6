"""fastseg beside flox on Dask arrays: `python -m asv_bench.dask_race [WORD ...]`.

A time is that of building the graph and computing it on Dask's threads, and a peak is the most
memory that tracemalloc sees meanwhile. flox runs with each of its engines, and is given the best
time and the least peak. WORDs select workloads by name.
"""

from __future__ import annotations

import functools
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import fastseg

ROUNDS = 3
ENGINES = ("flox", "numpy", "numbagg")


class Workload(NamedTuple):
    name: str
    data: Any
    """A Dask array whose first axes are grouped. It may be a transposed view."""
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

    def stored(name: str, shape: tuple[int, ...], chunks: tuple[int, ...]) -> Any:
        path = f"{folder}/{name}"
        rng.random(shape, dtype=np.float32, chunks=chunks).to_zarr(path, compressors=None)
        return da.from_zarr(path)

    field, hours = stored("field", (16_000, 4000), (1000, 2000)), np.arange(16_000)
    month, day = hours // 730 % 12, hours // 24
    name = "Zarr 16k x 4k"
    for op in ("mean", "var", "max"):
        call = method(op, skipna=True)
        yield Workload(f"{name}, {op} skipping NaN by month", field, month, 12, f"nan{op}", call)
    yield Workload(f"{name}, mean by day", field, day, 667, "mean", fastseg.segment_mean)

    name, day_of_year = "Zarr 20 years x 60 x 120, day-of-year mean", np.arange(7300) % 365
    for days in (10, 365):
        cube = stored(f"cube{days}", (7300, 60, 120), (days, 60, 120))
        yield Workload(f"{name}, chunks of {days}", cube, day_of_year, 365, "mean", method("mean"))

    mean = fastseg.unsorted_segment_mean
    maps = rng.random((240, 360, 720), dtype=np.float32, chunks=(24, -1, -1)).persist()
    name, regions = "240 x 360 x 720, zonal mean", zones((360, 720), 24)
    by_cell = maps.transpose(1, 2, 0)
    yield Workload(f"{name} in 450 regions", by_cell, regions, 450, "mean", mean)
    flat = da.where(maps < 0.01, np.nan, maps).reshape(240, -1).persist().T
    call = method("mean", skipna=True)
    yield Workload(f"{name} in the same, skipping NaN", flat, regions.ravel(), 450, "nanmean", call)
    bands = np.arange(360).repeat(720).reshape(360, 720) // 20
    yield Workload(f"{name} in 18 bands of latitude", by_cell, bands, 18, "mean", mean)
    raster = rng.random((8000, 8000), dtype=np.float32, chunks=1000).persist()
    regions = da.from_array(zones((8000, 8000), 100), 1000).persist()
    yield Workload(
        "8k x 8k, lazy ids, zonal mean in 6,400 regions", raster, regions, 6400, "mean", mean
    )

    column = rng.random(20_000_000, dtype=np.float32, chunks=2_000_000).persist()
    ids = rng.integers(0, 1000, 20_000_000, dtype=np.int32, chunks=2_000_000).persist()
    name = "20M x 1, lazy ids"
    yield Workload(f"{name}, mean into 1k", column, ids, 1000, "mean", mean)
    ids = (da.arange(20_000_000, dtype=np.int32, chunks=2_000_000) // 20).persist()
    yield Workload(f"{name}, sorted sum into 1M", column, ids, 10**6, "sum", fastseg.segment_sum)


def zones(shape: tuple[int, int], side: int) -> np.ndarray[Any, Any]:
    """A map of square regions, numbered row by row."""
    rows, columns = (np.arange(extent, dtype=np.int32) // side for extent in shape)
    return rows[:, None] * (columns[-1] + 1) + columns


def with_fastseg(workload: Workload) -> Any:
    return workload.call(workload.data, workload.ids, workload.segments).compute()


def with_flox(workload: Workload, engine: str) -> Any:
    import flox
    import pandas as pd

    rank = workload.ids.ndim
    result, _ = flox.groupby_reduce(
        np.moveaxis(workload.data, range(rank), range(-rank, 0)),
        workload.ids,
        func=workload.flox_function,
        expected_groups=pd.RangeIndex(workload.segments),
        engine=engine,
    )
    return np.moveaxis(result.compute(), -1, 0)


def peak_bytes(runner: Callable[[], Any]) -> int:
    tracemalloc.start()
    try:
        runner()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def race(workload: Workload) -> tuple[dict[str, float], dict[str, int]]:
    """Each runner's best time, and its peak. The first round warms up, and compares the results."""
    runners = {"fastseg": functools.partial(with_fastseg, workload)}
    runners |= {engine: functools.partial(with_flox, workload, engine) for engine in ENGINES}
    expected = runners["fastseg"]()
    for engine in ENGINES:
        np.testing.assert_allclose(runners[engine](), expected, rtol=1e-3)
    peaks = {name: peak_bytes(runner) for name, runner in runners.items()}
    best = dict.fromkeys(runners, float("inf"))
    for _ in range(ROUNDS):
        for name, runner in runners.items():
            started = time.perf_counter()
            runner()
            best[name] = min(best[name], time.perf_counter() - started)
        # An engine that is far behind another cannot be flox's best, and would only take time.
        cutoff = 2 * min(best[engine] for engine in ENGINES)
        runners = {k: v for k, v in runners.items() if k == "fastseg" or best[k] <= cutoff}
    return best, peaks


def main(words: list[str]) -> None:
    print("| Workload | fastseg | flox | Ratio | fastseg's peak | flox's peak |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for workload in workloads(folder):
            if not words or any(word in workload.name for word in words):
                times, peaks = (
                    (each["fastseg"], min(each[engine] for engine in ENGINES))
                    for each in race(workload)
                )
                ratios.append(times[1] / times[0])
                cells = [f"{each * 1e3:.0f} ms" for each in times] + [f"{ratios[-1]:.1f}"]
                cells += [f"{each / 1e6:.0f} MB" for each in peaks]
                print(f"| {workload.name} | {' | '.join(cells)} |", flush=True)
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main(sys.argv[1:])
