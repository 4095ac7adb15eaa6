"""Whole Jacobians from `vjp`, beside central differences of the reference's forward values.

The closed-form gradients of the reference are checked in the same calls. A central difference
gives each of two tied extremes a half, as `vjp` does; larger ties are in test_gradients.py. The
order statistics choose one member of a tie, so they have none here.
"""

import numpy as np
import pytest

from tests.reference.gradients import SELECTIONS
from tests.support import arrays, operations
from tests.support.checks import leaves, values_of
from tests.support.operations import TRAITS

STEP = 2.0**-20
SORTED_IDS = np.array([1, 1, 1, 3, 3, 4])
MIXED_IDS = np.array([3, 1, -1, 1, 3, 1])
INDICES = np.array([2, 0, 5, 3, 2, 4])
SEGMENTS = 6

# Under either set of ids: a tie at each extreme, and products with one zero and with two.
TIES_AND_ZEROS = np.array([[2.0, 0], [2, 0], [-1, 3], [0, 0], [2, 5], [-1, 1]])


def samples(rng, op):
    """Data of shape (6, 2): generic, degenerate and, where it is accepted, complex."""
    yield arrays.values(rng, (6, 2), "float64")
    if op not in SELECTIONS:
        yield TIES_AND_ZEROS
    if "c" in TRAITS[op if op in operations.METHODS else f"reduce_{op}"].kinds:
        yield arrays.values(rng, (6, 2), "complex128")


def directions(size, dtype):
    """Each unit vector of a real or complex space, seen as a real space."""
    return (
        np.eye(size)
        if np.dtype(dtype).kind != "c"
        else np.vstack([np.eye(size), 1j * np.eye(size)])
    )


def flat(results):
    parts = leaves(values_of(results))
    return np.concatenate([np.ravel(getattr(each, "value", each)) for each in parts])


def assert_jacobian(checker, name, point, build, wrt=None, **options):
    """`build(point)` gives the positional arguments; for weights, `point` goes by keyword."""

    def call(function, at, *first, **more):
        weights = {"weights": at} if wrt == "weights" else {}
        return function(*first, *build(at), **(options | weights), **more)

    call(checker.gradient, point, name, wrt=wrt)
    result, pullback = call(checker.fs.vjp, point, getattr(checker.target, name), wrt=wrt)
    forward = getattr(checker.oracle, name)
    moves = directions(point.size, point.dtype)
    with np.errstate(invalid="ignore"):
        slopes = [
            flat(call(forward, point + STEP * move)) - flat(call(forward, point - STEP * move))
            for move in moves.reshape(-1, *point.shape)
        ]
    # Outputs that stay NaN or infinite, such as those of empty segments, depend on nothing.
    # Nor does the corr of equal members, which jumps from NaN to 1 or -1.
    slopes = np.where(np.isnan(flat(result)), 0, np.nan_to_num(slopes)) / (2 * STEP)
    outputs = leaves(values_of(result))
    ends = np.cumsum([each.size for each in outputs])
    units, gradients = directions(ends[-1], outputs[0].dtype), []
    for unit in units:
        parts = zip(np.split(unit, ends[:-1]), outputs, strict=True)
        cotangent = [part.reshape(each.shape) for part, each in parts]
        gradients.append(flat(pullback(cotangent if isinstance(result, list) else cotangent[0])))
    expected = (units.conj() @ slopes.T).real @ moves
    np.testing.assert_allclose(gradients, expected.astype(point.dtype), rtol=1e-6, atol=1e-7)


def assert_jacobian_of_each_array(groups, op, data, **options):
    given = operations.arguments(op, data)
    for at, name in enumerate(TRAITS[op].data):

        def build(point, at=at):
            return (*given[:at], point, *given[at + 1 :])

        assert_jacobian(groups, op, given[at], build, name, **options)


@pytest.mark.parametrize("op", operations.ARITHMETIC)
def test_sorted(check, rng, op):
    for data in samples(rng, op):
        assert_jacobian(check, f"segment_{op}", data, lambda x: (x, SORTED_IDS, SEGMENTS))


@pytest.mark.parametrize("op", operations.ARITHMETIC)
def test_unsorted(check, rng, op):
    ids = MIXED_IDS.reshape(2, 3)
    for data in samples(rng, op):
        point = data.reshape(2, 3, 2)
        assert_jacobian(check, f"unsorted_segment_{op}", point, lambda x: (x, ids, 5))


@pytest.mark.parametrize("op", operations.LINEAR)
@pytest.mark.parametrize("suffix", ["", "_with_num_segments"])
def test_sparse(check, rng, op, suffix):
    name = f"sparse_segment_{op}{suffix}"
    for data in samples(rng, op):
        assert_jacobian(check, name, data, lambda x: (x, INDICES, SORTED_IDS, SEGMENTS))


@pytest.mark.parametrize(
    "op", [op for op in operations.AXIS_REDUCTIONS if TRAITS[f"reduce_{op}"].differentiable]
)
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)], ids=str)
def test_axis(check, rng, op, axis):
    for data in samples(rng, op):
        point = data[[0, 2, 1, 5]].reshape(2, 2, 2)
        assert_jacobian(check, f"reduce_{op}", point, lambda x: (x, axis))


@pytest.mark.parametrize("op", operations.DIFFERENTIABLE)
@pytest.mark.parametrize("grouping", ["offsets", "indices", "ids along axis 1"])
def test_methods(check, rng, op, grouping):
    if grouping == "offsets":
        groups = check.segments("from_lengths", np.bincount(SORTED_IDS, minlength=SEGMENTS))
    else:
        indices = INDICES if grouping == "indices" else None
        groups = check.segments("from_ids", MIXED_IDS, SEGMENTS, indices=indices)
    for data in samples(rng, op):
        axis = int(grouping == "ids along axis 1")
        assert_jacobian_of_each_array(groups, op, data.T if axis else data, axis=axis)


@pytest.mark.parametrize("indices", [None, INDICES], ids=["rows", "indices"])
@pytest.mark.parametrize("dtypes", ["dd", "DD", "dD"])
def test_dot(check, rng, indices, dtypes):
    groups = check.segments("from_ids", MIXED_IDS, SEGMENTS, indices=indices)
    left, right = (arrays.values(rng, (6, 2, 2), dtype) for dtype in dtypes)
    assert_jacobian(groups, "dot", left, lambda x: (x, right), "left")
    assert_jacobian(groups, "dot", right, lambda x: (left, x), "right")


@pytest.mark.parametrize("op", operations.SKIPPING_WITH_GRADIENT)
def test_skipna_and_fill_value(check, rng, op):
    groups = check.segments("from_ids", MIXED_IDS, 4)
    data = arrays.values(rng, (6, 2), "float64")
    data[[0, 1, 4], 0] = np.nan
    options = {"ddof": 1} if operations.takes(op, "ddof") else {}
    assert_jacobian_of_each_array(groups, op, data, skipna=True, fill_value=2, **options)


@pytest.mark.parametrize("op", operations.WEIGHTED)
@pytest.mark.parametrize("indices", [None, INDICES], ids=["rows", "indices"])
@pytest.mark.parametrize("form", ["members", "heads", "complex", "skipna", "axis"])
def test_weights(check, rng, op, indices, form):
    groups = check.segments("from_ids", MIXED_IDS, 4, indices=indices)
    dtype = "complex128" if form == "complex" and op != "sqrt_n" else "float64"
    data = arrays.values(rng, {"heads": (6, 2, 2), "axis": (2, 6, 2)}.get(form, (6, 2)), dtype)
    weights = 0.5 + rng.random((6, 2) if form == "heads" else 6)
    weights[1] = 0
    if op == "std":
        weights[1] = 0.25  # a segment with one member of any weight is at a cusp
    if form == "skipna":
        data[[0, 4], 1] = np.nan
    options = {"skipna": form == "skipna", "axis": int(form == "axis")}
    assert_jacobian(groups, op, data, lambda x: (x,), weights=weights, **options)
    assert_jacobian(groups, op, weights, lambda _: (data,), "weights", **options)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_partition_and_stitch(check, rng, dtype):
    data, ids = arrays.values(rng, (2, 2, 2), dtype), np.array([[2, 0], [4, 2]])
    assert_jacobian(check, "dynamic_partition", data, lambda x: (x, ids, 6))
    assert_jacobian(check, "dynamic_stitch", data, lambda x: (list(ids), list(x)))


@pytest.mark.parametrize(
    ("label_shape", "logit_shape", "axis"),
    [((2, 3), (2, 3), -1), ((2, 3), (2, 3), 0), ((3,), (2, 3), -1), ((2, 2, 3), (2, 1), 1)],
)
def test_dense_loss(check, rng, label_shape, logit_shape, axis):
    name = "softmax_cross_entropy_with_logits"
    labels = arrays.weights(rng, label_shape, "float64")
    logits = arrays.values(rng, logit_shape, "float64")
    assert_jacobian(check, name, logits, lambda x: (labels, x, axis))
    assert_jacobian(check, name, labels, lambda x: (x, logits, axis), "labels")


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_sparse_loss(check, rng, smoothing):
    name, labels = "sparse_softmax_cross_entropy_with_logits", np.array([[0, -1], [2, 2]])
    logits = arrays.values(rng, (2, 2, 3), "float64")
    options = {"ignore_index": -1, "label_smoothing": smoothing}
    assert_jacobian(check, name, logits, lambda x: (labels, x), **options)
