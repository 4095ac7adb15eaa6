"""Extreme magnitudes and weights: no loop may keep less range or precision than another."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import arrays, operations
from tests.support.checks import METHOD_ROUTES, assert_values, routes

WIDTHS = [1, 2, 3, 4, 8, 32, 40, 67]


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("weight", [1e-25, 1e20])
@pytest.mark.parametrize("route", METHOD_ROUTES)
def test_the_scale_of_the_weights_cancels(check, route, width, weight):
    data, weights = np.ones((4, width), "f4"), np.full(4, weight, "f4")
    for op, scale, expected in [("sqrt_n", 1, 2), ("mean", weight, weight)]:
        result = check.by(route, op, data * np.float32(scale), [0] * 4, 1, weights=weights)
        assert_values(result, np.full((1, width), expected), 1e-6)


@pytest.mark.parametrize("width", [1, 40])
@pytest.mark.parametrize("weight", [1e-30, 3e38])
def test_it_cancels_in_the_gradient_too(check, backend, width, weight):
    data, weights = np.ones((4, width), "f4"), np.full(4, weight, "f4")
    cotangent = np.full((1, width), 1e20, "f4")
    if weight > 1 and backend.name == "gpu":
        weights /= 100  # a GPU would flush one over their sum
    segments = check.segments("from_lengths", [4])
    gradient = segments.gradient("mean", data, weights=weights, cotangent=cotangent)
    assert_values(gradient, np.full((4, width), 2.5e19), 1e-5)


@pytest.mark.parametrize("width", [1, 40])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_weights_beside_halves_are_kept_in_float32(check, width, dtype):
    segments = check.segments("from_lengths", [2])
    data = np.tile([[1], [3]], width).astype(dtype)
    for weight in (1e5, 1e-9):
        assert_values(segments("mean", data, weights=[weight] * 2), [[2] * width])
    assert_values(segments("sum", data, weights=[3 + 3 / 4096, -1]), [[3 / 4096] * width])


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("rows", [2, 8, 50, 3_000])
@pytest.mark.parametrize("route", routes("mean"))
def test_a_mean_whose_float32_sum_would_overflow(check, route, width, rows):
    data = np.full((9 * rows, width), 3e38, "f4")
    ids = np.arange(len(data)) // rows
    assert_values(check.by(route, "mean", data, ids, 9), data[:9], 1e-6)


@pytest.mark.parametrize("width", [1, 40])
@pytest.mark.parametrize("small", [-16.7, -50.0])
@pytest.mark.parametrize("at", [0, 33, 63])
def test_a_logsumexp_near_zero_keeps_its_small_terms(check, width, small, at):
    data = np.full((64, width), small, "f4")
    data[at] = 0
    expected = [np.log1p(63 * np.exp(np.float64(data.min())))] * width
    assert_values(check("reduce_logsumexp", data, 0), expected, 1e-5)


@pytest.mark.cpu_only
@pytest.mark.parametrize("width", [1, 40])
def test_a_logsumexp_of_subnormal_terms(check, width):
    data = np.full((1000, width), -90, "f4")
    data[5] = 0
    assert_values(check("reduce_logsumexp", data, 0), [999 * np.exp(-90.0)] * width, 1e-5)


@pytest.mark.parametrize("width", [1, 2, 32])
@pytest.mark.parametrize("size", [1e200, 1.7e308])
@pytest.mark.parametrize("rows", [2, 3, 200, 5_000])
@pytest.mark.parametrize("route", METHOD_ROUTES)
def test_a_variance_is_infinite_on_overflow_and_nan_beside_infinity(
    check, route, width, size, rows
):
    data = np.resize([size, -size], (width, 2 * rows)).T.copy()
    data[-1] = np.inf
    ids = np.arange(2 * rows) // rows
    for op in ("var", "std"):
        checker, name, args = check.route(route, op, data, ids, 2)
        assert_values(getattr(checker.target, name)(*args), [[np.inf] * width, [np.nan] * width])


@pytest.mark.cpu_only
def test_memory_between_the_rows_of_a_view_changes_no_bits(fs, rng):
    memory = arrays.values(rng, (300, 8))
    view, ids = memory[:, :3], np.arange(300) // 7
    expected = fs.segment_mean(view, ids).tobytes()
    memory[:, 3:] = 3e38
    assert fs.segment_mean(view, ids).tobytes() == expected


def extreme_values(rng, shape, dtype, backend):
    """Values around one magnitude per column, anywhere in the dtype's normal range.

    A GPU flushes subnormal results, so there even the product of two values must be normal.
    """
    limit = {"float16": 4.5, "float64": 150}.get(dtype, 38.2)
    places = rng.choice([-1, -0.6, 0, 0.6, 1], shape[1:])
    exponents = np.maximum(places, -0.4 if backend.name == "gpu" else -1) * (limit - 0.5) + 0.5
    signs = rng.choice([1, rng.choice([-1, 1])], shape)
    return (signs * rng.uniform(0.5, 1.5, shape) * 10**exponents).astype(dtype)


@pytest.mark.parametrize("op", [*operations.LINEAR, "max", "var", "std", "logsumexp", "cumsum"])
def test_a_wide_call_agrees_with_its_columns(check, backend, op):
    """Both are held to the reference, which allows no overflow or underflow on the way."""

    @settings(
        max_examples=backend.size(40, 4),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**32))
    def agrees(seed):
        rng = np.random.default_rng(seed)
        dtype = str(rng.choice([*arrays.FLOATS, "float32", "float32"]))
        rows, size = rng.choice([4, 30, 300]), rng.choice([1, 3, 20])
        route = rng.choice(METHOD_ROUTES)
        ids = (arrays.sorted_ids if route == "offsets" else arrays.ids)(rng, rows, size)
        data = extreme_values(rng, (rows, rng.choice(WIDTHS[1:])), dtype, backend)
        options = {"skipna": True} if op != "cumsum" and rng.random() < 0.3 else {}
        if op in operations.LINEAR and rng.random() < 0.7:
            options["weights"] = abs(extreme_values(rng, (rows,), "float32", backend))
        wide = check.by(route, op, data, ids, size, **options)
        for column in rng.choice(data.shape[1], 2):
            alone = check.by(route, op, data[:, column].copy(), ids, size, **options)
            assert (np.isfinite(alone) == np.isfinite(wide[:, column])).all()

    agrees()
