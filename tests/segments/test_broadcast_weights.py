"""Weights with an extent of 1 on some axes after the first."""

import itertools

import numpy as np
import pytest

from tests.support import arrays, operations
from tests.support.checks import METHOD_ROUTES, Checker, assert_same_bits, garbage_like, invalid
from tests.support.dask_api import DaskApi

MEMBERS, SEGMENTS = 40, 7
ROW_SHAPE = (2, 3, 4)
PATTERNS = [
    shape
    for rank in (1, 2, 3)
    for shape in itertools.product(*((1, extent) for extent in ROW_SHAPE[:rank]))
    if 1 in shape
]


def draw(check, rng, route, op, dtype="float32", flavor="plain", row_shape=ROW_SHAPE):
    ids = arrays.ids(rng, MEMBERS, SEGMENTS, dropped=0 if route == "offsets" else 0.1)
    groups, _, (data,) = check.scrambled(rng, route, op, ids, SEGMENTS, row_shape, dtype, flavor)
    return groups, data


@pytest.mark.parametrize("op", operations.WEIGHTED)
@pytest.mark.parametrize("route", METHOD_ROUTES)
def test_each_pattern_with_both_gradients(check, backend, rng, op, route):
    for pattern in PATTERNS[:: backend.size(1, 3)]:
        skipna = rng.random() < 0.3
        dtype = rng.choice(["float32", "float64", "float16" if op == "sqrt_n" else "complex64"])
        groups, data = draw(check, rng, route, op, dtype, "holes" if skipna else "plain")
        weights = (0.5 + rng.random((MEMBERS, *pattern))).astype(rng.choice(["f2", "f4", "f8"]))
        for wrt in ("data", "weights"):
            groups.gradient(op, data, weights=weights, wrt=wrt, skipna=skipna)


def test_trailing_ones_change_no_bits(check, rng):
    groups, data = draw(check, rng, "gathered", "sum")
    weights = arrays.weights(rng, (MEMBERS, 2))
    expected = groups("sum", data, weights=weights)
    assert_same_bits(groups("sum", data, weights=weights[..., None, None]), expected)


@pytest.mark.parametrize("pattern", [(1, 1), (40, 1), (1, 300)], ids=str)
def test_strided_data_that_is_read_in_tiles(check, rng, pattern):
    data = arrays.values(rng, (MEMBERS, 300, 41)).swapaxes(1, 2)[:, 1:]
    groups = check.segments("from_ids", arrays.ids(rng, MEMBERS, SEGMENTS))
    groups("mean", data, weights=0.5 + rng.random((MEMBERS, *pattern)))


@pytest.mark.parametrize("pattern", [(1,), (1, 3), (2, 1, 4)], ids=str)
def test_out_and_empty_rows(check, rng, pattern):
    groups, data = draw(check, rng, "ids", "sum")
    weights = arrays.weights(rng, (MEMBERS, *pattern))
    groups("sum", data, weights=weights, out=garbage_like(groups("sum", data, weights=weights)))
    with invalid("out must have shape"):
        groups.target.sum(data, weights=weights, out=np.zeros((SEGMENTS, 2, 3, 5), "f4"))
    axis = 1 + pattern.index(1)
    for wrt in ("data", "weights"):
        groups.gradient("sum", data.take([], axis), weights=weights, wrt=wrt)


@pytest.mark.parametrize("shape", [(1, 2), (3, 1, 1, 1), (3, 1, 2), (3, 0)], ids=str)
def test_what_does_not_broadcast(fs, shape):
    with invalid("weights must have one value a member"):
        fs.Segments.from_ids([0, 1, 1]).sum(np.ones((3, 2, 4)), weights=np.ones(shape))


@pytest.mark.cpu_only
@pytest.mark.parametrize("op", ["sum", "mean", "var"])
@pytest.mark.parametrize("lazy_weights", [False, True])
def test_dask(rng, op, lazy_weights):
    check = Checker(DaskApi(rng, lazy_weights))
    for pattern in PATTERNS[::2]:
        groups, data = draw(check, rng, rng.choice(METHOD_ROUTES), op)
        groups(op, data, weights=0.5 + rng.random((MEMBERS, *pattern)))
