"""Clean NumPy arguments skip the plan, and get the plan's own bits."""

import numpy as np
import pytest

import fastseg
from tests.support import arrays, operations
from tests.support.checks import assert_same_bits, leaves
from tests.support.operations import TRAITS

pytestmark = pytest.mark.cpu_only

NAMES = [
    *(f"{family}segment_{op}" for family in ("", "unsorted_") for op in operations.ARITHMETIC),
    *(f"sparse_segment_{op}" for op in operations.LINEAR),
]


def quick(function, args, kwargs):
    return TRAITS[function.__name__].quick(args, kwargs)


def planned_result(function, *args, **kwargs):
    return operations.PUBLIC[function.__name__].plan(*args, **kwargs).result()


def arguments(rng, name, shape, segments, dtype="float32", id_dtype="int64"):
    rows = shape[0]
    data = arrays.values(rng, shape, dtype, "special" if segments > rows else "plain")
    if name.startswith("unsorted"):
        vectors = [arrays.ids(rng, rows, segments, dropped=0.1)]
    else:
        indices = [rng.integers(0, rows, rows)] if name.startswith("sparse") else []
        vectors = [*indices, arrays.sorted_ids(rng, rows, segments)]
    return (data, *(vector.astype(id_dtype) for vector in vectors), segments)


@pytest.mark.parametrize("name", NAMES)
def test_the_quick_way_and_the_plan_give_the_same_bits(rng, name):
    function = getattr(fastseg, name)
    for dtype in arrays.FLOATS if "sqrt_n" in name else arrays.REALS:
        for shape, segments in [((9,), 20), ((3000,), 5), ((300, 3), 7), ((200, 2, 20), 30)]:
            args = arguments(rng, name, shape, segments, dtype, rng.choice(["int32", "int64"]))
            planned = planned_result(function, *args)
            assert_same_bits(quick(function, args, {}), planned)
            assert_same_bits(quick(function, args[:-1], {"num_segments": segments}), planned)


@pytest.mark.parametrize("name", ["segment_sum", "sparse_segment_mean"])
def test_the_quick_way_takes_the_size_from_the_last_id(rng, name):
    function = getattr(fastseg, name)
    args = arguments(rng, name, (50, 3), 9)[:-1]
    assert_same_bits(quick(function, args, {}), planned_result(function, *args))


@pytest.mark.parametrize("name", NAMES)
def test_bad_ids_are_left_to_the_plan(rng, name):
    function = getattr(fastseg, name)
    args = arguments(rng, name, (50, 3), 9)
    args[1][20] = 50
    assert quick(function, args, {}) is None
    with pytest.raises(fastseg.InvalidArgumentError):
        function(*args)


@pytest.mark.parametrize("name", ["unsorted_segment_sum", "sparse_segment_sum_with_num_segments"])
def test_a_required_size_is_still_required(rng, name):
    with pytest.raises(TypeError, match="num_segments"):
        getattr(fastseg, name)(*arguments(rng, name, (5,), 2)[:-1])


@pytest.mark.parametrize("op", operations.AXIS_REDUCTIONS)
@pytest.mark.parametrize("order", ["C", "F"])
def test_axis_reductions(rng, op, order):
    function = getattr(fastseg, f"reduce_{op}")
    for dtype in [*arrays.FLOATS, *arrays.INTEGERS * (op in operations.ARITHMETIC)]:
        for shape in [(70,), (90, 4), (1, 70), (3, 1, 80), (5, 70, 9)]:
            data = np.asarray(arrays.values(rng, shape, dtype, op=op), order=order)
            for axis in [*range(-1, len(shape)), None, [0], *[(0, 1), (-2, -1)] * (len(shape) > 1)]:
                planned = planned_result(function, data, axis)
                found = quick(function, (data,), {"axis": axis})
                assert_same_bits(found, planned)
                assert type(found) is type(planned)
                assert found.flags.c_contiguous == planned.flags.c_contiguous


@pytest.mark.parametrize("op", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_two_runs_of_axes(rng, op, dtype):
    function = getattr(fastseg, f"reduce_{op}")
    for shape in [(70, 3, 9, 2), (9, 3, 70, 2), (9, 9, 9, 9), (210, 2, 2, 100), (210, 2, 100, 2)]:
        data = arrays.values(rng, shape, dtype, op=op)
        for axis in [(0, 2), (1, -1), (0, 3), (0, 1, 3), (0, 2, 3)]:
            assert_same_bits(
                quick(function, (data, axis), {}), planned_result(function, data, axis)
            )


@pytest.mark.parametrize("axis", [2, -3, 2**70, True, (), (0, 0), (1, 0), (0, 1.0)], ids=repr)
@pytest.mark.parametrize("order", ["C", "F"])
def test_other_axes_are_left_to_the_plan(axis, order):
    assert quick(fastseg.reduce_sum, (np.ones((2, 3), order=order), axis), {}) is None


@pytest.mark.parametrize("shape", [(9,), (300, 3), (200, 2, 20)], ids=str)
@pytest.mark.parametrize("dtype", ["bool", "int16", "float64", "complex64"])
def test_partitions(rng, shape, dtype):
    function = fastseg.dynamic_partition
    data, ids = arrays.values(rng, shape, dtype), arrays.ids(rng, shape[0], 10)
    planned = planned_result(function, data, ids, 12)
    for args, kwargs in [((data, ids, 12), {}), ((data, ids), {"num_partitions": 12})]:
        found = quick(function, args, kwargs)
        for each, expected in zip(found, planned, strict=True):
            assert_same_bits(each, expected)
            assert each.flags == expected.flags
            assert each.base is found[0].base
    assert quick(function, (data, ids, int(ids.max())), {}) is None
    assert quick(function, (data, ids), {"parts": 12}) is None


@pytest.mark.parametrize("family", ["", "sparse_"])
@pytest.mark.parametrize("result", ["logits", "backprop"])
@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (3, 1500)], ids=str)
def test_cross_entropies(rng, family, result, shape):
    function = getattr(fastseg, f"{family}softmax_cross_entropy_with_{result}")
    for dtype in ("float32", "float64"):
        labels = rng.integers(0, shape[1], shape[0]) if family else rng.random(shape, dtype)
        given = {"labels": labels, "logits": arrays.values(rng, shape, dtype)}
        found, planned = quick(function, (), given), planned_result(function, **given)
        for each, expected in zip(leaves(found), leaves(planned), strict=True):
            assert_same_bits(each, expected)


@pytest.mark.parametrize("family", ["", "sparse_"])
def test_a_backprop_still_needs_keywords(family):
    labels = np.zeros(2, int) if family else np.ones((2, 3))
    with pytest.raises(TypeError, match="positional"):
        getattr(fastseg, f"{family}softmax_cross_entropy_with_backprop")(labels, np.ones((2, 3)))


@pytest.mark.parametrize("op", [op for op in operations.REDUCTIONS if TRAITS[op].quick])
@pytest.mark.parametrize("way", ["sorted", "shuffled", "gathered"])
def test_methods(rng, op, way):
    ids = (arrays.sorted_ids if way == "sorted" else arrays.ids)(rng, 300, 7)
    indices = rng.integers(0, 300, 300) if way == "gathered" else None
    segments, function = (
        fastseg.Segments.from_ids(ids, 8, indices=indices),
        getattr(fastseg.Segments, op),
    )
    for dtype in operations.dtypes_of(op):
        for shape in [(300,), (300, 3), (300, 2, 20)]:
            data = arrays.values(rng, shape, dtype, "holes", op)
            found = quick(function, (segments, data), {})
            if found is not None or dtype in arrays.FLOATS:
                assert_same_bits(found, planned_result(function, segments, data))
    assert quick(function, (segments, np.ones(5)), {}) is None


@pytest.mark.parametrize("op", [*operations.LINEAR, "broadcast"])
@pytest.mark.parametrize("way", ["sorted", "shuffled", "gathered", "lengths"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_linear_methods_with_options_and_their_gradients(rng, op, way, dtype):
    ids = (
        arrays.sorted_ids(rng, 300, 7) if way == "sorted" else arrays.ids(rng, 300, 7, dropped=0.1)
    )
    indices = rng.integers(0, 300, 300) if way == "gathered" else None
    segments = fastseg.Segments.from_ids(ids, 8, indices=indices)
    if way == "lengths":
        segments = fastseg.Segments.from_lengths([0, 200, 1, 9, 0, 40, 50, 0])
    operation, weights = operations.PUBLIC[op], rng.random(300).astype(dtype)
    (name,) = operation.traits.data
    for row in [(), (3,), (2, 20)]:
        data = arrays.values(rng, (8 if op == "broadcast" else 300, *row), dtype)
        options = [{"axis": -data.ndim, "fill_value": 0}, {"weights": weights}]
        for given in [{}] if op == "broadcast" else options:
            plan = operation.plan(segments, data, **given)
            result = plan.result()
            assert_same_bits(operation.traits.quick((segments, data), given), result)
            cotangent = arrays.values(rng, result.shape, dtype)
            found = operation.traits.quick_gradient(
                {"self": segments, name: data, **given}, cotangent
            )
            if op == "sum" or "weights" not in given:
                assert_same_bits(found, plan.gradients([name], cotangent)[name])
            else:
                assert found is None
