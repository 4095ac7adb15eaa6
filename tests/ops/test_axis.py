"""reduce_*: reductions along axes."""

import itertools

import numpy as np
import pytest

from tests.support import arrays, operations
from tests.support.checks import assert_same_bits, assert_values, invalid
from tests.support.operations import AXIS_REDUCTIONS


def subsets(rank):
    return [list(c) for n in range(rank + 1) for c in itertools.combinations(range(rank), n)]


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("sum", [3, -1]),
        ("prod", [0, -6]),
        ("min", [0, -3]),
        ("max", [3, 2]),
        ("mean", [1.5, -0.5]),
        ("all", [False, True]),
        ("any", [True, True]),
        ("logsumexp", [3.0485873, 2.0067153]),
        ("variance", [2.25, 6.25]),
        ("std", [1.5, 2.5]),
        ("euclidean_norm", [3, 13**0.5]),
    ],
)
def test_worked_example(check, op, expected):
    data = np.array([[0, 3], [2, -3]], np.float32)
    assert_values(check(f"reduce_{op}", data, 1), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "dtype"),
    [(op, dtype) for op in AXIS_REDUCTIONS for dtype in operations.function_dtypes(op)],
)
def test_every_dtype(check, rng, op, dtype):
    data = arrays.values(rng, (3, 5, 37), dtype, "ties" if op in ("all", "any") else "plain", op)
    for axis in (None, 0, 2, [0, 2]):
        check(f"reduce_{op}", data, axis)


@pytest.mark.parametrize("op", AXIS_REDUCTIONS)
@pytest.mark.parametrize("layout", ["contiguous", "fortran", "rotated", "padded", "reversed"])
def test_every_subset_of_axes(check, rng, op, layout):
    flavor = "ties" if op in ("all", "any") else "plain"
    data = arrays.LAYOUTS[layout](arrays.values(rng, (3, 4, 2, 5), "float32", flavor, op))
    for number, axes in enumerate(subsets(4)):
        check(f"reduce_{op}", data, axes, keepdims=number % 2 == 0)


@pytest.mark.parametrize("op", AXIS_REDUCTIONS)
@pytest.mark.parametrize("shape", [(), (1,), (0,), (1, 1), (0, 3), (3, 0), (2, 0, 3), (1, 4, 1)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_degenerate_shapes(check, rng, op, shape, keepdims):
    for axes in [None, *subsets(len(shape))]:
        check(f"reduce_{op}", arrays.values(rng, shape), axes, keepdims)


@pytest.mark.parametrize(
    ("op", "of_floats", "of_integers"),
    [
        ("sum", 0, 0),
        ("prod", 1, 1),
        ("min", np.inf, 32767),
        ("max", -np.inf, -32768),
        ("mean", np.nan, 0),
        ("all", True, True),
        ("any", False, False),
        ("logsumexp", -np.inf, None),
        ("variance", np.nan, None),
        ("euclidean_norm", 0, 0),
    ],
)
def test_no_elements(check, op, of_floats, of_integers):
    assert_values(check(f"reduce_{op}", np.zeros((0, 2), np.float32), 0), [of_floats] * 2)
    if of_integers is not None:
        assert_values(check(f"reduce_{op}", np.zeros((0, 2), np.int16), 0), [of_integers] * 2)


@pytest.mark.parametrize(
    "axis",
    [(0, 2), [2, 0], [-1, -3], np.array([0, -1]), np.array([2, 0], np.uint8), [np.int8(0), 2]],
    ids=repr,
)
def test_ways_to_name_several_axes(fs, rng, axis):
    data = arrays.values(rng, (2, 3, 4))
    assert_same_bits(fs.reduce_sum(data, axis), fs.reduce_sum(data, [0, 2]))


@pytest.mark.parametrize("axis", [-2, np.int32(1), np.uint64(1), np.array(1), [1], (1,)], ids=repr)
def test_ways_to_name_one_axis(fs, rng, axis):
    data = arrays.values(rng, (2, 3, 4))
    assert_same_bits(fs.reduce_sum(input_tensor=data, axis=axis), fs.reduce_sum(data, 1))


@pytest.mark.parametrize("axis", [[], (), np.array([], int)], ids=repr)
def test_no_axes_reduce_nothing(check, rng, axis):
    data = arrays.values(rng, (2, 3))
    assert_same_bits(check("reduce_sum", data, axis), data)


@pytest.mark.cpu_only
@pytest.mark.parametrize("op", AXIS_REDUCTIONS)
@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_rank_0_is_a_numpy_scalar(fs, op, shape, dtype):
    assert isinstance(getattr(fs, f"reduce_{op}")(np.ones(shape, dtype)), np.generic)


def test_integer_mean_truncates_once_toward_zero(check):
    data = np.array([[[-1, -2], [1, 2]], [[-2, -3], [2, 3]], [[0, -3], [0, 3]]], np.int32)
    assert check("reduce_mean", data, [0, 2]).tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("value", "dtype", "truth"),
    [
        (np.nan, "float32", True),
        (-0.0, "float32", False),
        (-0.0, "float16", False),
        (-0.0, "bfloat16", False),
        (-0.0, "float64", False),
        (1e-310, "float64", True),
        (1j, "complex64", True),
        (256, "int16", True),
        (2**40, "int64", True),
    ],
)
def test_truth(fs, value, dtype, truth):
    data = np.full(40, value, dtype)
    assert fs.reduce_any(data) == truth
    assert fs.reduce_all(data) == truth


@pytest.mark.parametrize("dtype", ["bool", "float32"])
def test_one_element_decides_any_and_all(fs, backend, dtype):
    size = backend.size(1_000_003, 20_003)
    for position in (0, 63, size // 2, size - 1):
        chosen = np.arange(size) == position
        assert fs.reduce_any(chosen.astype(dtype))
        assert not fs.reduce_all((~chosen).astype(dtype))


@pytest.mark.parametrize("op", ["sum", "max", "mean", "logsumexp"])
@pytest.mark.parametrize("shape", [(-1, 2), (2, -1), (-1, 130), (7, -1, 3), (50, 9, -1)], ids=str)
def test_large(check, backend, rng, op, shape):
    data = arrays.values(rng, backend.size(5, 1) * 81_900).reshape(shape)
    for axis in [*range(data.ndim), [0, -1]]:
        check(f"reduce_{op}", data, axis)


@pytest.mark.parametrize("op", AXIS_REDUCTIONS)
@pytest.mark.parametrize("layout", ["contiguous", "fortran", "padded"])
def test_long_last_axes_beside_a_longer_first_one(check, rng, op, layout):
    flavor = "ties" if op in ("all", "any") else "plain"
    data = arrays.LAYOUTS[layout](arrays.values(rng, (110, 2, 100), "float64", flavor, op))
    check(f"reduce_{op}", data, (0, 2))


@pytest.mark.parametrize("op", AXIS_REDUCTIONS)
@pytest.mark.parametrize(
    ("shape", "axis", "phrase"),
    [
        ((2, 3), 2, "Invalid reduction dimension"),
        ((2, 3), -3, "Invalid reduction dimension"),
        ((2, 3), [0, 2**32], "Invalid reduction dimension"),
        ((), 0, "Invalid reduction dimension"),
        ((2, 3), [1, 1], "duplicate dimension"),
        ((2, 3), [0, -2], "duplicate dimension"),
    ],
)
def test_errors(fs, op, shape, axis, phrase):
    with invalid(phrase):
        getattr(fs, f"reduce_{op}")(np.ones(shape, np.float32), axis)


@pytest.mark.parametrize("axis", [1.0, [0.0], "0", "", b"\0"], ids=repr)
def test_an_axis_must_be_an_integer(fs, axis):
    with pytest.raises(TypeError):
        fs.reduce_sum(np.ones((2, 3), np.float32), axis)


@pytest.mark.parametrize("axis", [None, (0, 2), 1])
@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e6), ("float64", 3e12)])
def test_a_variance_far_from_zero(check, rng, axis, dtype, offset):
    check("reduce_variance", (offset + rng.standard_normal((30, 4, 50))).astype(dtype), axis)
    assert not check("reduce_std", np.full((30, 4, 50), offset / 7, dtype), axis).any()


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_a_norm_whose_squares_leave_float32(check, size):
    data = np.float32([[3], [4]]).repeat(20, axis=1) * np.float32(size)
    assert_values(check("reduce_euclidean_norm", data, 0), [5 * size] * 20, 1e-6)


def test_an_integer_norm_is_truncated_and_saturates(check):
    assert check("reduce_euclidean_norm", np.int32([[1, 2, 3], [1, 1, 1]])) == 4
    assert check("reduce_euclidean_norm", np.ones((2, 3, 2), np.int8), (0, 2)).tolist() == [2] * 3
    assert check("reduce_euclidean_norm", np.int8([100, -100])) == 127
