"""`Segments.dot`. test_properties.py draws random calls of it, and test_jacobians.py its slopes."""

import numpy as np
import pytest

from tests.support import arrays
from tests.support.checks import Checker, assert_same_bits, invalid
from tests.support.dask_api import DaskApi

WIDTHS = [1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 100, 128, 130]


def graph(check, rng, route, members=70, segments=9, rows=13):
    """A checker of a `Segments`, and the rows that its data must have."""
    if route == "offsets":
        lengths = np.bincount(arrays.ids(rng, members, segments), minlength=segments)
        return check.segments("from_lengths", lengths), members
    ids = arrays.ids(rng, members, segments, dropped=0.1)
    if route == "ids":
        return check.segments("from_ids", ids, segments), members
    return check.segments("from_ids", ids, segments, indices=rng.integers(0, rows, members)), rows


def operands(rng, groups, rows, row_shape, dtypes=("float32", "float32")):
    counts = groups.oracle.num_segments, rows
    pairs = zip(counts, dtypes, strict=True)
    return [arrays.values(rng, (count, *row_shape), dtype) for count, dtype in pairs]


def test_worked_example(check):
    edges = check.segments("from_ids", [1, -1, 0, 1], indices=np.array([2, 2**62, 0, 1]))
    left, right = np.float32([[1, 2], [10, 20]]), np.float32([[1, 1], [0, -1], [3, 0]])
    assert edges("dot", left, right).tolist() == [30, 0, 3, -20]
    options = {"cotangent": [1, np.nan, 2, 3]}
    assert edges.gradient("dot", left, right, wrt="left", **options).tolist() == [[2, 2], [3, -3]]
    by_row = edges.gradient("dot", left, right, wrt="right", **options)
    assert by_row.tolist() == [[2, 4], [30, 60], [10, 20]]


@pytest.mark.parametrize("route", ["offsets", "ids", "gathered"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("heads", [(), (3,), (8,)], ids=str)
def test_widths_around_each_vector_size(check, backend, rng, route, dtype, heads):
    groups, rows = graph(check, rng, route)
    for width in WIDTHS[:: backend.size(1, 5)]:
        groups.gradient("dot", *operands(rng, groups, rows, (*heads, width), [dtype] * 2))


@pytest.mark.parametrize("row_shape", [(16,), (4, 8), (5, 1)], ids=str)
def test_many_members(check, backend, rng, row_shape):
    members = backend.size(60_000, 3000)
    groups, rows = graph(check, rng, "gathered", members, members // 6, members // 5)
    groups.gradient("dot", *operands(rng, groups, rows, row_shape))


@pytest.mark.cpu_only
@pytest.mark.reaches("dot by runs")
def test_a_large_table_is_read_in_order_of_segment_with_the_same_bits(fs, rng):
    left, right = (rng.random((rows, 2, 1100), np.float32) for rows in (2000, 50))
    ids, indices = arrays.ids(rng, 5000, 2000, dropped=0.1), arrays.ids(rng, 5000, 50)
    found = fs.Segments.from_ids(ids, 2000, indices=indices).dot(left, right)
    for some in np.array_split(np.arange(5000), 2):  # too few members to go by runs
        part = fs.Segments.from_ids(ids[some], 2000, indices=indices[some])
        assert_same_bits(found[some], part.dot(left, right))


def test_a_long_row_is_summed_accurately(check, backend):
    row = np.full((1, backend.size(300_000, 20_000)), 0.1, np.float32)
    check.segments("from_ids", [0])("dot", row, np.ones_like(row))


@pytest.mark.parametrize("width", [3, 8, 19])
def test_a_nan_or_infinity_reaches_only_its_own_members(check, rng, width):
    groups, rows = graph(check, rng, "gathered")
    left, right = operands(rng, groups, rows, (2, width))
    left[0, 0, 0], right[0, 1, -1], right[5, 0, 0] = np.nan, np.inf, -np.inf
    groups("dot", left, right)


@pytest.mark.parametrize(
    ("dtypes", "expected"),
    [
        (("int8", "bool"), "float64"),
        (("float16", "float32"), "float32"),
        (("float16", "bfloat16"), "float32"),
        (("float64", "float32"), "float64"),
        (("float32", "complex64"), "complex64"),
        (("complex64", "int32"), "complex128"),
    ],
)
def test_mixed_dtypes(check, rng, dtypes, expected):
    groups, rows = graph(check, rng, "gathered")
    pair = operands(rng, groups, rows, (2, 5), dtypes)
    assert groups("dot", *pair).dtype == expected
    for name, dtype in zip(("left", "right"), dtypes, strict=True):
        if dtype in arrays.FLOATS + arrays.COMPLEX:
            groups.gradient("dot", *pair, wrt=name)


def test_the_bits_do_not_depend_on_earlier_calls(check, rng):
    groups, rows = graph(check, rng, "gathered", 4000, 300, 200)
    left, right = operands(rng, groups, rows, (40,))
    first = groups("dot", left, right)
    groups("sum", right)
    assert_same_bits(groups("dot", left, right), first)


@pytest.mark.parametrize(
    ("left", "right", "axis", "phrase"),
    [
        ((2,), (3,), 0, "an axis of rows and a last axis to sum over"),
        ((2, 4), (3, 5), 0, "may differ only along axis 0"),
        ((2, 1, 4), (3, 2, 4), 0, "may differ only along axis 0"),
        ((2, 4), (3, 4, 4), 0, "may differ only along axis 0"),
        ((4, 2), (4, 3), 1, "sums over the last axis"),
        ((3, 4), (3, 4), 0, "left has 3 rows along axis 0, but there are 2 segments"),
        ((2, 4), (2, 4), 0, "right has 2 rows along axis 0, but there are 3 members"),
    ],
)
def test_wrong_shapes(fs, left, right, axis, phrase):
    with invalid(phrase):
        fs.Segments.from_ids([0, 1, 1]).dot(np.ones(left), np.ones(right), axis=axis)


def test_a_table_that_is_too_short_and_a_wrong_dtype(fs):
    edges = fs.Segments.from_ids([0, 0], indices=[0, 2])
    with invalid("indices[1] == 2 out of range"):
        edges.dot(np.ones((1, 3)), np.ones((2, 3)))
    with pytest.raises(TypeError, match="dot does not take dtype timedelta64"):
        edges.dot([[1.0]], [[np.timedelta64(1, "s")]] * 3)


@pytest.mark.cpu_only
@pytest.mark.parametrize("route", ["offsets", "gathered"])
@pytest.mark.parametrize("axis", [0, 1])
def test_dask_is_lazy_once_the_rows_are_one_chunk(rng, route, axis):
    groups, rows = graph(Checker(DaskApi(rng)), rng, route)
    for dtypes in [("float32", "float32"), ("int8", "complex64")]:
        pair = operands(rng, groups, rows, (4, 3, 6), dtypes)
        groups("dot", *(np.moveaxis(each, 0, axis) for each in pair), axis=axis)
