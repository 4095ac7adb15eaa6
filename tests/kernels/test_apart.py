"""Data too large for the cache, whose long ranges are read in several streams at once."""

import numpy as np
import pytest

from fastseg._backend import cpu
from tests.support.checks import assert_same_bits, assert_values

pytestmark = [pytest.mark.cpu_only, pytest.mark.reaches("read apart")]

BYTES = 21 * 2**20
FOLDS = [
    ("sum", "float32"),
    ("mean", "float64"),
    ("max", "float32"),
    ("min", "int64"),
    ("sum", "int32"),
    ("max", "float16"),
]


def whole_numbers(rng, width, dtype):
    """Their sums are exact in any order, so one lost or repeated row shows."""
    rows = BYTES // (width * np.dtype(dtype).itemsize) + 3
    return rng.integers(1, 2000, (rows, width), np.int16).astype(dtype)


def expected(op, data, starts):
    ufunc = {"max": np.maximum, "min": np.minimum}.get(op, np.add)
    totals = ufunc.reduceat(data, starts, dtype=np.float64)
    if op == "mean":
        totals /= np.diff([*starts, len(data)])[:, None]
    return totals.astype(data.dtype)


def check_segments(fs, op, data, lengths):
    """As many of the lengths as the data has room for."""
    starts = np.cumsum(lengths) - lengths
    starts = starts[starts < len(data)]
    groups = fs.Segments.from_offsets([*starts, len(data)])
    assert_values(getattr(groups, op)(data), expected(op, data, starts))


@pytest.mark.parametrize(("op", "dtype"), FOLDS)
@pytest.mark.parametrize("width", [3, 20, 100, 701])
def test_long_segments_among_short_ones(fs, rng, op, dtype, width):
    data = whole_numbers(rng, width, dtype)
    lengths = np.exp(rng.uniform(0, np.log(400_000 / width), 3000)).astype(int)
    check_segments(fs, op, data, lengths)


@pytest.mark.parametrize(("op", "dtype"), FOLDS)
def test_a_column_that_is_read_in_quarters(fs, rng, op, dtype):
    lengths = np.resize([4095, 4096, 8191, 8192, 8193, 16_384 + 63, 20_001], 1500)
    check_segments(fs, op, whole_numbers(rng, 1, dtype), lengths)


@pytest.mark.parametrize(("op", "dtype"), FOLDS[:5])
@pytest.mark.parametrize("length", [128, 143, 512, 1031, 9001])
def test_a_last_axis(fs, rng, op, dtype, length):
    data = whole_numbers(rng, length, dtype)
    found = getattr(fs, f"reduce_{op}")(data, 1)
    assert_values(found, getattr(data, op)(1, **{"dtype": dtype} if op == "sum" else {}))


def test_a_last_axis_and_then_another(fs, rng):
    data = whole_numbers(rng, 7 * 300, "float32").reshape(7, -1, 300)
    assert_values(fs.reduce_sum(data, (0, 2)), data.sum((0, 2), np.float64).astype(np.float32))


@pytest.mark.parametrize("axis", [0, 1])
def test_nan_and_overflow(fs, rng, axis):
    data = whole_numbers(rng, 200, "float32")
    data[:2, :2] = 3e38
    data[-2:, :2] = data[:2, -2:] = -3e38
    data[9_000, 100] = data[-1, 50] = np.nan
    assert_values(fs.reduce_max(data, axis), data.max(axis))
    sums = fs.reduce_sum(data, axis)
    assert np.isfinite(sums[:2]).all()
    assert (np.isnan(sums) == np.isnan(data).any(axis)).all()


@pytest.mark.parametrize("width", [12, 64, 500, 5000])
def test_small_terms_stay_within_the_bound(fs, width):
    data = np.full((BYTES // (4 * width), width), 0.99 * 2**-25, np.float32)
    axis = int(width >= 500)
    np.moveaxis(data, axis, 0)[0] = 1
    exact = data.sum(axis, np.float64)
    assert (abs(fs.reduce_sum(data, axis) - exact) <= 4e-6 * exact).all()


@pytest.mark.parametrize("axis", [0, 1])
def test_the_same_bits_on_any_thread_count(fs, set_threads, rng, axis):
    data = rng.standard_normal((BYTES // 1200, 300), np.float32)
    set_threads(1)
    first = fs.reduce_sum(data, axis)
    set_threads(3)
    assert_same_bits(fs.reduce_sum(data, axis), first)


def test_packed_floats_need_long_runs_from_memory_to_take_the_widest_vectors(fs, paths, rng):
    data = whole_numbers(rng, 64, "float32")
    ids = np.arange(len(data)) // 2
    fs.reduce_sum(data[:1000], 0)
    fs.segment_sum(data, ids)
    fs.unsorted_segment_max(data, ids[::-1] % 5, 5)
    assert cpu.SIMD_LEVEL != "avx512" or "64-byte vectors" not in paths
    fs.reduce_sum(data, 0)
    assert cpu.SIMD_LEVEL != "avx512" or "64-byte vectors" in paths


def test_rows_that_were_gathered_into_a_buffer_are_read_in_order(fs, paths, rng):
    table = whole_numbers(rng, 2, "float32")
    indices = np.arange(30_000)
    found = fs.sparse_segment_sum(table, indices, indices // 10_000)
    assert_values(found, expected("sum", table[:30_000], [0, 10_000, 20_000]))
    assert "packed rows" in paths
    assert "read apart" not in paths
    fs.reduce_sum(table, 0)  # the whole table is large enough
