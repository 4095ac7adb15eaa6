"""Folding short sorted segments of narrow rows by their ids, with no offsets."""

import os

import numpy as np
import pytest

from fastseg._backend import cpu
from tests.support import arrays
from tests.support.checks import assert_same_bits, invalid

pytestmark = pytest.mark.cpu_only

# Each kind of row: one vector of 4, 8, 16 or 32 bytes, two that overlap, and up to four.
ROWS = [
    *[("float32", width) for width in (1, 2, 3, 4, 5, 7, 8, 9, 15)],
    *[("float64", width) for width in (1, 2, 3, 4, 5, 7)],
]
WIDE_ROWS = [("float32", 16), ("float32", 17), ("float32", 29), ("float64", 12), ("float64", 16)]


@pytest.fixture
def by_ids(paths):
    yield
    if "FASTSEG_TEST_SHIM" not in os.environ:  # which hides the level
        assert ("sorted scatter" in paths) == (cpu.SIMD_LEVEL != "baseline")


def ids_with_long_runs(rng, segments, long_runs):
    """There is less than one member per segment, which suits every kind of row."""
    lengths = rng.poisson(0.4, segments)
    lengths[rng.choice(segments, len(long_runs), replace=False)] = long_runs
    return arrays.ids_of_lengths(lengths).astype(rng.choice(["int32", "int64"]))


@pytest.mark.usefixtures("by_ids")
@pytest.mark.parametrize(("dtype", "width"), [*ROWS, *WIDE_ROWS])
def test_runs_around_each_limit(check, rng, dtype, width):
    ids = ids_with_long_runs(rng, 9001, [*range(30, 36), *range(61, 68), 96, 97, 129, 513, 700])
    data = arrays.values(rng, (len(ids), width), dtype)
    indices = rng.integers(0, len(ids), len(ids), ids.dtype)
    for op in ("sum", "max", "min", "mean"):
        check(f"segment_{op}", data, ids)
    for op in ("sum", "sqrt_n"):
        check(f"sparse_segment_{op}_with_num_segments", data[::-1], indices, ids, 9001)


@pytest.mark.usefixtures("by_ids")
@pytest.mark.parametrize(("dtype", "width"), [*ROWS, ("complex64", 1), ("complex128", 3)])
def test_mostly_empty_segments(check, rng, dtype, width):
    ids = arrays.sorted_ids(rng, 3000, 20_000, "zipf")
    data = arrays.values(rng, (len(ids), width + 1), dtype)[:, 1:]
    for op in ("sum", "mean") if "complex" in dtype else ("sum", "mean", "min", "max"):
        check(f"segment_{op}", data, ids)
        check(f"segment_{op}", data, ids, num_segments=20_003)
    groups = check.segments("from_ids", ids, 20_003)  # which uses offsets instead
    for op in ("sum", "mean") if "complex" in dtype else ("sum", "mean", "sqrt_n", "min", "max"):
        groups(op, data, fill_value=7 + 2j if "complex" in dtype else 7)


@pytest.mark.usefixtures("by_ids")
@pytest.mark.parametrize("op", ["mean", "min"])
def test_a_long_run_may_start_anywhere_in_a_batch(check, rng, op):
    for before in (*range(0, 70, 3), *range(478, 546)):
        for length in (33, 63, 64):
            ids = arrays.ids_of_lengths([*[1] * before, length, *[1] * (before % 3)])
            check(f"segment_{op}", arrays.values(rng, (len(ids), 3)), ids, num_segments=before + 70)


@pytest.mark.usefixtures("by_ids")
def test_more_long_runs_than_a_range_can_list(check, rng):
    ids = ids_with_long_runs(rng, 5000, [40] * 100)
    check("segment_mean", arrays.values(rng, (len(ids), 3)), ids)


@pytest.mark.usefixtures("by_ids")
@pytest.mark.parametrize(("op", "width"), [("sum", 29), ("max", 32), ("mean", 7)])
def test_an_output_that_is_written_past_the_cache(check, rng, op, width):
    segments = 2**22 // width + 77
    lengths = rng.poisson(0.02, segments)
    lengths[[5, 6, segments // 3, -1]] = 100
    lengths[9000:9040] = 40  # more than a range can list
    ids = arrays.ids_of_lengths(lengths)
    check(f"segment_{op}", arrays.values(rng, (len(ids), width)), ids)


@pytest.mark.usefixtures("by_ids")
@pytest.mark.parametrize("width", [1, 5, 12])
def test_long_runs_keep_small_terms_on_any_threads(fs, check, set_threads, rng, width):
    ids = ids_with_long_runs(rng, 100_000, [63, 64, 65, 200, 3000, 9000])
    data = np.full((len(ids), width), 0.06, np.float32)
    data[np.unique(ids, return_index=True)[1]] = 2**20
    expected = check("segment_sum", data, ids)
    for threads in (1, 3):
        set_threads(threads)
        assert_same_bits(fs.segment_sum(data, ids), expected)


@pytest.mark.usefixtures("by_ids")
@pytest.mark.parametrize(("dtype", "width"), [("float32", 1), ("float32", 7), ("float64", 9)])
def test_what_is_not_finite_stays_in_its_segment(check, rng, dtype, width):
    ids = ids_with_long_runs(rng, 3000, [100])
    data = arrays.values(rng, (len(ids), width), dtype, "special")
    check("segment_sum", data, ids)
    for op, start in [("max", -np.inf), ("min", np.inf)]:
        check(f"segment_{op}", np.where(np.isnan(data), start, data).astype(dtype), ids)


@pytest.mark.parametrize("width", [1, 5])
@pytest.mark.parametrize("length", [4, 100])
def test_an_overflow_or_an_extremes_nan_in_a_late_task(check, rng, width, length):
    ids = arrays.ids_of_lengths([*[1] * 60_000, length, 1])
    data = arrays.values(rng, (len(ids), width))
    data[60_000:60_004, -1] = [3e38, 3e38, -3e38, -2e38]
    assert np.isfinite(check("segment_sum", data, ids)).all()
    data[60_001, -1] = np.nan
    assert np.isnan(check("segment_max", data, ids)).sum() == 1


@pytest.mark.parametrize("lengths", [[70_000, *[0] * 70_000, 1], [1, *[0] * 10**5, *[9] * 9000]])
def test_members_that_cannot_be_shared_out(check, rng, lengths):
    ids = arrays.ids_of_lengths(lengths)
    check("segment_mean", arrays.values(rng, (len(ids), 3)), ids)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("repeats", [1, 2])
def test_every_id_and_index_is_checked(fs, rng, dtype, repeats):
    ids = (np.arange(24_000) // repeats + 5).astype(dtype)
    ids[15_000:15_200] = ids[15_000]
    data, indices = np.ones((len(ids), 4), np.float32), rng.integers(0, len(ids), len(ids), dtype)
    far = np.iinfo(dtype).max
    # Among them are the ends of batches, ranges and tasks, and the inside of a long run.
    for at in (1, 32, 511, 512, 513, 6000, 8187, 11_999, 12_000, 12_001, 15_010, 15_100, 23_998):
        for wild in (ids[at - 1] - 1, ids[at + 1] + 1, -1, far, -far, ids[at] + (far + 1) // 2):
            bad = ids.copy()
            bad[at] = wild
            with pytest.raises(fs.InvalidArgumentError, match="segment"):
                fs.segment_sum(data, bad)
        bad = indices.copy()
        bad[at] = len(ids)
        with invalid(f"indices[{at}]"):
            fs.sparse_segment_sum(data, bad, ids)
