"""`sparse_gradient=True`: the gathered rows of the data's gradient, and no others."""

import tracemalloc

import numpy as np
import pytest

import fastseg
from tests.reference.accuracy import assert_close
from tests.reference.gradients import method_gradient
from tests.support import arrays, operations
from tests.support.checks import assert_same_bits, invalid

FUNCTIONS = operations.of_family("sparse")
# The tests copy a broadcast table out of a GPU.
HUGE = [pytest.param(rows, marks=pytest.mark.cpu_only) for rows in (2**31, 2**31 + 5, 2**40)]


def assert_rows_of_gradient(check, groups, op, call, table, **options):
    """`call` is a function and its arguments, which must do as `op` of the checker `groups`."""
    result, pullback = check.fs.vjp(*call, sparse_gradient=True, **options)
    cotangent = arrays.values(np.random.default_rng(0), result.shape, result.dtype)
    rows, values = pullback(cotangent)
    oracle = groups.oracle
    np.testing.assert_array_equal(rows, np.unique(oracle.indices[oracle.kept]), strict=True)
    expected = method_gradient(oracle, op, cotangent, table, **options)
    assert_close(values, expected.rearranged(lambda dense: dense[rows]))


def test_exactly_the_gathered_sums_take_it():
    taking = {name for name in operations.PUBLIC if operations.takes(name, "sparse_gradient")}
    assert taking == {*FUNCTIONS, *operations.LINEAR}


def test_worked_example(fs):
    bags = fs.Segments.from_ids([0, 0, -1, 1], indices=[7, 2, 4, 7])
    arguments = {"weights": np.array([1.0, 2.0, 9.0, 3.0]), "sparse_gradient": True}
    _, pullback = fs.vjp(bags.sum, np.arange(9.0), **arguments, wrt=("data", "weights"))
    for _ in range(2):
        (rows, values), by_weight = pullback(np.array([1.0, 10.0]))
        assert (rows.tolist(), values.tolist()) == ([2, 7], [2, 31])
        assert by_weight.tolist() == [7, 2, 0, 70]
        rows[:] = 0  # the next gradient has its own


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_functions(check, rng, name, dtype):
    op = name.removeprefix("sparse_segment_").removesuffix("_with_num_segments")
    function = getattr(check.fs, name)
    for members, row_shape in [(60, ()), (60, (2, 9)), (0, (3,)), (5, (0,))]:
        ids, indices = np.sort(arrays.ids(rng, members, 9)), arrays.ids(rng, members, 80)
        table = arrays.values(rng, (80, *row_shape), dtype)
        groups = check.segments("from_ids", ids, 9, indices=indices)
        arguments = table, indices, ids, 9
        assert_rows_of_gradient(check, groups, op, (function, *arguments), table)
        assert_same_bits(function(*arguments, sparse_gradient=True), function(*arguments))


@pytest.mark.parametrize("op", operations.LINEAR)
@pytest.mark.parametrize("heads", [None, (), (2,), (2, 1), (1, 5), (2, 5)], ids=str)
@pytest.mark.parametrize("skipna", [False, True])
def test_methods(check, rng, op, heads, skipna):
    for dtype, dropped in [("float32", 0.2), ("bfloat16", 0), ("complex128", 0.2), ("f8", 1)]:
        if op == "sqrt_n" and dtype == "complex128":
            continue
        ids = arrays.ids(rng, 50, 9, dropped=dropped)
        groups = check.segments("from_ids", ids, 9, indices=arrays.ids(rng, 50, 40))
        table = arrays.values(rng, (40, 2, 5), dtype, "holes" if skipna else "plain")
        weights = None if heads is None else 0.5 + rng.random((50, *heads))
        call = getattr(groups.target, op), table
        assert_rows_of_gradient(check, groups, op, call, table, weights=weights, skipna=skipna)


@pytest.mark.parametrize("rows", [1, 2, 2**11, 2**11 + 1, 2**22, *HUGE])
@pytest.mark.parametrize("members", [1000, pytest.param(300_000, marks=pytest.mark.cpu_only)])
def test_rows_are_sorted_whatever_the_tables_size(fs, rng, rows, members):
    indices = rng.choice([0, rows - 1, *rng.integers(0, rows, 300)], members)
    ids = arrays.ids(rng, members, 3, dropped=0.1)
    table = np.broadcast_to(np.ones(1, np.float32), (rows,))
    bags = fs.Segments.from_ids(ids, 3, indices=indices)
    found, values = fs.vjp(bags.sum, table, sparse_gradient=True)[1](np.ones(3))
    expected, counts = np.unique(indices[ids >= 0], return_counts=True)
    assert (found.tolist(), values.tolist()) == (expected.tolist(), counts.tolist())


@pytest.mark.cpu_only
@pytest.mark.parametrize("op", operations.LINEAR)
def test_the_scratch_does_not_grow_with_the_table(rng, op):
    table = np.zeros((2**22, 2), np.float32)
    bags = fastseg.Segments.from_lengths([10] * 10, indices=rng.integers(0, len(table), 100))
    options = {"weights": np.ones(100), "skipna": True, "wrt": ("data", "weights")}
    tracemalloc.start()
    try:
        result, pullback = fastseg.vjp(getattr(bags, op), table, sparse_gradient=True, **options)
        pullback(result)
        assert tracemalloc.get_traced_memory()[1] < 2**19
    finally:
        tracemalloc.stop()


def test_it_needs_indices_and_the_first_axis(fs):
    with invalid("sparse_gradient needs a Segments with indices"):
        fs.Segments.from_ids([0, 1]).sum(np.ones(2), sparse_gradient=True)
    with invalid("sparse_gradient needs axis 0"):
        fs.Segments.from_ids([0], indices=[1]).mean(np.ones((2, 2)), axis=1, sparse_gradient=True)
