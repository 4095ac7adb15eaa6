"""Calls that promise not to copy their input, measured by NumPy's allocation tracing."""

import tracemalloc

import numpy as np
import pytest

import fastseg
from tests.support import arrays, operations
from tests.support.checks import leaves

pytestmark = pytest.mark.cpu_only


def peak_bytes(function, *args, **options):
    function(*args, **options)
    tracemalloc.start()
    try:
        function(*args, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_measure_sees_a_gathered_copy():
    assert peak_bytes(np.take, np.ones((2, 1000)), np.zeros(100, int), axis=0) >= 800_000


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64", "int32"])
def test_a_gathered_sum_never_builds_the_gathered_copy(rng, dtype):
    table = arrays.values(rng, (50, 256), dtype)
    indices, ids = arrays.ids(rng, 20_000, 50), arrays.sorted_ids(rng, 20_000, 20)
    limit = len(indices) * table[0].nbytes / 10
    edges = fastseg.Segments.from_ids(rng.permutation(ids), indices=indices)
    weights = arrays.weights(rng, len(ids))
    assert peak_bytes(fastseg.sparse_segment_sum, table, indices, ids) < limit
    assert peak_bytes(edges.sum, table) < limit
    assert peak_bytes(edges.mean, table, weights=weights) < limit


@pytest.mark.parametrize("op", operations.LINEAR)
@pytest.mark.parametrize("wrt", ["data", "weights"])
def test_nor_does_its_gradient(rng, op, wrt):
    table, weights = arrays.values(rng, (50, 256)), arrays.weights(rng, 20_000)
    edges = fastseg.Segments.from_ids(
        arrays.ids(rng, 20_000, 20), indices=arrays.ids(rng, 20_000, 50)
    )
    result, pullback = fastseg.vjp(getattr(edges, op), table, weights=weights, wrt=wrt)
    assert peak_bytes(pullback, result) < len(weights) * table[0].nbytes / 10


@pytest.mark.parametrize("op", ["max", "min", "var", "std", "logsumexp"])
@pytest.mark.parametrize("width", [8, 64])
def test_nor_do_the_gradients_of_other_folds(rng, op, width):
    table = arrays.values(rng, (50, width))
    ids, indices = arrays.ids(rng, 100_000, 20), arrays.ids(rng, 100_000, 50)
    edges = fastseg.Segments.from_ids(ids, indices=indices)
    result, pullback = fastseg.vjp(getattr(edges, op), table)
    assert peak_bytes(pullback, result) < len(ids) * table[0].nbytes / 20


@pytest.mark.parametrize("shape", [(256,), (4, 64)], ids=str)
def test_nor_does_a_dot_or_its_gradients(rng, shape):
    left, right = arrays.values(rng, (20, *shape)), arrays.values(rng, (50, *shape))
    ids, indices = arrays.ids(rng, 20_000, 20), arrays.ids(rng, 20_000, 50)
    edges = fastseg.Segments.from_ids(ids, 20, indices=indices)
    result, pullback = fastseg.vjp(edges.dot, left, right, wrt=("left", "right"))
    limit = len(ids) * right[0].nbytes / 10
    assert peak_bytes(edges.dot, left, right) < limit
    assert peak_bytes(pullback, result) < limit


def test_weights_that_repeat_are_not_expanded(rng):
    table, weights = arrays.values(rng, (50, 64, 4)), arrays.weights(rng, (20_000, 1, 4))
    edges = fastseg.Segments.from_lengths([1000] * 20, indices=arrays.ids(rng, 20_000, 50))
    assert peak_bytes(edges.sum, table, weights=weights) < len(weights) * table[0].nbytes / 10


@pytest.mark.parametrize("op", ["sum", "max", "any", "logsumexp"])
@pytest.mark.parametrize("layout", ["fortran", "rotated"])
@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 1), (0, 2), (1, 2)], ids=str)
def test_transposed_input_is_reduced_in_place(op, layout, axis):
    data = arrays.LAYOUTS[layout](np.ones((60, 70, 80), np.float32))
    assert peak_bytes(getattr(fastseg, f"reduce_{op}"), data, axis) < data.nbytes / 4


@pytest.mark.parametrize("op", ["sum", "var", "argmax"])
@pytest.mark.parametrize("layout", ["contiguous", "fortran"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_an_axis_makes_no_transposed_copy(rng, op, layout, axis):
    data = arrays.LAYOUTS[layout](np.ones((100, 100, 100), np.float32))
    segments = fastseg.Segments.from_ids(arrays.ids(rng, 100, 2))
    assert peak_bytes(getattr(segments, op), data, axis=axis) < data.nbytes / 2


@pytest.mark.parametrize("op", operations.OF_MEMBERS)
@pytest.mark.parametrize("case", ["one run", "gathered", "inner axis"])
def test_a_methods_scratch_is_in_proportion_to_one_column(set_threads, rng, op, case):
    set_threads(2)
    shape, axis, members, segments = {
        "one run": ((300_000,), 0, 300_000, 1),
        "gathered": ((50, 128), 0, 10_000, 100),
        "inner axis": ((60, 200, 70), 1, 200, 4),
    }[case]
    indices = arrays.ids(rng, members, 50) if case == "gathered" else None
    groups = fastseg.Segments.from_ids(arrays.ids(rng, members, segments), indices=indices)
    method, args = getattr(groups, op), operations.arguments(op, arrays.values(rng, shape))
    result_bytes = sum(each.nbytes for each in leaves(method(*args, axis=axis)))
    assert peak_bytes(method, *args, axis=axis) - result_bytes < 32 * members + 2**20


def views_of(shape, dtype="float32"):
    """Arrays of one shape that are sliced, transposed or broadcast."""
    whole = arrays.values(np.random.default_rng(0), shape, dtype)
    views = {
        name: arrays.LAYOUTS[name](whole) for name in ("padded", "strided", "fortran", "rotated")
    }
    return views | {f"repeated {axis}": arrays.repeated(whole, axis) for axis in range(len(shape))}


def assert_copies_nothing(compute, shape, dtype="float32"):
    """`compute` gives what it does for a contiguous copy, with little memory beside its result."""
    for name, view in views_of(shape, dtype).items():
        found, expected = leaves(compute(view)), leaves(compute(view.copy()))
        for each, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(each, wanted, rtol=1e-4, atol=1e-3, err_msg=name)
        scratch = peak_bytes(compute, view) - sum(each.nbytes for each in found)
        assert scratch < view.nbytes / 3, name


@pytest.mark.parametrize("shape", [(2_000, 500), (500, 40, 50)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, -1)], ids=str)
def test_axis_reductions_of_views(shape, dtype, axis):
    assert_copies_nothing(lambda view: fastseg.reduce_mean(view, axis), shape, dtype)


def test_a_full_reduction_of_all_columns_but_one():
    data = np.ones((10_000, 1_000), np.float32)[:, :999]
    assert fastseg.reduce_sum(data) == data.size
    assert peak_bytes(fastseg.reduce_sum, data) < data.nbytes / 10


IDS = np.arange(2_000) // 400
BY_SEGMENT = {
    "sorted": lambda view: fastseg.segment_sum(view, IDS),
    "unsorted": lambda view: fastseg.unsorted_segment_mean(view, IDS[::-1], 5),
    "sparse": lambda view: fastseg.sparse_segment_mean(view, IDS * 7, IDS),
    "var": lambda view: fastseg.Segments.from_ids(IDS[::-1]).var(view),
    "later axis": lambda view: fastseg.Segments.from_lengths([view.shape[1]]).sum(view, axis=1),
    "heads": lambda view: fastseg.Segments.from_ids(IDS).sum(
        view, weights=np.broadcast_to(np.arange(view.shape[1], dtype="f4"), view.shape[:2])
    ),
}


@pytest.mark.parametrize("shape", [(2_000, 500), (2_000, 25, 20), (2_000, 25, 4, 5)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("name", BY_SEGMENT)
def test_segment_reductions_of_views(shape, dtype, name):
    assert_copies_nothing(BY_SEGMENT[name], shape, dtype)


def classes_of(logits):
    return np.arange(logits[..., 0].size).reshape(logits.shape[:-1]) % logits.shape[-1]


LOSSES = {
    "dense": lambda x: fastseg.softmax_cross_entropy_with_logits(x, x),
    "first axis": lambda x: fastseg.softmax_cross_entropy_with_logits(x, x, axis=0),
    "bool labels": lambda x: fastseg.softmax_cross_entropy_with_logits(
        np.broadcast_to(True, x.shape), x
    ),
    "sparse": lambda x: fastseg.sparse_softmax_cross_entropy_with_backprop(
        labels=classes_of(x), logits=x
    ),
    "gradient": lambda x: fastseg.vjp(fastseg.softmax_cross_entropy_with_logits, x, x)[1](
        x[..., 0]
    ),
}


@pytest.mark.parametrize("shape", [(4_000, 500), (100, 100, 200)], ids=str)
@pytest.mark.parametrize("name", LOSSES)
def test_cross_entropies_of_views(shape, name):
    assert_copies_nothing(LOSSES[name], shape)


@pytest.mark.parametrize("wrt", ["logits", "labels"])
def test_labels_and_logits_that_both_broadcast(check, rng, wrt):
    labels, logits = rng.random((300, 1, 500), "f4"), arrays.values(rng, (1, 100, 500))
    function = fastseg.softmax_cross_entropy_with_logits
    result, pullback = fastseg.vjp(function, labels, logits, wrt=wrt)
    limit = 4 * (labels.nbytes + logits.nbytes)
    assert peak_bytes(function, labels, logits) < limit
    assert peak_bytes(pullback, result) < limit
    check.gradient(function.__name__, labels[:9], logits, wrt=wrt)


AS_LARGE_AS_THEIR_INPUT = {
    "partition": lambda view: fastseg.dynamic_partition(view, IDS, 5),
    "stitch": lambda view: fastseg.dynamic_stitch([np.arange(len(view))], [view]),
    "softmax": lambda view: fastseg.Segments.from_ids(IDS).softmax(view),
    "gradient": lambda view: fastseg.vjp(fastseg.reduce_max, view)[1](1.0),
}


@pytest.mark.parametrize("shape", [(2_000, 500), (2_000, 25, 20)], ids=str)
@pytest.mark.parametrize("name", AS_LARGE_AS_THEIR_INPUT)
def test_a_result_as_large_as_a_view_costs_at_most_the_one_copy_in_the_manual(shape, name):
    for view in views_of(shape).values():
        assert peak_bytes(AS_LARGE_AS_THEIR_INPUT[name], view) < 2.3 * view.nbytes
