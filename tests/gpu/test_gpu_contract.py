"""What a call on CuPy arrays promises beside its values: its waits, its stream and its device."""

import functools
import gc
import importlib
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.waits import count_waits

pytestmark = pytest.mark.device_only

ROWS, WIDTH, SEGMENTS = 600, 4, 7

# The most waits allowed per call. A call waits twice if it must size its output and then check ids,
# or if it is a vjp that checks ids in both directions.
CALLS = {
    "fs.segment_sum(data, sorted_ids, SEGMENTS)": 1,
    "fs.segment_mean(data, sorted_ids)": 2,
    "fs.segment_max(data, sorted_ids, SEGMENTS)": 1,
    "fs.unsorted_segment_sum(data, ids, SEGMENTS)": 1,
    "fs.unsorted_segment_sqrt_n(data, ids, SEGMENTS)": 1,
    "fs.unsorted_segment_min(data, ids, SEGMENTS)": 1,
    "fs.sparse_segment_sum(data, indices, sorted_ids)": 2,
    "fs.sparse_segment_mean_with_num_segments(data, indices, sorted_ids, SEGMENTS)": 1,
    "fs.sparse_segment_mean_grad(table, indices, sorted_ids, ROWS)": 1,
    "fs.reduce_sum(data)": 0,
    "fs.reduce_logsumexp(data, 0)": 0,
    "fs.dynamic_partition(data, ids, SEGMENTS)": 1,
    "fs.dynamic_stitch([indices, ids], [data, data])": 1,
    "fs.softmax_cross_entropy_with_logits(data, data)": 0,
    "fs.softmax_cross_entropy_with_backprop(labels=data, logits=data)": 0,
    "fs.sparse_softmax_cross_entropy_with_logits(labels, data)": 1,
    "fs.sparse_softmax_cross_entropy_with_backprop(labels=labels, logits=data)": 1,
    "fs.vjp(fs.segment_max, data, sorted_ids, SEGMENTS)[1](table)": 2,
    "fs.vjp(fs.unsorted_segment_mean, data, ids, SEGMENTS)[1](table)": 2,
    "fs.vjp(fs.sparse_segment_sum, data, indices, sorted_ids, SEGMENTS)[1](table)": 2,
    "fs.vjp(fs.reduce_prod, table, 0)[1](table[0])": 0,
    "fs.vjp(fs.sparse_softmax_cross_entropy_with_logits, labels, data)[1](weights)": 2,
}
REDUCTIONS = "sum prod mean sqrt_n min max var std argmin argmax any all count logsumexp"
SELECTIONS = "first last median nunique mode"
PER_MEMBER = "cumprod cummin cummax rank shift ffill bfill"
METHOD_CALLS = [
    *(f"groups.{name}(data)" for name in REDUCTIONS.split()),
    *(f"groups.{name}(data)" for name in ("softmax", "log_softmax", "cumsum")),
    "groups.broadcast(table)",
    "groups.mean(data, weights=weights, skipna=True, fill_value=0)",
    "groups.sum(data, out=table.copy())",
    *(f"fs.vjp(groups.{name}, data)[1](table)" for name in ("mean", "max", "std", "prod")),
    "fs.vjp(groups.softmax, data)[1](data)",
    "fs.vjp(groups.sum, data, weights=weights, wrt=('data', 'weights'))[1](table)",
    *(f"groups.{name}(gappy)" for name in f"{SELECTIONS} {PER_MEMBER}".split()),
    *(f"groups.{name}(gappy, skipna=True, fill_value=2)" for name in SELECTIONS.split()),
    "groups.quantile(data, (0.1, 0.5), method='nearest')",
    "groups.topk(data, 3)",
    "groups.rank(data, method='dense', fill_value=0)",
    "groups.cumsum(gappy, skipna=True, fill_value=2)",
    "groups.ffill(gappy, fill_value=2)",
    "groups.cov(data, gappy, skipna=True)",
    "groups.corr(data, data[::-1])",
    "groups.std(data, weights=weights)",
    *(f"fs.vjp(groups.{name}, gappy, skipna=True)[1](table)" for name in ("last", "median")),
    *(f"fs.vjp(groups.{name}, gappy)[1](data)" for name in ("shift", "bfill")),
    *(f"fs.vjp(groups.cum{name}, gappy, skipna=True)[1](data)" for name in ("sum", "prod", "max")),
    "fs.vjp(groups.topk, data, 1)[1](table[:, None])",
    "fs.vjp(groups.corr, data, data[::-1], wrt=('x', 'y'))[1](table)",
    "fs.vjp(groups.var, data, weights=weights, wrt=('data', 'weights'))[1](table)",
]
GROUPINGS = [
    "fs.Segments.from_ids(ids, SEGMENTS)",
    "fs.Segments.from_ids(ids, indices=indices)",
    "fs.Segments.from_lengths(lengths)",
]
ID_NAMES = ("ids", "sorted_ids", "indices", "labels", "lengths")

SPIN = """
extern "C" __global__ void spin(long long cycles) {
    long long start = clock64();
    while (clock64() - start < cycles) {}
}
"""


@pytest.fixture
def cupy(backend):
    return backend.cupy


@pytest.fixture
def other_device(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    return cupy.cuda.Device(1)


@pytest.fixture
def delay(backend):
    """Keep the current stream busy, so that on hardware another stream would overtake it.

    The emulator needs no delay: it reports any use of memory that streams leave unordered.
    """
    kernel = backend.cupy.RawKernel(SPIN, "spin")
    return lambda cycles=2 * 10**7: kernel((1,), (1,), (np.int64(backend.size(cycles, 0)),))


@functools.cache
def host_arrays():
    rng = np.random.default_rng(0)
    ids = rng.integers(SEGMENTS, size=ROWS)
    return {
        "data": rng.uniform(0.5, 1.5, (ROWS, WIDTH)).astype(np.float32),
        "table": rng.uniform(0.5, 1.5, (SEGMENTS, WIDTH)).astype(np.float32),
        "weights": rng.uniform(0.5, 1.5, ROWS).astype(np.float32),
        "ids": ids,
        "sorted_ids": np.sort(ids),
        "indices": rng.integers(ROWS, size=ROWS),
        "labels": rng.integers(WIDTH, size=ROWS),
        "lengths": np.bincount(ids),
        "gappy": rng.choice(np.float32([np.nan, 0.75, 1, 1.25]), (ROWS, WIDTH)),
    }


def upload(cupy):
    return {name: cupy.asarray(array) for name, array in host_arrays().items()}


def evaluate(code, arrays, **names):
    constants = {"fs": importlib.import_module("fastseg"), "ROWS": ROWS, "SEGMENTS": SEGMENTS}
    return eval(code, constants | arrays | names)


def parts_of(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def assert_matches_cpu(result, code, grouping="None"):
    expected = evaluate(code, host_arrays(), groups=evaluate(grouping, host_arrays()))
    for part, expected_part in zip(parts_of(result), parts_of(expected), strict=True):
        np.testing.assert_allclose(part.get(), expected_part, 1e-4, 1e-4, err_msg=code)


@pytest.mark.parametrize("code", CALLS)
def test_waits_of_a_call(cupy, code):
    arrays = upload(cupy)
    with count_waits(cupy) as waits:
        result = evaluate(code, arrays)
    assert len(waits) <= CALLS[code]
    assert_matches_cpu(result, code)


@pytest.mark.parametrize("code", CALLS)
@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist], ids=["numpy", "list"])
def test_host_ids_beside_device_data(cupy, code, convert):
    arrays = upload(cupy) | {name: convert(host_arrays()[name]) for name in ID_NAMES}
    with count_waits(cupy) as waits:
        result = evaluate(code, arrays)
    assert len(waits) <= CALLS[code]
    assert_matches_cpu(result, code)


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize("built_from", ["host", "device"])
def test_segments_never_wait_after_their_first_use(cupy, grouping, built_from):
    arrays = upload(cupy)
    groups = evaluate(grouping, arrays if built_from == "device" else host_arrays())
    groups.sum(arrays["data"])
    for code in METHOD_CALLS:
        with count_waits(cupy) as waits:
            result = evaluate(code, arrays, groups=groups)
        assert not waits, code
        assert_matches_cpu(result, code, grouping)


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_argsort_waits_at_most_once_for_its_length(cupy, grouping):
    arrays, code = upload(cupy), "groups.argsort(gappy)"
    groups = evaluate(grouping, arrays)
    for allowed in (1, 0):
        with count_waits(cupy) as waits:
            result = evaluate(code, arrays, groups=groups)
        assert len(waits) <= allowed
        assert_matches_cpu(result, code, grouping)


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_segments_are_built_on_the_device(cupy, monkeypatch, grouping):
    """Only NumPy attributes, NumPy data and pickles download the ids."""
    arrays = upload(cupy)
    with monkeypatch.context() as patch:
        patch.setattr(importlib.import_module("fastseg._gpu"), "to_host", None)
        groups = evaluate(grouping, arrays)
        results = [evaluate(code, arrays, groups=groups) for code in METHOD_CALLS]
        assert groups.num_segments == SEGMENTS
    for name in ID_NAMES:
        arrays[name][...] = 0
    assert_matches_cpu(results[0], METHOD_CALLS[0], grouping)
    expected = evaluate(grouping, host_arrays())
    np.testing.assert_equal(groups.__getstate__(), expected.__getstate__())
    np.testing.assert_array_equal(groups.counts, expected.counts)
    data = host_arrays()["data"]
    np.testing.assert_array_equal(groups.sum(data), expected.sum(data))


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize("has_waited", [False, True])
def test_segments_can_be_captured_in_a_graph(cupy, backend, grouping, has_waited):
    arrays = upload(cupy)
    groups = evaluate(grouping, arrays)
    stream = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    for code in METHOD_CALLS:
        with stream if has_waited else cupy.cuda.get_current_stream():
            evaluate(code, arrays, groups=groups)
        cupy.cuda.Device().synchronize()
        with stream:
            stream.begin_capture()
            try:
                result = evaluate(code, arrays, groups=groups)
            finally:
                graph = stream.end_capture()
            if backend.name == "gpu":  # the emulator has run the work already
                graph.launch(stream)
            assert_matches_cpu(result, code, grouping)


def test_what_is_built_during_a_capture_is_not_kept(cupy):
    """On hardware it stays unwritten, as this graph never runs."""
    arrays = upload(cupy)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.wait_event(cupy.cuda.Stream.null.record())
        code = "groups.cumsum(data)"
        evaluate(code, arrays, groups=evaluate(GROUPINGS[0], arrays))  # compiles the kernels
        groups = evaluate(GROUPINGS[0], arrays)
        stream.begin_capture()
        evaluate(code, arrays, groups=groups)
        stream.end_capture()
        assert not groups._membership.home._kept
        assert_matches_cpu(evaluate(code, arrays, groups=groups), code, GROUPINGS[0])


def test_out_may_not_overlap_another_view_of_one_storage(cupy):
    """Each tensor's array has its own wrapper of the memory."""
    memory = cupy.ones(ROWS + SEGMENTS, np.float32)

    def view(start, length):
        wrapper = cupy.cuda.UnownedMemory(memory[start:].data.ptr, 4 * length, memory, 0)
        return cupy.ndarray((length,), np.float32, cupy.cuda.MemoryPointer(wrapper, 0))

    groups = evaluate(GROUPINGS[0], upload(cupy))
    result = groups.sum(view(0, ROWS), out=view(ROWS, SEGMENTS))
    np.testing.assert_array_equal(result.get(), host_arrays()["lengths"])
    with pytest.raises(evaluate("fs.InvalidArgumentError", {}), match="overlap"):
        groups.sum(view(0, ROWS), out=view(ROWS - 1, SEGMENTS))


def test_reading_strided_ids_keeps_a_stream_chosen_with_use(cupy):
    with cupy.cuda.Stream():
        chosen = cupy.cuda.Stream().use()
        arrays = upload(cupy)
        with pytest.raises(evaluate("fs.InvalidArgumentError", {}), match="out of range"):
            evaluate("fs.unsorted_segment_sum(data[::2], ids[::2], 1)", arrays)
        assert cupy.cuda.get_current_stream() == chosen


@pytest.mark.parametrize("step", [2, -3])
def test_strided_packed_records_are_moved(cupy, step):
    records = np.array([(n, n / 2) for n in range(9)], "i1,f8")
    data = cupy.ndarray(9, records.dtype, cupy.asarray(records.view("u1")).data)[::step]
    ids = np.arange(len(data)) % 2
    parts = evaluate("fs.dynamic_partition(data, ids, 2)", {"data": data, "ids": ids})
    assert [part.get().tolist() for part in parts] == [
        records[::step][ids == part].tolist() for part in range(2)
    ]


@pytest.mark.gpu_only
@pytest.mark.parametrize(
    "code",
    [
        "fs.segment_sum(data, ids, 1)",
        "fs.unsorted_segment_sum(data, ids, 1)",
        "fs.sparse_segment_sum(data, rows, ids, 1)",
    ],
)
def test_a_call_waits_only_for_its_ids_to_be_checked(cupy, code):
    data, ids = cupy.ones((2**18, 2**11), np.float32), cupy.zeros(2**18, np.int32)
    arrays = {"data": data, "ids": ids, "rows": cupy.arange(len(ids))}
    stream, returned_early = cupy.cuda.get_current_stream(), []
    for _ in range(20):
        stream.synchronize()
        evaluate(code, arrays)
        returned_early.append(not stream.done)
    assert any(returned_early)


@pytest.mark.gpu_only
def test_segments_return_while_the_gpu_is_still_busy(cupy, delay):
    """This also sees waits inside CuPy and the driver, which cannot be counted."""
    with cupy.cuda.Stream(non_blocking=True) as stream:
        arrays = upload(cupy)
        groups = evaluate(GROUPINGS[0], arrays)
        for code in METHOD_CALLS:
            evaluate(code, arrays, groups=groups)
        delay(4 * 10**9)
        for code in METHOD_CALLS:
            evaluate(code, arrays, groups=groups)
            assert not stream.done, code
        stream.synchronize()


@pytest.mark.parametrize("code", CALLS)
def test_work_runs_on_the_current_stream(cupy, delay, code):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        sources = upload(cupy)
        evaluate(code, sources)  # compiling would outlast the delay
        arrays = {name: cupy.zeros_like(source) for name, source in sources.items()}
        delay()
        for name, source in sources.items():
            arrays[name][...] = source
        result = evaluate(code, arrays)
        assert cupy.cuda.get_current_stream() == stream
        assert_matches_cpu(result, code)


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize("built_from", ["host", "device"])
def test_segments_pass_between_streams(cupy, delay, grouping, built_from):
    """What a call caches on one stream must be safe for the same call on another stream."""
    arrays = upload(cupy)
    cupy.cuda.Device().synchronize()
    builder, *users = [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
    with builder:
        groups = evaluate(grouping, arrays if built_from == "device" else host_arrays())
    for code in METHOD_CALLS:
        with users[0]:
            delay()
            first = evaluate(code, arrays, groups=groups)
        with users[1]:
            assert_matches_cpu(evaluate(code, arrays, groups=groups), code, grouping)
        with users[0]:
            assert_matches_cpu(first, code, grouping)


def test_segments_may_be_dropped_while_another_stream_uses_them(cupy, delay):
    arrays = upload(cupy)
    groups = evaluate(GROUPINGS[1], host_arrays())
    groups.max(arrays["data"]).get()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        delay()
        result = groups.max(arrays["data"])
    del groups
    cupy.zeros(ROWS, np.int64)  # reuses the memory of the ids
    with stream:
        assert_matches_cpu(result, "groups.max(data)", GROUPINGS[1])


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_shared_arrays_may_be_collected_together_with_their_streams(cupy):
    origin, user = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    gc.collect()  # makes them the oldest generation, which is finalised first
    with origin:
        cycle = [cupy.zeros(ROWS)]
        cycle.append(importlib.import_module("fastseg._gpu").share(cycle))
    with user:
        cycle[1]()
    shared = weakref.ref(cycle[1])
    del origin, user, cycle
    gc.collect()
    assert shared() is None


def test_threads_with_their_own_streams_share_one_segments(cupy):
    groups = evaluate(GROUPINGS[1], host_arrays())
    code = "fs.vjp(groups.max, data)[1](table)"

    def work(_):
        with cupy.cuda.Stream(non_blocking=True):
            assert_matches_cpu(evaluate(code, upload(cupy), groups=groups), code, GROUPINGS[1])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_nothing_is_freed_under_a_thread_that_wins_the_race_to_build_it(cupy, monkeypatch):
    """Both threads build every cached value. Any copy that a thread uses must stay alive."""
    groups = evaluate(GROUPINGS[1], host_arrays())
    code = "fs.vjp(groups.max, data)[1](table)"
    backend = importlib.import_module("fastseg._gpu")
    share, together, used = backend.share, threading.Barrier(2, timeout=60), []

    def share_together(value):
        get = share(value)
        together.wait()

        def noting_get():
            used.append(weakref.ref(noting_get))
            return get()

        return noting_get

    def work(_):
        with cupy.cuda.Stream(non_blocking=True):
            assert_matches_cpu(evaluate(code, upload(cupy), groups=groups), code, GROUPINGS[1])

    monkeypatch.setattr(backend, "share", share_together)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))
    gc.collect()
    assert used
    assert all(getter() is not None for getter in used)


@pytest.mark.parametrize("code", CALLS)
def test_work_runs_on_the_arrays_device(cupy, other_device, code):
    with other_device:
        arrays = upload(cupy)
    result = evaluate(code, arrays)
    assert cupy.cuda.Device().id == 0
    assert all(part.device == other_device for part in parts_of(result))
    assert_matches_cpu(result, code)


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_one_segments_serves_two_devices(cupy, other_device, grouping):
    groups = evaluate(grouping, host_arrays())
    for device in (other_device, cupy.cuda.Device(0)):
        with device:
            arrays = upload(cupy)
            spare = arrays["table"].copy()
        for code in METHOD_CALLS:
            result = evaluate(
                code.replace("table.copy()", "spare"), arrays, groups=groups, spare=spare
            )
            assert all(part.device == device for part in parts_of(result)), code
            assert_matches_cpu(result, code, grouping)


def test_segments_read_their_ids_in_the_stream_of_the_ids_device(cupy, other_device, delay):
    with other_device, cupy.cuda.Stream(non_blocking=True):
        source = upload(cupy)["ids"]
        ids = cupy.zeros_like(source)
        delay()
        ids[...] = source
        with cupy.cuda.Device(0):
            groups = evaluate(GROUPINGS[0], {"ids": ids})
    np.testing.assert_array_equal(groups.counts, host_arrays()["lengths"])


def test_torchs_stream_is_current_only_during_a_call(cupy, monkeypatch):
    torch = importlib.import_module("torch")
    of_torch = cupy.cuda.Stream()
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: of_torch)
    on_gpu = SimpleNamespace(is_cuda=True, get_device=lambda: 0)
    with cupy.cuda.Stream():
        chosen = cupy.cuda.Stream().use()
        with importlib.import_module("fastseg._inputs.tensors").stream_scope([on_gpu]):
            assert cupy.cuda.get_current_stream() == of_torch
        assert cupy.cuda.get_current_stream() == chosen


@pytest.mark.parametrize(
    "code",
    [
        "fs.segment_sum(data, far['sorted_ids'])",
        "fs.unsorted_segment_sum(far['data'], ids, SEGMENTS)",
        "fs.sparse_segment_sum(data, far['indices'], sorted_ids)",
        "fs.sparse_segment_sum_grad(table, indices, far['sorted_ids'], ROWS)",
        "fs.dynamic_partition(data, far['ids'], SEGMENTS)",
        "fs.dynamic_stitch([indices, ids], [data, far['data']])",
        "fs.softmax_cross_entropy_with_logits(far['data'], data)",
        "fs.sparse_softmax_cross_entropy_with_logits(far['labels'], data)",
        "fs.Segments.from_ids(ids).sum(data, weights=far['weights'])",
        "fs.Segments.from_ids(ids).sum(data, out=far['table'])",
        "fs.vjp(fs.segment_sum, data, sorted_ids)[1](far['table'])",
    ],
)
def test_data_on_two_gpus_is_an_error(cupy, other_device, code):
    with other_device:
        far = upload(cupy)
    with pytest.raises(evaluate("fs.InvalidArgumentError", {}), match="GPU"):
        evaluate(code, upload(cupy), far=far)


def test_numpy_input_never_imports_cupy():
    script = f"""if True:
        import importlib.util, sys
        from {__name__} import CALLS, GROUPINGS, METHOD_CALLS, evaluate, host_arrays
        groups = evaluate(GROUPINGS[1], host_arrays())
        for code in [*CALLS, *METHOD_CALLS]:
            evaluate(code, host_arrays(), groups=groups)
        print(bool(importlib.util.find_spec("cupy")), "cupy" in sys.modules)
    """
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2])
    assert output.split() == [b"True", b"False"]
