"""Dense and sparse softmax cross-entropy."""

import numpy as np
import pytest

from tests.support import arrays
from tests.support.checks import assert_values, invalid

DENSE = "softmax_cross_entropy_with_logits"
DENSE_FUSED = "softmax_cross_entropy_with_backprop"
SPARSE = "sparse_softmax_cross_entropy_with_logits"
SPARSE_FUSED = "sparse_softmax_cross_entropy_with_backprop"


def floats(values):
    return np.array(values, np.float32)


def check_all_four(check, rng, logits, **options):
    targets = rng.random(logits.shape) * (rng.random(logits.shape) < 0.7)
    targets = (targets / (targets.sum(axis=1, keepdims=True) + 0.1)).astype(logits.dtype)
    labels = rng.integers(0, logits.shape[1], len(logits))
    check(DENSE, targets, logits)
    check(DENSE_FUSED, labels=targets, logits=logits)
    check(SPARSE, labels, logits, **options)
    check(SPARSE_FUSED, labels=labels, logits=logits, **options)


@pytest.mark.parametrize("dtype", arrays.FLOATS)
@pytest.mark.parametrize(
    "classes",
    [1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 25, 64, 65, 128, 129, 255, 256, 257, 511, 512, 513, 1025],
)
def test_every_dtype_and_class_count(check, rng, dtype, classes):
    logits = arrays.values(rng, (19, classes), dtype)
    check_all_four(check, rng, logits, label_smoothing=0.125 * (classes % 2))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("classes", [*range(1, 30), 63, 67, 127, 131, 257, 509, 1031])
def test_rows_that_end_inside_a_vector_spare_the_next(check, backend, rng, dtype, classes):
    """Several tiles, since all but the last are read and written in place."""
    logits = arrays.values(rng, (backend.size(4000, 100) // classes + 3, classes), dtype)
    check_all_four(check, rng, logits, ignore_index=classes - 2)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("classes", [5, 19, 32, 33, 100, 256])
def test_a_rows_bits_do_not_depend_on_the_rows_beside_it(fs, rng, dtype, classes):
    logits, targets = rng.random((2, 11, classes)).astype(dtype)
    for name, labels in [(DENSE_FUSED, targets), (SPARSE_FUSED, rng.integers(0, classes, 11))]:
        whole = getattr(fs, name)(labels=labels, logits=logits)
        for first in range(1, 11):
            later = getattr(fs, name)(labels=labels[first:], logits=logits[first:])
            for part, expected in zip(later, whole, strict=True):
                np.testing.assert_array_equal(part, expected[first:])


@pytest.mark.parametrize(
    ("classes", "path"),
    [
        (2, "short rows"),
        (10, "short rows"),
        (27, "short rows"),
        (1100, "chunks of classes"),
        (30_011, "chunks of classes"),
        (None, "split rows"),
    ],
)
def test_large(check, backend, paths, rng, classes, path):
    size = backend.size(400_003, 62_003)
    classes = classes or size
    check_all_four(check, rng, arrays.values(rng, (size // classes, classes)), ignore_index=1)
    assert backend.name != "cpu" or path in paths


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-4, 0), (10, 0), (1e4, 0), (1, 1e4), (1, -1e30)])
@pytest.mark.parametrize("classes", [3, 100, 200])
def test_logits_of_any_size(check, rng, dtype, scale, offset, classes):
    logits = (rng.standard_normal((20, classes)) * scale + offset).astype(dtype)
    check_all_four(check, rng, logits)


@pytest.mark.parametrize("classes", [40, 200, 2100])
@pytest.mark.parametrize("others", [-30, -3, 0])
def test_tied_peaks(check, rng, classes, others):
    logits = np.full((6, classes), others, np.float32)
    for peaks, row in enumerate(logits):
        row[rng.choice(classes, peaks + 1, replace=False)] = 0
    check_all_four(check, rng, logits)


@pytest.mark.parametrize("peaks", [2, 3, 16, 40])
@pytest.mark.parametrize("gap", [0, 1e-3])
@pytest.mark.parametrize("classes", [255, 1024])
def test_high_logits_do_not_swallow_the_many_low_ones(check, peaks, gap, classes):
    """Each low one is just too small to change a float32 sum that holds a high one."""
    logits = np.full((1, classes), -18.05, np.float32)
    logits[0, :peaks] = -gap * np.arange(peaks)
    high = np.where(logits > -1, np.exp(logits), 0)
    check(DENSE_FUSED, labels=high / high.sum(), logits=logits)


@pytest.mark.parametrize("classes", [2, 10, 200, 300, 600])
def test_confident_right_answers(check, rng, classes):
    """Where softmax - labels cancels, the backprop keeps its absolute bound."""
    labels = rng.integers(0, classes, 200)
    one_hot = np.eye(classes, dtype=np.float32)[labels]
    logits = floats(rng.standard_normal(one_hot.shape) + one_hot * rng.uniform(4, 20, (200, 1)))
    check(DENSE_FUSED, labels=one_hot, logits=logits)
    check(SPARSE_FUSED, labels=labels, logits=logits)


@pytest.mark.parametrize("classes", [3, 5, 20, 50, 200, 700])
@pytest.mark.parametrize(("spread", "lead"), [(1, 4), (0, 0)], ids=["confident", "unsure"])
def test_a_soft_label_may_cancel_its_softmax(check, rng, classes, spread, lead):
    """Rounding a large label and its softmax takes most of the absolute bound."""
    rows = 100_000 // classes
    logits = floats(rng.normal(0, spread, (rows, classes)))
    logits[:, 0] += np.log(classes) + rng.normal(lead, 0.3, rows)
    exponentials = np.exp(logits.astype(np.float64))
    softmax = exponentials / exponentials.sum(axis=1, keepdims=True)
    check(DENSE_FUSED, labels=floats(softmax), logits=logits)
    for smoothing in (0.02, 0.03, 0.04):
        check(SPARSE_FUSED, labels=np.zeros(rows, int), logits=logits, label_smoothing=smoothing)


@pytest.mark.cpu_only
@pytest.mark.parametrize("classes", [127, 256, 400, 511, 513])
def test_many_equal_terms_do_not_pile_up_their_rounding_errors(check, classes):
    logits = np.zeros((2000, classes), np.float32)
    logits[:, 0] = np.log(4 * classes) + np.linspace(-0.1, 0.1, len(logits))
    check(SPARSE_FUSED, labels=np.zeros(len(logits), int), logits=logits, label_smoothing=0.2)


@pytest.mark.cpu_only
@pytest.mark.parametrize("classes", [2, 7, 40, 255, 511, 512, 513, 3000])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_confident_rows_gradient_at_its_true_class_is_not_rounded_away(fs, classes, dtype):
    logits = np.zeros((1, classes), dtype)
    logits[0, 0] = 24 if dtype == "float32" else 50
    backprop = getattr(fs, SPARSE_FUSED)(labels=[0], logits=logits)[1]
    np.testing.assert_allclose(backprop[0, 0], -(classes - 1) * np.exp(-logits[0, 0]), rtol=1e-5)


@pytest.mark.parametrize("dtype", arrays.FLOATS)
@pytest.mark.parametrize("masked", [1, 40, 200, 3000])
@pytest.mark.parametrize("step", [1, -1])
def test_a_masked_logit_with_a_zero_label_adds_nothing(check, dtype, masked, step):
    logits = np.array([[2, 2] + [-np.inf] * masked], dtype)[:, ::step].copy()
    labels = np.array([[0, 1] + [0] * masked], dtype)[:, ::step].copy()
    for loss, backprop in [
        check(DENSE_FUSED, labels=labels, logits=logits),
        check(SPARSE_FUSED, labels=labels.astype(int).argmax(axis=1), logits=logits),
    ]:
        assert_values(loss, [0.693147], rtol=4e-3)
        assert_values(backprop[0, ::step], [0.5, -0.5] + [0] * masked, rtol=1e-6)


def test_a_masked_logit_with_a_label_has_infinite_loss(check):
    logits = floats([[0, -np.inf]])
    assert check(DENSE, floats([[0.5, 0.5]]), logits) == np.inf
    assert check(SPARSE, [1], logits) == np.inf
    assert check(SPARSE, [0], logits, label_smoothing=0.1) == np.inf


@pytest.mark.parametrize("classes", [3, 37, 200, 3000])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_row_without_a_softmax_is_nan_and_spares_the_others(check, rng, classes, value):
    logits = arrays.values(rng, (7, classes))
    for row, column in [(1, 0), (3, classes // 2), (5, -1)]:
        logits[row, np.s_[:] if value == -np.inf else column] = value
    labels = np.ones(7, int)
    for loss, _ in [
        check(DENSE_FUSED, labels=floats(labels[:, None] == np.arange(classes)), logits=logits),
        check(SPARSE_FUSED, labels=labels, logits=logits),
    ]:
        assert np.isnan(loss).tolist() == [False, True] * 3 + [False]


def test_labels_need_not_sum_to_one(check):
    labels, logits = floats([[0, 0], [2, 0]]), floats([[1, 1], [1, 1]])
    loss, backprop = check(DENSE_FUSED, labels=labels, logits=logits)
    assert_values(loss, [0, 1.386294], rtol=1e-6)
    assert_values(backprop, [[0.5, 0.5], [-1.5, 0.5]])
    assert_values(check.gradient(DENSE, labels, logits, cotangent=[1, 1]), [[0, 0], [-1, 1]])


def test_one_class(check):
    loss, backprop = check(DENSE_FUSED, labels=floats([[1], [-1], [0]]), logits=floats([[1]] * 3))
    assert_values(loss, [0, 0, 0])
    assert_values(backprop, [[0], [2], [1]])


@pytest.mark.parametrize("shape", [(4,), (0, 2, 4), (3, 0), (0, 0), (2, 3, 4), (2, 1, 3, 2)])
def test_dense_ranks_and_axes(check, rng, shape):
    labels, logits = arrays.weights(rng, shape), arrays.values(rng, shape)
    assert np.shape(check(DENSE, labels, logits)) == shape[:-1]
    for axis in range(-len(shape), len(shape)):
        check(DENSE, labels, logits, np.int8(axis))


@pytest.mark.parametrize("shape", [(3, 0), (0, 3)])
def test_fused_without_classes_or_rows(check, shape):
    loss, backprop = check(DENSE_FUSED, labels=np.ones(shape), logits=np.ones(shape))
    assert_values(loss, np.zeros(shape[0]))
    assert backprop.shape == shape


@pytest.mark.parametrize(
    ("small", "full"),
    [
        ((4,), (3, 4)),
        ((1, 4), (3, 4)),
        ((3, 1), (3, 4)),
        ((), (3, 4)),
        ((3, 1), (1, 4)),
        ((3, 1), (2, 3, 4)),
        ((2, 1, 4), (3, 4)),
    ],
)
def test_labels_and_logits_broadcast(check, rng, small, full):
    for label_shape, logit_shape in [(small, full), (full, small)]:
        labels, logits = arrays.weights(rng, label_shape), arrays.values(rng, logit_shape)
        check(DENSE, labels, logits)
        check(DENSE, labels, logits, axis=0)
        check(DENSE_FUSED, labels=labels, logits=logits)


@pytest.mark.parametrize("label_dtype", ["bool", "uint8", "int64", "float16", "float64"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_labels_are_cast_to_the_logits_dtype(check, rng, label_dtype, dtype):
    labels = (rng.random((5, 4)) * 2).astype(label_dtype)
    assert check(DENSE, labels, arrays.values(rng, (5, 4), dtype)).dtype == dtype


@pytest.mark.parametrize("shape", [(4,), (0, 4), (0, 2, 4), (2, 3, 4), (3, 1)])
def test_sparse_ranks(check, rng, shape):
    labels, logits = arrays.ids(rng, shape[:-1], shape[-1]), arrays.values(rng, shape)
    assert np.shape(check(SPARSE, labels, logits)) == shape[:-1]
    check(SPARSE_FUSED, labels=labels, logits=logits)


def test_smoothing(check):
    loss = check(SPARSE, [1], floats([[0, np.log(3)]]), label_smoothing=0.2)
    assert_values(loss, [0.397543], rtol=2e-6)
    loss = check(SPARSE, [1], floats([[0, np.log(3)]]), label_smoothing=1)
    assert_values(loss, [-np.log(3 / 16) / 2], rtol=2e-6)


@pytest.mark.parametrize(
    ("ignore_index", "dtype"),
    [(-100, "int8"), (0, "int32"), (255, "uint8"), (-(2**63), "int64"), (2**63 - 1, "uint64")],
)
@pytest.mark.parametrize("classes", [3, 70, 200])
def test_ignored_rows_are_zero_whatever_their_logits(check, rng, ignore_index, dtype, classes):
    labels = np.array([ignore_index, 2, ignore_index, 1], dtype)
    logits = arrays.values(rng, (4, classes))
    logits[0], logits[2] = np.nan, -np.inf
    options = {"ignore_index": ignore_index, "label_smoothing": 0.25}
    loss, backprop = check(SPARSE_FUSED, labels=labels, logits=logits, **options)
    assert not loss[::2].any()
    assert not backprop[::2].any()
    assert not check.gradient(SPARSE, labels, logits, **options)[::2].any()


@pytest.mark.parametrize("ignore_index", [2**32 + 1, -(2**32) + 1])
def test_ignore_index_is_never_narrowed(fs, ignore_index):
    labels, logits = np.array([1], np.int32), floats([[0, 0]])
    assert getattr(fs, SPARSE)(labels, logits, ignore_index=ignore_index) > 0.69


def test_a_label_past_int64_is_not_mistaken_for_an_ignored_one(fs):
    labels = np.array([2**64 - 1], np.uint64)
    for ignore_index in (-1, 2**63 - 1):
        with invalid(f"label value of {2**64 - 1} "):
            getattr(fs, SPARSE)(labels, floats([[0, 0]]), ignore_index=ignore_index)


@pytest.mark.parametrize(
    ("name", "label_shape", "logit_shape", "phrase"),
    [
        (DENSE, (2, 3), (2, 4), "must be broadcastable"),
        (DENSE, (3, 4), (2, 4), "must be broadcastable"),
        (DENSE, (), (), None),
        (DENSE_FUSED, (2, 3), (2, 4), "must be broadcastable"),
        (DENSE_FUSED, (2, 3, 4), (3, 4), "must be rank 2, but is rank 3"),
        (DENSE_FUSED, (4,), (4,), "must be rank 2, but is rank 1"),
        *[(name, (2,), (2, 0), "at least one class") for name in (SPARSE, SPARSE_FUSED)],
        *[(name, (3,), (2, 4), "shape") for name in (SPARSE, SPARSE_FUSED)],
        (SPARSE, (2, 4), (2, 4), "shape"),
        (SPARSE, (3, 2), (2, 3, 4), "shape"),
        (SPARSE, (), (), None),
    ],
)
def test_shape_errors(fs, name, label_shape, logit_shape, phrase):
    with invalid(phrase):
        getattr(fs, name)(labels=np.zeros(label_shape, int), logits=np.ones(logit_shape))


@pytest.mark.parametrize("axis", [2, -3])
def test_a_class_axis_out_of_range(fs, axis):
    with invalid():
        getattr(fs, DENSE)(np.ones((2, 3)), np.ones((2, 3)), axis)


@pytest.mark.parametrize("name", [SPARSE, SPARSE_FUSED])
@pytest.mark.parametrize(
    ("labels", "ignore_index", "value"),
    [
        ([0, 4, 7], None, 4),
        ([-1, 4, 0], None, -1),
        ([-100, 3, 5], -100, 5),
        ([0, 0, -100], None, -100),
    ],
)
def test_the_first_bad_label_is_named(fs, name, labels, ignore_index, value):
    phrase = f"Received a label value of {value} which is outside the valid range of [0, 4)"
    with invalid(phrase):
        getattr(fs, name)(
            labels=np.array(labels), logits=np.ones((3, 4)), ignore_index=ignore_index
        )


@pytest.mark.parametrize("smoothing", [-0.1, 1.5, np.nan])
def test_smoothing_outside_0_to_1(fs, smoothing):
    with invalid("label_smoothing"):
        getattr(fs, SPARSE)([0], np.ones((1, 2)), label_smoothing=smoothing)
