"""What is particular to `Segments.cov`. The generic tests cover the rest."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import fastseg
from tests import reference
from tests.support import arrays
from tests.support.checks import METHOD_ROUTES, assert_values, invalid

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
