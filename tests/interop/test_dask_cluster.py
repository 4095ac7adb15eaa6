"""Lazy calls on a `distributed` cluster of two worker processes, and the Zarr example."""

import contextlib
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Client, Event, LocalCluster

import fastseg
from tests import reference
from tests.support import arrays
from tests.support.checks import invalid

pytestmark = pytest.mark.cpu_only

EXAMPLE = Path(__file__).parents[2] / "examples" / "zarr_out_of_core.py"
PATIENCE = 60


@contextlib.contextmanager
def new_client(folder, **options):
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # The scheduler serves HTTP even with no dashboard, by default on a port that may be taken.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(folder),
        **options,
    )
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with new_client(tmp_path_factory.mktemp("cluster")) as client:
        yield client


def calls(api, data, ids, offsets, indices):
    """One call for each kind of graph."""
    return [
        api.segment_mean(data, ids, 50),
        api.unsorted_segment_max(data, indices, 600),
        api.sparse_segment_sqrt_n(data, indices, ids, 50),
        api.Segments.from_offsets(offsets).std(data, ddof=1),
        api.Segments.from_offsets(offsets, indices=np.arange(600)[::-1]).argmin(data),
        api.Segments.from_ids([0, 1, 0, 1]).softmax(data[:4]),
        api.Segments.from_offsets(offsets).cumsum(data),
        api.Segments.from_ids(np.arange(900) % 601 - 1).broadcast(data),
        api.reduce_logsumexp(data, 0),
        api.dynamic_partition(data, indices % 2, 2)[1],
        api.sparse_softmax_cross_entropy_with_logits(indices % 4, data),
    ]


def test_every_family(client, rng):
    data, ids = arrays.values(rng, (600, 4)), arrays.sorted_ids(rng, 600, 50)
    offsets, indices = np.searchsorted(ids, np.arange(51)), rng.integers(0, 600, 600)
    lazy = da.from_array(data, (200, 2)), da.from_array(ids, 250), offsets
    results = client.compute(calls(fastseg, *lazy, da.from_array(indices, 350)), sync=True)
    reference.assert_close(results, calls(reference, data, ids, offsets, indices))


def test_an_error_arrives_as_it_was_raised(client):
    ids = da.from_array(np.array([0, 1, 9, 1, 8, 0]), 2)
    with invalid("segment_ids[2] = 9 is out of range [0, 2)"):
        client.compute(fastseg.unsorted_segment_sum(da.ones(6, chunks=3), ids, 2), sync=True)


def test_a_reduction_survives_a_killed_worker(client, rng):
    def load(block, block_id=None):
        if block_id[0] == 7 and not Event("killed").is_set():
            Event("reached").set()
            Event("killed").wait(PATIENCE)
        return block

    data, ids = arrays.values(rng, (1200, 3)), arrays.sorted_ids(rng, 1200, 40)
    held_up = da.from_array(data, 100).map_blocks(load, meta=data[:0])
    processes = client.run(os.getpid)
    future = client.compute(fastseg.segment_mean(held_up, da.from_array(ids, 170), 40))
    assert Event("reached", client).wait(PATIENCE)
    # The worker that is held up cannot have finished, so its death loses work in progress.
    stacks = client.call_stack()
    victim = next(worker for worker, tasks in stacks.items() if "in load" in str(tasks))
    os.kill(processes[victim], signal.SIGKILL)
    Event("killed", client).set()
    reference.assert_close(future.result(PATIENCE), reference.segment_mean(data, ids, 40))
    client.wait_for_workers(2, PATIENCE)
    assert processes[victim] not in client.run(os.getpid).values()


def test_anomalies_of_a_cube_that_is_larger_than_the_workers_memory(tmp_path):
    worker_bytes, days = 400_000_000, np.arange(12 * 360)
    month = days // 30 % 12
    # Each day is its number, everywhere.
    by_day = da.from_array(days.astype("float32"), 2160)[:, None, None]
    cube = by_day + da.zeros((len(days), 400, 400), dtype="float32", chunks=(2160, 2, 400))
    assert cube.nbytes > 3 * 2 * worker_bytes
    months = fastseg.Segments.from_ids(month)
    anomalies = cube - months.broadcast(months.mean(cube), chunks=cube.chunks[0])
    with new_client(tmp_path, memory_limit=worker_bytes) as client:
        processes = client.run(os.getpid)
        extremes = client.compute([anomalies.min(0), anomalies.max(0)], sync=True)
        assert client.run(os.getpid) == processes
    expected = days - (np.bincount(month, days) / 360)[month]
    np.testing.assert_allclose(extremes[0], expected.min())
    np.testing.assert_allclose(extremes[1], expected.max())


def test_zarr_example(client, tmp_path, capsys):
    runpy.run_path(str(EXAMPLE))["main"](1, 300, client, str(tmp_path / "small.zarr"))
    output = capsys.readouterr().out
    assert "100% Completed" in output
    assert "agrees with NumPy" in output


@pytest.mark.slow
def test_zarr_example_at_full_size():
    finished = subprocess.run([sys.executable, EXAMPLE], check=True, capture_output=True, text=True)
    assert "agrees with NumPy" in finished.stdout
