"""Monthly statistics and anomalies of a Zarr array, several times larger than the cluster memory.

    python examples/zarr_out_of_core.py

It writes 3.4 GB of made-up hourly temperatures, with gaps, to a temporary folder. Two worker
processes of 400 MB each then reduce it in one pass, and store its anomalies in another. It needs
dask[distributed] and zarr.
"""

import argparse
import tempfile
import time

import dask.array as da
import numpy as np
from dask.utils import format_bytes
from distributed import Client, LocalCluster, progress

import fastseg

WORKERS = 2
WORKER_MEMORY = 400_000_000
HOURS_PER_YEAR = 8766
CHUNKS = (1000, 2000)


def made_up_temperatures(hours, stations):
    """A yearly cycle plus noise, in which one reading in a hundred is missing."""
    season = -10 * da.cos(da.arange(hours, chunks=CHUNKS[0]) * (2 * np.pi / HOURS_PER_YEAR))
    noise = da.random.default_rng(0).random((hours, stations), dtype=np.float32, chunks=CHUNKS)
    return da.where(noise < 0.01, np.nan, season.astype(np.float32)[:, None] + 20 * noise)


def run_with_progress(client, title, lazy):
    print(title)
    started = time.perf_counter()
    futures = client.compute(lazy)
    progress(futures)
    results = client.gather(futures)
    print(f"\n  took {time.perf_counter() - started:.1f} s")
    return results


def main(years, stations, client, store):
    hours = years * HOURS_PER_YEAR
    writing = made_up_temperatures(hours, stations).to_zarr(store, compute=False, compressors=None)
    run_with_progress(client, "Writing", writing)

    temperatures = da.from_zarr(store)
    times = np.datetime64("2000-01-01T00") + np.arange(hours)
    month = times.astype("datetime64[M]").astype(int) % 12
    by_month = fastseg.Segments.from_ids(month, 12)
    statistics = [
        by_month.mean(temperatures, skipna=True),
        by_month.std(temperatures, skipna=True),
        by_month.max(temperatures, skipna=True),
    ]
    memory = WORKERS * WORKER_MEMORY
    title = f"Reducing {format_bytes(temperatures.nbytes)} in {format_bytes(memory)} of memory"
    mean, std, highest = run_with_progress(client, title, statistics)

    anomalies = temperatures - by_month.broadcast(mean, chunks=temperatures.chunks[0])
    writing = anomalies.to_zarr(f"{store}.anomalies", compute=False, compressors=None)
    run_with_progress(client, "Storing the anomalies", writing)

    print("\nStation 0\nmonth   mean    std    max")
    for number in range(12):
        print(
            f"{number + 1:5} {mean[number, 0]:6.1f} {std[number, 0]:6.1f} {highest[number, 0]:6.1f}"
        )
    january = temperatures[:, 0].compute()[month == 0].astype(np.float64)
    expected = np.nanmean(january), np.nanstd(january), np.nanmax(january)
    np.testing.assert_allclose((mean[0, 0], std[0, 0], highest[0, 0]), expected, atol=1e-4)
    stored = da.from_zarr(f"{store}.anomalies")[:, 0].compute()[month == 0]
    np.testing.assert_allclose(stored, january - expected[0], atol=1e-4)
    print("January agrees with NumPy.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--years", type=int, default=12)
    parser.add_argument("--stations", type=int, default=8000)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit=WORKER_MEMORY,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=folder,
        ) as cluster,
        Client(cluster) as client,
    ):
        main(options.years, options.stations, client, f"{folder}/temperatures.zarr")
