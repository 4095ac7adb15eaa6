"""Python threads: sharing a `Segments`, changing ids under a call, and running beside a kernel."""

import contextlib
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import fastseg
from fastseg._backend import cpu as _cpu_backend
from fastseg._plans.grouping import total_recipe
from tests.support.every_call import NAMES, Call, Inputs
from tests.support.operations import FUNCTIONS, LOSSES, TRAITS, WITHOUT_GRADIENT

pytestmark = pytest.mark.cpu_only

TAKING_IDS = [name for name in FUNCTIONS if TRAITS[name].ids]
MOST_ATTEMPTS = 500


@contextlib.contextmanager
def repeating(action):
    """Have another thread do `action` over and over."""
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            action()

    with ThreadPoolExecutor(1) as pool:
        repetition = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        repetition.result()


@contextlib.contextmanager
def switch_interval(seconds):
    before = sys.getswitchinterval()
    sys.setswitchinterval(seconds)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


@pytest.mark.parametrize("way", ["shuffled", "gathered", "weighted"])
def test_eight_threads_share_a_segments_from_its_first_use(way):
    inputs = Inputs(8_000, 12)
    calls = [inputs.call(name) for name in NAMES if name.startswith(f"{way}.")]
    expected = [call.bits() for call in calls]
    shared, start = inputs.grouping(way), threading.Barrier(8)

    def run_all(first):
        start.wait()
        order = np.roll(np.arange(len(calls)), -first)
        methods = {k: getattr(shared, calls[k].function.__name__) for k in order}
        found = {k: Call(method, calls[k].arguments).bits() for k, method in methods.items()}
        return [found[k] for k in sorted(found)]

    with switch_interval(1e-5), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run_all, range(0, 16, 2))) == 8 * [expected]


def assert_survives_changing_ids(rng, compute, all_ids):
    """Any result or error will do meanwhile. A stray access crashes, or stops a sanitizer."""
    expected = compute()
    versions = []
    for ids in all_ids:
        far = min(2**45, np.iinfo(ids.dtype).max)
        wild = np.where(rng.random(len(ids)) < 0.01, rng.choice([-1, -far, far], len(ids)), ids)
        valid = [ids[::-1].copy(), np.zeros_like(ids), np.full_like(ids, ids.max())]
        versions += [(ids, each) for other in [wild, *valid] for each in (other, ids.copy())]

    def change():
        for ids, version in versions:
            ids[:] = version

    disturbed = 0
    with switch_interval(1e-5), repeating(change):
        for _ in range(MOST_ATTEMPTS):
            try:
                disturbed += compute() != expected
            except (ValueError, IndexError, MemoryError):
                disturbed += 1
            if disturbed == 8:
                break
    assert disturbed, "the other thread never changed the ids during a call"
    assert compute() == expected


@pytest.mark.parametrize("shape", [(40_000, 1), (6_000, 33)], ids=["narrow", "wide"])
@pytest.mark.parametrize("name", TAKING_IDS)
def test_ids_that_change_during_a_call(rng, name, shape):
    call = Inputs(*shape).call(name)
    assert_survives_changing_ids(rng, call.bits, call.ids())


@pytest.mark.parametrize(("width", "path"), [(1, "scatter by buckets"), (9, "sort by buckets")])
def test_ids_that_change_among_more_segments_than_the_cache_holds(paths, rng, width, path):
    ids = rng.integers(0, 300_000, 100_000)
    data = rng.random((len(ids), width))
    arguments = {"data": data, "segment_ids": ids, "num_segments": 300_000}
    assert_survives_changing_ids(rng, Call(fastseg.unsorted_segment_mean, arguments).bits, [ids])
    assert path in paths


@pytest.mark.parametrize("op", ["sum", "mean", "max"])
@pytest.mark.parametrize("width", [2, 7, 40])
@pytest.mark.parametrize("segments", [50, 30_000])
def test_int32_ids_that_change_while_they_are_read_in_place(rng, op, width, segments):
    ids = rng.integers(0, segments, 40_000, np.int32)
    data = rng.random((len(ids), width), np.float32)
    arguments = {"data": data, "segment_ids": ids, "num_segments": segments}
    call = Call(getattr(fastseg, f"unsorted_segment_{op}"), arguments)
    assert_survives_changing_ids(rng, call.bits, [ids])


@pytest.mark.parametrize("width", [1, 3, 4, 5, 12])
@pytest.mark.parametrize("segments", [1_000, 40_000])
def test_sorted_ids_and_indices_that_change_in_short_segments(rng, width, segments):
    indices, ids = rng.integers(0, 900, 40_000), np.sort(rng.integers(0, segments, 40_000))
    data = rng.random((900, width), np.float32)
    arguments = {"data": data, "indices": indices, "segment_ids": ids, "num_segments": segments}
    call = Call(fastseg.sparse_segment_sum, arguments)
    assert_survives_changing_ids(rng, call.bits, [indices, ids])


@pytest.mark.parametrize("width", [1, 4, 12])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_sorted_ids_that_change_during_a_walk(rng, width, dtype):
    ids = np.sort(rng.integers(0, 400, 40_000, dtype))
    data = rng.random((len(ids), width), np.float32)
    call = Call(fastseg.segment_mean, {"data": data, "segment_ids": ids, "num_segments": 400})
    assert_survives_changing_ids(rng, call.bits, [ids])


def flipping_the_last(values, wild):
    """Have another thread switch the last value between 0 and `wild`."""

    def flip():
        values[-1] = wild
        time.sleep(0)
        values[-1] = 0
        time.sleep(0)

    return repeating(flip)


KEY_COLUMNS = {
    "integers": lambda values: values,
    "times": lambda values: values.view("M8[s]"),
    "floats": lambda values: values.view(np.float64),
    "bytes": lambda values: values.view("S8"),
    "pandas": lambda values: pd.Series(values, copy=False),
}


@pytest.mark.parametrize("column", KEY_COLUMNS.values(), ids=KEY_COLUMNS)
def test_keys_that_change_while_a_segments_is_built(column):
    values = np.arange(500_000) % 1000
    keys = column(values)
    with switch_interval(1e-5), flipping_the_last(values, 2**40):
        for _ in range(30 if keys is values else 5):
            segments = fastseg.Segments.from_keys(keys)
            assert segments.counts.sum() in (len(values) - 1, len(values))
            assert segments.num_segments in (1000, 1001)


def test_partitions_that_change_while_a_dask_graph_is_built():
    partitions = np.arange(500_000) % 3
    data = da.ones(len(partitions), chunks=250_000)
    with switch_interval(1e-5), flipping_the_last(partitions, 2**40):
        for _ in range(30):
            with contextlib.suppress(fastseg.InvalidArgumentError):
                parts = fastseg.dynamic_partition(data, partitions, 3)
                assert sum(map(len, parts)) == len(data)


@pytest.mark.parametrize("op", ["sum", "prod", "argmax", "softmax", "cumsum", "median", "last"])
def test_ids_that_change_while_a_segments_is_built(rng, op):
    inputs = Inputs(20_000, 3)
    assert_survives_changing_ids(
        rng, lambda: inputs.call(f"gathered.{op}").bits(), [inputs.shuffled, inputs.indices]
    )


@pytest.mark.parametrize("name", [name for name in TAKING_IDS if name not in WITHOUT_GRADIENT])
@pytest.mark.parametrize("values", [[-(2**45), -1, 0, 1, 2**45], [0], [1]], ids=str)
def test_ids_that_change_before_a_pullback(rng, name, values):
    call = Inputs(2_000, 2).call(name)
    result, pullback = fastseg.vjp(call.function, **call.arguments)
    shape = np.shape(pullback(result)[0])
    for ids in call.ids():
        ids[:] = rng.choice(values, len(ids))
    with contextlib.suppress(fastseg.InvalidArgumentError):
        assert np.shape(pullback(result)[0]) == shape


def test_parts_that_change_size_before_a_pullback():
    partitions = np.array([0, 0, 0, 1])
    parts, pullback = fastseg.vjp(fastseg.dynamic_partition, np.ones(4), partitions, 2)
    partitions[:] = 1
    with pytest.raises(fastseg.InvalidArgumentError, match="partitions was changed"):
        pullback(parts)


@pytest.mark.parametrize("threads", [1, 2])
def test_every_kernel_releases_the_gil(set_threads, threads):
    """Threads are never made to switch, so the watcher runs only while the GIL is given up."""
    set_threads(threads)
    kernels = {
        name
        for name, value in vars(_cpu_backend).items()
        if callable(value) and value.__module__.startswith("fastseg._cpu")
        if not name.startswith(("prefers_", "can_"))
    } - {"empty", "plain_dot", "runs_if_sorted"}  # `dot` runs the second; the third, `find_runs`
    if _cpu_backend.SIMD_LEVEL == "baseline":
        kernels.remove("scatter_sorted")  # which has no loops there
    inputs = Inputs(60_000, 2)
    names = [*LOSSES, "sparse_segment_sum_grad", "dynamic_partition", "dynamic_stitch"]
    names += ["segment_prod", "shuffled.cumsum", "shuffled.max", "weighted.sum"]
    names += ["weighted.cumsum", "weighted.shift"]
    names += ["shuffled.first", "shuffled.shift", "shuffled.rank", "gathered.max"]
    bags = inputs.call("sparse_segment_sum")
    bags.arguments["sparse_gradient"] = True
    by_columns = np.ones((4000, 100), order="F")
    column = np.ones(60_000)
    recipe = total_recipe(column.dtype)
    running, seen = [None], set()

    def note(_frame, event, function):
        if event.startswith("c_") and function.__name__ in kernels:
            is_ours = function is getattr(_cpu_backend, function.__name__)
            running[0] = function.__name__ if is_ours and event == "c_call" else None

    def watch():
        seen.add(running[0])
        time.sleep(1e-5)

    with switch_interval(1000), repeating(watch):
        sys.setprofile(note)
        try:
            for _ in range(20):
                inputs.bits(names)
                bags.bits()
                fastseg.unsorted_segment_sum(by_columns, np.arange(4000) % 9, 9)
                fastseg.segment_sum(np.ones(60_000), np.arange(60_000, dtype=np.uint16))
                # Only compiled code calls this one, which the profiler does not see.
                _cpu_backend.reduce_sorted(recipe, column, np.arange(60_000), None, column.copy())
                if kernels <= seen:
                    break
        finally:
            sys.setprofile(None)
    assert len(kernels) > 10
    assert kernels <= seen
