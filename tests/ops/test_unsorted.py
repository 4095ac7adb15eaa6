"""unsorted_segment_*: reductions over ids of any order and rank."""

import ml_dtypes
import numpy as np
import pytest

from tests.support import arrays
from tests.support.checks import assert_values, invalid
from tests.support.operations import ARITHMETIC

LARGEST = float(np.finfo(np.float32).max)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("sum", [3, 0, 10]),
        ("mean", [3, 0, 5]),
        ("sqrt_n", [3, 0, 10 / np.sqrt(2)]),
        ("prod", [3, 1, 16]),
        ("min", [3, LARGEST, 2]),
        ("max", [3, -LARGEST, 8]),
    ],
)
def test_worked_example(check, op, expected):
    data = np.array([2, np.nan, 3, 8], np.float32)
    assert_values(check(f"unsorted_segment_{op}", data, [2, -1, 0, 2], 3), expected, rtol=1e-6)


@pytest.mark.parametrize("op", ARITHMETIC)
@pytest.mark.parametrize(
    ("shape", "id_rank"),
    [((), 0), ((3,), 0), ((3, 2), 2), ((3, 2, 4), 2), ((2, 3, 2), 3), ((0, 3), 1), ((3, 0, 2), 2)],
)
def test_ids_of_any_rank(check, rng, op, shape, id_rank):
    ids = arrays.ids(rng, shape[:id_rank], 3, dropped=0.2)
    result = check(f"unsorted_segment_{op}", arrays.values(rng, shape), ids, 4)
    assert result.shape == (4, *shape[id_rank:])


@pytest.mark.parametrize("op", ARITHMETIC)
@pytest.mark.parametrize("num_segments", [0, 2])
@pytest.mark.parametrize("width", [0, 1, 40])
def test_every_row_dropped(check, op, num_segments, width):
    ids = np.array([-1, -(2**63), -(2**32)])
    data = np.full((3, width), np.nan, np.float32)
    assert not np.isnan(check(f"unsorted_segment_{op}", data, ids, num_segments)).any()


@pytest.mark.parametrize("dtype", arrays.REALS)
def test_empty_extremes_are_the_finite_limits(fs, dtype):
    info = (np.iinfo if dtype in arrays.INTEGERS else ml_dtypes.finfo)(dtype)
    data = np.ones(1, dtype)
    assert fs.unsorted_segment_min(data, [1], 2)[0] == info.max
    assert fs.unsorted_segment_max(data, [1], 2)[0] == info.min


@pytest.mark.parametrize("dtype", arrays.INTEGERS)
def test_the_mean_of_integers_is_a_float(check, dtype):
    result = check("unsorted_segment_mean", np.array([1, 2], dtype), [0, 0], 2)
    assert result.dtype == (np.float32 if np.dtype(dtype).itemsize <= 2 else np.float64)
    assert result.tolist() == [1.5, 0]


@pytest.mark.parametrize("op", ARITHMETIC)
@pytest.mark.parametrize(
    ("shape", "ids", "num_segments", "phrase"),
    [
        ((2, 2), [[7, 0], [9, 0]], 2, "segment_ids[0,0] = 7 is out of range [0, 2)"),
        ((2, 2, 3), [[0, -5], [2, 9]], 2, "segment_ids[1,0] = 2 is out of range [0, 2)"),
        ((3, 64), [1, 3, 2], 2, "segment_ids[1] = 3 is out of range [0, 2)"),
        ((3, 0), [1, 3, 2], 2, "segment_ids[1] = 3 is out of range [0, 2)"),
        ((2,), [-1, 0], 0, "segment_ids[1] = 0 is out of range [0, 0)"),
        ((2,), 5, 2, "= 5 is out of range [0, 2)"),
        ((3,), [0, 1], 2, "does not start with segment_ids.shape"),
        ((2, 3), [[0, 1]] * 3, 2, "does not start with segment_ids.shape"),
        ((2,), [[0], [1]], 2, "does not start with segment_ids.shape"),
        ((), [0], 2, "does not start with segment_ids.shape"),
        ((2,), [0, 1], -1, "Cannot specify a negative value for num_segments"),
        ((2, 4), [0, 1], 2**62, "Encountered overflow when multiplying"),
        ((2,), [0, 1], 2**70, "Encountered overflow when multiplying"),
    ],
)
def test_errors(fs, op, shape, ids, num_segments, phrase):
    function = getattr(fs, f"unsorted_segment_{op}")
    with invalid(phrase):
        function(np.ones(shape, np.float32), np.array(ids), num_segments)


@pytest.mark.parametrize("width", [1, 3, 40])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_bad_id_is_found_at_every_position(fs, width, dtype):
    data = np.ones((70, width), np.float32)
    for position in range(70):
        ids = (np.arange(70) % 5 - 1).astype(dtype)
        ids[position] = 4
        with invalid(f"segment_ids[{position}] = 4 is out of range [0, 4)"):
            fs.unsorted_segment_sum(data, ids, 4)


@pytest.mark.parametrize("name", ["segment_sum", "unsorted_segment_sum", "unsorted_segment_max"])
def test_an_output_too_large_to_allocate_is_a_memory_error(fs, name):
    with pytest.raises(MemoryError):
        getattr(fs, name)(np.ones(1, np.float32), [0], 2**55)
