"""What is particular to `cov`, `corr` and weighted variances. The generic tests cover the rest."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch

import fastseg
from tests import reference
from tests.support import arrays, operations
from tests.support.checks import METHOD_ROUTES, assert_same_bits, assert_values, invalid

NAN = np.nan


def test_worked_example(check):
    groups = check.segments("from_ids", [0, 0, 0, 2, -1])
    x, y = np.float32([1, 2, 6, 4, 9]), np.float32([4, NAN, 0, 5, 9])
    assert_values(groups("cov", x, x), [14 / 3, NAN, 0], 1e-6)
    assert_values(groups("cov", x, y), [NAN, NAN, 0])
    assert_values(groups("cov", x, y, skipna=True), [-5, NAN, 0])
    assert_values(groups("cov", y, x, skipna=True, ddof=1, fill_value=7), [-10, 7, 7])


def test_it_agrees_with_pandas(fs, rng):
    frame = pd.DataFrame({name: arrays.values(rng, 300, "float64", "holes") for name in "xy"})
    ids = np.arange(300) % 4
    expected = frame.groupby(ids).apply(lambda group: group.x.cov(group.y))
    found = fs.Segments.from_ids(ids).cov(
        frame.x.to_numpy(), frame.y.to_numpy(), ddof=1, skipna=True
    )
    assert_values(found, expected, 1e-10)


@pytest.mark.parametrize(
    ("x_dtype", "y_dtype", "dtype"),
    [
        ("float32", "float64", "float64"),
        ("float16", "bfloat16", "float32"),
        ("bfloat16", "float32", "float32"),
        ("float32", "int8", "float64"),
        ("float16", "bool", "float64"),
    ],
)
def test_two_dtypes(check, rng, x_dtype, y_dtype, dtype):
    groups = check.segments("from_ids", arrays.ids(rng, 50, 4))
    x, y = arrays.values(rng, (50, 3), x_dtype, "holes"), arrays.values(rng, (50, 3), y_dtype)
    assert groups("cov", x, y, skipna=True).dtype == groups("cov", y, x).dtype == dtype
    assert groups.gradient("cov", x, y, skipna=True, wrt="x").dtype == x_dtype


@pytest.mark.parametrize("route", METHOD_ROUTES)
@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e6), ("float64", 3e9), ("int64", 3e9)])
def test_it_is_stable_far_from_zero_and_across_scales(check, rng, route, dtype, offset):
    x = (offset + 3 * rng.random(3000)).astype(dtype)
    y = 1e-20 * (x - offset + rng.random(3000))
    ids = arrays.sorted_ids(rng, 3000, 2)
    groups, _, _ = check.route(route, "cov", x, ids, 2)
    expected = [np.cov(x[ids == k] - offset, y[ids == k], ddof=0)[0, 1] for k in (0, 1)]
    assert_values(groups("cov", x, y), expected, 1e-9)


def test_it_equals_the_variance_when_the_mean_cannot_be_held(fs):
    x = 1e12 + np.array([0, 1, 1, 1.0]) * 2**-13
    assert_values(fs.Segments.from_lengths([4]).cov(x, x), [3 / 16 * 2**-26], 1e-12)


@pytest.mark.cpu_only
def test_lazy_arrays_in_different_chunks_or_beside_one_in_memory(rng):
    x, y, ids = 1e9 + rng.random((90, 3)), rng.random((90, 3), "f4"), arrays.ids(rng, 90, 4)
    expected = reference.Segments.from_ids(ids).cov(x, y)
    lazy_x, lazy_y = da.from_array(x, (20, 2)), da.from_array(y, 7)
    for pair in [(lazy_x, lazy_y), (x, lazy_y), (lazy_x, y)]:
        reference.assert_close(fastseg.Segments.from_ids(ids).cov(*pair).compute(), expected)


def test_one_array_may_be_on_the_host(backend):
    found = fastseg.Segments.from_lengths([2]).cov([1, 3], backend.array(np.float32([2, 6])))
    assert_values(backend.numpy(found), [2])


def test_the_shapes_must_match_and_out_may_overlap_neither(backend):
    groups, memory = fastseg.Segments.from_lengths([2]), backend.array(np.arange(4.0))
    with invalid("must have one shape, but have shapes (2,) and (2, 2)"):
        groups.cov(memory[:2], memory.reshape(2, 2))
    with invalid("overlap"):
        groups.cov(memory[:2], memory[2:], out=memory[3:])


@pytest.mark.cpu_only
@pytest.mark.parametrize("op", ["cov", "corr"])
@pytest.mark.parametrize("shape", [(2,), (2, 4)])
def test_the_shapes_of_meta_tensors_must_match(op, shape):
    x, y = torch.empty(2, 3, device="meta"), torch.empty(shape, device="meta")
    with invalid("must have one shape"):
        getattr(fastseg.Segments.from_lengths([2]), op)(x, y)


def test_worked_correlations(check):
    groups = check.segments("from_ids", [0, 0, 0, 0, 2, -1, 3, 3])
    x, y = np.float32([1, 2, 3, 7, 4, 9, 1, 2]), np.float32([6, 2, 4, NAN, 5, 9, 3, 3])
    assert_values(groups("corr", x, y), [NAN] * 4)
    assert_values(groups("corr", x, y, skipna=True, fill_value=7), [-0.5, 7, NAN, NAN])
    assert not groups.gradient("corr", x, y, skipna=True)[3:].any()


def test_worked_weights(check):
    groups = check.segments("from_lengths", [3, 2, 2, 2])
    data, weights = [1, 5, NAN, 1, 2, 1, 2, 0, 2], [3, 1, NAN, 1, -1, 0.5, 0.5, 3, -1]
    options = {"weights": np.array(weights), "fill_value": 7, "skipna": True}
    assert_values(groups("var", np.array(data), **options), [3, 7, 0.25, -3], 1e-15)
    assert_values(groups("std", np.array(data), ddof=1, **options), [2, 7, 7, NAN], 1e-15)


@pytest.mark.parametrize("dtype", ["int16", "float32", "complex128"])
def test_whole_weights_repeat_members(fs, rng, dtype):
    ids, counts = arrays.ids(rng, 200, 5), rng.integers(0, 4, 200)
    data = arrays.values(rng, (200, 2), dtype)
    repeated = fs.Segments.from_ids(ids.repeat(counts)).std(data.repeat(counts, axis=0), ddof=1)
    found = fs.Segments.from_ids(ids).std(data, weights=counts, ddof=1)
    assert found.dtype == repeated.dtype
    assert_values(found, repeated, 1e-6)


def test_any_byte_but_zero_is_true(check):
    bools = np.uint8([0, 255, 1, 2]).view(bool)
    groups = check.segments("from_lengths", [4])
    assert_values(groups("cov", bools, bools), [3 / 16])
    assert_values(groups("var", np.array([9, 1, 4, 7]), weights=bools), [6])


def groupings(fs, ids):
    """Sorted ids by way of runs and of tables, whole and then in Dask's chunks."""
    orders = [np.arange(len(ids)), np.random.default_rng(0).permutation(len(ids))]
    for order in orders:
        groups = fs.Segments.from_ids(ids[order])
        yield groups, lambda array, order=order: array[order]
        if fs is fastseg:
            yield (
                groups,
                lambda array, order=order: da.from_array(array[order], (97, 5)[: array.ndim]),
            )


@pytest.mark.parametrize("width", [1, 5])
@pytest.mark.parametrize("scale", [1e-140, 1, 1e140])
def test_a_correlation_stays_in_range_and_is_nan_for_a_constant(fs, rng, scale, width):
    ids, x = arrays.sorted_ids(rng, 900, 9), scale * (1e3 + rng.random((900, width)))
    constant = np.full(x.shape, scale / 3)
    for groups, lay_out in groupings(fs, ids):
        assert_values(groups.corr(lay_out(x), lay_out(x)), np.ones((9, width)), 4e-16)
        opposite = np.asarray(groups.corr(lay_out(x), lay_out(-0.7 * x)))
        assert ((opposite >= -1) & (opposite < 1e-12 - 1)).all()
        assert np.isnan(np.asarray(groups.corr(lay_out(x), lay_out(constant)))).all()


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_a_correlation_is_nan_rather_than_wrong_if_squares_leave_the_range(fs, rng, scale):
    x = rng.random(300)
    for groups, lay_out in groupings(fs, np.arange(300) // 150):
        assert np.isnan(np.asarray(groups.corr(lay_out(scale * x), lay_out(x)))).all()


@pytest.mark.parametrize("width", [1, 5])
def test_stability_far_from_zero_and_after_light_outliers(fs, rng, width):
    ids, small = arrays.sorted_ids(rng, 3000, 3), rng.integers(0, 999, (3000, width)) / 256
    other, weights, outlying = small + rng.random(small.shape), rng.random(3000), small.copy()
    firsts = np.searchsorted(ids, range(3))
    outlying[firsts], weights[firsts] = [[1e9], [1e300], [1e6]], [1e-20, 0, 1e-12]
    oracle, constant = reference.Segments.from_ids(ids), np.full(small.shape, 1e3 / 3)
    constant[firsts[1]] = 5
    for groups, lay_out in groupings(fs, ids):
        far, w = lay_out(3e9 + small), lay_out(weights)
        assert_values(groups.corr(far, lay_out(other)), oracle.corr(small, other).value, 1e-13)
        assert_values(groups.var(far, weights=w), oracle.var(small, weights=weights).value, 1e-13)
        found = groups.var(lay_out(outlying), weights=w)
        assert_values(found, oracle.var(outlying, weights=weights).value, 1e-13)
        assert not np.asarray(groups.std(lay_out(constant), weights=w)).any()


@pytest.mark.parametrize("width", [1, 5])
def test_overflow_is_infinite_and_an_infinite_member_is_nan(fs, rng, width):
    ids, data = np.arange(900) // 300, rng.random((900, width))
    data[:300] *= 1e200
    data[[300, 899]] = np.inf
    expected = np.repeat([[np.inf], [NAN], [NAN]], width, axis=1)
    for groups, lay_out in groupings(fs, ids):
        assert_values(groups.var(lay_out(data), weights=lay_out(np.ones(900))), expected)
        assert_values(groups.cov(lay_out(data), lay_out(data)), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("route", "members", "row_shape", "way"),
    [
        ("ids", 40000, (), "several tables"),
        ("gathered", 40000, (2,), "several tables"),
        ("offsets", 60000, (), "cut segments"),
        ("gathered", 20000, (3,), "cut segments"),
        ("ids", 1200, (65,), "column tiles"),
    ],
)
def test_large_calls_have_the_same_bits_on_any_threads(
    check, rng, paths, set_threads, route, members, row_shape, way
):
    ids = arrays.ids(rng, members, 30, "giant", dropped=0 if route == "offsets" else 0.05)
    groups, _, (data,) = check.scrambled(rng, route, "cov", ids, 31, row_shape, "float64", "holes")
    for op, options in [("corr", {}), ("var", {"weights": arrays.weights(rng, members)})]:
        paths.clear()
        set_threads(1)
        alone = groups(op, data, skipna=True, **options)
        set_threads(3)
        method, args = getattr(groups.target, op), operations.operands(op, data)
        assert_same_bits(method(*args, skipna=True, **options), alone)
        assert {way, "threads"} <= paths


@pytest.mark.parametrize("route", METHOD_ROUTES)
@pytest.mark.parametrize(("dtype", "heads"), [("complex64", ()), ("float64", (3,))])
def test_weights_gradients_add_up_over_tiles(check, rng, monkeypatch, route, dtype, heads):
    monkeypatch.setattr("fastseg._plans.covariance._LEAST_TILE_ELEMENTS", 1)
    ids = arrays.ids(rng, 40, 4)
    groups, _, (data,) = check.scrambled(rng, route, "std", ids, 5, (3, 19), dtype, "holes")
    for wrt in ("data", "weights"):
        groups.gradient("std", data, weights=rng.random((40, *heads)), skipna=True, wrt=wrt)


def test_a_table_with_no_rows(check):
    groups = check.segments("from_ids", [-1, -1], 2, indices=[0, 0])
    for shape in [(0,), (0, 3)]:
        assert_values(groups("corr", np.ones(shape), fill_value=7), np.full((2, *shape[1:]), 7))
        assert np.isnan(groups("var", np.ones(shape), weights=np.ones(2))).all()


@pytest.mark.cpu_only
def test_columns_are_read_where_they_lie(rng):
    table = rng.integers(0, 9, (400_000, 2), dtype="int32")
    x, y = table.T
    groups = fastseg.Segments.from_ids(arrays.ids(rng, len(x), 20))
    tracemalloc.start()
    try:
        groups.corr(x, y)
        groups.std(x, weights=y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(x)
