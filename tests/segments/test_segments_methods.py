"""The methods of `Segments` and their keywords."""

import numpy as np
import pytest

import fastseg
from tests.support import arrays, operations
from tests.support.checks import (
    METHOD_ROUTES,
    assert_same_bits,
    assert_values,
    garbage_like,
    invalid,
)
from tests.support.operations import FILLABLE, LINEAR, METHODS, TRAITS, arguments

NAN, INF = np.nan, np.inf
IDS = [2, 0, -1, 2, 2]
DATA = np.float32([1, 5, 99, 0, 2])
WITH_ONE_RESULT = [op for op in METHODS if not TRAITS[op].pack]
LOG_TOTAL = np.log(1 + np.e + np.e**2)


@pytest.fixture
def groups(check):
    return check.segments("from_ids", IDS)


def rows_for(op, checker):
    return checker.oracle.num_segments if op == "broadcast" else len(checker.oracle.ids)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("sum", [5, 0, 3]),
        ("prod", [5, 1, 0]),
        ("mean", [5, NAN, 1]),
        ("sqrt_n", [5, 0, 3**0.5]),
        ("min", [5, INF, 0]),
        ("max", [5, -INF, 2]),
        ("var", [0, NAN, 2 / 3]),
        ("std", [0, NAN, (2 / 3) ** 0.5]),
        ("argmin", [1, -1, 3]),
        ("argmax", [1, -1, 4]),
        ("any", [True, False, True]),
        ("all", [True, True, False]),
        ("count", [1, 0, 3]),
        ("logsumexp", [5, -INF, LOG_TOTAL]),
        ("softmax", np.exp([1 - LOG_TOTAL, 0, -INF, -LOG_TOTAL, 2 - LOG_TOTAL])),
        ("log_softmax", [1 - LOG_TOTAL, 0, -INF, -LOG_TOTAL, 2 - LOG_TOTAL]),
        ("cumsum", [1, 5, 0, 1, 3]),
        ("cummin", [1, 5, NAN, 0, 0]),
        ("first", [5, NAN, 1]),
        ("last", [5, NAN, 2]),
        ("median", [5, NAN, 1]),
        ("nunique", [1, 0, 3]),
        ("mode", [5, NAN, 0]),
        ("rank", [2, 1, NAN, 1, 3]),
    ],
)
def test_worked_example(groups, op, expected):
    assert_values(groups(op, DATA), expected, rtol=1e-6)


def test_broadcast(groups):
    assert_values(groups("broadcast", np.float32([NAN, 20, 30])), [30, NAN, 0, 30, 30])


@pytest.mark.parametrize(
    ("ops", "dtype", "result_dtype"),
    [
        ("sum prod cumsum cumprod", "bool", "int64"),
        ("sum prod cumsum cumprod", "int8", "int64"),
        ("sum prod cumsum cumprod", "uint16", "uint64"),
        ("mean sqrt_n var std median quantile", "bool", "float64"),
        ("mean sqrt_n var std median quantile", "int8", "float64"),
        ("rank", "float16", "float64"),
        ("var std", "complex64", "float32"),
        ("var std", "complex128", "float64"),
        ("min max first last mode cummin cummax shift ffill bfill", "uint8", "uint8"),
        ("min max any all", "bool", "bool"),
        ("argmin argmax count nunique argsort", "float16", "int64"),
        ("sum mean var softmax cumsum logsumexp", "bfloat16", "bfloat16"),
    ],
)
def test_result_dtypes(groups, ops, dtype, result_dtype):
    assert {groups(op, DATA.astype(dtype)).dtype.name for op in ops.split()} == {result_dtype}


@pytest.mark.parametrize("route", METHOD_ROUTES)
@pytest.mark.parametrize("op", ["argmin", "argmax"])
@pytest.mark.parametrize("width", [1, 3, 33])
def test_the_first_tie_or_the_first_nan_wins(check, backend, rng, route, op, width):
    rows = backend.size(150_000, 15_000) // width
    ids = arrays.ids(rng, rows, 40, "zipf")
    for dtype, flavor in [("float32", "ties"), ("int8", "ties"), ("float32", "holes")]:
        check.random(rng, route, op, ids, 40, (width,), dtype, flavor)


def test_zeros_of_either_sign_tie(check):
    pairs = check.segments("from_lengths", [2, 2])
    for op in ("argmin", "argmax"):
        assert pairs(op, np.float32([0.0, -0.0, -0.0, 0.0])).tolist() == [0, 2]


def test_argmax_gives_the_members_position_not_its_row(check):
    bags = check.segments("from_lengths", [2, 1], indices=[4, 2, 0])
    assert bags("argmax", DATA).tolist() == [1, 2]


@pytest.mark.parametrize("op", METHODS)
@pytest.mark.parametrize("route", METHOD_ROUTES)
def test_every_axis(check, rng, op, route):
    checker, _, (data,) = check.scrambled(rng, route, op, arrays.ids(rng, 41, 5), 6, (3, 9), "f4")
    for axis in (1, -1):
        checker(op, np.moveaxis(data, 0, axis).copy(), axis=axis)
    checker(op, data.T, axis=2)
    checker(op, data[:, :0].transpose(1, 0, 2), axis=-2)


@pytest.mark.parametrize("op", ["sum", "argmax", "var", "softmax", "cumsum", "median", "rank"])
@pytest.mark.parametrize("shape", [(-1, 12), (3, -1), (40, -1, 5)], ids=str)
def test_large_along_an_inner_axis(check, backend, rng, op, shape):
    data = arrays.values(rng, backend.size(240_000, 18_000)).reshape(shape)
    check.segments("from_ids", arrays.ids(rng, data.shape[1], 4))(op, data, axis=1)


@pytest.mark.parametrize("op", METHODS)
@pytest.mark.parametrize("layout", [*arrays.WRITABLE_LAYOUTS, "unaligned"])
def test_out_is_overwritten_and_returned(groups, rng, op, layout):
    for dtype in {"float32", operations.dtypes_of(op)[-1], operations.dtypes_of(op)[0]}:
        data = arrays.values(rng, (2, rows_for(op, groups), 3, 2), dtype)
        groups(op, data, axis=1, out=garbage_like(groups(op, data, axis=1), layout))


@pytest.mark.cpu_only
@pytest.mark.parametrize("op", WITH_ONE_RESULT)
@pytest.mark.parametrize("kind", [np.matrix, np.recarray, np.memmap])
def test_out_may_be_a_subclass_of_ndarray(groups, rng, op, kind):
    data = arrays.values(rng, (rows_for(op, groups), 2))
    expected = groups(op, data)
    out = arrays.garbage(expected.shape, expected.dtype).view(kind)
    assert getattr(groups.target, op)(*arguments(op, data), out=out) is out
    assert out.tobytes() == expected.tobytes()


@pytest.mark.parametrize("op", WITH_ONE_RESULT)
def test_out_must_match(groups, op):
    data = np.ones((rows_for(op, groups), 2), np.float32)
    right = groups(op, data)
    for shape, dtype, cause in [
        ((len(right) + 1, 2), right.dtype, "shape"),
        ((len(right), 2, 1), right.dtype, "shape"),
        ((2, len(right)), right.dtype, "shape"),
        (right.shape, "int16", "int16"),
    ]:
        out = arrays.garbage(shape, dtype)
        with pytest.raises((TypeError, fastseg.InvalidArgumentError), match=cause):
            getattr(groups.target, op)(*arguments(op, data), out=out)
        assert out.tobytes() == arrays.garbage(shape, dtype).tobytes()


@pytest.mark.cpu_only
@pytest.mark.parametrize("kind", ["list", "read_only", "self_overlapping"])
def test_out_must_be_a_writable_array(groups, kind):
    out = {
        "list": [0.0] * 3,
        "read_only": arrays.LAYOUTS["read_only"](np.zeros(3, np.float32)),
        "self_overlapping": np.lib.stride_tricks.as_strided(np.zeros(1, np.float32), (3,), (0,)),
    }[kind]
    with pytest.raises((TypeError, fastseg.InvalidArgumentError), match="out"):
        groups.target.sum(DATA, out=out)
    assert not np.any(out)


@pytest.mark.parametrize(
    "op", ["sum", "max", "softmax", "cumsum", "broadcast", "first", "median", "mode", "shift"]
)
def test_out_may_not_overlap_an_input(backend, op):
    segments = fastseg.Segments.from_ids([1, 0, 2])
    memory = backend.array(np.arange(6, dtype=np.float32))
    for out in (memory[:3], memory[2:5], memory[2::-1]):
        with invalid("overlap"):
            getattr(segments, op)(memory[:3], out=out)
    with invalid("overlap"):
        segments.sum(memory[:3], weights=memory[3:], out=memory[3:])
    assert_values(backend.numpy(memory), np.arange(6))
    out = memory[3:]
    assert getattr(segments, op)(memory[:3], out=out) is out


@pytest.mark.parametrize("op", operations.OF_MEMBERS)
def test_bad_input_leaves_out_untouched(check, groups, op):
    right = groups(op, DATA)
    out = garbage_like(right)
    edges = check.segments("from_ids", IDS, indices=[0, 1, 2, 3, 5])
    bad_calls = [
        (groups, DATA[:4], {}, "4"),
        (groups, DATA[0, ...], {}, None),
        (groups, DATA, {"axis": 1}, None),
        (groups, DATA, {"axis": -2}, None),
        (edges, DATA, {}, "indices[4] == 5 out of range [0, 5)"),
    ]
    if op in operations.WEIGHTED:
        bad_calls.append((groups, DATA, {"weights": DATA[:4]}, "weights"))
    if operations.takes(op, "fill_value"):
        bad_calls.append((groups, DATA, {"fill_value": 10**400}, "fill_value"))
    for checker, data, options, phrase in bad_calls:
        with invalid(phrase):
            getattr(checker.target, op)(*arguments(op, data), out=out, **options)
        assert_same_bits(out, garbage_like(right))


def test_broadcast_needs_one_row_per_segment(groups):
    for values in (DATA, DATA[0, ...]):
        with invalid("values"):
            groups.target.broadcast(values)


@pytest.mark.parametrize("op", FILLABLE)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_fill_value(groups, op, dtype):
    if dtype in operations.dtypes_of(op):
        for fill_value in (-7, 0, np.int8(3), 2.0):
            assert groups(op, DATA.astype(dtype), fill_value=fill_value)[1] == fill_value


@pytest.mark.parametrize(
    ("op", "dtype", "fill_value"),
    [
        ("sum", "float32", NAN),
        ("max", "float16", INF),
        ("mean", "float32", 0.1),
        ("mean", "int8", 0.5),
        ("sum", "int8", 2**63 - 1),
        ("min", "uint64", 2**64 - 2),
        ("max", "bool", True),
        *[(op, "complex64", 1 - 2j) for op in ("sum", "mean", "prod")],
        ("var", "complex64", 3),
    ],
)
def test_fill_values_at_the_edge_of_the_result_dtype(groups, op, dtype, fill_value):
    result = groups(op, DATA.astype(dtype), fill_value=fill_value)
    np.testing.assert_array_equal(result[1], np.array(fill_value, result.dtype))


@pytest.mark.parametrize(
    ("op", "dtype", "fill_value"),
    [
        ("max", "int32", NAN),
        ("max", "int32", INF),
        ("max", "int32", 0.5),
        ("min", "uint8", -1),
        ("min", "uint8", 256),
        ("min", "uint8", np.int64(256)),
        ("max", "bool", 2),
        ("sum", "int64", 2**63),
        ("sum", "float16", 1e6),
        ("sum", "float32", 1j),
        ("sum", "float32", "0"),
        ("sum", "float32", [1, 2]),
        ("argmax", "float32", NAN),
    ],
)
def test_a_fill_value_that_the_dtype_cannot_hold(groups, op, dtype, fill_value):
    with pytest.raises((TypeError, fastseg.InvalidArgumentError), match="fill_value"):
        getattr(groups.target, op)(DATA.astype(dtype), fill_value=fill_value)


@pytest.mark.parametrize("op", operations.SKIPPING)
@pytest.mark.parametrize("route", METHOD_ROUTES)
def test_skipna(check, rng, op, route):
    ids = arrays.ids(rng, 400, 60, "zipf")
    for row_shape, dtype, flavor, fill_value in [
        ((), "float32", "holes", None),
        ((), "float64", "special", -3),
        ((3,), "float32", "special", -3),
        ((37,), "float32", "holes", -3),
    ]:
        options = {"skipna": True, "fill_value": fill_value}
        check.random(rng, route, op, ids, 61, row_shape, dtype, flavor, **options)


@pytest.mark.parametrize("op", ["mean", "max", "var", "argmax", "logsumexp"])
@pytest.mark.parametrize("route", ["offsets", "ids"])
@pytest.mark.parametrize("width", [1, 8])
def test_skipna_over_long_stretches_of_nan(check, backend, rng, op, route, width):
    rows = backend.size(240_000, 24_000) // width
    data = arrays.values(rng, (rows, width))
    data[: rows * 6 // 10] = data[rows * 7 // 10 : rows * 9 // 10] = NAN
    result = check.by(route, op, data, np.arange(rows) * 3 // rows, 3, skipna=True, fill_value=-5)
    assert (result[0] == -5).all()


@pytest.mark.parametrize("op", ["sum", "mean", "prod", "var", "std"])
def test_skipna_drops_a_complex_number_with_either_part_nan(check, op):
    data = np.complex64([1 + 2j, complex(NAN, 5), complex(7, NAN), 3 - 1j, complex(1, NAN)])
    groups = check.segments("from_lengths", [4, 1])
    assert groups(op, data, skipna=True, fill_value=9)[1] == 9
    assert groups("count", data).tolist() == [2, 0]


@pytest.mark.parametrize("dtype", ["int16", "bfloat16", "float16"])
@pytest.mark.parametrize("op", ["mean", "min"])
def test_skipna_in_other_dtypes(check, rng, op, dtype):
    check.random(rng, "ids", op, arrays.ids(rng, 50, 9), 9, (3,), dtype, "holes", skipna=True)


@pytest.mark.parametrize("op", ["var", "std"])
@pytest.mark.parametrize("route", METHOD_ROUTES)
@pytest.mark.parametrize("ddof", [1, 2, 0.5])
def test_a_count_up_to_ddof_is_empty(check, rng, op, route, ddof):
    ids = arrays.ids_of_lengths([0, 1, 2, 3, 20])
    result = check.random(rng, route, op, ids, 5, (), "float32", ddof=ddof, fill_value=-1)
    assert (result == -1).tolist() == [count <= ddof for count in (0, 1, 2, 3, 20)]
    check.random(rng, route, op, ids, 5, (9,), "float32", "holes", ddof=ddof, skipna=True)


@pytest.mark.parametrize(
    ("op", "expected"), [("sum", [0, 0, 11]), ("mean", [NAN, NAN, 11 / 7]), ("sqrt_n", [0, 0, 2.2])]
)
def test_weights_worked_example(groups, op, expected):
    assert_values(groups(op, DATA, weights=[3, 0, NAN, 0, 4]), expected, rtol=1e-6)


def test_weights_that_cancel_make_a_mean_empty(groups):
    assert groups("mean", DATA, weights=[1, 1, 1, 1, -2], fill_value=-9).tolist() == [5, -9, -9]


@pytest.mark.parametrize("op", LINEAR)
@pytest.mark.parametrize("route", METHOD_ROUTES)
def test_weights_of_each_prefix_shape(check, rng, op, route):
    ids = arrays.ids(rng, 300, 20, "zipf")
    for row_shape, rank in [
        ((), 0),
        ((37,), 0),
        ((3, 8), 0),
        ((3, 8), 1),
        ((3, 2), 2),
        ((3, 0), 1),
    ]:
        weights = arrays.weights(rng, (300, *row_shape[:rank]))
        check.random(rng, route, op, ids, 21, row_shape, "float32", weights=weights)
        options = {"weights": weights, "skipna": True}
        check.random(rng, route, op, ids, 21, row_shape, "float32", "holes", **options)


@pytest.mark.parametrize("op", ["sum", "mean"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", *arrays.FLOATS, *arrays.COMPLEX])
def test_weights_and_data_of_any_dtypes(check, rng, op, dtype):
    for weight_dtype in ("bool", "int32", "float16", "float64"):
        weights = arrays.weights(rng, (50, 2), weight_dtype)
        ids = arrays.ids(rng, 50, 6)
        result = check.random(rng, "gathered", op, ids, 7, (2, 3), dtype, weights=weights)
        assert result.dtype == (dtype if dtype in arrays.FLOATS + arrays.COMPLEX else "float64")


@pytest.mark.parametrize("layout", arrays.LAYOUTS)
def test_weights_of_any_layout_and_along_any_axis(groups, rng, layout):
    move = arrays.LAYOUTS[layout]
    groups("mean", arrays.values(rng, (5, 2, 3, 2)), weights=move(arrays.weights(rng, (5, 2, 3))))
    groups("mean", arrays.values(rng, (2, 5, 3)), axis=1, weights=move(arrays.weights(rng, 5)))


@pytest.mark.parametrize("route", METHOD_ROUTES)
@pytest.mark.parametrize("row_shape", [(), (64,), (4, 8)], ids=str)
def test_large_weighted_mean(check, backend, rng, route, row_shape):
    rows = backend.size(300_000, 30_000) // int(np.prod(row_shape))
    weights = rng.random((rows, *row_shape[:-1]), np.float32)
    ids = arrays.ids(rng, rows, 100, "zipf")
    check.random(rng, route, "mean", ids, 100, row_shape, "float32", weights=weights)


@pytest.mark.parametrize(
    ("shape", "axis", "weight_shape"),
    [
        ((5, 2), 0, (4,)),
        ((5, 2), 0, (5, 3)),
        ((5,), 0, (5, 1)),
        ((2, 5), 1, (2, 5)),
        ((5,), 0, (1,)),
    ],
)
def test_weights_of_a_wrong_shape(groups, shape, axis, weight_shape):
    with invalid("weights"):
        groups.target.sum(np.ones(shape), axis=axis, weights=np.ones(weight_shape))


def test_complex_weights_are_refused(groups):
    with pytest.raises(TypeError, match="complex64"):
        groups.target.sum(DATA, weights=np.ones(5, np.complex64))
