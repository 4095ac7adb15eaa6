"""Scattering and sorting into more segments than the cache holds, which go bucket by bucket."""

import numpy as np
import pytest

from tests.support import arrays, operations
from tests.support.checks import assert_same_bits, invalid

pytestmark = pytest.mark.cpu_only

# Odd sizes, so that the last bucket and the last block of members are short.
SEGMENTS = 1_048_583
MEMBERS = 33_769
FOLDS = [op for op in operations.REDUCTIONS if operations.TRAITS[op].quick]


@pytest.fixture
def ids(rng):
    """Few segments have members, so that each has some in every block."""
    edges = [2**power + step for power in range(10, 20) for step in (-1, 0)]
    used = [0, SEGMENTS - 1, *edges, *rng.integers(0, SEGMENTS, 2_000), *[-1, -(2**31)] * 100]
    return rng.choice(used, MEMBERS)


@pytest.mark.parametrize("op", [op for op in FOLDS if op != "logsumexp"])
@pytest.mark.reaches("scatter by buckets")
def test_every_fold(check, rng, ids, op):
    flavor = "ties" if op in ("any", "all", "argmin", "argmax") else "plain"
    data = arrays.values(rng, MEMBERS, "float32", flavor, op)
    check.by("ids", op, data, ids.astype(np.int32), SEGMENTS)


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *[("sum", dtype) for dtype in ("int8", "float16", "float64")],
        *[("mean", "int64"), ("prod", "complex64"), ("max", "bfloat16")],
        *[("argmax", dtype) for dtype in ("uint8", "int16", "float64")],
    ],
)
@pytest.mark.reaches("scatter by buckets")
def test_every_item_size(check, rng, ids, op, dtype):
    data = arrays.values(rng, MEMBERS, dtype, "ties" if op == "argmax" else "plain", op)
    check.by("ids" if op == "argmax" else "unsorted", op, data[::-1], ids, SEGMENTS)


@pytest.mark.parametrize("op", ["mean", "argmin"])
@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.reaches("scatter by buckets")
def test_nan_in_two_columns_that_lie_apart(check, rng, ids, op, skipna):
    data = arrays.values(rng, (2, MEMBERS), "float32", "holes")
    check.by("ids", op, data, ids, SEGMENTS, axis=1, skipna=skipna)


@pytest.mark.parametrize("op", ["mean", "max"])
@pytest.mark.reaches("scatter by buckets")
def test_gradients(check, rng, ids, op):
    check.gradient_by("unsorted", op, arrays.values(rng, MEMBERS, "float32", "ties"), ids, SEGMENTS)


@pytest.mark.reaches("scatter by buckets")
def test_the_same_bits_on_any_thread_count(fs, set_threads, rng, ids):
    data = arrays.values(rng, 8 * MEMBERS, "float64")
    first = fs.unsorted_segment_sum(data, np.tile(ids, 8), SEGMENTS)
    for threads in (1, 3):
        set_threads(threads)
        assert_same_bits(fs.unsorted_segment_sum(data, np.tile(ids, 8), SEGMENTS), first)


@pytest.mark.parametrize(
    ("op", "segments"), [("sum", 530_000), ("sum", 2**19), ("mean", 270_000), ("min", 470_000)]
)
@pytest.mark.parametrize("members_per_segment", [1, 13])
def test_few_threads_fill_whole_tables_or_ranges_to_the_same_bits(
    fs, set_threads, paths, rng, op, segments, members_per_segment
):
    ids = rng.integers(-1, segments, members_per_segment * segments + 77)
    data = arrays.values(rng, len(ids), "float64")
    data[-100_000:] = rng.choice([np.nan, -np.nan, np.inf, -np.inf], 100_000)
    fold = getattr(fs.Segments.from_ids(ids, segments), op)
    set_threads(1)
    by_tables = fold(data)
    assert "scatter by buckets" not in paths
    assert ("several tables" in paths) == (members_per_segment > 1)
    set_threads(2)
    assert_same_bits(fold(data), by_tables)
    set_threads(4)
    assert_same_bits(fold(data), by_tables)
    assert "scatter by buckets" in paths


@pytest.mark.parametrize("op", ["sum", "mean", "max", "prod"])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.reaches("scatter by buckets")
def test_a_last_bucket_with_only_the_dropped_members(check, rng, ids, op, dtype):
    data = arrays.values(rng, MEMBERS, dtype, "plain", op)
    check.by("unsorted", op, data, np.minimum(ids, 2**20 - 1), 2**20)


@pytest.mark.parametrize("at", [0, 16_384, MEMBERS - 1])
@pytest.mark.parametrize("bad", [SEGMENTS, 2**32 + 1, 2**63 - 1])
@pytest.mark.reaches("scatter by buckets")
def test_a_bad_id_is_named(fs, ids, at, bad):
    ids[at] = bad
    with invalid(f"segment_ids[{at}] = {bad} is out of range [0, {SEGMENTS})"):
        fs.unsorted_segment_sum(np.ones(MEMBERS, np.float32), ids, SEGMENTS)


@pytest.mark.parametrize("segments", [4_096, 8_191, 8_192, 70_001])
@pytest.mark.parametrize("skew", arrays.SKEWS)
@pytest.mark.reaches("sort by buckets")
def test_members_are_sorted_stably(check, rng, segments, skew):
    ids = arrays.ids(rng, 3 * MEMBERS, segments, skew, dropped=0.05)
    check.by("ids", "shift", arrays.values(rng, len(ids), "int32"), ids, segments, periods=2)


@pytest.mark.parametrize("bad", [SEGMENTS, 2**32 + 1])
@pytest.mark.reaches("sort by buckets")
def test_a_bad_id_is_named_by_the_sort(fs, ids, bad):
    ids = np.tile(ids, 3)
    ids[20_000] = bad
    with invalid(f"segment_ids[20000] = {bad} is out of range [0, {SEGMENTS})"):
        fs.unsorted_segment_sum(np.ones((len(ids), 17), np.float32), ids, SEGMENTS)
