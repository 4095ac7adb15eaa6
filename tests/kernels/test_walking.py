"""Folding sorted segments of narrow rows by a walk along their ids."""

import os

import numpy as np
import pytest

from fastseg._backend import cpu
from tests.support import arrays
from tests.support.checks import assert_same_bits, invalid

pytestmark = pytest.mark.cpu_only

HAS_WALKS = cpu.SIMD_LEVEL != "baseline" and "FASTSEG_TEST_SHIM" not in os.environ
ID_DTYPES = ["int32", "int64"]
# Blocks of rows of 4, 8 and 16 bytes, and rows of one to four vectors, whole or overlapping.
GATHERED_ROWS = [
    *[("float32", width) for width in (1, 2, 4, 8, 9, 16, 17)],
    *[("float64", width) for width in (1, 2, 4, 7, 12)],
]
ROWS = [*GATHERED_ROWS, ("float32", 25), ("float32", 32), ("float64", 15)]


def lengths_around_limits(dtype, width):
    """Those of steps, blocks, and the first two rounds of the loop for such rows."""
    rounds = (120, 240) if width * np.dtype(dtype).itemsize > 16 else (416, 832, 1664)
    return [max(edge + step, 0) for edge in (0, 3, 8, 16, 32, *rounds) for step in range(-2, 3)]


@pytest.fixture
def walked(check, paths):
    """As `check`, for a call that must walk."""

    def check_walk(*arguments, **keywords):
        paths.clear()
        result = check(*arguments, **keywords)
        assert "walked" in paths or not HAS_WALKS
        return result

    return check_walk


def ids_of(rng, lengths, dtype="int32"):
    """Those lengths in any order, and then the short segments that a walk needs at the end."""
    return arrays.ids_of_lengths([*rng.permutation(lengths), 9, 20, 1, 0, 30]).astype(dtype)


@pytest.mark.parametrize("id_dtype", ID_DTYPES)
@pytest.mark.parametrize(("dtype", "width"), ROWS)
def test_segments_around_each_limit(walked, rng, dtype, width, id_dtype):
    ids = ids_of(rng, [*lengths_around_limits(dtype, width), *[40] * 150], id_dtype) + 3
    data = arrays.values(rng, (len(ids), width), dtype)
    for op in ("sum", "mean", "min", "max"):
        walked(f"segment_{op}", data, ids, num_segments=int(ids[-1]) + 4)


@pytest.mark.parametrize("id_dtype", ID_DTYPES)
@pytest.mark.parametrize(("dtype", "width"), [*GATHERED_ROWS, ("complex64", 1)])
def test_gathered_segments_around_each_limit(walked, rng, dtype, width, id_dtype):
    ids = ids_of(rng, [*lengths_around_limits(dtype, width), *rng.poisson(5, 4000)], id_dtype)
    table = arrays.values(rng, (300, width), dtype)
    indices = rng.integers(0, len(table), len(ids), id_dtype)
    for op in ("sum", "mean") if "complex" in dtype else ("sum", "mean", "sqrt_n"):
        walked(f"sparse_segment_{op}", table, indices, ids)


@pytest.mark.parametrize("width", [1, 2, 4])
def test_a_table_whose_rows_are_prefetched(walked, rng, width):
    ids = ids_of(rng, rng.poisson(7, 1000))
    table = arrays.values(rng, (2**20 // width + 9, width))
    walked("sparse_segment_sum", table, rng.integers(0, len(table), len(ids), "int32"), ids)


@pytest.mark.parametrize("width", [1, 4, 9])
def test_the_last_runs_may_have_any_length(walked, rng, width):
    for last in (*range(1, 36), 100):
        for ending in ([last], [1] * last):
            ids = arrays.ids_of_lengths([*[200] * 40, *ending])
            walked("segment_mean", arrays.values(rng, (len(ids), width)), ids)


def test_an_output_that_is_written_past_the_cache(fs, paths):
    segments = 2**22 // 24 + 77
    ids = np.repeat(np.arange(segments), 6)
    table = np.arange(10 * 24, dtype=np.float32).reshape(10, 24)
    result = fs.sparse_segment_mean(table, ids % 10, ids + (ids > 9000))
    expected = np.insert(table[np.arange(segments) % 10], 9001, 0, axis=0)
    np.testing.assert_array_equal(result, expected)
    assert "walked" in paths or not HAS_WALKS


@pytest.mark.parametrize("width", [1, 2, 4, 8, 12])
def test_long_runs_keep_small_terms_on_any_threads(fs, walked, set_threads, rng, width):
    ids = ids_of(rng, [*lengths_around_limits("float32", width) * 8, *[2600 // width] * 8])
    data = np.full((len(ids), width), 0.06, np.float32)
    starts = np.unique(ids, return_index=True)[1]
    data[starts] = 2**20
    indices = np.isin(np.arange(len(ids)), starts, invert=True).astype(np.int32)
    table = np.float32([[2**20], [0.06]]).repeat(width, 1)
    for name, *rows in [("segment_sum", data), ("sparse_segment_sum", table, indices)]:
        expected = walked(name, *rows, ids)
        for threads in (1, 3):
            set_threads(threads)
            assert_same_bits(getattr(fs, name)(*rows, ids), expected)


@pytest.mark.parametrize(("dtype", "width"), [("float32", 1), ("float32", 4), ("float64", 9)])
def test_what_is_not_finite_stays_in_its_segment(walked, rng, dtype, width):
    ids = ids_of(rng, [1, 2, 3, 5, 300] * 20)
    data = arrays.values(rng, (len(ids), width), dtype)
    is_short = np.bincount(ids)[ids, None] < 6
    data = np.where(is_short, rng.choice([np.inf, -np.inf, np.nan, -0.0, 1], data.shape), data)
    walked("segment_sum", data.astype(dtype), ids)
    for op, start in [("max", -np.inf), ("min", np.inf)]:
        walked(f"segment_{op}", np.where(np.isnan(data), start, data).astype(dtype), ids)


@pytest.mark.parametrize("width", [1, 4, 9])
@pytest.mark.parametrize("apart", [1, 8, 1900])
def test_an_overflow_or_an_extremes_nan_in_a_late_task(check, rng, width, apart):
    ids = arrays.ids_of_lengths([*[100] * 600, 6000, *[100] * 60])
    data = arrays.values(rng, (len(ids), width))
    data[60_000 + apart * np.arange(4), -1] = [3e38, 3e38, -3e38, -2e38]
    assert np.isfinite(check("segment_sum", data, ids)).all()
    data[60_000 + apart * np.arange(2, 4), -1] = 0
    assert np.isfinite(check("segment_mean", data, ids)).all()
    data[60_000 + apart, -1] = np.nan
    assert np.isnan(check("segment_max", data, ids)).sum() == 1


@pytest.mark.parametrize("dtype", ID_DTYPES)
@pytest.mark.parametrize("width", [1, 4, 9])
def test_every_id_and_index_is_checked(fs, rng, dtype, width):
    ids = (np.arange(48_000) // 60 + 5).astype(dtype)
    data, indices = np.ones((len(ids), width), np.float32), rng.integers(0, 99, len(ids), dtype)
    far = np.iinfo(dtype).max
    # Among them are the ends of segments, blocks and tasks, and the last ids that are walked.
    ends = (1, 15, 16, 31, 32, 59, 60, 11_999, 12_060, 23_999, 24_000, 24_059, 24_060, 24_061)
    for at in (*ends, 47_939, 47_940, 47_966, 47_967, 47_968, 47_998):
        for wild in (ids[at - 1] - 1, ids[at + 1] + 1, -1, far, -far, ids[at] + (far + 1) // 2):
            bad = ids.copy()
            bad[at] = wild
            with pytest.raises(fs.InvalidArgumentError, match="segment"):
                fs.segment_sum(data, bad)
            with pytest.raises(fs.InvalidArgumentError, match="segment"):
                fs.sparse_segment_sum(data[:99], indices, bad)
        for wild in (99, -1, far, -far, (far + 1) // 2):
            bad = indices.copy()
            bad[at] = wild
            with invalid(f"indices[{at}]"):
                fs.sparse_segment_sum(data[:99], bad, ids)
