"""Large results reuse freed memory, and are ordinary arrays all the same."""

import platform
import re
import resource
from pathlib import Path

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

import fastseg
from tests.support.fresh_python import linux_only, run_fresh, run_with_each_setting

pytestmark = pytest.mark.cpu_only

MIB = 2**20
ROWS = MIB  # of float32


def filled(value, rows=ROWS):
    return fastseg.Segments.from_lengths([rows]).broadcast(np.float32([value]))


@pytest.mark.reaches("pool")
def test_a_result_owns_its_data_and_other_arrays_stay_out_of_the_pool():
    result = filled(1)
    assert result.flags.owndata
    assert result.flags.writeable
    assert get_handler_name(result.copy()) == get_handler_name(np.empty(1))


@pytest.mark.parametrize("rows", [0, 5, ROWS + 1, 3 * ROWS])
@pytest.mark.reaches("pool")
def test_resizing_keeps_the_values_and_adds_zeros(rows):
    filled(7, max(rows, ROWS))
    result = filled(1)
    result.resize(rows, refcheck=False)
    assert (result[:ROWS] == 1).all()
    assert not result[ROWS:].any()


@pytest.mark.reaches("pool")
def test_live_results_never_share_memory(rng):
    live = {}
    for value in range(40):
        # A view alone keeps its block, and storing it frees the one that had its place.
        live[rng.integers(12)] = value, filled(value, ROWS + rng.integers(ROWS // 4))[::1021]
        assert all((view == expected).all() for expected, view in live.values())


ONE, LAST = np.ones(1, np.float32), np.array([ROWS - 1])
ZEROS_THEN_ONE = {
    "sorted": lambda: fastseg.segment_max(ONE, LAST),
    "unsorted": lambda: fastseg.unsorted_segment_sum(ONE, LAST, ROWS),
    "sparse": lambda: fastseg.sparse_segment_mean(ONE, [0], LAST),
    "grad": lambda: fastseg.sparse_segment_sum_grad(ONE, LAST, [0], ROWS),
    "stitch": lambda: fastseg.dynamic_stitch([LAST], [ONE]),
    "cumsum": lambda: last_member_only().cumsum(np.ones(ROWS, np.float32)),
    "softmax": lambda: last_member_only().softmax(np.ones(ROWS, np.float32)),
    "broadcast": lambda: last_member_only().broadcast(ONE),
    "vjp": lambda: fastseg.vjp(last_member_only().max, np.ones(ROWS, np.float32))[1](ONE),
}


def last_member_only():
    return fastseg.Segments.from_ids(np.repeat(np.int32([-1, 0]), [ROWS - 1, 1]))


@pytest.mark.parametrize("call", ZEROS_THEN_ONE.values(), ids=ZEROS_THEN_ONE)
@pytest.mark.reaches("pool")
def test_what_a_block_held_before_never_shows(call):
    stale = [filled(np.nan, rows) for rows in (ROWS, 2 * ROWS) for _ in range(3)]
    del stale
    result = call()
    assert not result[:-1].any()
    assert result[-1] == 1


def mapped_mebibytes():
    return int(Path("/proc/self/status").read_text().split("VmSize:")[1].split()[0]) / 1024


def mebibytes_kept_of_twelve_blocks():
    """Each is 16 MiB. They are mapped one by one, so the address space shows which are kept."""
    groups = fastseg.Segments.from_lengths([1])
    row = np.ones((1, 15 * MIB // 4), np.float32)
    before = mapped_mebibytes()
    results = [groups.broadcast(row) for _ in range(12)]
    del results
    return mapped_mebibytes() - before


@linux_only
def test_the_pool_keeps_few_blocks_and_no_more_than_its_limit():
    expected = {"": 8 * 16, "40": 2 * 16, "0": 0}
    kept = run_with_each_setting(mebibytes_kept_of_twelve_blocks, "FASTSEG_POOL_MB", [*expected])
    assert kept == pytest.approx(expected, abs=4)


def lazily_freed_mebibytes():
    """What the system may take back, as each of five blocks of 16 MiB is freed."""
    groups = fastseg.Segments.from_lengths([1])
    results = [groups.broadcast(np.ones((1, 4 * MIB), np.float32)) for _ in range(5)]
    found = []
    while results:
        results.pop()
        kibibytes = Path("/proc/self/smaps_rollup").read_text().split("LazyFree:")[1].split()[0]
        found.append(int(kibibytes) / 1024)
    return found


@linux_only
def test_the_system_may_take_back_all_but_the_first_blocks():
    assert run_fresh(lazily_freed_mebibytes) == pytest.approx([0, 0, 0, 0, 16], abs=3)


def faults_of_calls_with_several_smaller_arrays():
    data, ids = np.ones((350_000, 2), np.float32), np.arange(350_000, dtype=np.int32)
    counts = []
    for _ in range(10):
        fastseg.segment_sum(data, ids)
        counts.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
    return float(np.median(np.diff(counts)))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="about glibc's heap")
def test_smaller_arrays_keep_their_pages_between_calls():
    assert run_fresh(faults_of_calls_with_several_smaller_arrays) < 100


def mebibytes_of_live_results():
    """The address space and the huge pages that 100 results of 4 MiB take."""
    before = mapped_mebibytes()
    results = [filled(1) for _ in range(100)]
    start = results[0].ctypes.data
    areas = re.findall(
        r"(?ms)^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text()
    )
    (flags,) = (flags for low, high, flags in areas if int(low, 16) <= start < int(high, 16))
    return mapped_mebibytes() - before, "hg" in flags.split()


@linux_only
def test_a_result_takes_its_own_size_and_huge_pages_only_if_numpy_would():
    found = run_with_each_setting(mebibytes_of_live_results, "NUMPY_MADVISE_HUGEPAGE", ["0", "1"])
    assert all(400 <= mebibytes < 420 for mebibytes, _ in found.values())
    has_huge_pages = Path("/sys/kernel/mm/transparent_hugepage").exists()
    assert [is_advised for _, is_advised in found.values()] == [False, has_huge_pages]
