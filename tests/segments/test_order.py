"""What is particular to the order statistics and scans. The generic tests cover the rest."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import fastseg
from tests.support import arrays, operations
from tests.support.checks import METHOD_ROUTES, assert_values, garbage_like, invalid
from tests.support.operations import TRAITS
from tests.support.random_calls import METHODS_OF

NAN, INF = np.nan, np.inf
NAT = -(2**63)
COMPARING = ["median", "quantile", "topk", "mode", "rank", "argsort", "cummin", "cummax"]
MOVING = ["first", "last", "shift", "ffill", "bfill"]


def test_quantiles_beside_an_infinity(backend):
    groups = fastseg.Segments.from_keys(["a", None, "b", "a", "b", "b"])
    data = backend.array([1, 100, 3, 2, INF, 4])
    assert_values(backend.numpy(groups.median(data)), [1.5, 4])
    assert_values(backend.numpy(groups.quantile(data, 0.25)), [1.25, 3.5])
    assert_values(backend.numpy(groups.quantile(data, [0.75, 1])), [[1.75, INF], [2, INF]])


@pytest.mark.parametrize(
    ("op", "data", "ids", "options", "expected"),
    [
        ("rank", [INF, NAN, 2, 2, -INF, 7], [0, 0, 0, 0, 0, 1], {}, [4, NAN, 2.5, 2.5, 1, 1]),
        ("first", [NAN, 6, 8, NAN, NAN], [0, 0, 0, 0, 1], {"skipna": True}, [6, NAN]),
        ("last", [NAN, 6, 8, NAN, NAN], [0, 0, 0, 0, 1], {"skipna": True}, [8, NAN]),
        *[
            ("nunique", [3, NAN, 3, -NAN, 0.0, -0.0, NAN], [0, 0, 0, 0, 1, 1, 2], options, counts)
            for options, counts in [({}, [2, 1, 1]), ({"skipna": True}, [1, 1, 0])]
        ],
        ("cumsum", [1, NAN, 2, 5], [0, 0, 0, 1], {"skipna": True}, [1, NAN, 3, 5]),
        ("cummax", [1, NAN, 2, 5], [0, 0, 0, 1], {"skipna": True}, [1, NAN, 2, 5]),
        ("cummax", [1, NAN, 2, 5], [0, 0, 0, 1], {}, [1, NAN, NAN, 5]),
        ("cumsum", [1, INF, 2, 5], [0, 0, 0, 1], {"skipna": True}, [1, INF, INF, 5]),
        ("cumsum", [INF, -INF, 2, 5], [0, 0, 0, 1], {"skipna": True}, [INF, NAN, NAN, 5]),
        ("cumprod", [2, 9, 3, 5], [0, -1, 0, 1], {}, [2, NAN, 6, 5]),
        ("cumsum", [2, 9, 3, 5], [0, -1, 0, 1], {"fill_value": -1}, [2, -1, 5, 5]),
        ("median", [-INF, INF, INF, INF, 1, NAN], [0, 0, 1, 1, 3, 3], {}, [NAN, INF, NAN, NAN]),
        ("mode", [NAN, 5, NAN, 5, 7, NAN, NAN], [0, 0, 0, 0, 1, 1, 1], {}, [5, NAN]),
        ("argsort", [NAN, 2, 9, 3, 2], [0, 0, -1, 0, 0], {"descending": True}, [3, 1, 4, 0]),
        ("shift", [1, 2, 3, 4], [0, -1, 0, 0], {"periods": -1}, [3, NAN, 4, NAN]),
        ("shift", [1, 2], [0, 0], {"periods": 2**70, "fill_value": 7}, [7, 7]),
        ("ffill", [NAN, 2, 3, NAN], [0, 0, -1, 0], {"fill_value": 7}, [7, 2, 7, 2]),
        ("bfill", [NAN, 2, 3, NAN], [0, 0, -1, 0], {}, [2, 2, NAN, NAN]),
    ],
)
def test_worked_example(fs, op, data, ids, options, expected):
    for dtype in arrays.FLOATS:
        method, column = getattr(fs.Segments.from_ids(ids), op), np.array(data, dtype)
        assert_values(method(column, **options), expected)
        wide = method(np.repeat(column[:, None], 19, axis=1), **options)
        assert_values(wide, np.repeat(np.array(expected)[:, None], 19, axis=1))


def test_worked_top(check):
    groups = check.segments("from_ids", [0, 0, 0, 0, -1, 2])
    data = np.float32([3, NAN, 1, 3, 9, 4])
    values, positions = groups("topk", data, 3)
    assert_values(values, [[NAN, 3, 3], [-INF] * 3, [4, -INF, -INF]])
    assert positions.tolist() == [[1, 0, 3], [-1] * 3, [5, -1, -1]]
    values, positions = groups("topk", data, 2, largest=False, skipna=True)
    assert_values(values, [[1, 3], [INF, INF], [4, INF]])
    assert positions.tolist() == [[2, 0], [-1, -1], [5, -1]]


def test_positions_are_the_members_and_not_their_rows(check):
    bags, data = check.segments("from_lengths", [2, 1], indices=[2, 0, 0]), np.float32([7, 0, 1])
    assert bags("topk", data, 1)[1].tolist() == [[1], [2]]
    assert bags("argsort", data).tolist() == [0, 1, 2]


@pytest.mark.parametrize("method", sorted(set(METHODS_OF["quantile"])))
@pytest.mark.parametrize("dtype", ["int8", "float64"])
def test_quantiles_agree_with_numpy(fs, rng, method, dtype):
    lengths, q = [1, 2, 3, 4, 5, 9, 40], [0.5, 0, 1, 0.125, 0.3, 0.75]
    data = arrays.values(rng, (sum(lengths), 2), dtype)
    parts = np.split(data.astype(float), np.cumsum(lengths)[:-1])
    found = fs.Segments.from_lengths(lengths).quantile(data, q, method=method)
    assert found.dtype == ("float64" if method in ("linear", "midpoint") else dtype)
    assert_values(found, np.stack([np.quantile(p, q, 0, method=method) for p in parts], 1), 1e-12)


@pytest.mark.parametrize("method", METHODS_OF["rank"])
@pytest.mark.parametrize("descending", [False, True])
def test_ranks_agree_with_pandas(fs, rng, method, descending):
    ids, data = arrays.ids(rng, 200, 9, "zipf"), arrays.values(rng, 200, "float64", "holes").round()
    found = fs.Segments.from_ids(ids).rank(data, method=method, descending=descending)
    assert_values(found, pd.Series(data).groupby(ids).rank(method, ascending=not descending))


@pytest.mark.parametrize("dtype", [*arrays.INTEGERS, *arrays.FLOATS])
def test_values_at_the_limits_of_their_dtype(check, dtype):
    info = np.iinfo(dtype) if dtype in arrays.INTEGERS else ml_dtypes.finfo(dtype)
    near = info.max - 1 if dtype in arrays.INTEGERS else info.smallest_subnormal
    data = np.array([info.max, info.min, near, info.max, info.min, info.min, info.max], dtype)
    groups = check.segments("from_ids", [0, 0, 1, 1, 2, 2, 1])
    for op in [*COMPARING, *MOVING, "nunique"]:
        groups(op, data)


@pytest.mark.parametrize(
    ("op", "arguments", "error"),
    [
        *[("quantile", {"q": q}, ValueError) for q in (-0.1, 50, NAN, [0, 2], [[0.5]], [0, [1]])],
        *[("quantile", {"q": q}, TypeError) for q in ("0.5", None, 0.5j, True)],
        ("topk", {"k": -1}, ValueError),
        *[("topk", {"k": k}, TypeError) for k in (1.0, "1", None, [1], True)],
        *[
            ("quantile", {"method": name, "q": 0}, ValueError)
            for name in ("dense", None, ["lower"])
        ],
        *[("rank", {"method": name}, ValueError) for name in ("linear", "AVERAGE", 0)],
        *[("shift", {"periods": periods}, TypeError) for periods in (1.5, None)],
    ],
)
def test_a_bad_argument_is_named(fs, op, arguments, error):
    error = fastseg.InvalidArgumentError if error is ValueError else error
    with pytest.raises(error, match=rf"\b{next(iter(arguments))}\b"):
        getattr(fs.Segments.from_ids([0, 0]), op)(np.ones(2), **arguments)


def test_arguments_may_be_arrays(check):
    groups, data = check.segments("from_lengths", [3, 1]), np.float32([4, 1, 2, 8])
    assert groups("quantile", data, np.float32([0.25, 1])).tolist() == [[1.5, 8], [4, 8]]
    assert groups("quantile", data, np.array(1)).tolist() == [4, 8]
    assert groups("topk", data, np.uint8(1))[0].tolist() == [[4], [8]]
    assert groups("shift", data, np.array(-2), fill_value=0).tolist() == [2, 0, 0, 0]


def test_the_out_of_topk_is_a_pair_that_an_error_leaves_untouched(backend):
    groups, data = fastseg.Segments.from_ids([0, 1]), backend.array(np.arange(2))
    before = garbage_like(np.empty((2, 1), np.int64))
    values, positions, floats = map(backend.array, (before.copy(), before.copy(), 1.0 * before))
    for out in (values, (values,), (values, None), (values, positions, positions)):
        with pytest.raises(TypeError, match="pair"):
            groups.topk(data, 1, out=out)
    for out, phrase in [
        ((values, values), "overlap"),
        ((values, data[:, None]), "overlap"),
        ((values, floats), "float64"),
        ((values[:1], positions), "shape"),
    ]:
        with invalid(phrase):
            groups.topk(data, 1, out=out)
    assert (backend.numpy(values) == before).all()
    assert (backend.numpy(positions) == before).all()


@pytest.mark.cpu_only
@pytest.mark.parametrize("op", [*COMPARING, *MOVING, "nunique", "cumsum"])
@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[s]"])
@pytest.mark.parametrize("route", METHOD_ROUTES)
def test_times_lose_no_tick_and_nat_acts_as_nan(check, rng, op, dtype, route):
    ids = arrays.ids(rng, 120, 12, "zipf", dropped=0 if route == "offsets" else 0.1)
    groups, _, (ticks,) = check.scrambled(rng, route, op, ids, 13, (3,), "int64")
    ticks[:, 0] //= 256  # so that sums fit
    ticks[:, 1] = 2**55 + ticks[:, 1] % 5
    ticks[:, 2] = ticks[:, 0] if op == "cumsum" else np.where(ticks[:, 2] % 4, ticks[:, 2], ~NAT)
    ticks[rng.random(ticks.shape) < 0.1] = NAT
    data = ticks.view(dtype)
    if data.dtype.kind not in TRAITS[op].kinds:
        with pytest.raises(TypeError, match="datetime64"):
            groups(op, data)
        return
    groups(op, data)
    others = {"skipna": True, "descending": True, "largest": False}
    if op not in ("nunique", "rank"):
        others["fill_value"] = np.array(7, dtype)
    groups(op, data, **{key: others[key] for key in others if operations.takes(op, key)})


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("data", "blank"),
    [
        (np.array(["a", "bcd", "ef", "g"]), ""),
        (np.array([b"a", b"bcd", b"ef", b"g"]), b""),
        (np.array(["a", "a string that is not stored inline", "ef", "g"], "T"), ""),
        (np.array(["a", 1, (2, 3), "g"], object), None),
        (np.array([(1, 2), (3, 4), (5, 6), (7, 8)], "i1,f8"), (0, 0)),
    ],
    ids=["str", "bytes", "StringDType", "object", "record"],
)
def test_any_dtype_can_be_selected_and_shifted(data, blank):
    groups, items = fastseg.Segments.from_ids([2, 0, 2, -1]), data.tolist()
    for found, expected in [
        (groups.first(data), [items[1], blank, items[0]]),
        (groups.last(data, skipna=True), [items[1], blank, items[2]]),
        (groups.last(data, fill_value=items[3]), [items[1], items[3], items[2]]),
        (groups.shift(data), [blank, blank, items[0], blank]),
        (groups.shift(data, -1, out=data[::-1].copy()), [items[2], blank, blank, blank]),
    ]:
        assert (found.dtype, found.tolist()) == (data.dtype, expected)
    for op in ("median", "nunique", "rank", "cummax", "ffill"):
        with pytest.raises(TypeError, match=f"{op} does not take dtype"):
            getattr(groups, op)(data)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("missing", "dtype"),
    [
        *[(each, object) for each in (None, NAN, np.float32(NAN), pd.NA, pd.NaT)],
        *[(each, np.dtypes.StringDType(na_object=each)) for each in (None, NAN)],
        *[(NAN, dtype) for dtype in (np.longdouble, ml_dtypes.float8_e4m3fn)],
        (complex(1, NAN), "complex64"),
    ],
)
def test_first_and_last_skip_whatever_is_missing(missing, dtype):
    data = np.array([[missing, 0], [1, missing], [2, 3], [missing, missing]], dtype)
    groups = fastseg.Segments.from_lengths([4])
    assert groups.first(data, skipna=True).tolist() == [[data[1, 0], data[0, 1]]]
    assert groups.last(data, skipna=True).tolist() == [[data[2, 0], data[2, 1]]]


@pytest.mark.cpu_only
@pytest.mark.parametrize("op", [*COMPARING, *MOVING, "nunique"])
def test_a_null_is_nan_and_only_comparing_warns_of_a_declared_order(recwarn, op):
    method = getattr(fastseg.Segments.from_lengths([3, 1]), op)
    column, options = pd.Categorical([1, 3, None, 2], [3, 1, 2], True), operations.required(op)
    np.testing.assert_equal(method(column, **options), method([1, 3, NAN, 2], **options))
    assert any("declares an order" in str(each.message) for each in recwarn) == (op in COMPARING)


@pytest.mark.parametrize(
    ("op", "data", "options", "cotangent", "expected"),
    [
        ("cummax", [1, 3, 3, 2], {}, [1, 2, 4, 8], [1, 14, 0, 0]),
        ("cummin", [INF, 0.0, -0.0, 2], {}, [1, 2, 4, 8], [1, 14, 0, 0]),
        ("cummax", [1, NAN, 3, NAN], {}, [1, 2, 4, 8], [1, 14, 0, 0]),
        ("cummin", [NAN, 2, NAN, 2], {"skipna": True}, [1, 2, 4, 8], [0, 10, 0, 0]),
        ("cumsum", [1, NAN, 3, 4], {"skipna": True}, [1, 2, 4, 8], [13, 0, 12, 8]),
        ("cumprod", [2, NAN, 3, 4], {"skipna": True}, [1, 2, 4, 8], [109, 0, 72, 48]),
        ("cumprod", [2, 0, 3, 0], {}, [1, 2, 4, 8], [1, 28, 0, 0]),
        ("median", [4, 1, 3, 2], {}, [2], [0, 0, 1, 1]),
        ("median", [5, 5, 5, 5], {}, [2], [0, 1, 1, 0]),
        ("median", [4, NAN, 3, NAN], {}, [2], [0, 2, 0, 0]),
        ("median", [4, NAN, 3, NAN], {"skipna": True}, [2], [1, 0, 1, 0]),
        ("quantile", [4, 1, 3, 2], {"q": [0.25, 0]}, [[4], [8]], [0, 9, 0, 3]),
        ("quantile", [4, 1, 3, 2], {"q": 0.25, "method": "lower"}, [INF], [0, INF, 0, 0]),
        ("topk", [3, 1, 3, 3], {"k": 2}, [[1, 2]], [1, 0, 2, 0]),
        ("topk", [3, NAN, NAN, NAN], {"k": 2, "skipna": True}, [[1, NAN]], [1, 0, 0, 0]),
        ("last", [1, 2, 3, NAN], {"skipna": True}, [2], [0, 0, 2, 0]),
        ("shift", [1, NAN, 3, 4], {}, [NAN, 2, 4, 8], [2, 4, 8, 0]),
        ("ffill", [NAN, 2, NAN, 4], {}, [1, 2, 4, 8], [0, 6, 0, 8]),
        ("bfill", [NAN, 2, 3, NAN], {}, [1, 2, 4, 8], [0, 3, 4, 0]),
    ],
)
def test_worked_gradient(check, op, data, options, cotangent, expected):
    for route in METHOD_ROUTES:
        args = (route, op, np.float32(data), [0, 0, 0, 0], 1)
        found = check.gradient_by(*args, cotangent=np.float32(cotangent), **options)
        assert_values(found, expected)
