"""segment_*: reductions over non-decreasing ids."""

import numpy as np
import pytest

from tests.support import arrays
from tests.support.checks import assert_values, invalid
from tests.support.operations import ARITHMETIC

DATA = np.array([[1, 2], [3, 4], [5, 6], [-7, -8]], np.float32)
ROOT_2 = np.sqrt(2)


def not_sorted(segment, size):
    return (
        f"Segment id {segment} out of range [0, {size}), "
        "possibly because 'segment_ids' input is not sorted."
    )


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("sum", [[4, 6], [0, 0], [-2, -2]]),
        ("mean", [[2, 3], [0, 0], [-1, -1]]),
        ("sqrt_n", [[4 / ROOT_2, 6 / ROOT_2], [0, 0], [-ROOT_2, -ROOT_2]]),
        ("prod", [[3, 8], [1, 1], [-35, -48]]),
        ("min", [[1, 2], [0, 0], [-7, -8]]),
        ("max", [[3, 4], [0, 0], [5, 6]]),
    ],
)
def test_worked_example(check, op, expected):
    assert_values(check(f"segment_{op}", DATA, [0, 0, 2, 2]), expected, rtol=1e-6)


@pytest.mark.parametrize("op", ARITHMETIC)
def test_leading_and_trailing_empty_segments(check, op):
    result = check(f"segment_{op}", DATA, np.array([2, 2, 3, 3]), num_segments=7)
    assert (result[[0, 1, 4, 5, 6]] == (op == "prod")).all()


@pytest.mark.parametrize("op", ARITHMETIC)
@pytest.mark.parametrize("shape", [(0,), (0, 3), (4, 0), (4, 2, 0), (1,), (4, 2, 3), (4, 1, 2, 1)])
@pytest.mark.parametrize("num_segments", [None, 6])
def test_shapes(check, rng, op, shape, num_segments):
    ids = arrays.sorted_ids(rng, shape[0], 5)
    result = check(f"segment_{op}", arrays.values(rng, shape), ids, num_segments)
    assert result.shape[1:] == shape[1:]


@pytest.mark.parametrize("num_segments", [None, 0])
def test_an_empty_list_is_no_ids(fs, num_segments):
    assert fs.segment_sum(np.zeros((0, 3), np.float32), [], num_segments).shape == (0, 3)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_mean_truncates_toward_zero(check, dtype):
    data = np.array([-7, 0, 7, 0, -1, 0], dtype)
    assert check("segment_mean", data, [0, 0, 1, 1, 2, 2]).tolist() == [-3, 3, 0]


@pytest.mark.parametrize("op", ARITHMETIC)
@pytest.mark.parametrize(
    ("shape", "ids", "num_segments", "phrase"),
    [
        ((), [0], None, "Shape must be at least rank 1"),
        ((4, 2), [[0, 0], [1, 1]], None, "segment_ids should be a vector"),
        ((1,), 0, None, "segment_ids should be a vector"),
        ((4,), [0, 1], None, "segment_ids should be the same size as dimension 0 of input"),
        ((0,), [0], None, "segment_ids should be the same size as dimension 0 of input"),
        ((2,), [0, 1], -1, "Cannot specify a negative value for num_segments"),
        ((2,), [0, 2], 2, "segment ids must be < num_segments"),
        ((2,), [0, 0], 0, "segment ids must be < num_segments"),
        ((4,), [0, 0, 0, -1], None, "segment ids must be >= 0"),
        ((2,), [-2, -2], 0, "segment ids must be >= 0"),
        ((2, 4), [0, 1], 2**62, "Encountered overflow when multiplying"),
        ((4,), [0, 1, 0, 1], None, "segment ids are not increasing"),
        ((4,), [0, 1, 2, 0], None, not_sorted(1, 1)),
        ((4,), [-1, -1, 0, 0], None, not_sorted(-1, 1)),
        ((4, 0), [0, 1, 0, 1], None, "segment ids are not increasing"),
        # With two faults, the earlier check speaks.
        ((), [[0]], -1, "Shape must be at least rank 1"),
        ((3,), [[0]], -1, "segment_ids should be a vector"),
        ((3,), [5], -1, "segment_ids should be the same size as dimension 0 of input"),
        ((2,), [9, 5], -1, "Cannot specify a negative value for num_segments"),
        ((2,), [9, 5], 3, "segment ids must be < num_segments"),
        ((2, 4), [0, 2**62], 2**62, "segment ids must be < num_segments"),
        ((2, 4), [1, 0], 2**62, "Encountered overflow when multiplying"),
        ((2,), [9, 0], 3, "segment ids are not increasing"),
        ((2,), [0, -1], 3, "segment ids are not increasing"),
        ((4,), [7, 8, 0, 1], 3, not_sorted(7, 3)),
        ((4,), [-3, 1, 0, 1], 3, not_sorted(-3, 3)),
    ],
)
def test_errors_and_their_order(fs, op, shape, ids, num_segments, phrase):
    with invalid(phrase):
        getattr(fs, f"segment_{op}")(np.ones(shape, np.float32), np.array(ids), num_segments)


@pytest.mark.cpu_only
def test_the_last_id_is_checked_before_the_result_is_allocated(fs):
    with invalid("segment ids must be < num_segments"):
        fs.segment_sum([1.0], [2**55], 2**55)


@pytest.mark.parametrize("op", ARITHMETIC)
def test_a_huge_last_id_overflows_at_once(fs, op):
    with invalid("Encountered overflow when multiplying"):
        getattr(fs, f"segment_{op}")(np.ones((1, 10, 1)), np.array([1676240524292489355]))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_the_largest_id_does_not_wrap(fs, dtype):
    with invalid("Encountered overflow when multiplying"):
        fs.segment_sum(np.ones(1, np.uint8), np.array([np.iinfo(dtype).max], dtype))


@pytest.mark.parametrize("width", [1, 5])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_disorder_is_found_at_every_position(check, width, dtype):
    data = np.ones((70, width), np.float32)
    for position in range(70):
        for wrong in (-1, 0, 99):
            ids = (1 + np.arange(70) // 9).astype(dtype)
            ids[position] = wrong
            result = check("segment_sum", data, ids, 9)
            assert result is None or (position, wrong) == (0, 0)
