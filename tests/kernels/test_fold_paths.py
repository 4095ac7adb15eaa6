"""The CPU's loops for particular shapes: each on both sides of its limits, and with bad input."""

import numpy as np
import pytest

from fastseg._backend import cpu
from fastseg._backend.primitives import Fold, Runs
from fastseg._plans.grouping import total_recipe
from tests.support import arrays
from tests.support.checks import assert_same_bits, invalid

pytestmark = pytest.mark.cpu_only

PLAIN = [
    *[(op, "float32") for op in ("sum", "mean", "max")],
    *[("mean", "float64"), ("min", "float64"), ("mean", "float16"), ("max", "bfloat16")],
    *[("sum", "complex64"), ("sum", "int64"), ("min", "uint32"), ("max", "int16")],
]


@pytest.mark.reaches("padded segments")
@pytest.mark.parametrize(("op", "dtype"), PLAIN)
@pytest.mark.parametrize("mean", [0.8, 2.2, 5])
def test_segments_of_a_few_rows_with_some_long_ones(check, rng, op, dtype, mean):
    lengths = rng.poisson(mean, 1300)
    lengths[[0, 7, 8, 600, 900, -1]] = 0, 64, 65, 513, 200, 0
    indices = rng.integers(0, 40, lengths.sum())
    for width in (3, 5, 9, 12, 16, 17, 24, 31, 33, 64):
        direct = check.segments("from_lengths", lengths)
        direct(op, arrays.values(rng, (len(indices), width), dtype, "holes"))
        gathered = check.segments("from_lengths", lengths, indices=indices)
        gathered(op, arrays.values(rng, (40, width), dtype))


@pytest.mark.parametrize(("op", "dtype"), [*PLAIN, ("sqrt_n", "float32"), ("sqrt_n", "float64")])
@pytest.mark.parametrize("mean", [0.1, 1, 4])
@pytest.mark.parametrize("width", [1, 2, 4])
def test_segments_that_have_a_lane_each(check, rng, op, dtype, mean, width):
    lengths = rng.poisson(mean, 3000)
    around_limits = [limit + more for limit in (8, 16, 32, 64) for more in (0, 1)]
    lengths[101:1010:101] = *around_limits, 1100
    data = arrays.values(rng, (lengths.sum(), width), dtype, "holes")
    check.segments("from_lengths", lengths)(op, data)
    indices = rng.permutation(len(data))
    check.segments("from_lengths", lengths, indices=indices)(op, data)


@pytest.mark.reaches("padded segments")
@pytest.mark.parametrize("bits", [np.uint16(0x7C01), np.uint64(0x7FF0_0000_0000_07A2)], ids=hex)
@pytest.mark.parametrize("op", ["mean", "min"])
def test_an_unusual_nan_fills_empty_segments_as_it_is(fs, bits, op):
    fill = bits.view(f"f{bits.itemsize}")
    short, long = (
        getattr(fs.Segments.from_lengths([n, 0, n] * 50), op)(
            np.ones((100 * n, 5), fill.dtype), fill_value=fill
        )
        for n in (1, 50)
    )
    assert short.tobytes() == long.tobytes()


@pytest.mark.reaches("padded segments")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_weighted_segments_of_a_row_or_two(check, rng, dtype):
    ids = arrays.ids(rng, 1500, 1400, dropped=0.1)
    for row_shape in [(7,), (10,), (20,), (4, 3), (4, 7)]:
        data = arrays.values(rng, (len(ids), *row_shape), dtype)
        for each in (ids, np.sort(ids).clip(0)):
            groups = check.segments("from_ids", each, 1400)
            for shape in (data.shape[:1], (*data.shape[:2], *[1] * (data.ndim - 2))):
                groups("sum", data, weights=arrays.weights(rng, shape, dtype))


@pytest.mark.parametrize(("op", "dtype"), PLAIN)
@pytest.mark.parametrize("width", [2, 3, 4, 5, 8, 11])
def test_narrow_rows_around_their_longest_round(check, rng, op, dtype, width):
    lengths = [0, 1, 4, 5, 191, 192, 193, 0, 385, 2047, 2048, 2049, 3, 30, 2, 0, 0]
    check.segments("from_lengths", lengths)(op, arrays.values(rng, (sum(lengths), width), dtype))
    for rows in (1, 50):
        groups = check.segments(
            "from_lengths", lengths, indices=rng.integers(0, rows, sum(lengths))
        )
        groups(op, arrays.values(rng, (rows, width + 1), dtype, "holes")[::-1, 1:])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("width", [1, 3, 4, 7, 12, 30, 32, 144])
@pytest.mark.parametrize("values", [1500, 1_100_000])
def test_loops_that_read_the_indices_check_every_one(fs, check, rng, dtype, width, values):
    rows = values // width
    table = arrays.values(rng, (rows, width))
    indices, ids = rng.integers(0, rows, 400).astype(dtype), np.arange(400) // 45
    check("sparse_segment_sum", table, indices, ids)
    for position in (*range(41, 50), 330, 399):
        for wild in (-1, rows, np.iinfo(dtype).min):
            bad = indices.copy()
            bad[position] = wild
            with invalid(f"indices[{position}]"):
                fs.sparse_segment_sum(table, bad, ids)


@pytest.mark.parametrize("width", [*range(1, 10), 17])
@pytest.mark.parametrize("length", [2, 20, 300])
def test_rows_that_no_index_selects_change_no_bits(fs, check, rng, width, length):
    table = arrays.values(rng, (100, width))
    indices, ids = 2 * rng.integers(0, 50, 3000), np.arange(3000) // length
    expected = fs.sparse_segment_sum(table, indices, ids)
    table[1::2] = 3e38
    assert_same_bits(fs.sparse_segment_sum(table, indices, ids), expected)
    indices[length : length + 2] = 1
    assert np.isfinite(check("sparse_segment_mean", table, indices, ids)).all()


@pytest.mark.parametrize("width", [1, 3, 4, 8, 12])
@pytest.mark.parametrize("length", [1, 13, 40])
def test_the_slots_past_the_last_segment_are_no_fault(width, length):
    rows = np.int32([*range(2 * length), *[-1] * 80])
    data, out = np.ones((len(rows), width), np.float32), np.empty((2, width), np.float32)
    runs = Runs(np.arange(3) * length, rows, rows)
    assert not cpu.reduce(total_recipe(data.dtype), data, runs, out)
    assert (out == length).all()


@pytest.mark.parametrize(("op", "dtype"), PLAIN)
def test_a_column_that_is_read_in_quarters(check, rng, op, dtype):
    lengths = [4095, 4096, 8191, 8192, 8193, 16_384 + 63, 20_001]
    check.segments("from_lengths", lengths)(op, arrays.values(rng, sum(lengths), dtype))


@pytest.mark.parametrize("op", ["sum", "mean"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int16", "uint8"])
def test_the_wide_partial_results_of_two_runs_of_axes(check, rng, op, dtype):
    for length in (3, 8, 9, 33, 97, 192, 193, 384, 385, 1100):
        check(f"reduce_{op}", arrays.values(rng, (2, 11, length), dtype), (0, 2))
        check(f"reduce_{op}", arrays.values(rng, (length, 11, 2), dtype), (0, 2))
    if dtype == "float32":
        assert np.isfinite(check("reduce_mean", np.full((2, 11, 40), 3e38, dtype), (0, 2))).all()


@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("shape", [(9000,), (130, 5), (130, 70)], ids=str)
def test_nan_in_either_of_two_rows_that_are_taken_together(fs, rng, op, shape):
    for dtype in ("float32", "float64"):
        data = arrays.values(rng, shape, dtype)
        for row in (*range(36), *range(len(data) - 4, len(data))):
            holed = data.copy()
            holed[row] = np.nan
            assert np.isnan(getattr(fs, f"reduce_{op}")(holed, 0)).all()


# On both sides of the end of each strip of 8 to 16 vectors, at each level.
LONG_STRIPS = sorted(
    {
        lanes * vectors + extra
        for lanes in (2, 4, 8, 16)
        for vectors in range(8, 17, 2)
        for extra in (0, 1)
    }
)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", LONG_STRIPS)
def test_sums_of_rows_that_fill_the_registers(check, rng, dtype, width):
    lengths = [1, 0, 2, 3, 48, 49, 129, 0, 513, 2049, 1]
    data = arrays.values(rng, (sum(lengths), width), dtype)
    indices = rng.integers(0, 40, len(data))
    direct = check.segments("from_lengths", lengths)
    gathered = check.segments("from_lengths", lengths, indices=indices)
    direct("mean", data)
    gathered("mean", data[:40])
    gathered("sum", data[:40], weights=arrays.weights(rng, (len(data),), dtype))


@pytest.mark.parametrize(("op", "dtype"), PLAIN)
@pytest.mark.parametrize("width", [5, 9, 16, 17, 24, 31, 32, 49, 64])
def test_packed_rows_of_a_few_vectors_in_odd_and_even_numbers(check, rng, op, dtype, width):
    lengths = [1, 2, 3, 0, 4, 127, 128, 129, 130, 193, 0, 2047, 2048, 2049, 7, 1]
    check.segments("from_lengths", lengths)(op, arrays.values(rng, (sum(lengths), width), dtype))
    for length in (1, 2, 129):
        check(f"reduce_{op}", arrays.values(rng, (5, length, width), dtype), 1)


@pytest.mark.parametrize(("op", "dtype"), PLAIN[:5])
@pytest.mark.parametrize("width", [5, 9, 16, 17, 31, 33, 49, 64])
def test_gathered_rows_of_a_few_vectors_around_each_round(check, rng, op, dtype, width):
    lengths = [1, 2, 0, 63, 64, 65, 96, 97, 0, 768, 769, 40, 7, 0]
    for rows, index_dtype in [(9, np.int64), (200_000 // width, np.int32)]:
        indices = rng.integers(0, rows, sum(lengths), index_dtype)
        groups = check.segments("from_lengths", lengths, indices=indices)
        groups(op, arrays.values(rng, (rows, width + 1), dtype)[::-1, 1:])


@pytest.mark.parametrize("width", [12, 64])
@pytest.mark.parametrize("length", [64, 768])
def test_the_most_roundings_of_gathered_rows_stay_within_the_bound(check, width, length):
    table = np.repeat(np.float32([[1], [0.99 * 2**-24]]), width, 1)
    indices, ids = np.tile(np.arange(length).clip(0, 1), 2), np.arange(2 * length) // length
    check("sparse_segment_sum", table, indices, ids)


@pytest.mark.parametrize(("op", "dtype"), PLAIN)
@pytest.mark.parametrize("width", [2, 3, 4, 5, 8, 11])
def test_narrow_rows_that_share_a_vector_or_a_length(check, rng, op, dtype, width):
    lengths = [*range(70), 383, 385, 767, 769, 1537, 4095, 4097, 8193, 1, 0]
    check.segments("from_lengths", lengths)(op, arrays.values(rng, (sum(lengths), width), dtype))
    for segments, length in [(4, 2), (13, 1), (30, 2), (31, 3), (17, 16), (17, 17), (9, 64)]:
        check(f"reduce_{op}", arrays.values(rng, (segments, length, width), dtype), 1)


@pytest.mark.reaches("packed rows", "threads")
@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("length", [20, *range(65, 73), 300])
def test_every_threads_buffer_has_room_for_the_same_loops(fs, set_threads, rng, width, length):
    table, ids = arrays.values(rng, (100, width)), np.arange(100_000) // length
    indices = rng.integers(0, 100, len(ids))
    set_threads(1)
    expected = fs.sparse_segment_sum(table, indices, ids)
    set_threads(5)
    assert_same_bits(fs.sparse_segment_sum(table, indices, ids), expected)


@pytest.mark.parametrize("width", [1, 2, 3, 8, 12, 40, 70])
@pytest.mark.parametrize("length", [1, 2, 3, 70, 200])
def test_a_sum_of_negative_zeros_is_zero(fs, width, length):
    data = np.full((20, length, width), -0.0, np.float32)
    assert not np.signbit(fs.reduce_sum(data, 1)).any()
    ids = np.arange(20 * length) // length
    assert not np.signbit(fs.segment_sum(data.reshape(-1, width), ids)).any()


@pytest.mark.parametrize("width", [3, 12, 64, 128])
@pytest.mark.parametrize("length", [128, 2048, 8192, 20_000])
def test_the_most_roundings_of_packed_rows_stay_within_the_bound(check, width, length):
    data = np.full((2, length, width), 0.99 * 2**-24, np.float32)
    data[:, 0] = 1
    data[0, 1:] *= 0.5  # so that a pair of them is lost too
    check("reduce_sum", data, 1)


@pytest.mark.parametrize(("op", "dtype"), PLAIN)
@pytest.mark.parametrize("width", [2, 3, 5, 9])
def test_a_table_whose_last_rows_are_empty_or_not(check, rng, op, dtype, width):
    for segments in (1, 2, 9, 40):
        ids = rng.choice(rng.integers(0, segments, 12), 400)
        data = arrays.values(rng, (len(ids), width), dtype)
        check(f"unsorted_segment_{op}", data, ids, segments)


@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [1, 2, 3, 4, 7, 12, 20, 40, 70, 150])
@pytest.mark.parametrize("length", [1, 2, 5, 20, 70, 600])
def test_a_lone_nan_is_never_dropped(fs, rng, op, dtype, width, length):
    """With several, any one would send the task to the loops that keep them all."""
    rows = 13 * length
    data, ids = arrays.values(rng, (rows, width), dtype), np.arange(rows) // length
    order = rng.permutation(rows)
    gathered = fs.Segments.from_ids(ids, indices=np.arange(rows))
    folds = [
        lambda: getattr(fs, f"segment_{op}")(data, ids),
        lambda: getattr(fs, f"unsorted_segment_{op}")(data[order], ids[order], 13),
        lambda: getattr(fs, f"reduce_{op}")(data.reshape(13, length, width), 1),
        lambda: getattr(gathered, op)(data),
    ]
    for position in (0, data.size - 1, *rng.integers(0, data.size, 12)):
        data.flat[position], before = rng.choice([np.nan, -np.nan]), data.flat[position]
        expected = getattr(np, op)(data.reshape(13, length, width), 1)
        for fold in folds:
            np.testing.assert_array_equal(fold(), expected)
        data.flat[position] = before


@pytest.mark.parametrize("width", [1, 3, 12, 100])
def test_tasks_after_a_nan_give_the_bits_that_they_would_without(fs, set_threads, rng, width):
    rows = 600_000 // width
    data, ids = rng.choice(np.float32([0.0, -0.0, -1]), (rows, width)), np.arange(rows) // 9
    expected = fs.segment_max(data, ids)
    data[0] = np.nan
    for threads in (1, 3):
        set_threads(threads)
        result = fs.segment_max(data, ids)
        assert np.isnan(result[0]).all()
        assert_same_bits(result[1:], expected[1:])
    indices = np.r_[np.arange(rows - 1), rows]
    out = np.empty_like(expected)
    recipe = total_recipe(data.dtype)._replace(fold=Fold.MAX)
    assert cpu.reduce(recipe, data, Runs(cpu.find_runs(ids, len(out))[0], None, indices), out)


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


@pytest.mark.parametrize(("op", "dtype"), [*PLAIN, ("mean", "int32")])
@pytest.mark.parametrize("segments", [1, 2, 15, 16, 300])
def test_a_column_whose_ids_are_few_or_come_in_runs(check, rng, op, dtype, segments):
    for length in (1, 9, 40, 1500):
        ids = np.repeat(rng.integers(-1, max(segments - 1, 1), 5003), rng.poisson(length, 5003))
        for rows in (1023, 4001):
            data = arrays.values(rng, rows, dtype)
            check(f"unsorted_segment_{op}", data, ids[:rows], segments)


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


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64", "int16"])
@pytest.mark.parametrize("width", [5, 8, 9, 16, 17, 32, 65, 72, 120])
def test_partial_sums_around_each_batch(check, paths, rng, dtype, width):
    lengths = [0, 1, 63, 64, 65, 127, 128, 129, 0, 3000]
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
        assert np.isfinite(check("unsorted_segment_sum", data, ids, 4)).all()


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


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("rows_per_segment", [0.1, 0.13, 1, 3.9, 4.2, 5.2, 5.8, 36, 45, 190, 700])
def test_sorted_ids_of_every_density(fs, check, rng, dtype, rows_per_segment):
    rows = 5000
    segments = int(rows / rows_per_segment)
    ids = arrays.sorted_ids(rng, rows, segments).astype(dtype)
    data = arrays.values(rng, rows, "int32")
    check("segment_sum", data, ids, segments)
    for position in (1, 700, 1024, 1025, 2047, 2048, 3001):
        for wild in (ids[position - 1] - 1, ids[position + 1] + 1, ids[position] + 2**16):
            bad = ids.copy()
            bad[position] = wild
            with pytest.raises(fs.InvalidArgumentError):
                fs.segment_sum(data, bad, segments)
