"""The CPU's loops for unsorted ids: tables of totals, partial sums, and ids that come in runs."""

import numpy as np
import pytest

from fastseg._backend import cpu
from tests.kernels.test_fold_paths import PLAIN
from tests.support import arrays
from tests.support.checks import assert_same_bits, invalid

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize(("op", "dtype"), PLAIN)
@pytest.mark.parametrize("width", [2, 3, 5, 9])
def test_a_table_whose_last_rows_are_empty_or_not(check, rng, op, dtype, width):
    for segments in (1, 2, 9, 40):
        ids = rng.choice(rng.integers(0, segments, 12), 400)
        data = arrays.values(rng, (len(ids), width), dtype)
        check(f"unsorted_segment_{op}", data, ids, segments)


@pytest.mark.parametrize("width", [1, 5, 20])
@pytest.mark.parametrize("position", [0, 2047, 2048, 8999])
@pytest.mark.parametrize("segments", [7, 8])
def test_a_table_of_extremes_that_meets_nan_or_its_last_segment_late(
    check, rng, width, position, segments
):
    data, ids = arrays.values(rng, (9000, width)), rng.integers(-1, 6, 9000)
    ids[position], data[position] = 6, -np.inf
    check("unsorted_segment_max", data, ids, segments)
    data[position - 1, -1], ids[position - 1] = np.nan, 2
    check("unsorted_segment_min", data, ids, segments)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("width", [1, 2, 3, 8, 13, 40])
@pytest.mark.parametrize("segments", [6, 21])
def test_segments_whose_rows_all_hold_an_extremes_start(check, rng, dtype, width, segments):
    ends = (-np.inf, np.inf) if dtype != "int32" else (-(2**31), 2**31 - 1)
    for position in (0, 1, 2, 3, 511, 512, 1087, 1088, 1095, 1097, 1099):
        data, ids = arrays.values(rng, (1100, width), dtype), rng.integers(0, 3, 1100)
        for op, start in zip(("max", "min"), ends, strict=True):
            ids[position], data[position] = 4, start
            check.segments("from_ids", ids, segments)(op, data, fill_value=7)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "float16", "int8"])
@pytest.mark.parametrize("width", [1, 2, 4])
@pytest.mark.parametrize(("rows", "segments"), [(9, 11), (300, 203), (60_000, 50_001)])
def test_narrow_extremes_tell_empty_rows_from_their_start(check, rng, dtype, width, rows, segments):
    is_float = "float" in dtype
    ends = (-np.inf, np.inf) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    ids = arrays.ids(rng, rows, segments, dropped=0.1)
    for op, start in zip(("max", "min"), ends, strict=True):
        data = arrays.values(rng, (rows, width), dtype)
        data[rng.random(data.shape) < 0.4] = start
        check(f"unsorted_segment_{op}", data, ids, segments)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("width", [2, 3, 4, 8, 12, 16, 24, 32])
@pytest.mark.parametrize("members_per_segment", [1, 20])
def test_any_one_column_of_extremes_may_stay_at_its_start(
    check, rng, dtype, width, members_per_segment
):
    ends = (-np.inf, np.inf) if dtype != "int32" else (-(2**31), 2**31 - 1)
    ids = 2 * rng.integers(0, 21, 43 * members_per_segment)
    for column in range(width):
        for op, start in zip(("max", "min"), ends, strict=True):
            data = arrays.values(rng, (len(ids), width), dtype)
            data[:, column] = start
            check.segments("from_ids", ids, 43)(op, data, fill_value=7)


@pytest.mark.parametrize(("op", "dtype"), [*PLAIN, ("mean", "int32")])
@pytest.mark.parametrize("segments", [1, 2, 15, 16, 300])
def test_a_column_whose_ids_are_few_or_come_in_runs(check, rng, op, dtype, segments):
    for length in (1, 9, 40, 1500):
        ids = np.repeat(rng.integers(-1, max(segments - 1, 1), 5003), rng.poisson(length, 5003))
        for rows in (1023, 4001):
            data = arrays.values(rng, rows, dtype)
            check(f"unsorted_segment_{op}", data, ids[:rows], segments)


@pytest.mark.parametrize("op", ["sum", "mean", "min", "max", "prod", "std", "argmin", "argmax"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("rows", "segments"), [(4001, 3), (4001, 50), (4001, 3001), (33_769, 50), (33_769, 2**20 + 7)]
)
def test_a_column_skips_nan(check, paths, set_threads, rng, op, dtype, rows, segments):
    """The sizes lead to copies of a table, one table, ranges, two tables and buckets."""
    set_threads(2)
    ids = rng.choice([-1, segments - 1, *rng.integers(0, segments, 900)], rows).astype(np.int32)
    for flavor in ("holes", "special"):
        data = arrays.values(rng, rows, dtype, flavor, op)
        data[ids == ids.max()] = np.nan
        options = {"skipna": True, "fill_value": 7}
        packed = check.by("ids", op, data, ids, segments, **options)
        spaced = check.by("ids", op, np.repeat(data, 2)[::2], ids, segments, **options)
        assert packed[ids.max()] == spaced[ids.max()] == 7
    assert ("dropped NaN" in paths) == (not op.startswith("arg"))


@pytest.mark.parametrize("op", ["argmin", "argmax", "var"])
@pytest.mark.parametrize("segments", [20, 2**20 + 7])
@pytest.mark.parametrize("flavor", ["ties", "special"])
def test_a_column_keeps_nan_infinities_and_the_first_tie(check, rng, op, segments, flavor):
    ids = rng.choice(rng.integers(0, segments, 9000), 33_769)
    check.by("ids", op, arrays.values(rng, len(ids), "float32", flavor), ids, segments)


@pytest.mark.reaches("found sorted")
@pytest.mark.parametrize(("op", "dtype"), [*PLAIN, ("prod", "int32"), ("mean", "int32")])
@pytest.mark.parametrize("width", [1, 2, 5, 300])
def test_unsorted_ids_that_are_sorted_or_nearly(fs, check, rng, op, dtype, width):
    ids = np.sort(rng.choice([1, 2, 5, 40, 41, 77], 3000))
    data = arrays.values(rng, (len(ids), width), dtype)
    check(f"unsorted_segment_{op}", data, ids, 80)
    for position, odd in [(1, -1), (1500, 0), (2998, 79)]:
        check(f"unsorted_segment_{op}", data, np.where(np.arange(3000) == position, odd, ids), 80)
    with invalid("is out of range"):
        getattr(fs, f"unsorted_segment_{op}")(data, ids, 77)


@pytest.mark.reaches("found sorted")
def test_gradients_of_sorted_indices(check, rng):
    ids = arrays.ids(rng, 3000, 50)
    groups = check.segments("from_ids", ids, 50, indices=np.sort(rng.integers(0, 30, len(ids))))
    for shape in [(30,), (30, 3)]:
        data = arrays.values(rng, shape)
        groups.gradient("sum", data, weights=arrays.weights(rng, len(ids)))
        groups.gradient("mean", data)


@pytest.mark.parametrize("segments", [3, 300])
@pytest.mark.parametrize("odd", [np.nan, -np.inf])
def test_a_run_of_ids_keeps_nan_and_an_extremes_start(check, rng, segments, odd):
    ids = np.arange(6000) // 100 % 2
    for position in (0, 1024, 3050, 5999):
        data, own = arrays.values(rng, len(ids)), ids.copy()
        data[position] = odd
        check("unsorted_segment_max", data, own, segments)
        own[position] = 2
        check("unsorted_segment_max", data, own, segments)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "uint32"])
@pytest.mark.parametrize("width", [1, 2, 3, 5, 7])
def test_a_count_beside_the_totals_takes_nothing_from_the_next_row(check, paths, rng, dtype, width):
    for rows, segments in [(1001, 9), (5000, 8000), (60_000, 40), (60_000, 50_000)]:
        ids = arrays.ids(rng, rows, segments, dropped=0.1)
        data = arrays.values(rng, (rows, width), dtype)
        is_float = data.dtype.kind == "f"
        data[ids < 0] = np.nan if is_float else 2**31 - 1
        for op in ("mean", "sqrt_n") if is_float else ("mean",):
            check(f"unsorted_segment_{op}", data, ids, segments + 1)
    assert "counts in a lane" in paths or (width >= 5 and "partial sums" in paths)


@pytest.mark.parametrize("op", ["sum", "mean", "max"])
@pytest.mark.parametrize("width", [2, 3, 6, 9, 17, 27, 33, 50])
def test_a_table_is_the_same_for_packed_and_spaced_rows(fs, rng, op, width):
    ids = arrays.ids(rng, 3001, 7)
    spaced = arrays.values(rng, (len(ids), width + 1))[:, 1:]
    # A sum of these overflows only if a row's last vector takes in the start of the next.
    ids[100:108], spaced[100:108, 0] = [0, 1, 0, 2, 0, 3, 0, 4], [0, 3e38] * 4
    reduce = getattr(fs, f"unsorted_segment_{op}")
    assert_same_bits(reduce(spaced.copy(), ids, 8), reduce(spaced, ids, 8))


@pytest.mark.parametrize(("op", "dtype"), [*PLAIN, ("mean", "float64")])
@pytest.mark.parametrize("width", [2, 4, 7, 20, 36, 44, 52, 60, 70])
def test_int32_ids_are_read_in_place_between_dropped_and_bad_ones(fs, check, rng, op, dtype, width):
    data, ids = arrays.values(rng, (2503, width), dtype), rng.integers(0, 9, 2503, np.int32)
    reduce = getattr(fs, f"unsorted_segment_{op}")
    for position in (0, 6, 1201, 2485, 2502):
        ids[position] = -1 if position % 2 else -(2**31)
        expected = reduce(data, ids.astype(np.int64), 10)
        assert_same_bits(check(f"unsorted_segment_{op}", data, ids, 10), expected)
        with invalid(f"segment_ids[{position}] = 10 is out of range"):
            reduce(data, np.where(np.arange(len(ids)) == position, 10, ids), 10)


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64", "int16"])
@pytest.mark.parametrize("width", [5, 8, 9, 16, 17, 32, 65, 72, 120])
def test_partial_sums_around_each_batch(check, paths, rng, dtype, width):
    lengths = [0, 1, 63, 64, 65, 127, 128, 129, 0, 3000, *[0] * 20]
    ids = rng.permutation(np.r_[arrays.ids_of_lengths(lengths), [-1] * 200])
    data = arrays.values(rng, (len(ids), width), dtype)
    check("unsorted_segment_mean", data, ids, len(lengths))
    check("unsorted_segment_sum", data, ids, len(lengths))
    if dtype == "float32":
        groups = check.segments("from_ids", ids, len(lengths), indices=rng.permutation(len(ids)))
        groups("sum", data, weights=arrays.weights(rng, len(ids)))
    # With 64-byte vectors, the totals of a narrower row are no longer than its partial sums.
    assert "partial sums" in paths or (width <= 8 and "64-byte vectors" in paths)


@pytest.mark.reaches("partial sums", "several tables")
@pytest.mark.parametrize("width", [12, 40])
def test_partial_sums_keep_small_terms_and_ignore_dropped_rows(fs, check, rng, width):
    ids = arrays.ids(rng, 30_000, 300, "giant", dropped=0.1)
    data = np.full((len(ids), width), 0.1, np.float32)
    data[np.flatnonzero(ids == 150)[0]] = 2**20
    expected = check("unsorted_segment_sum", data, ids, 300)
    data[ids < 0] = 3e38
    assert_same_bits(fs.unsorted_segment_sum(data, ids, 300), expected)


@pytest.mark.reaches("partial sums", "several tables")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int16"])
@pytest.mark.parametrize("mean_length", [4, 20, 100])
def test_partial_sums_of_which_few_have_moved(check, rng, dtype, mean_length):
    narrow = [(2, 20_000), (3, 700), (3, 20_000), (4, 20_000), (5, 1500), (8, 20_000)]
    for width, rows in [*narrow, (9, 20_000), (12, 20_000), (23, 9000)]:
        segments = int(rows / mean_length)
        ids = arrays.ids(rng, rows, segments, dropped=0.05)
        ids[:70], ids[-70:], ids[100:230] = 1, segments - 1, 2
        data = arrays.values(rng, (rows, width), dtype)
        check("unsorted_segment_mean", data, ids, segments)
        check("unsorted_segment_sum", data, ids, segments)
        check.segments("from_ids", ids, segments)("sum", data, fill_value=7)


@pytest.mark.reaches("partial sums", "several tables")
@pytest.mark.parametrize("width", [9, 12])
def test_two_partial_sums_that_overflow_only_together(check, rng, width):
    for columns in (2, 3, 4, 6, width):  # so few have no partial sums in 64-byte vectors
        data, ids = arrays.values(rng, (20_000, columns)), rng.integers(1, 4000, 20_000)
        data[[0, -1], -1], ids[[0, -1]] = 3e38, 0
        assert np.isfinite(check("unsorted_segment_mean", data, ids, 4000)).all()


@pytest.mark.reaches("partial sums")
@pytest.mark.parametrize("width", [9, 16, 70])
@pytest.mark.parametrize("rows", [400, 20_000])
def test_partial_sums_that_overflow_are_taken_again(check, rng, width, rows):
    for columns in (5, width):
        data, ids = arrays.values(rng, (rows, columns)), arrays.ids(rng, rows, 3)
        data[:4, -1], ids[:4] = [3e38, 3e38, -3e38, -2e38], 1
        assert np.isfinite(check("unsorted_segment_sum", data, ids, rows // 100)).all()


@pytest.mark.parametrize("width", [5, 8, 12])
def test_few_long_segments_of_narrow_rows_need_no_partial_sums(check, paths, rng, width):
    ids = arrays.ids(rng, 30_000, 20, "zipf", dropped=0.1)
    for op in ("sum", "mean"):
        check(f"unsorted_segment_{op}", arrays.values(rng, (len(ids), width)), ids, 21)
    assert "partial sums" not in paths


@pytest.mark.parametrize("width", [2, 3, 4])
@pytest.mark.parametrize("rows", [400, 20_000])
def test_narrow_partial_sums_of_short_segments(check, paths, rng, width, rows):
    segments = rows // 3
    data, ids = arrays.values(rng, (rows, width)), arrays.ids(rng, rows, segments, dropped=0.1)
    ids[:4] = 1
    data[ids < 0] = 3e38
    check("unsorted_segment_mean", data, ids, segments)
    assert "partial sums" in paths or "64-byte vectors" in paths or cpu.SIMD_LEVEL == "baseline"
    data[:4, -1] = 3e38, 3e38, -3e38, -2e38
    for op in ("sum", "mean", "sqrt_n"):
        assert np.isfinite(check(f"unsorted_segment_{op}", data, ids, segments)).all()


@pytest.mark.reaches("sort by buckets")
@pytest.mark.parametrize("op", ["var", "argmax"])
def test_two_columns_of_large_totals_are_sorted_into_many_segments(check, rng, op):
    ids = arrays.ids(rng, 150_000, 140_000, dropped=0.1)
    check.segments("from_ids", ids, 140_000)(op, arrays.values(rng, (len(ids), 2)))


@pytest.mark.reaches("panels")
def test_the_panels_of_a_wide_sum_share_one_sort(check, paths, rng):
    ids = arrays.ids(rng, 8000, 10_000)
    data = np.asfortranarray(arrays.values(rng, (len(ids), 128)))
    check("unsorted_segment_sum", data, ids, 10_000)
    assert not paths & {"scatter by ranges", "scatter in place", "several tables"}
