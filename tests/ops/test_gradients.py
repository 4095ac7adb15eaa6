"""`vjp`: its rules, its interface, and its values in every dtype and at every size."""

import numpy as np
import pytest

import fastseg
from tests.reference.gradients import SELECTIONS
from tests.support import arrays, operations
from tests.support.checks import (
    METHOD_ROUTES,
    ROUTES,
    assert_same_bits,
    assert_values,
    invalid,
    leaves,
    routes,
    values_of,
    with_routes,
)
from tests.support.operations import DIFFERENTIABLE, LINEAR

NAN, INF = np.nan, np.inf
DROPPING_ROUTES = ["unsorted", "ids", "gathered"]
DENSE = "softmax_cross_entropy_with_logits"
SPARSE = "sparse_softmax_cross_entropy_with_logits"
FACTORS = np.float32([0, 0, 1, 0, 2, 2, 3, 3, 3])


def columns(values, width, dtype="float32"):
    return np.repeat(np.array(values, dtype)[:, None], width, axis=1)


def differentiable_dtypes(op):
    return [dtype for dtype in arrays.FLOATS + arrays.COMPLEX if dtype in operations.dtypes_of(op)]


@pytest.mark.parametrize("route", DROPPING_ROUTES)
def test_a_dropped_row_gets_zero(check, route):
    args = (route, "sum", np.float32([5, 6, 7]), [1, -1, 0], 2)
    assert_values(check.by(*args), [7, 5])
    assert_values(check.gradient_by(*args, cotangent=[10, 20]), [20, 0, 10])


@pytest.mark.parametrize("op", [op for op in DIFFERENTIABLE if op != "broadcast"])
def test_a_dropped_row_gets_zero_whatever_the_values(check, op):
    groups, data = check.segments("from_ids", [0, -1, 0, -1]), np.float32([1, NAN, 2, INF])
    shape = values_of(groups(op, data)).shape
    cotangent = data if op in operations.PER_MEMBER else np.full(shape, 3, np.float32)
    assert not groups.gradient(op, data, cotangent=cotangent)[1::2].any()


@pytest.mark.parametrize("route", routes("max"))
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("width", [1, 19])
def test_ties_share_the_cotangent(check, route, sign, width):
    cotangent = columns([6 * sign, 1], width)
    for op, data in [("max", [0, 0, -3, 4]), ("min", [0, -0.0, 3, 4]), ("min", [-INF, -INF, 3, 4])]:
        args = (route, op, columns(data, width), [0, 0, 0, 1], 2)
        gradient = check.gradient_by(*args, cotangent=cotangent)
        assert_values(gradient, columns([3 * sign, 3 * sign, 0, 1], width))


@pytest.mark.parametrize("route", ["sorted", "unsorted"])
def test_more_ties_than_a_half_can_count(check, route):
    data, ids = np.zeros(70_000, np.float16), np.zeros(70_000, int)
    gradient = check.gradient_by(route, "max", data, ids, 1, cotangent=[35_008])
    assert (gradient == 0.5).all()


@pytest.mark.parametrize("route", routes("max"))
@pytest.mark.parametrize("op", ["min", "max"])
def test_a_nan_extreme_gives_its_members_nan(check, route, op):
    gradient = check.gradient_by(route, op, np.float32([1, NAN, 2]), [0, 0, 1], 2, cotangent=[1, 1])
    assert_values(gradient, [NAN, NAN, 1])


@pytest.mark.parametrize("route", routes("prod"))
@pytest.mark.parametrize("width", [1, 19])
def test_a_product_with_zeros(check, route, width):
    data, ones = columns(FACTORS, width), np.ones((3, width), np.float32)
    gradient = check.gradient_by(route, "prod", data, np.arange(9) // 3, 3, cotangent=ones)
    assert_values(gradient, columns([0, 0, 0, 4, 0, 0, 9, 9, 9], width))
    if route in DROPPING_ROUTES:
        ids = [-1, 0, 0, -1, 1, 1, -1, 2, 2]
        gradient = check.gradient_by(route, "prod", data, ids, 3, cotangent=ones)
        assert_values(gradient, columns([0, 1, 0, 0, 2, 2, 0, 3, 3], width))


@pytest.mark.parametrize(("dtype", "tiny"), [("float32", 2.0**-100), ("float64", 2.0**-600)])
def test_a_product_that_underflows(fs, dtype, tiny):
    data = np.array([tiny, tiny, 4], dtype)
    for call in [(fs.segment_prod, data, [0, 0, 0]), (fs.reduce_prod, data, 0, True)]:
        result, pullback = fs.vjp(*call)
        assert result == 0
        assert_values(pullback(np.ones(1, dtype)), [4 * tiny, 4 * tiny, 0])


@pytest.mark.parametrize("route", METHOD_ROUTES)
def test_flat_spots_get_zero(check, route):
    ids = [0, 0, 0, 1]
    assert not check.gradient_by(route, "std", np.float32([0.1, 0.1, 0.1, 7]), ids, 3).any()
    assert not check.gradient_by(route, "std", np.float64([0.1, 0.1, 0.1, 7]), ids, 3).any()
    assert not check.gradient_by(route, "logsumexp", np.float32([-INF] * 4), ids, 3).any()
    assert not check.gradient_by(route, "var", np.float32([1, 2, 4, 7]), ids, 3, ddof=3).any()
    assert not check.gradient("reduce_logsumexp", np.float32([-INF] * 4)).any()


@pytest.mark.parametrize("op", ["logsumexp", "softmax"])
def test_a_masked_logit_gets_zero(check, op):
    assert check.gradient_by("ids", op, np.float32([1, -INF, 2]), [0, 0, 0], 1)[1] == 0


@pytest.mark.parametrize("op", ["var", "std", "logsumexp", "softmax", "log_softmax"])
def test_gradients_far_from_zero(check, rng, op):
    data = (1e6 + rng.standard_normal((40, 3))).astype(np.float32)
    check.gradient_by("ids", op, data, arrays.ids(rng, 40, 4), 4)


@pytest.mark.parametrize("op", operations.SKIPPING_WITH_GRADIENT)
@pytest.mark.parametrize("route", METHOD_ROUTES)
def test_skipped_elements_get_zero(check, rng, op, route):
    ids = arrays.ids(rng, 120, 30, "zipf")
    for row_shape, dtype in [((), "f4"), ((19,), "f4"), ((3,), differentiable_dtypes(op)[-1])]:
        checker, _, (data,) = check.scrambled(rng, route, op, ids, 31, row_shape, dtype, "holes")
        assert not checker.gradient(op, data, skipna=True, fill_value=1)[np.isnan(data)].any()


@pytest.mark.parametrize(
    ("op", "dtype"), [(op, dtype) for op in DIFFERENTIABLE for dtype in differentiable_dtypes(op)]
)
def test_every_dtype(check, rng, op, dtype):
    ids = arrays.ids_of_lengths([0, 1, 2, 9, 37, 0])
    for route, row_shape in [("offsets", ()), ("ids", (19,)), ("gathered", (3,))]:
        check.random_gradient(rng, route, op, ids, 6, row_shape, dtype)


@pytest.mark.parametrize(("route", "op"), with_routes(DIFFERENTIABLE))
def test_every_route_and_width(check, rng, route, op):
    ids = arrays.ids_of_lengths([0, 1, 2, 9, 37, 0])
    for width in (0, 1, 2, 3, 7, 8, 9, 17, 32, 65):
        flavor = (
            "ties"
            if op in (*SELECTIONS, "min", "max", "prod", "cumprod") and width % 2
            else "plain"
        )
        check.random_gradient(rng, route, op, ids, 6, (width,), "float32", flavor)
    for size in (0, 2):
        check.random_gradient(rng, route, op, ids[:0], size, (3,), "float32")


@pytest.mark.parametrize("op", DIFFERENTIABLE)
@pytest.mark.parametrize(("route", "width"), [("offsets", 1), ("ids", 1), ("gathered", 16)])
def test_large(check, backend, rng, op, route, width):
    rows = backend.size(160_000, 16_000) // width
    ids = arrays.ids(rng, rows, 500, "giant")
    flavor = "ties" if op in ("min", "max") else "plain"
    check.random_gradient(rng, route, op, ids, 500, (width,), "float32", flavor)


@pytest.mark.parametrize("op", operations.ARITHMETIC)
def test_sorted_and_unsorted_gradients_agree(check, rng, op):
    data, ids = arrays.values(rng, (200, 3), flavor="ties"), arrays.sorted_ids(rng, 200, 50)
    order = rng.permutation(200)
    in_order = check.gradient(f"segment_{op}", data, ids, 52)
    shuffled = check.gradient(f"unsorted_segment_{op}", data[order], ids[order], 52)
    assert_values(shuffled, in_order[order], rtol=1e-6)


@pytest.mark.parametrize("op", LINEAR)
def test_the_grad_functions_agree_with_vjp(check, rng, op):
    data, cotangent = arrays.values(rng, (9, 5)), np.abs(arrays.values(rng, (7, 5)))
    indices, ids = arrays.ids(rng, 40, 8), arrays.sorted_ids(rng, 40, 6)
    name = f"sparse_segment_{op}"
    gradient = check.gradient(
        f"{name}_with_num_segments", data, indices, ids, 7, cotangent=cotangent
    )
    assert_values(gradient, check(f"{name}_grad", cotangent, indices, ids, 9), rtol=1e-5)


@pytest.mark.parametrize("op", LINEAR)
@pytest.mark.parametrize("route", METHOD_ROUTES)
@pytest.mark.parametrize("wrt", ["data", "weights"])
def test_weighted(check, rng, op, route, wrt):
    ids = arrays.ids(rng, 90, 30, "zipf", dropped=0 if route == "offsets" else 0.1)
    for row_shape, rank, dtype, weight_dtype, flavor in [
        ((), 0, "float32", "float32", "holes"),
        ((67,), 0, "float32", "float64", "plain"),
        ((3, 8), 1, "float32", "float32", "holes"),
        ((3, 0), 1, "float32", "float32", "plain"),
        ((5,), 0, "float16", "float16", "plain"),
        ((3,), 1, differentiable_dtypes(op)[-1], "float32", "holes"),
    ]:
        weights = arrays.weights(rng, (90, *row_shape[:rank]), weight_dtype)
        options = {"weights": weights, "wrt": wrt, "skipna": flavor == "holes"}
        check.random_gradient(rng, route, op, ids, 31, row_shape, dtype, flavor, **options)


@pytest.mark.parametrize("op", ["sum", "prod", "min", "max", "mean", "logsumexp"])
@pytest.mark.parametrize("layout", ["contiguous", "fortran", "padded"])
def test_axis_reductions(check, rng, op, layout):
    for shape in [(3, 4, 18), (2, 0, 3)]:
        data = arrays.LAYOUTS[layout](arrays.values(rng, shape, flavor="ties"))
        for number, axis in enumerate([None, [], 0, 1, -1, [0, 1], [2, 0], [1, 2]]):
            check.gradient(f"reduce_{op}", data, axis, keepdims=number % 2 == 1)
    check.gradient(f"reduce_{op}", np.array(2, np.float32))


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_partition_and_stitch(check, rng, dtype):
    data, ids = arrays.values(rng, (5, 4, 3), dtype), arrays.ids(rng, (5, 4), 4)
    assert check.gradient("dynamic_partition", data, ids, 5).shape == data.shape
    indices = [np.array([3, 0, 3, 9]), np.array(0), np.zeros(0, int)]
    first, second, _ = check.gradient("dynamic_stitch", indices, [data[0], data[1, 0], data[2, :0]])
    assert first.any(axis=1).tolist() == [False, False, True, True]
    assert second.all()


@pytest.mark.parametrize("dtype", arrays.FLOATS)
@pytest.mark.parametrize("shape", [(5,), (0, 3), (7, 1), (2, 3, 17), (3, 3000)], ids=str)
def test_losses(check, rng, dtype, shape):
    logits, labels = arrays.values(rng, shape, dtype), arrays.weights(rng, shape, dtype)
    for wrt in ("logits", "labels"):
        check.gradient(DENSE, labels, logits, wrt=wrt)
        check.gradient(DENSE, labels, logits, axis=0, wrt=wrt)
    ids = arrays.ids(rng, shape[:-1], shape[-1])
    check.gradient(SPARSE, ids, logits, ignore_index=2, label_smoothing=0.25)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("small", [(4,), (3, 1), (2, 1, 4), ()], ids=str)
@pytest.mark.parametrize("wrt", ["logits", "labels"])
def test_a_gradient_is_summed_over_broadcast_axes(check, rng, dtype, small, wrt):
    for label_shape, logit_shape in [(small, (2, 3, 4)), ((2, 3, 4), small)]:
        labels, logits = arrays.weights(rng, label_shape), arrays.values(rng, logit_shape, dtype)
        gradient = check.gradient(DENSE, np.asarray(labels, dtype), logits, wrt=wrt)
        assert gradient.shape == (label_shape if wrt == "labels" else logit_shape)


def test_a_gradient_has_its_arguments_dtype(fs):
    labels, logits = np.eye(2, dtype=np.float64), np.ones((2, 2), np.float32)
    loss, pullback = fs.vjp(getattr(fs, DENSE), labels, logits, wrt=("labels", "logits"))
    assert [each.dtype for each in pullback(loss)] == [np.float64, np.float32]


@pytest.mark.parametrize("layout", arrays.LAYOUTS)
@pytest.mark.parametrize("op", [op for op in DIFFERENTIABLE if op != "topk"])
def test_every_layout_of_data_and_cotangent(check, rng, layout, op):
    move, groups = arrays.LAYOUTS[layout], check.segments("from_ids", [3, 0, 3, 1])
    data, cotangent = (move(arrays.values(rng, (4, 4, 9))) for _ in range(2))
    for axis in (0, 1):
        groups.gradient(op, data, axis=axis, cotangent=cotangent)
    groups.gradient(op, data, cotangent=np.broadcast_to(np.float32(2), data.shape))


def test_a_tuple_of_names_gives_a_tuple(check, fs, rng):
    groups = check.segments("from_ids", [1, 0, 1])
    data, weights, cotangent = (arrays.values(rng, shape) for shape in [(3, 2), 3, (2, 2)])
    for names in [("data", "weights"), ("weights", "data"), ("weights",)]:
        gradients = fs.vjp(groups.target.mean, data, weights=weights, wrt=names)[1](cotangent)
        assert type(gradients) is tuple
        for name, gradient in zip(names, gradients, strict=True):
            alone = groups.gradient("mean", data, weights=weights, cotangent=cotangent, wrt=name)
            assert_same_bits(gradient, alone)


def test_arguments_by_keyword(fs):
    ones, groups = np.ones(2, np.float32), fs.Segments.from_ids([0, 0, 1])
    for op, name, arguments, expected in [
        (fs.segment_sum, "data", {"segment_ids": [0, 1]}, [1, 1]),
        (fs.reduce_sum, "input_tensor", {"axis": []}, [1, 1]),
        (groups.broadcast, "values", {}, [2, 1]),
        (getattr(fs, SPARSE), "logits", {"labels": 0}, [-0.5, 0.5]),
    ]:
        for wrt in (None, name):
            result, pullback = fs.vjp(op, wrt=wrt, **{name: ones}, **arguments)
            assert_values(pullback(np.ones_like(result)), expected)


@pytest.mark.parametrize(("route", "op"), with_routes(DIFFERENTIABLE))
def test_a_pullback_can_be_called_many_times(check, fs, rng, route, op):
    checker, name, args = check.scrambled(rng, route, op, arrays.ids(rng, 20, 4), 4, (3,), "f4")
    args = args if len(args) > 1 else operations.arguments(name, *args)
    result, pullback = fs.vjp(getattr(checker.target, name), *args)
    assert_same_bits(result, getattr(checker.target, name)(*args))
    cotangent = arrays.values(rng, values_of(result).shape)
    first = pullback(cotangent)
    kept = first.copy()
    for each in leaves([first, result]):
        each[...] = 1
    pullback(-cotangent)
    assert_same_bits(pullback(cotangent), kept)


@pytest.mark.cpu_only
def test_lists_and_scalars_as_data_and_cotangents(fs):
    assert_same_bits(fs.vjp(fs.segment_sum, [1.0, 2.0], [0, 0])[1]([3]), np.float64([3, 3]))
    assert_same_bits(fs.vjp(fs.reduce_mean, np.float32([1, 2]))[1](1.0), np.float32([0.5, 0.5]))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("shape", [(), (3,), (2,), (1, 3), (3, 2), (2, 3, 1)], ids=str)
def test_a_cotangent_of_the_wrong_shape(check, fs, route, shape):
    checker, name, args = check.route(route, "sum", np.ones((3, 3), np.float32), [0, 0, 1], 2)
    _, pullback = fs.vjp(getattr(checker.target, name), *args)
    with invalid("cotangent"):
        pullback(np.ones(shape, np.float32))


def test_wrong_cotangents_of_the_other_families(fs):
    data = np.ones((2, 3), np.float32)
    for call, cotangent in [
        ((fs.reduce_sum, data, 0), data[:1]),
        ((fs.dynamic_partition, data, [0, 1], 2), [data]),
        ((fs.dynamic_partition, data, [0, 1], 2), [data, data[:0]]),
        ((fs.dynamic_stitch, [[0, 2]], [data]), data),
        ((getattr(fs, DENSE), data, data), data),
        ((getattr(fs, SPARSE), [0, 1], data), data[0]),
    ]:
        with invalid("cotangent"):
            fs.vjp(*call)[1](cotangent)


@pytest.mark.parametrize("dtype", ["int32", "uint8", "bool"])
def test_integers_have_no_gradient(fs, dtype):
    data, groups = np.ones(2, dtype), fs.Segments.from_ids([0, 1])
    for call, options in [
        ((fs.segment_sum, data, [0, 0]), {}),
        ((fs.reduce_max, data), {}),
        ((fs.dynamic_partition, data, [0, 0], 1), {}),
        ((fs.dynamic_stitch, [[0, 1]], [data]), {}),
        ((groups.mean, data), {}),
        ((groups.broadcast, data), {}),
        ((groups.sum, np.ones(2)), {"weights": data, "wrt": "weights"}),
        ((getattr(fs, DENSE), data, np.ones(2)), {"wrt": "labels"}),
    ]:
        with pytest.raises(TypeError, match=dtype):
            fs.vjp(*call, **options)


def test_what_vjp_refuses(fs):
    data, groups = np.ones(2, np.float32), fs.Segments.from_ids([0, 1])
    for call, options, cause in [
        ((groups.sum, data), {"out": np.ones(2, np.float32)}, "out"),
        ((groups.sum, data), {"wrt": "weights"}, "weights"),
        ((groups.sum, data), {"wrt": "nonsense"}, "nonsense"),
        ((groups.sum, data), {"wrt": 0}, "choose from data"),
        ((fs.segment_sum, data, [0, 1]), {"wrt": "segment_ids"}, "segment_ids"),
        ((getattr(fs, SPARSE), 0, data), {"wrt": "labels"}, "labels"),
        ((fs.sparse_segment_sum_grad, data, [0], [0], 1), {}, "sparse_segment_sum_grad"),
        (
            (fs.softmax_cross_entropy_with_backprop,),
            {"labels": 1, "logits": data[None]},
            "backprop",
        ),
        ((fs.reduce_any, data), {}, "any"),
        ((groups.argmax, data), {}, "argmax"),
        ((groups.count, data), {}, "count"),
        ((groups.rank, data), {}, "rank"),
        ((groups.mode, data), {}, "mode"),
        ((np.sum, data), {}, "sum"),
    ]:
        with pytest.raises((TypeError, fastseg.InvalidArgumentError), match=cause):
            fs.vjp(*call, **options)


@pytest.mark.cpu_only
def test_vjp_refuses_a_function_that_a_user_has_decorated():
    with pytest.raises(TypeError, match="vjp takes a fastseg function"):
        fastseg.vjp(np.errstate(all="ignore")(fastseg.reduce_sum), np.ones(2))


def test_bad_ids_are_refused_by_vjp_as_by_the_op(fs):
    data = np.ones(2, np.float32)
    with invalid("segment ids are not increasing"):
        fs.vjp(fs.segment_max, data, [1, 0], 2)
    with invalid("segment_ids[1] = 2 is out of range [0, 2)"):
        fs.vjp(fs.unsorted_segment_mean, data, [1, 2], 2)
    with invalid("indices[0] == 2 out of range [0, 2)"):
        fs.vjp(fs.sparse_segment_sum, data, [2], [0])
