"""What lazy calls cost: memory, reads of the data, and threads."""

import subprocess
import sys
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest

import fastseg

pytestmark = pytest.mark.cpu_only


def peak_bytes(lazy):
    tracemalloc.start()
    try:
        dask.compute(lazy, scheduler="sync")
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_sorted_ids_cost_no_full_size_table_a_chunk():
    segments = 2_000_000
    ids = da.arange(0, segments, 100, chunks=1000)
    result = fastseg.segment_mean(da.ones(len(ids), "float32", chunks=1000), ids, segments)
    # One wide table alone would be twice the size of the result.
    assert peak_bytes(result.map_blocks(lambda block: block[:1].copy())) < 1.3 * result.nbytes


@pytest.mark.parametrize("days", [10, 30, 365])
def test_a_day_of_year_mean_holds_few_tables(days):
    cube = da.ones((16 * 365, 3000), dtype="float32", chunks=(days, -1))
    result = fastseg.Segments.from_ids(np.arange(len(cube)) % 365).mean(cube)
    # A table is twice the size of the result. Chunks of a year make one for each level of a tree.
    assert peak_bytes(result) < (16 if days == 365 else 8) * result.nbytes


def test_partitions_that_come_from_the_data_do_not_hold_it_all():
    data = da.random.default_rng(0).random(4_000_000, chunks=100_000)
    sums = [fastseg.reduce_sum(part) for part in fastseg.dynamic_partition(data, data > 0.5, 2)]
    assert peak_bytes(sums) < data.nbytes / 3


@pytest.mark.parametrize("by", ["ids", "lengths"])
def test_a_chunk_of_the_result_reads_only_the_chunks_that_reach_it(by):
    read = []

    def load(block, block_id=None):
        read.append(block_id[0])
        return block

    data = da.ones(100, chunks=10).map_blocks(load, meta=np.empty(0))
    with dask.config.set({"array.chunk-size": "160B"}):
        if by == "ids":
            result = fastseg.segment_sum(data, np.arange(100) // 2)
        else:
            result = fastseg.Segments.from_lengths([2] * 50).sum(data)
    assert result[20:30].compute().tolist() == [2] * 10
    assert sorted(read) == [4, 5]


def test_a_chunk_of_a_broadcast_or_cumsum_reads_only_the_chunks_that_it_needs():
    read = []

    def load(block, block_id=None):
        read.append(block_id[0])
        return block

    data = da.arange(100, chunks=10).map_blocks(load, meta=np.empty(0, int))
    with dask.config.set({"array.chunk-size": "160B"}):
        spread = fastseg.Segments.from_ids([0, 1, 95, 42]).broadcast(data[:96], chunks=2)
    assert spread[2:].compute().tolist() == [95, 42]
    assert sorted(read) == [4, 9]
    read.clear()
    sums = fastseg.Segments.from_ids(np.arange(100) // 15).cumsum(data)
    assert sums[50:52].compute().tolist() == [sum(range(45, 51)), sum(range(45, 52))]
    assert sorted(read) == [3, 4, 5]  # no segment spans the start of chunk 3


def test_cumsum_anomalies_and_filtered_rows_stream():
    data = da.random.default_rng(0).random((8000, 500), chunks=(100, 500))
    days = fastseg.Segments.from_ids(np.arange(8000) // 24)
    weekdays = fastseg.Segments.from_ids(np.arange(8000) % 7)
    is_kept, ids = data[:, 0] > 0.1, (data[:, 1] * 5).astype(int)
    for result in (
        days.cumsum(data),
        weekdays.cumsum(data),
        data - weekdays.broadcast(np.ones((7, 500)), chunks=data.chunks[0]),
        fastseg.unsorted_segment_sum(data[is_kept], ids[is_kept], 5),
    ):
        assert peak_bytes(result.max()) < data.nbytes / 4


def test_a_call_on_a_trillion_rows_allocates_nothing_of_that_size():
    data, ids = da.ones(10**12, chunks=10**10), da.zeros(10**12, dtype="int16", chunks=10**10)
    assert fastseg.segment_sum(data, ids, 5).shape == (5,)
    assert fastseg.Segments.from_lengths([10**12]).var(data).shape == (1,)
    assert fastseg.dynamic_partition(data, ids, 2)[0].ndim == 1
    assert fastseg.Segments.from_lengths([10**12]).cumsum(data).chunks == data.chunks
    assert fastseg.Segments.from_lengths([10**12]).broadcast([1], chunks=10**10).size == 10**12


def test_kernels_in_tasks_use_one_thread(monkeypatch, set_threads):
    set_threads(4)
    outside = fastseg.get_num_threads()
    seen = []

    def spy(kernel):
        return lambda *args: (seen.append(fastseg.get_num_threads()), kernel(*args))[1]

    for name in ("reduce", "scatter", "partition", "cross_entropy", "scan", "take"):
        monkeypatch.setattr(fastseg._backend.cpu, name, spy(getattr(fastseg._backend.cpu, name)))
    data, ids = da.ones((4, 2), chunks=2), [0, 1, 0, 1]
    for result in (
        fastseg.unsorted_segment_sum(data, ids, 2),
        fastseg.reduce_sum(data, 0),
        fastseg.reduce_sum(data, 1),
        fastseg.dynamic_partition(data, ids, 2),
        fastseg.softmax_cross_entropy_with_logits(data, data),
        fastseg.Segments.from_ids([0, 0]).cumsum(data, axis=1),
        fastseg.Segments.from_ids(ids).cumsum(data),
        fastseg.Segments.from_ids(ids).broadcast(data[:2], chunks=2),
    ):
        seen.clear()
        dask.compute(result, scheduler="sync")
        assert set(seen) == {1}
    assert fastseg.get_num_threads() == outside


def test_numpy_calls_do_not_import_dask():
    code = "import sys, fastseg; fastseg.segment_sum([1], [0]); assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
