"""Scattering narrow rows of floats, with few members per segment, straight into the output."""

import os

import numpy as np
import pytest

from fastseg._backend import cpu
from tests.support import arrays
from tests.support.checks import assert_same_bits, invalid

pytestmark = pytest.mark.cpu_only

# Each kind of row: one vector of 8, 16 or 32 bytes, two that overlap, and up to four.
ROWS = [
    *[("float32", width) for width in (2, 3, 4, 5, 7, 8, 9, 16)],
    *[("float64", width) for width in (2, 3, 4, 5, 8)],
]
WIDE_ROWS = [("float32", 17), ("float32", 24), ("float32", 29), ("float64", 11), ("float64", 16)]


@pytest.fixture(autouse=True)
def in_place(paths):
    yield
    if "FASTSEG_TEST_SHIM" not in os.environ:  # which hides the level
        assert ("scatter in place" in paths) == (cpu.SIMD_LEVEL != "baseline")


@pytest.mark.parametrize(("dtype", "width"), [*ROWS, ("complex64", 1), ("complex128", 3)])
def test_sums_around_each_batch(check, rng, dtype, width):
    lengths = [64, 0, 1, 63, 65, 127, 128, 129, *rng.integers(0, 3, 1500), 700]
    ids = rng.permutation(np.r_[arrays.ids_of_lengths(lengths), [-1] * 200])
    data = arrays.values(rng, (len(ids), width), dtype)
    for op in ("sum", "mean") if "complex" in dtype else ("sum", "mean", "sqrt_n"):
        check.segments("from_ids", ids, len(lengths))(op, data, fill_value=7)
        check(f"unsorted_segment_{op}", data, ids, len(lengths))


@pytest.mark.parametrize(("dtype", "width"), WIDE_ROWS)
@pytest.mark.parametrize("op", ["sum", "mean", "min"])
def test_rows_of_three_or_four_vectors(check, rng, op, dtype, width):
    ids = arrays.ids(rng, 7900, 1003, "zipf", dropped=0.1)
    check.random(rng, "unsorted", op, ids, 1003, (width,), dtype, "special")


@pytest.mark.parametrize(("dtype", "width"), WIDE_ROWS)
@pytest.mark.parametrize("members", [300, 2500])
def test_wide_rows_with_few_members_are_sorted_only_to_keep_the_order(
    fs, check, paths, rng, dtype, width, members
):
    ids = arrays.ids(rng, members, 9000, "zipf", dropped=0.1)
    data = arrays.values(rng, (members, width), dtype, "special")
    check.segments("from_ids", ids, 9000)("sum", data)
    assert "scatter in place" not in paths
    expected = check("unsorted_segment_sum", data, ids, 9000)
    assert_same_bits(fs.unsorted_segment_sum(data, ids.tolist(), 9000), expected)


@pytest.mark.parametrize(("dtype", "width"), ROWS)
@pytest.mark.parametrize("op", ["mean", "max"])
def test_every_length_of_the_last_block(check, rng, op, dtype, width):
    for segments in range(2, 19):
        data = arrays.values(rng, (2 * segments - 1, width + 1), dtype)[:, 1:]
        check(f"unsorted_segment_{op}", data, arrays.ids(rng, len(data), segments), segments)


@pytest.mark.parametrize(("dtype", "width"), ROWS)
@pytest.mark.parametrize(("op", "start"), [("max", -np.inf), ("min", np.inf)])
def test_one_value_that_is_nan_or_an_extremes_start(check, rng, op, start, dtype, width):
    ids = rng.permutation(1500)[:1300]
    groups = check.segments("from_ids", ids, 1500)
    for position in (0, 495, 496, 512, 1299):
        for column, odd in [(0, start), (-1, start), (width // 2, np.nan)]:
            data = arrays.values(rng, (len(ids), width), dtype)
            data[position, column] = odd
            groups(op, data, fill_value=7)


@pytest.mark.parametrize("width", [2, 5, 12])
def test_a_long_segment_keeps_small_terms(fs, check, rng, width):
    ids = arrays.ids(rng, 30_000, 20_000, "giant", dropped=0.1)
    data = np.full((len(ids), width), 0.1, np.float32)
    data[np.flatnonzero(ids == 10_000)[0]] = 2**20
    expected = check("unsorted_segment_sum", data, ids, 20_000)
    data[ids < 0] = 3e38
    assert_same_bits(fs.unsorted_segment_sum(data, ids, 20_000), expected)


@pytest.mark.parametrize("width", [2, 5, 12])
@pytest.mark.parametrize("op", ["sum", "mean"])
def test_an_overflow_in_one_range_gives_the_same_bits_on_any_threads(
    fs, check, set_threads, rng, op, width
):
    data, ids = arrays.values(rng, (39_000, width)), arrays.ids(rng, 39_000, 20_000)
    data[:4, -1], ids[:4] = [3e38, 3e38, -3e38, -2e38], 1
    expected = check(f"unsorted_segment_{op}", data, ids, 20_000)
    assert np.isfinite(expected).all()
    for threads in (1, 3):
        set_threads(threads)
        assert_same_bits(getattr(fs, f"unsorted_segment_{op}")(data, ids, 20_000), expected)


@pytest.mark.parametrize("at", [0, 500, 1299])
def test_a_bad_index_is_named(fs, check, rng, at):
    ids, indices = arrays.ids(rng, 1300, 900), rng.integers(0, 2000, 1300)
    data = arrays.values(rng, (2000, 5))
    check.segments("from_ids", ids, 900, indices=indices)("sum", data)
    indices[at] = 2000
    with invalid(f"indices[{at}] == 2000 out of range"):
        fs.Segments.from_ids(ids, 900, indices=indices).sum(data)
