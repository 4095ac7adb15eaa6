"""The CPU's loops for runs of rows: each on both sides of its limits, and with bad input."""

import itertools

import numpy as np
import pytest

from fastseg._backend import cpu
from fastseg._backend.primitives import Fold, Runs
from fastseg._plans.grouping import total_recipe
from tests.support import arrays
from tests.support.checks import assert_same_bits, invalid

pytestmark = pytest.mark.cpu_only

# On both sides of the limits of `write_short_outcomes`: one batch, and four.
SHORT_LENGTHS = [1, 2, 3, 0, 4, 5, 32, 33, 128, 129]
PLAIN = [
    *[(op, "float32") for op in ("sum", "mean", "max")],
    *[("mean", "float64"), ("min", "float64"), ("mean", "float16"), ("max", "bfloat16")],
    *[("sum", "complex64"), ("sum", "int64"), ("min", "uint32"), ("max", "int16")],
]


@pytest.fixture(params=["offsets", "ids"])
def either_way(request):
    """Sorted ids go to `reduce`, and then to whichever loops suit them."""
    if request.param == "offsets":
        request.getfixturevalue("by_offsets")


@pytest.fixture
def by_offsets(monkeypatch):
    monkeypatch.setattr(cpu, "scatter_sorted", lambda *_arguments: False)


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


@pytest.mark.parametrize(("op", "dtype"), PLAIN)
@pytest.mark.parametrize("row_bytes", [65, 120])
def test_mostly_empty_segments_of_several_vectors_are_not_padded(
    check, paths, rng, op, dtype, row_bytes
):
    lengths = rng.poisson(0.1, 1300)
    lengths[[0, 7, -1]] = 0, 65, 0
    shape = (lengths.sum(), row_bytes // np.dtype(dtype).itemsize + 1)
    data = arrays.values(rng, shape, dtype, "holes")
    check.segments("from_lengths", lengths)(op, data, fill_value=7)
    check.segments("from_lengths", lengths, indices=rng.permutation(len(data)))(op, data)
    assert "padded segments" not in paths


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
@pytest.mark.parametrize("width", [1, 3, 4, 7, 12, 30, 32, 144, 203])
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
@pytest.mark.usefixtures("either_way")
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
def test_a_column_of_many_batches(check, rng, op, dtype):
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


@pytest.mark.parametrize(("op", "dtype"), PLAIN[:5])
@pytest.mark.parametrize("gathers", [False, True])
def test_rows_too_wide_for_one_avx2_strip(check, paths, rng, op, dtype, gathers):
    lengths = [1, 0, 2, 48, 49, 64, 65, 0, 769, 3]
    indices = rng.integers(0, sum(lengths), sum(lengths)) if gathers else None
    groups = check.segments("from_lengths", lengths, indices=indices)
    avx2_strip = (16 if op in ("sum", "mean") else 8) * 32 // np.dtype(dtype).itemsize
    groups(op, arrays.values(rng, (sum(lengths), avx2_strip - 1), dtype))
    assert cpu.SIMD_LEVEL != "avx512" or "64-byte vectors" not in paths
    for width in (avx2_strip + 1, 2 * avx2_strip - 3, 2 * avx2_strip + 1):
        groups(op, arrays.values(rng, (sum(lengths), width), dtype, "holes"))
    assert cpu.SIMD_LEVEL != "avx512" or "64-byte vectors" in paths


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


@pytest.mark.parametrize("width", [12, 64, 203])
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
@pytest.mark.usefixtures("by_offsets")
def test_every_threads_buffer_has_room_for_the_same_loops(fs, set_threads, rng, width, length):
    table, ids = arrays.values(rng, (100, width)), np.arange(100_000) // length
    indices = rng.integers(0, 100, len(ids))
    set_threads(1)
    expected = fs.sparse_segment_sum(table, indices, ids)
    set_threads(5)
    assert_same_bits(fs.sparse_segment_sum(table, indices, ids), expected)


@pytest.mark.parametrize("width", [1, 2, 3, 8, 12, 40, 70])
@pytest.mark.parametrize("length", [1, 2, 3, 70, 200])
@pytest.mark.usefixtures("either_way")
def test_a_sum_of_negative_zeros_is_zero(fs, width, length):
    data = np.full((20, length, width), -0.0, np.float32)
    assert not np.signbit(fs.reduce_sum(data, 1)).any()
    ids = np.arange(20 * length) // length
    assert not np.signbit(fs.segment_sum(data.reshape(-1, width), ids)).any()


@pytest.mark.parametrize("width", [3, 12, 64, 128, 203])
@pytest.mark.parametrize("length", [128, 2048, 8192, 20_000])
def test_the_most_roundings_of_packed_rows_stay_within_the_bound(check, width, length):
    data = np.full((2, length, width), 0.99 * 2**-24, np.float32)
    data[:, 0] = 1
    data[0, 1:] *= 0.5  # so that a pair of them is lost too
    check("reduce_sum", data, 1)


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
@pytest.mark.usefixtures("by_offsets")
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


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("width", [2, 7, 8, 11, 19, 33, 70])
@pytest.mark.parametrize("flavor", arrays.FLAVORS)
def test_logsumexp_of_rows_in_two_passes(check, rng, dtype, width, flavor):
    """Rows are taken four at a time, in batches of 64, and a long segment by other loops."""
    ids = arrays.ids_of_lengths([*range(10), 63, 64, 65, 130, 700])
    data = arrays.values(rng, (len(ids), width), dtype, flavor)
    data[ids == 3] = -np.inf
    for skipna in (False, True):
        check.by("ids", "logsumexp", data, ids, ids[-1] + 1, skipna=skipna)


@pytest.mark.reaches("scaled rows")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [16, 17, 31, 48])
def test_a_gradient_that_scales_each_members_row(check, rng, dtype, width):
    ids = arrays.ids(rng, 5000, 700, dropped=0.1)
    data = arrays.values(rng, (len(ids), width), dtype)
    check.gradient_by("ids", "mean", data, ids, 700)
    check.gradient_by("ids", "sum", data, ids, 700, weights=arrays.values(rng, len(ids), dtype))


@pytest.mark.parametrize("op", ["var", "logsumexp"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_outcomes_of_rows_of_two_vectors(check, rng, op, dtype):
    """The second vector overlaps the first, at each level, alone or after a strip of four."""
    groups = check.segments("from_lengths", SHORT_LENGTHS)
    for width in (3, 4, 5, 8, 9, 11, 16, 17, 21, 32, 43, 85):
        groups(op, arrays.values(rng, (sum(SHORT_LENGTHS), width), dtype))


def test_weighted_means_and_tied_extremes_of_rows_of_two_vectors(check, rng):
    ids = arrays.ids_of_lengths(SHORT_LENGTHS)
    for width in (3, 5, 9, 16, 17, 32):
        data = arrays.values(rng, (len(ids), width), "float32", "ties")
        check.by("ids", "mean", data, ids, 10, weights=arrays.weights(rng, len(ids)))
        check.gradient_by("ids", "max", data, ids, 10)


@pytest.mark.parametrize(("op", "most_columns"), [("argmax", 4), ("logsumexp", 4), ("var", 8)])
def test_narrow_rows_of_short_segments_avoid_the_widest_vectors(
    check, paths, rng, op, most_columns
):
    groups = check.segments("from_lengths", [5] * 20)
    groups(op, arrays.values(rng, (100, most_columns), "float64"))
    assert cpu.SIMD_LEVEL != "avx512" or "64-byte vectors" not in paths
    groups(op, arrays.values(rng, (100, most_columns + 1), "float64"))
    assert cpu.SIMD_LEVEL != "avx512" or "64-byte vectors" in paths


@pytest.mark.parametrize("op", ["argmin", "argmax"])
@pytest.mark.parametrize("skipna", [False, True])
def test_positions_among_every_order_of_nan_and_infinities(check, op, skipna):
    columns = itertools.product([np.nan, -np.inf, np.inf, 0.0, -0.0], repeat=4)
    data = np.array(list(columns), np.float32).T.copy()
    check.segments("from_lengths", [4])(op, data, skipna=skipna)
