"""Absurd sizes, a cap on memory, and inputs that must not be written."""

import contextlib
import functools
import itertools
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fastseg
from tests.support.every_call import METHODS, NAMES, Inputs, digest, flatten
from tests.support.fresh_python import linux_only, run_fresh

pytestmark = pytest.mark.cpu_only

REFUSALS = (MemoryError, fastseg.InvalidArgumentError)


@contextlib.contextmanager
def memory_cap(spare_bytes):
    """Let the address space grow by no more than this."""
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(
        resource.RLIMIT_AS, (pages * resource.getpagesize() + spare_bytes, before[1])
    )
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


ROWS = np.ones((2, 8), np.float32)
ABSURD_CALLS = {
    "sorted id": lambda n: fastseg.segment_sum(ROWS, [0, n]),
    "sorted num_segments": lambda n: fastseg.segment_max(ROWS, [0, 1], n),
    "unsorted id": lambda n: fastseg.unsorted_segment_sum(ROWS, [0, n], 2),
    "unsorted num_segments": lambda n: fastseg.unsorted_segment_mean(ROWS, [1, 0], n),
    "sparse id": lambda n: fastseg.sparse_segment_mean(ROWS, [1, 0], [0, n]),
    "sparse index": lambda n: fastseg.sparse_segment_sum(ROWS, [n, 0], [0, 1]),
    "output_dim0": lambda n: fastseg.sparse_segment_sum_grad(ROWS, [1, 0], [0, 1], n),
    "num_partitions": lambda n: fastseg.dynamic_partition(ROWS, [1, 0], n),
    "stitch index": lambda n: fastseg.dynamic_stitch([[0, n]], [ROWS]),
    "label": lambda n: fastseg.sparse_softmax_cross_entropy_with_logits([0, n], ROWS),
    "Segments id": lambda n: fastseg.Segments.from_ids([n, 0]).sum(ROWS),
    "Segments counts": lambda n: fastseg.Segments.from_ids([0, 1], n).counts,
    "Segments softmax": lambda n: fastseg.Segments.from_ids([1, 0], n).softmax(ROWS),
    "Segments cumsum": lambda n: fastseg.Segments.from_ids([1, 0], n).cumsum(ROWS),
    "Segments median": lambda n: fastseg.Segments.from_ids([1, 0], n).median(ROWS),
    "Segments first": lambda n: fastseg.Segments.from_ids([1, 0], n).first(ROWS),
    "Segments rank": lambda n: fastseg.Segments.from_ids([1, 0], n).rank(ROWS),
    "k": lambda n: fastseg.Segments.from_ids([1, 0]).topk(ROWS, n),
    "Segments length": lambda n: fastseg.Segments.from_lengths([1, n]).broadcast(ROWS),
}


@linux_only
@pytest.mark.parametrize("name", ABSURD_CALLS)
def test_an_absurd_size_is_refused_at_once(name):
    start = time.thread_time()
    for size in (2**31 - 1, 2**32 + 1, 2**45, 2**59, 2**63 - 2, 2**63 - 1, 2**64 - 1, 2**80):
        with memory_cap(2**30), pytest.raises(REFUSALS):
            ABSURD_CALLS[name](size)
    assert time.thread_time() - start < 1


@pytest.mark.parametrize("size", [2**62, 2**63 - 2, 2**63 - 1])
def test_a_broadcast_array_too_long_ever_to_read_is_refused(size):
    data = np.broadcast_to(np.int8(1), size)
    with pytest.raises(REFUSALS):
        fastseg.reduce_sum(data)
    with pytest.raises(REFUSALS):
        fastseg.Segments.from_lengths([size - 1, 1]).max(data)


def attempts_under_a_rising_cap(attempt):
    """Yield None for each of its allocations that fails in turn, and then `attempt`'s result."""
    for step in itertools.count():
        try:
            with memory_cap(step**2 * 2**15):
                found = attempt()
        except MemoryError:
            yield None
        else:
            yield found
            return


def grow_the_stack(levels=800):
    """Recurse through C. Under a cap, a kernel that is the first to need more stack would die."""
    return levels and next(map(grow_the_stack, [levels - 1]))


def max_with_no_offsets_yet(data, out=None):
    return fastseg.Segments.from_ids([0, 0, 199_999]).max(data, out=out)


def memory_errors():
    """Count each call's, without and with `out`, and name the calls that one of them spoiled."""
    fastseg.set_num_threads(2)
    grow_the_stack()
    np.setbufsize(16)  # NumPy itself crashes if a ufunc cannot allocate its buffer
    inputs = Inputs(20_000, 12)
    errors = {"counts": [], "wrong results": [], "counts with out": {}, "changed outs": []}
    for name in NAMES:
        expected = inputs.call(name).bits()
        *failed, found = attempts_under_a_rising_cap(inputs.call(name).with_gradients)
        errors["counts"].append(len(failed))
        errors["wrong results"] += [name] * (digest(found) != expected)
    inputs = Inputs(60_000, 3)
    calls = {name: inputs.call(name) for name in METHODS}
    groups = fastseg.Segments.from_ids(np.arange(20_000) % 10_000)
    calls["panels"] = groups.var, {"data": np.ones((64, 20_000), np.float32), "axis": 1}
    calls["mostly empty"] = max_with_no_offsets_yet, {"data": np.float32([np.nan, 1, 1])}
    for name, (function, arguments) in calls.items():
        outs = [np.ones_like(each) for each in flatten(function(**arguments))]
        out = outs[0] if len(outs) == 1 else outs
        attempts = attempts_under_a_rising_cap(functools.partial(function, **arguments, out=out))
        intact = [np.equal(outs, 1).all() for found in attempts if found is None]
        errors["counts with out"][name] = len(intact)
        errors["changed outs"] += [name] * (not all(intact))
    return errors | {"imported numpy.ma": "numpy.ma" in sys.modules}


@pytest.fixture(scope="module")
def errors():
    # With these, glibc maps each array afresh, and cannot serve it from memory that it has kept.
    return run_fresh(
        memory_errors,
        MALLOC_MMAP_THRESHOLD_="16384",
        MALLOC_TRIM_THRESHOLD_="0",
        MALLOC_ARENA_MAX="1",
    )


@linux_only
def test_a_failed_allocation_is_a_memory_error_and_spoils_nothing(errors):
    assert np.median(errors["counts"]) > 1
    assert errors["wrong results"] == []


@linux_only
def test_no_call_imports_masked_arrays(errors):
    # An import that runs out of memory may raise anything.
    assert not errors["imported numpy.ma"]


@linux_only
def test_out_is_untouched_after_a_memory_error(errors):
    # These need more scratch than the heap has spare. Whether a plain fold fails is up to chance.
    for name in ("shuffled.median", "shuffled.rank", "gathered.mode", "panels"):
        assert errors["counts with out"][name] > 1
    assert errors["changed outs"] == []


def test_a_thread_with_a_stack_of_256_kib():
    inputs = Inputs(3_000, 28), Inputs(20_000, 2, "float16")
    before = threading.stack_size(256 * 1024)
    try:
        with ThreadPoolExecutor(1) as pool:
            found = list(pool.map(Inputs.bits, inputs))
    finally:
        threading.stack_size(before)
    assert found == [each.bits() for each in inputs]


@pytest.fixture(scope="module")
def inputs_in_memory_and_on_disk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memmaps")
    mapped = Inputs(4_096, 13)
    for name, value in vars(mapped).items():
        if isinstance(value, np.ndarray):
            value.tofile(folder / name)
            setattr(mapped, name, np.memmap(folder / name, value.dtype, "r", shape=value.shape))
    return Inputs(4_096, 13), mapped


@pytest.mark.parametrize("name", NAMES)
def test_read_only_memmaps(inputs_in_memory_and_on_disk, name):
    in_memory, on_disk = inputs_in_memory_and_on_disk
    assert on_disk.call(name).bits() == in_memory.call(name).bits()


@pytest.mark.parametrize("dtype", ["S0", "U0"])
def test_strings_of_no_length_expose_no_memory(dtype):
    data, ids = np.ndarray(300, dtype), np.arange(300)
    for move in (
        lambda: fastseg.dynamic_partition(data, ids % 2, 2)[0],
        lambda: fastseg.dynamic_stitch([ids], [data]),
        lambda: fastseg.Segments.from_ids(ids).broadcast(data),
    ):
        np.ones(300 * np.empty(0, dtype).itemsize, np.uint8)  # leaves its bytes to the next array
        assert not any(move().tobytes())
