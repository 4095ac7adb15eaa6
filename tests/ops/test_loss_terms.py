"""Each row's loss and logsumexp in the working dtype, with the classes on any axis."""

import numpy as np
import pytest

import fastseg
from fastseg._ops.loss_terms import _dense_loss_terms, _sparse_loss_terms
from tests.support import arrays

IGNORED = -100
SHAPES = [
    (37, 3),
    (37, 27),
    (9, 300),
    (3, 2050),
    (1, 40_003),
    (5, 7, 1),
    (2, 1, 5),
    (3, 2, 8),
    (2, 21, 3, 45),
    (1, 150, 17),
    (1, 17_000, 2),
    (1, 3, 16_400),
]


def terms(backend, op, labels, logits, cotangents, *options):
    """The loss, the logsumexp and the logits' gradient."""
    send = backend.array
    outputs, pullback = fastseg.vjp(op, send(labels), send(logits), 1, *options)
    return [backend.numpy(each) for each in (*outputs, pullback(list(map(send, cotangents))))]


def reference(targets, logits, cotangents):
    targets, logits = targets.astype(float), logits.astype(float)
    below = logits - logits.max(1, keepdims=True)
    log_softmax = below - np.log(np.exp(below).sum(1, keepdims=True))
    of_loss, of_logsumexp = np.expand_dims(cotangents, 2)
    factor = of_loss * targets.sum(1, keepdims=True) + of_logsumexp
    loss = -(targets * np.where(targets == 0, 0, log_softmax)).sum(1)
    logsumexp = logits.max(1) - log_softmax.max(1)
    return loss, logsumexp, np.exp(log_softmax) * factor - of_loss * targets


def assert_terms(found, expected, dtype):
    working = "float64" if dtype == "float64" else "float32"
    assert [each.dtype for each in found] == [working, working, dtype]
    tolerances = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 2e-6, "float64": 1e-13}
    for each, right in zip(found, expected, strict=True):
        rtol, atol = tolerances[each.dtype.name], tolerances[working]
        np.testing.assert_allclose(each.astype(float), right, rtol=rtol, atol=atol)


def draw(rng, shape, dtype):
    logits = (3 * rng.standard_normal(shape)).astype(dtype)
    return logits, rng.standard_normal((2, shape[0], *shape[2:])).astype("float32")


@pytest.mark.parametrize("dtype", arrays.FLOATS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_classes_of_every_dtype(backend, rng, shape, dtype):
    logits, cotangents = draw(rng, shape, dtype)
    labels = rng.integers(shape[1], size=cotangents.shape[1:])
    labels.flat[1::3] = IGNORED
    one_hot = np.moveaxis(labels[..., None] == np.arange(shape[1]), -1, 1)
    loss, logsumexp, gradient = reference(0.75 * one_hot + 0.25 / shape[1], logits, cotangents)
    is_counted = labels != IGNORED
    expected = loss * is_counted, logsumexp * is_counted, gradient * is_counted[:, None]
    np.moveaxis(logits, 1, -1)[~is_counted] = np.nan
    cotangents[:, ~is_counted] = np.inf
    found = terms(backend, _sparse_loss_terms, labels, logits, cotangents, IGNORED, 0.25)
    assert_terms(found, expected, dtype)


@pytest.mark.parametrize("dtype", arrays.FLOATS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_float32_probabilities_beside_every_dtype(backend, rng, shape, dtype):
    logits, cotangents = draw(rng, shape, dtype)
    labels = (rng.random(shape) / shape[1]).astype("float32")
    if shape[1] > 1:
        labels[:, 0], logits[:, 0] = 0, -np.inf
    found = terms(backend, _dense_loss_terms, labels, logits, cotangents)
    assert_terms(found, reference(labels, logits, cotangents), dtype)


@pytest.mark.parametrize("layout", arrays.LAYOUTS)
@pytest.mark.parametrize("shape", [(6, 130), (2, 11, 3, 7)], ids=str)
def test_any_layout_and_labels_that_broadcast(backend, rng, shape, layout):
    logits, cotangents = draw(rng, shape, "bfloat16")
    lay_out = arrays.LAYOUTS[layout]
    for labels_shape in (shape, (shape[1], *[1] * (len(shape) - 2))):
        labels = (rng.random(labels_shape) / shape[1]).astype("bfloat16")
        found = terms(backend, _dense_loss_terms, lay_out(labels), lay_out(logits), cotangents)
        expected = reference(np.broadcast_to(labels, shape), logits, cotangents)
        assert_terms(found, expected, "bfloat16")


def test_a_column_that_is_not_finite_spoils_no_other(backend):
    logits = np.zeros((1, 20, 5), "float32")
    logits[0, 3, :3], logits[0, :, 3] = [np.nan, np.inf, -np.inf], -np.inf
    loss, _ = _sparse_loss_terms(np.full((1, 5), 3), backend.array(logits), 1, IGNORED, 0.0)
    np.testing.assert_allclose(backend.numpy(loss), [[np.nan, np.nan, np.inf, np.nan, np.log(20)]])


def test_a_small_loss_in_a_column_keeps_its_digits(backend):
    logits = np.full((1, 5000, 4), -25, "float32")
    logits[0, 7] = 0
    loss, _ = _sparse_loss_terms(np.full((1, 4), 7), backend.array(logits), 1, IGNORED, 0.0)
    np.testing.assert_allclose(backend.numpy(loss), np.log1p(4999 * np.exp(-25)), rtol=2e-6)


@pytest.mark.parametrize("label", [-1, 3, 2**40])
def test_a_bad_label_in_a_column(backend, label):
    labels = np.array([[0, 1, 2, 0], [0, 1, label, 0]])
    with pytest.raises(fastseg.InvalidArgumentError, match=rf"labels\[1, ?2\] = {label}"):
        _sparse_loss_terms(labels, backend.array(np.ones((2, 3, 4))), 1, IGNORED, 0.0)


@pytest.mark.cpu_only
@pytest.mark.reaches("columns of classes", "threads")
def test_columns_have_the_same_bits_on_any_threads(backend, set_threads, rng):
    logits, cotangents = draw(rng, (3, 19, 9001), "float32")
    labels = rng.integers(19, size=(3, 9001))
    runs = []
    for threads in (1, 3):
        set_threads(threads)
        runs.append(terms(backend, _sparse_loss_terms, labels, logits, cotangents, IGNORED, 0.1))
    for first, second in zip(*runs, strict=True):
        assert first.tobytes() == second.tobytes()


@pytest.mark.cpu_only
@pytest.mark.slow
def test_more_classes_than_float32_can_number():
    logits = np.zeros((1, 2**24 + 4, 2), "bfloat16")
    logits[0, -3] = -8
    loss, logsumexp = _sparse_loss_terms([[2**24 + 1, 2**24]], logits, 1, IGNORED, 0.0)
    np.testing.assert_allclose(loss - logsumexp, [[8, 0]], atol=1e-5)
