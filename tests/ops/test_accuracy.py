"""Long sums, overflow, NaN, infinities and subnormals: where naive kernels go wrong."""

import math

import ml_dtypes
import numpy as np
import pytest

from tests.support import arrays, operations
from tests.support.checks import (
    FUNCTION_ROUTES,
    METHOD_ROUTES,
    ROUTES,
    assert_values,
    routes,
    with_routes,
)

HALVES = ["float16", "bfloat16"]


def one_segment(check, route, op, data):
    """Reduce all rows at once, along one of the `ROUTES` or with reduce_*."""
    if route == "axis":
        return check(f"reduce_{op}", data, 0)
    return check.by(route, op, data, np.zeros(len(data), np.int32), 1)[0]


def unchecked(check, route, op, data):
    """As `one_segment`, without the reference: for inputs whose result is known."""
    if route == "axis":
        return getattr(check.fs, f"reduce_{op}")(data, 0)
    checker, name, args = check.route(route, op, data, np.zeros(len(data), np.int32), 1)
    return getattr(checker.target, name)(*args)[0]


@pytest.mark.parametrize("route", [*FUNCTION_ROUTES, "ids", "axis"])
@pytest.mark.parametrize("width", [1, 3, 64])
def test_a_million_tenths(check, backend, route, width):
    rows = backend.size(1_000_000, 20_000 if width == 64 else 200_000)
    data = np.full((1, width), 0.1, np.float32)
    data = np.broadcast_to(data, (rows, width)) if width == 64 else data.repeat(rows, axis=0)
    assert_values(unchecked(check, route, "sum", data), [rows / 10] * width, rtol=4e-6)


@pytest.mark.parametrize("route", ["sorted", "unsorted", "axis"])
@pytest.mark.parametrize("op", ["sum", "mean"])
def test_twenty_million_ones(check, backend, route, op):
    rows = backend.size(20_000_000, 100_000)
    result = unchecked(check, route, op, np.ones(rows, np.float32))
    assert result == (rows if op == "sum" else 1)


@pytest.mark.parametrize("route", [*ROUTES, "axis"])
@pytest.mark.parametrize("width", [1, 2, 33])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_ones_after_a_large_first_row_are_not_lost(check, route, width, dtype):
    data = np.ones((1001, width), dtype)
    data[0] = 16_777_216
    assert_values(one_segment(check, route, "sum", data).real, [16_778_216] * width, rtol=4.2e-6)


@pytest.mark.parametrize("route", [*ROUTES, "axis"])
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("width", [1, 17])
def test_halves_are_rounded_once(check, route, dtype, width):
    total = one_segment(check, route, "sum", np.ones((5000, width), dtype))
    assert (total == np.array(5000).astype(dtype)).all()
    assert (
        one_segment(check, route, "mean", np.full((70_000 // width, width), 2, dtype)) == 2
    ).all()


@pytest.mark.parametrize("route", ["sorted", "unsorted", "ids", "axis"])
def test_float16_may_pass_its_range_on_the_way(check, route):
    for op, data, expected in [
        ("sum", [60_000, 60_000, -60_000], 60_000),
        ("mean", [60_000] * 3, 60_000),
        ("prod", [1024, 1024, 2**-10], 1024),
        ("sum", [60_000, 60_000], np.inf),
    ]:
        assert one_segment(check, route, op, np.float16(data)) == expected


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("width", [1, 64])
def test_every_half_survives_a_reduction(check, dtype, width):
    data = np.arange(2**16, dtype=np.uint16).view(dtype).reshape(-1, width)
    with np.errstate(invalid="ignore"):
        # The GPU may flush what is subnormal in float32.
        wide = data.astype(np.float32)
        data[np.abs(wide) < np.finfo(np.float32).smallest_normal] = 0
        for op in ("sum", "max"):
            result = getattr(check.fs, f"segment_{op}")(data, np.arange(len(data)))
            np.testing.assert_array_equal(result.astype(np.float32), data.astype(np.float32))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("width", [1, 32])
def test_halves_round_to_nearest_even(fs, dtype, width):
    step = float(ml_dtypes.finfo(dtype).eps)
    terms = np.array([1, step / 2, 1 + step, step / 2, 1, 0.75 * step, -1, -0.25 * step])
    result = fs.segment_sum(np.repeat(terms[:, None], width, 1).astype(dtype), np.arange(8) // 2)
    assert_values(result[:, -1], [1, 1 + 2 * step, 1 + step, -1])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("width", [1, 5])
def test_a_long_cumsum(check, backend, dtype, width):
    rows = backend.size(500_000, 40_000) // width
    result = check.by("offsets", "cumsum", np.full((rows, width), 0.1, dtype), np.zeros(rows), 1)
    assert_values(result[-1], [rows / 10] * width, rtol=1e-3)


def test_a_row_gathered_very_often_has_an_accurate_gradient(check, backend):
    count = backend.size(400_000, 40_000)
    indices, ids = np.zeros(count, int), np.arange(count)
    cotangent = np.full(count, 0.1, np.float32)
    for gradient in [
        check("sparse_segment_sum_grad", cotangent, indices, ids, 1),
        check.gradient("sparse_segment_sum", cotangent[:1], indices, ids, cotangent=cotangent),
        check.segments("from_ids", indices).gradient(
            "broadcast", cotangent[:1], cotangent=cotangent
        ),
    ]:
        assert_values(gradient, [count / 10], rtol=4.2e-6)


@pytest.mark.parametrize("route", [*ROUTES, "axis"])
@pytest.mark.parametrize(
    ("dtype", "data", "mean"),
    [
        ("uint8", [200] * 512, 200),
        ("uint8", [255] * 256, 255),
        ("int8", [-128] * 300, -128),
        ("int16", [32_767] * 70_000, 32_767),
        ("int32", [2_000_000_000, 2_100_000_000], 2_050_000_000),
        ("int64", [-(2**63)] * 5, -(2**63)),
        ("int64", [2**63 - 1, 2**63 - 1, -(2**63) + 1, -(2**63) + 5], 1),
        ("uint64", [2**64 - 2048] * 3, 2**64 - 2048),
    ],
    ids=lambda value: "" if isinstance(value, list) else None,
)
def test_an_integer_mean_does_not_overflow(check, route, dtype, data, mean):
    assert one_segment(check, route, "mean", np.array(data, dtype)).item() == mean


@pytest.mark.parametrize("route", [*ROUTES, "axis"])
@pytest.mark.parametrize("width", [1, 9])
def test_integers_never_pass_through_floats(check, route, width):
    data = np.repeat([[2**53], [1]], width, axis=1)
    assert one_segment(check, route, "sum", data).tolist() == [2**53 + 1] * width
    if route != "sparse":
        data = np.repeat(np.array([[2**64 - 2], [2**64 - 1]], np.uint64), width, axis=1)
        assert one_segment(check, route, "max", data).tolist() == [2**64 - 1] * width
        assert one_segment(check, route, "min", data).tolist() == [2**64 - 2] * width


@pytest.mark.parametrize("route", ["sorted", "unsorted", "axis"])
def test_integer_sums_and_products_wrap(check, route):
    assert one_segment(check, route, "sum", np.int8([100, 100])) == -56
    assert one_segment(check, route, "prod", np.uint8([16, 17])) == 16
    assert one_segment(check, route, "sum", np.int64([2**63 - 1, 1])) == -(2**63)


@pytest.mark.parametrize("route", routes("max"))
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_extremes_do_not_start_from_zero(check, route, dtype):
    data = np.array([-7, -2, -5], dtype)
    assert_values(check.by(route, "max", data, [0, 0, 2], 3)[::2], [-2, -5])
    assert_values(check.by(route, "min", -data, [0, 0, 2], 3)[::2], [2, 5])


@pytest.mark.parametrize("route", routes("max"))
@pytest.mark.parametrize("dtype", arrays.FLOATS)
@pytest.mark.parametrize("width", [1, 20])
def test_a_segment_of_infinities_is_not_empty(check, route, dtype, width):
    data = np.repeat([[-np.inf], [-np.inf], [-4]], width, axis=1).astype(dtype)
    assert_values(check.by(route, "max", data, [0, 0, 1], 2)[:, -1], [-np.inf, -4])
    assert_values(check.by(route, "min", -data, [0, 0, 1], 2)[:, -1], [np.inf, 4])


@pytest.mark.parametrize("route", METHOD_ROUTES)
@pytest.mark.parametrize(("op", "limit"), [("max", -128), ("min", 127)])
def test_a_segment_of_integer_limits_is_not_empty(check, route, op, limit):
    data = np.int8([limit, limit])
    assert check.by(route, op, data, [1, 1], 2, fill_value=5).tolist() == [5, limit]
    assert check.by(route, f"arg{op}", data, [1, 1], 2).tolist() == [-1, 0]
    assert check.by(route, f"arg{op}", data * np.float32(np.inf), [1, 1], 2).tolist() == [-1, 0]


@pytest.mark.parametrize(("route", "op"), with_routes(["min", "max", "argmax"]))
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize("width", [1, 19])
def test_nan_propagates_from_every_position(check, rng, route, op, dtype, width):
    data = arrays.values(rng, (70, 70, width), dtype)
    data[np.arange(70), np.arange(70), np.arange(70) % width] = [np.nan, -np.nan] * 35
    result = check.by(route, op, data.reshape(-1, width), np.arange(4900) // 70, 70)
    hit = result[np.arange(70), np.arange(70) % width]
    assert (hit == 71 * np.arange(70)).all() if op == "argmax" else np.isnan(hit).all()


@pytest.mark.parametrize("route", ["sorted", "unsorted", "axis"])
@pytest.mark.parametrize(("op", "value"), [("max", np.nan), ("min", np.nan), ("sum", np.inf)])
def test_one_special_value_in_a_giant_segment(check, backend, route, op, value):
    rows = backend.size(400_001, 20_001)
    for position in (0, rows // 2, rows - 1):
        data = np.ones(rows, np.float32)
        data[position] = value
        assert_values(unchecked(check, route, op, data), value)


@pytest.mark.parametrize(("route", "op"), with_routes(operations.OF_MEMBERS))
def test_nan_and_infinities_anywhere(check, rng, route, op):
    ids = arrays.ids(rng, 300, 100, "zipf")
    for row_shape, dtype in [((), "float32"), ((18,), "float32"), ((3,), "float64")]:
        check.random(rng, route, op, ids, 100, row_shape, dtype, "special")


@pytest.mark.parametrize("route", METHOD_ROUTES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [1, 20])
def test_logsumexp_neither_overflows_nor_makes_nan(check, route, dtype, width):
    data = np.repeat([[-np.inf], [-np.inf], [800], [800]], width, axis=1).astype(dtype)
    result = check.by(route, "logsumexp", data, [0, 0, 2, 2], 3)
    assert_values(result[:, -1], [-np.inf, -np.inf, 800.693147], rtol=1e-7)
    assert check.by(route, "logsumexp", -data, [0, 0, 0, 2], 3)[0, -1] == np.inf
    assert_values(check("reduce_logsumexp", data[:2], 0), [-np.inf] * width)
    assert_values(check("reduce_logsumexp", data, 0), [800.693147] * width, rtol=1e-7)


@pytest.mark.parametrize("op", ["logsumexp", "softmax", "log_softmax"])
@pytest.mark.parametrize("route", ["offsets", "ids"])
@pytest.mark.parametrize("width", [1, 8])
def test_exponentials_over_long_ramps_and_large_offsets(check, backend, rng, op, route, width):
    rows = backend.size(160_000, 16_000) // width
    ramp = np.linspace(0, 1, rows * width).reshape(rows, width)
    masked = np.where(ramp < 0.6, -np.inf, ramp)
    for data in [ramp, 300 * ramp, 1e6 - 50 * ramp, masked]:
        check.by(route, op, data.astype(np.float32), np.zeros(rows, int), 1)


@pytest.mark.parametrize("route", METHOD_ROUTES)
@pytest.mark.parametrize(
    ("dtype", "offset"), [("float64", 3e9), ("int64", 3 * 10**9), ("float32", 2**23)]
)
@pytest.mark.parametrize("width", [1, 9])
def test_variance_is_stable(check, backend, route, dtype, offset, width):
    for repeats in (1, backend.size(50_000, 5_000) // width):
        data = np.tile(offset + np.array([[1], [2], [3]]), (repeats, width)).astype(dtype)
        assert_values(one_segment(check, route, "var", data), [2 / 3] * width, rtol=1e-6)


@pytest.mark.parametrize("route", ["offsets", "ids"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_variance_after_an_outlying_first_row(check, backend, rng, route, dtype):
    data = rng.standard_normal(backend.size(200_000, 20_000)).astype(dtype)
    data[0] = 1e4
    one_segment(check, route, "var", data)


@pytest.mark.parametrize("route", METHOD_ROUTES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_equal_values_have_no_variance(check, route, dtype):
    ids = arrays.ids_of_lengths([1, 3, 7, 100, 1001])
    for width in (1, 9):
        assert not check.by(route, "std", np.full((len(ids), width), 1e3 / 3, dtype), ids, 5).any()


@pytest.mark.parametrize("route", [*ROUTES, "axis"])
def test_float64_subnormals_survive(check, route):
    tiny = float("3e-310")
    assert math.frexp(tiny + tiny) == math.frexp(6e-310) != (0, 0)
    assert one_segment(check, route, "sum", np.array([tiny, tiny])).tobytes() != bytes(8)
    assert one_segment(check, route, "sum", np.array([tiny, tiny])) == 6e-310


@pytest.mark.cpu_only
@pytest.mark.parametrize("route", ["sorted", "unsorted", "axis"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("width", [1, 33])
def test_narrow_subnormals_survive(check, route, dtype, width):
    data = np.full((3, width), 2, f"u{np.dtype(dtype).itemsize}")
    for op, bits in [("sum", 6), ("max", 2), ("mean", 2)]:
        assert (one_segment(check, route, op, data.view(dtype)).view(data.dtype) == bits).all()


@pytest.mark.parametrize("width", [1, 16])
def test_variance_gradient_far_from_zero(fs, rng, width):
    data = (1e5 + rng.standard_normal((640, width))).astype(np.float32)
    _, pullback = fs.vjp(fs.Segments.from_lengths([640]).var, data)
    wide = data.astype(np.float64)
    expected = 2 * (wide - wide.mean(axis=0)) / 640
    np.testing.assert_allclose(pullback(np.ones((1, width))), expected, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("width", [1, 16])
def test_equal_members_have_no_variance_gradient(fs, is_sorted, dtype, width):
    data = np.full((377, width), 0.1, dtype)
    ids = np.arange(377) % 2
    _, pullback = fs.vjp(fs.Segments.from_ids(np.sort(ids) if is_sorted else ids).var, data)
    assert not pullback(np.ones((2, width))).any()


def test_small_weights_are_not_lost_from_a_mean_twice_over(fs):
    weights = np.full(64, 2.0**-24 * 1.01, np.float32)
    data = np.full((64, 16), 0.98, np.float32)
    weights[0] = data[0] = 1
    expected = np.average(data.astype(np.float64), axis=0, weights=weights)
    found = fs.Segments.from_lengths([64]).mean(data, weights=weights)
    np.testing.assert_allclose(found[0], expected, rtol=4e-6)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_sum_of_negative_zeros_is_zero_at_any_length(fs, dtype):
    for length in range(1, 70):
        assert not np.signbit(fs.reduce_sum(np.full((43, length), -0.0, dtype), 1)).any()


def test_a_float64_variance_whose_first_member_is_an_outlier(check):
    data = np.full((69, 8), 1.39884477)
    data[0] = np.linspace(-2.5, -2.6, 8)
    check.segments("from_lengths", [69])("var", data)
