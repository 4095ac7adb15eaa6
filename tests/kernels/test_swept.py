"""Wide rows, which sweep states in memory four at a time unless they are few."""

import numpy as np
import pytest

from tests.support import arrays
from tests.support.checks import assert_same_bits, assert_values, invalid

pytestmark = [pytest.mark.cpu_only, pytest.mark.reaches("swept")]

# Around the most for strips, and for one batch and two, with each number of rows left over.
LENGTHS = [0, 1, *range(16, 21), 0, *range(63, 68), 2, 248, 249, 252, 253, 500, 501, 3]
FOLDS = [
    ("sum", "float32"),
    ("mean", "float64"),
    ("max", "float32"),
    ("min", "float64"),
    ("mean", "float16"),
    ("max", "bfloat16"),
    ("sum", "int8"),
    ("mean", "int32"),
    ("min", "uint16"),
]


@pytest.fixture(scope="module")
def far_table():
    """Whole numbers, whose sums are exact in any order, and too many for the cache."""
    return np.random.default_rng(0).integers(1, 2000, (18_000, 301)).astype(np.float32)


@pytest.mark.parametrize(("op", "dtype"), FOLDS)
@pytest.mark.parametrize("width", [257, 320, 527])
def test_every_length(check, rng, op, dtype, width):
    data = arrays.values(rng, (sum(LENGTHS), width), dtype)
    check.segments("from_lengths", LENGTHS)(op, data)


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1), slice(None, None, 2)])
def test_rows_with_gaps(check, rng, rows):
    data = arrays.values(rng, (3, 150, 700))[:, rows, 3:650]
    check("reduce_sum", data, 1)


def test_a_last_tile_of_less_than_a_vector(fs, rng):
    data = rng.integers(1, 2000, (18, 63 * 4032 + 1), np.int16).astype(np.float32)
    assert_values(fs.reduce_sum(data, 0), data.sum(0))


@pytest.mark.parametrize("op", ["sum", "mean", "max"])
@pytest.mark.parametrize("id_dtype", [np.int32, np.int64])
def test_gathered_rows(check, rng, far_table, op, id_dtype):
    indices = rng.integers(0, len(far_table), sum(LENGTHS), id_dtype)
    check.segments("from_lengths", LENGTHS, indices=indices)(op, far_table)


def test_unsorted_rows(fs, rng, far_table):
    ids = rng.integers(-1, 600, len(far_table))
    expected = np.stack([far_table[ids == segment].sum(0) for segment in range(600)])
    assert_values(fs.unsorted_segment_sum(far_table, ids, 600), expected)


@pytest.mark.parametrize("place", [0, 2, 50, 102])
def test_a_bad_index(fs, far_table, place):
    indices = np.arange(103)
    indices[place] = len(far_table)
    with invalid():
        fs.sparse_segment_sum(far_table, indices, np.zeros(103, int))


@pytest.mark.parametrize("length", [70, 600])
@pytest.mark.parametrize("gathers", [False, True])
def test_nan_and_overflow(fs, far_table, length, gathers):
    data = far_table.copy()
    data[: length // 2, -1] = 3e38
    data[length // 2 : length, -1] = -3e38
    data[:length, 0] = -0.0
    data[length - 1, 7] = np.nan
    rows = data[:length]
    groups = fs.Segments.from_lengths([length], indices=np.arange(length) if gathers else None)
    source = data if gathers else rows
    assert_values(groups.max(source)[0], rows.max(0))
    assert_same_bits(groups.sum(source)[0], rows.sum(0, np.float64, initial=0).astype(np.float32))


@pytest.mark.parametrize("length", [248, 252, 400, 5000])
def test_small_terms_stay_within_the_bound(fs, length):
    # Each sweep's four rows sum to just under half a unit of the first row's last place.
    data = np.full((length, 300), 0.99 * 2**-26, np.float32)
    data[0] = 1
    exact = data.sum(0, np.float64)
    assert (abs(fs.reduce_sum(data, 0) - exact) <= 4e-6 * exact).all()
