"""Scattering few members per segment, which goes range by range, and finishing such tables."""

import os

import numpy as np
import pytest

import fastseg
from fastseg._backend import cpu
from tests.support import arrays
from tests.support.checks import assert_same_bits, assert_values, invalid

pytestmark = pytest.mark.cpu_only

# Odd sizes, so that the ranges differ in length, and the last stretch of ids is short.
SEGMENTS = 6_007
MEMBERS = 5_003


@pytest.fixture
def cache():
    """Set the size of the cache that the kernels assume. It starts so small that any job splits."""
    before = cpu.kernels.assume_core_cache(4096)
    yield cpu.kernels.assume_core_cache
    cpu.kernels.assume_core_cache(before)


@pytest.fixture
def by_ranges(cache, paths, set_threads):
    set_threads(3)
    yield
    # scripts/sanitize.sh loads the AVX-512 source under the baseline's name.
    has_ranges = cpu.SIMD_LEVEL != "baseline" or "FASTSEG_TEST_SHIM" in os.environ
    assert bool(paths & {"scatter by ranges", "scatter in place"}) == has_ranges


@pytest.mark.parametrize("width", [2, 3, 4])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64"])
@pytest.mark.parametrize("op", ["sum", "min", "max"])
@pytest.mark.parametrize("route", ["unsorted", "gathered"])
def test_rows(check, by_ranges, rng, route, op, dtype, width):
    ids = arrays.ids(rng, MEMBERS, 8 * SEGMENTS, "zipf", dropped=0.1)
    check.random(rng, route, op, ids, 8 * SEGMENTS, (width,), dtype, "special")


@pytest.mark.parametrize("width", [9, 16, 19])
@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *[(op, dtype) for op in ("sum", "mean", "max") for dtype in ("float64", "int32")],
        *[("max", "float16"), ("max", "float32")],
    ],
)
def test_wider_rows_with_a_few_members_per_segment(check, by_ranges, rng, op, dtype, width):
    ids = arrays.ids(rng, MEMBERS, 1_451, "zipf", dropped=0.1)
    check.random(rng, "unsorted", op, ids, 1_451, (width,), dtype, "special")


@pytest.mark.parametrize("width", [9, 13])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("op", ["sum", "mean"])
def test_wider_rows_with_too_few_members_for_partial_sums(check, by_ranges, rng, op, dtype, width):
    ids = arrays.ids(rng, MEMBERS, 3_001, "zipf", dropped=0.1)
    check.random(rng, "unsorted", op, ids, 3_001, (width,), dtype, "special")


@pytest.mark.parametrize("skew", arrays.SKEWS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("op", ["sum", "mean", "max"])
@pytest.mark.parametrize("id_dtype", ["int32", "int64"])
def test_a_column(check, by_ranges, rng, op, dtype, skew, id_dtype):
    ids = arrays.ids(rng, MEMBERS, 8 * SEGMENTS + 1, skew, dropped=0.1).astype(id_dtype)
    ids[:3] = 0, 8 * SEGMENTS, np.iinfo(id_dtype).min
    data = arrays.values(rng, MEMBERS, dtype, "special")
    check.by("unsorted", op, data, ids, 8 * SEGMENTS + 1)


@pytest.mark.parametrize("route", ["ids", "gathered"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_weights(check, by_ranges, rng, route, per_channel):
    ids = arrays.ids(rng, MEMBERS, SEGMENTS, dropped=0.1)
    weights = arrays.weights(rng, (MEMBERS, 8) if per_channel else MEMBERS)
    check.random(rng, route, "sum", ids, SEGMENTS, (8,), "float32", weights=weights)


@pytest.mark.parametrize("width", [1, 2, 7])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op", ["sum", "mean", "sqrt_n", "max"])
def test_neither_threads_nor_the_cache_change_the_bits(cache, set_threads, rng, op, dtype, width):
    ids = arrays.ids(rng, 4 * MEMBERS, 5 * SEGMENTS, "zipf", dropped=0.1)
    data = arrays.values(rng, (len(ids), width), dtype)
    data[::40] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], data[::40].shape)
    fold = getattr(fastseg.Segments.from_ids(ids, 5 * SEGMENTS), op)
    first = fold(data)
    for threads, size in [(1, 2**30), (1, 4096), (2, 2**30), (5, 2**16)]:
        set_threads(threads)
        cache(size)
        assert_same_bits(fold(data), first)


@pytest.mark.parametrize("at", [0, 2_500, MEMBERS - 1])
@pytest.mark.parametrize(("bad", "dtype"), [(SEGMENTS, "i4"), (2**31 - 1, "i4"), (2**32, "i8")])
def test_a_bad_id_is_named(by_ranges, rng, at, bad, dtype):
    ids = arrays.ids(rng, MEMBERS, SEGMENTS).astype(dtype)
    ids[at] = bad
    with invalid(f"segment_ids[{at}] = {bad} is out of range [0, {SEGMENTS})"):
        fastseg.unsorted_segment_sum(np.ones((MEMBERS, 4), np.float32), ids, SEGMENTS)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("segments", [40, 100_000])
def test_a_segment_whose_members_are_all_the_far_extreme_is_not_empty(op, dtype, segments):
    is_float = np.dtype(dtype).kind == "f"
    ends = (-np.inf, np.inf) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    ids = np.arange(33)[::-1]
    for at in ids:
        data = np.ones(len(ids), dtype)
        data[at] = ends[op == "min"]
        result = getattr(fastseg.Segments.from_ids(ids, segments), op)(data, fill_value=7)
        expected = np.full(segments, 7, dtype)
        expected[ids] = data
        assert_values(result, expected)
