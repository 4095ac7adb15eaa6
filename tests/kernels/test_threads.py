"""No result depends on the number of threads, and that number is the one the user allowed."""

import contextlib
import ctypes
import itertools
import os
import platform

import numpy as np
import pytest
import threadpoolctl

import fastseg
from fastseg._backend.cpu import kernels
from tests.support import arrays
from tests.support.every_call import NAMES, Call, Inputs, digest
from tests.support.fresh_python import linux_only, run_fresh
from tests.support.operations import LOSSES

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.skipif(not kernels.openmp_version(), reason="this build has no OpenMP"),
]

THREAD_COUNTS = [1, 2, 3, 7, 64]


def assert_threads_agree(set_threads, compute, counts=THREAD_COUNTS):
    found = {}
    for count in counts:
        set_threads(count)
        found[count] = compute()
    assert found == dict.fromkeys(counts, found[1])


@pytest.fixture(scope="module", params=[(100_000, 1), (12_000, 33)], ids=["narrow", "wide"])
def inputs(request):
    return Inputs(*request.param)


@pytest.mark.parametrize("name", NAMES)
def test_every_operation_and_gradient(set_threads, paths, inputs, name):
    assert_threads_agree(set_threads, lambda: inputs.call(name).bits())
    # These two read too few rows to need threads here. test_order_paths.py gives them more.
    assert "threads" in paths or name in ("skipping.first", "skipping.last")


@pytest.mark.slow
@pytest.mark.parametrize(("width", "dtype"), [(1, "float64"), (3, "float32"), (130, "float16")])
def test_every_operation_with_work_for_all_threads(set_threads, dtype, width):
    assert_threads_agree(set_threads, Inputs(1_600_000 // width, width, dtype).bits)


@pytest.mark.parametrize("shape", [(1, 300_000), (9, 40_000), (30, 17_000)], ids=str)
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.reaches("split rows")
def test_long_rows_of_logits_which_are_split_only_for_many_threads(set_threads, name, shape):
    assert_threads_agree(set_threads, Inputs(*shape).call(name).bits)


@pytest.mark.parametrize("op", ["sum", "max", "var", "logsumexp", "cumsum", "median", "cummax"])
@pytest.mark.parametrize("shape", [(70, 5_000), (3, 70_000), (5, 2_000, 20)], ids=str)
@pytest.mark.reaches("threads")
def test_along_a_later_axis(set_threads, rng, op, shape):
    segments = fastseg.Segments.from_ids(arrays.ids(rng, shape[1], 50, "giant"))
    call = Call(getattr(segments, op), {"data": arrays.values(rng, shape), "axis": 1})
    assert_threads_agree(set_threads, call.bits)


@pytest.mark.parametrize("op", ["sum", "mean", "var", "argmax", "cumsum"])
def test_one_column_into_more_segments_than_the_cache_holds(set_threads, paths, rng, op):
    ids = arrays.ids(rng, 100_000, 530_000, "zipf", dropped=0.1)
    method = getattr(fastseg.Segments.from_ids(ids, 530_000), op)
    call = Call(method, {"data": arrays.values(rng, len(ids))})
    assert_threads_agree(set_threads, call.bits)
    assert paths & {"scatter by buckets", "sort by buckets"}


@contextlib.contextmanager
def flushing_to_zero():
    """Set this thread's FTZ and DAZ bits, in the last word of glibc's `fenv_t`."""
    libm = ctypes.CDLL("libm.so.6")
    saved, changed = (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    libm.fegetenv(saved)
    libm.fegetenv(changed)
    changed[7] |= 0x8040
    libm.fesetenv(changed)
    try:
        yield
    finally:
        libm.fesetenv(saved)


@pytest.fixture(scope="module")
def subnormal_inputs():
    if (platform.libc_ver()[0], platform.machine()) != ("glibc", "x86_64"):
        pytest.skip("sets flush-to-zero through x86-64 glibc")
    return Inputs(8_000, 8, scale=1e-39)


@pytest.mark.parametrize("name", NAMES)
def test_with_flush_to_zero_in_the_calling_thread(set_threads, subnormal_inputs, name):
    call = subnormal_inputs.call(name)
    with flushing_to_zero():
        assert_threads_agree(set_threads, call.bits, counts=[1, 2, 7])


def test_a_kernel_keeps_subnormals_and_the_callers_mode(subnormal_inputs):
    call = subnormal_inputs.call("segment_sum")
    expected, tiny = call.result(), np.float32([1e-39])
    assert expected.any()
    with flushing_to_zero():
        found = call.result()
        doubled = tiny + tiny
    assert digest(found) == digest(expected)
    assert not doubled.any()
    assert (tiny + tiny).all()


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def threads_in_use(others, sizes=(4_000_000,)):
    """The number that fastseg reports, and the number that have run beside the `others`."""
    seen = set()
    for size in sizes:
        assert fastseg.reduce_sum(np.ones(size, np.float32)) == size
        seen |= thread_ids()
    return [fastseg.get_num_threads(), len(seen - others) + 1]


def threads_under_rising_limits():
    """Limits only rise, since OpenMP's spare threads take a while to end."""
    kernels.guard_against_stalls(None)
    others, found = thread_ids(), {}
    with threadpoolctl.threadpool_limits(2, "openmp"):
        found["threadpoolctl"] = threads_in_use(others)
    found["OMP_NUM_THREADS"] = threads_in_use(others)
    fastseg.set_num_threads(64)
    found["set_num_threads"] = threads_in_use(others)
    found["calls of many sizes"] = threads_in_use(others, 3 * [1_000_000, 80_000])
    with threadpoolctl.threadpool_limits(2, "openmp"):
        found["threadpoolctl over set_num_threads"] = fastseg.get_num_threads()
    return found


@linux_only
def test_each_limit_is_obeyed_and_threads_are_started_once():
    assert run_fresh(threads_under_rising_limits, OMP_NUM_THREADS="5") == {
        "threadpoolctl": [2, 2],
        "OMP_NUM_THREADS": [5, 5],
        "set_num_threads": [64, 64],
        "calls of many sizes": [64, 64],
        "threadpoolctl over set_num_threads": 2,
    }


def bits_asking_for(threads):
    fastseg.set_num_threads(threads)
    return Inputs(30_000, 4).bits()


def on_one_core():
    fastseg.get_num_threads()  # what this remembers must not outlast the affinity
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    return {"threads": threads_in_use(thread_ids()), "bits": bits_asking_for(7)}


@pytest.fixture(scope="module")
def confined():
    """The manual allows stacks of 256 KiB. Less leaves room for other compilers' frames."""
    return run_fresh(on_one_core, OMP_THREAD_LIMIT="2", OMP_STACKSIZE="224K")


@linux_only
def test_cpu_affinity_is_obeyed(confined):
    assert confined["threads"] == [1, 1]


def affinities_after_sharing_a_core():
    data, cores = np.ones((2048, 1024), "f4"), os.sched_getaffinity(0)
    fastseg.reduce_sum(data, 0)
    threads, found = [int(each) for each in thread_ids()], []
    for _ in range(10):
        for allowed, thread in itertools.product([{min(cores)}, cores], threads):
            os.sched_setaffinity(thread, allowed)
        assert (fastseg.reduce_sum(data, 0) == 2048).all()
        found += [sorted(os.sched_getaffinity(thread)) for thread in threads]
    return found


@linux_only
def test_a_thread_that_leaves_the_callers_core_keeps_its_affinity():
    found = run_fresh(affinities_after_sharing_a_core, OMP_WAIT_POLICY="active")
    assert found == len(found) * [sorted(os.sched_getaffinity(0))]


@linux_only
def test_when_openmp_grants_fewer_threads_than_were_asked_for_and_small_stacks(
    set_threads, confined
):
    assert confined["bits"] == bits_asking_for(1)
