"""fastseg's functions in plain NumPy and higher precision: the oracle of the test suite.

Each takes the arguments of its namesake and returns an `Expected`, for `assert_close`, or raises
`InvalidError` with the phrase that fastseg's error must contain. Dtypes are taken to be accepted.

    assert_close(fastseg.segment_sum(data, ids), reference.segment_sum(data, ids))
"""

import math
from functools import partial

import ml_dtypes
import numpy as np

from tests.reference.accuracy import (
    DOUBLE_EPSILON,
    Expected,
    InvalidError,
    assert_close,  # noqa: F401
    floor_error,
    function_error,
    kind,
    native,
    sum_error,
    widen,
)
from tests.reference.rows import quietly, trailing
from tests.reference.segments import Segments


def require(condition, phrase):
    if not condition:
        raise InvalidError(phrase)


def as_ids(ids):
    ids = native(ids)
    return ids.astype(np.int64) if ids.size == 0 else ids


def first(mask):
    """The position of the first true element, as a tuple, or None."""
    return tuple(np.argwhere(mask)[0].tolist()) if mask.any() else None


def require_size(rows, row_shape, dtype):
    size = rows * math.prod(row_shape) * dtype.itemsize
    require(size < 2**63, "Encountered overflow when multiplying")


def require_range(name, ids, wrong, phrase, limit):
    if (at := first(wrong)) is not None:
        position = f"[{','.join(map(str, at))}]" if at else ""
        raise InvalidError(f"{name}{position} = {ids[at]} {phrase} [0, {limit})")


def keep_dtype(name, groups, data, fill_value):
    """Reduce as the TensorFlow-named functions do: integers wrap, and their mean truncates."""
    if kind(data.dtype) in "fc":
        return getattr(groups, name)(data, fill_value=fill_value)
    if name == "mean":
        total = groups.exact_total(groups.members(data))
        count = trailing(np.maximum(groups.counts, 1), data.ndim).astype(object)
        value = np.where(total < 0, -(-total // count), total // count)
    else:
        value = getattr(groups, name)(data, fill_value=fill_value).value
    return Expected(value.astype(data.dtype), data.dtype)


def sorted_groups(data, segment_ids, num_segments, indices=None):
    ids = as_ids(segment_ids)
    require(data.ndim > 0, "Shape must be at least rank 1")
    require(ids.ndim == 1, "segment_ids should be a vector")
    if indices is None:
        phrase = "segment_ids should be the same size as dimension 0 of input"
        require(len(ids) == len(data), phrase)
    else:
        indices = as_ids(indices)
        require(len(ids) == len(indices), "segment_ids and indices should have same size")
    last = int(ids[-1]) if len(ids) else -1
    if num_segments is not None:
        require(num_segments >= 0, "Cannot specify a negative value for num_segments")
        require(last < num_segments, "segment ids must be < num_segments")
    size = last + 1 if num_segments is None else int(num_segments)
    require(len(ids) == 0 or size > 0, "segment ids must be >= 0")
    require_size(size, data.shape[1:], data.dtype)
    bad_index = np.zeros(len(ids), bool)
    if indices is not None:
        bad_index = (indices < 0) | (indices >= len(data))
    if (ids[1:] < ids[:-1]).any() or (ids < 0).any() or bad_index.any():
        starts = [0, *(np.flatnonzero(ids[1:] != ids[:-1]) + 1)]
        for start, stop in zip(starts, [*starts[1:], len(ids)], strict=True):
            require(stop == len(ids) or ids[stop] > ids[start], "segment ids are not increasing")
            require(
                0 <= int(ids[start]) < size,
                f"Segment id {ids[start]} out of range [0, {size}), "
                "possibly because 'segment_ids' input is not sorted.",
            )
            if bad_index[start:stop].any():
                j = start + bad_index[start:stop].argmax()
                raise InvalidError(f"indices[{j}] == {indices[j]} out of range [0, {len(data)})")
    return Segments(ids, size, indices)


def _sorted(name, data, segment_ids, num_segments=None, indices=None):
    data = native(data)
    groups = sorted_groups(data, segment_ids, num_segments, indices)
    return keep_dtype(name, groups, data, int(name == "prod"))


def _sparse(name, data, indices, segment_ids, num_segments=None):
    return _sorted(name, data, segment_ids, num_segments, indices)


def flatten_prefix(data, ids):
    return data.reshape(ids.size, *data.shape[ids.ndim :])


def _unsorted(name, data, segment_ids, num_segments):
    data, ids, size = native(data), as_ids(segment_ids), int(num_segments)
    require(data.shape[: ids.ndim] == ids.shape, "does not start with segment_ids.shape")
    require(size >= 0, "Cannot specify a negative value for num_segments")
    require_size(size, data.shape[ids.ndim :], data.dtype)
    require_range("segment_ids", ids, ids >= size, "is out of range", size)
    groups, rows = Segments(ids.ravel(), size), flatten_prefix(data, ids)
    if name == "mean" and data.dtype.kind in "iu":
        dtype = np.dtype(np.float32 if data.itemsize <= 2 else np.float64)
        return groups.mean(rows, fill_value=0)._replace(dtype=dtype)
    fill_value = int(name == "prod")
    if name in ("min", "max"):
        info = (ml_dtypes.finfo if kind(data.dtype) == "f" else np.iinfo)(data.dtype)
        fill_value = info.max if name == "min" else info.min
    return keep_dtype(name, groups, rows, fill_value)


@quietly
def _sparse_grad(name, grad, indices, segment_ids, output_dim0):
    grad, indices, ids, size = native(grad), as_ids(indices), as_ids(segment_ids), int(output_dim0)
    require(len(ids) == 0 or int(ids[-1]) < len(grad), "Invalid number of segments")
    bad_index, bad_id = (indices < 0) | (indices >= size), (ids < 0) | (ids >= len(grad))
    if (at := first(bad_index | bad_id)) is not None:
        require(not bad_index[at], f"Index {indices[at]} out of range [0, {size})")
        raise InvalidError(f"Segment id {ids[at]} out of range [0, {len(grad)})")
    groups, targets = Segments(ids, len(grad)), Segments(indices, size)
    power = {"sum": 0, "mean": 1, "sqrt_n": 0.5}[name]
    terms = groups.spread(widen(grad) / trailing(widen(groups.counts) ** power, grad.ndim))
    error = sum_error(grad.dtype, trailing(targets.counts, grad.ndim))
    slack = np.nan_to_num(error * targets.total(np.abs(terms)), posinf=0)
    return Expected(targets.total(terms), grad.dtype, slack)


def reduced_axes(axis, rank):
    axes = range(rank) if axis is None else np.ravel(axis).tolist()
    seen = []
    for each in axes:
        require(-rank <= each < rank, "Invalid reduction dimension")
        require(each % rank not in seen, "duplicate dimension")
        seen.append(each % rank)
    return sorted(seen)


def axes_to_rows(data, axes):
    """Move `axes` to the front as one, and return the single segment that holds its rows."""
    moved = np.moveaxis(data, axes, range(len(axes)))
    count = math.prod(moved.shape[: len(axes)])
    return Segments.from_lengths([count]), moved.reshape(count, *moved.shape[len(axes) :])


def _reduce(name, input_tensor, axis=None, keepdims=False):
    data = native(input_tensor)
    axes = reduced_axes(axis, data.ndim)
    groups, rows = axes_to_rows(data, axes)
    if name in ("all", "any", "var", "std", "euclidean_norm"):
        expected = getattr(groups, name)(rows)
    else:
        expected = keep_dtype(name, groups, rows, None)
    return expected.rearranged(lambda a: np.expand_dims(a[0, ...], axes) if keepdims else a[0, ...])


segment_sum = partial(_sorted, "sum")
segment_mean = partial(_sorted, "mean")
segment_sqrt_n = partial(_sorted, "sqrt_n")
segment_prod = partial(_sorted, "prod")
segment_min = partial(_sorted, "min")
segment_max = partial(_sorted, "max")
unsorted_segment_sum = partial(_unsorted, "sum")
unsorted_segment_mean = partial(_unsorted, "mean")
unsorted_segment_sqrt_n = partial(_unsorted, "sqrt_n")
unsorted_segment_prod = partial(_unsorted, "prod")
unsorted_segment_min = partial(_unsorted, "min")
unsorted_segment_max = partial(_unsorted, "max")
sparse_segment_sum = sparse_segment_sum_with_num_segments = partial(_sparse, "sum")
sparse_segment_mean = sparse_segment_mean_with_num_segments = partial(_sparse, "mean")
sparse_segment_sqrt_n = sparse_segment_sqrt_n_with_num_segments = partial(_sparse, "sqrt_n")
sparse_segment_sum_grad = partial(_sparse_grad, "sum")
sparse_segment_mean_grad = partial(_sparse_grad, "mean")
sparse_segment_sqrt_n_grad = partial(_sparse_grad, "sqrt_n")
reduce_sum = partial(_reduce, "sum")
reduce_prod = partial(_reduce, "prod")
reduce_min = partial(_reduce, "min")
reduce_max = partial(_reduce, "max")
reduce_mean = partial(_reduce, "mean")
reduce_all = partial(_reduce, "all")
reduce_any = partial(_reduce, "any")
reduce_logsumexp = partial(_reduce, "logsumexp")
reduce_variance = partial(_reduce, "var")
reduce_std = partial(_reduce, "std")
reduce_euclidean_norm = partial(_reduce, "euclidean_norm")


def dynamic_partition(data, partitions, num_partitions):
    data, ids, size = native(data), as_ids(partitions), int(num_partitions)
    ids = ids.astype(np.int8) if ids.dtype == bool else ids
    require(data.shape[: ids.ndim] == ids.shape, "data.shape must start with partitions.shape")
    require_range("partitions", ids, (ids < 0) | (ids >= size), "is not in", size)
    groups = Segments(ids.ravel(), size)
    parts = np.split(flatten_prefix(data, ids)[groups.order], groups.starts[1:])
    return [Expected(part, data.dtype) for part in parts]


def last_writers(indices):
    """For each output row of a stitch, the position of the last index that names it, or -1."""
    flat = np.concatenate([as_ids(each).astype(np.int64).ravel() for each in indices])
    require((flat >= 0).all(), "is out of range")
    writers = np.full(flat.max(initial=-1) + 1, -1)
    np.maximum.at(writers, flat, np.arange(len(flat)))
    return writers


def dynamic_stitch(indices, data):
    writers = last_writers(indices)
    rows = np.concatenate(
        [flatten_prefix(native(a), as_ids(i)) for i, a in zip(indices, data, strict=True)]
    )
    return Segments(writers, len(rows)).broadcast(rows)


@quietly
def log_softmax(logits):
    """Along the last axis. A row with NaN, +inf or only -inf is all NaN."""
    shifted = logits - logits.max(axis=-1, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


@quietly
def _loss_and_backprop(targets, logits):
    dtype, wide = logits.dtype, widen(logits)
    logarithm = log_softmax(wide)
    error = function_error(dtype, logits.shape[-1])
    loss = -np.where(targets == 0, 0, targets * logarithm).sum(axis=-1)
    loss = np.where(np.isnan(logarithm).any(axis=-1), np.nan, loss)
    # The logarithm is of a sum that is near 1 at least, and is rounded to float64.
    terms = np.abs(targets) * (np.abs(logarithm) + logits.shape[-1] * DOUBLE_EPSILON / error)
    terms = np.where(targets == 0, 0, terms)
    backprop = np.exp(logarithm) - targets
    size = np.abs(backprop) if dtype.itemsize <= 4 else np.exp(logarithm) + np.abs(targets)
    return (
        Expected(loss, dtype, np.nan_to_num(error * terms.sum(axis=-1), posinf=0)),
        Expected(backprop, dtype, error * size + floor_error(dtype)),
    )


def broadcast_labels(labels, logits):
    logits = native(logits)
    labels = widen(native(labels).astype(logits.dtype))
    try:
        return np.broadcast_arrays(labels, logits)
    except ValueError:
        raise InvalidError("must be broadcastable") from None


def softmax_cross_entropy_with_logits(labels, logits, axis=-1):
    labels, logits = (np.moveaxis(a, axis, -1) for a in broadcast_labels(labels, logits))
    return _loss_and_backprop(labels, logits)[0]


def softmax_cross_entropy_with_backprop(*, labels, logits):
    labels, logits = broadcast_labels(labels, logits)
    require(logits.ndim == 2, f"must be rank 2, but is rank {logits.ndim}")
    return _loss_and_backprop(labels, logits)


def sparse_softmax_cross_entropy_with_backprop(
    *, labels, logits, ignore_index=None, label_smoothing=0.0
):
    labels, logits = as_ids(labels), native(logits)
    classes = logits.shape[-1]
    require(classes > 0, "at least one class")
    ignored = np.zeros(labels.shape, bool) if ignore_index is None else labels == ignore_index
    if (at := first(~ignored & ((labels < 0) | (labels >= classes)))) is not None:
        raise InvalidError(
            f"Received a label value of {labels[at]} which is outside the valid range of "
            f"[0, {classes})"
        )
    one_hot = widen(labels[..., None] == np.arange(classes)).astype(widen(logits[..., :0]).dtype)
    targets = (1 - label_smoothing) * one_hot + label_smoothing / classes
    loss, backprop = _loss_and_backprop(targets, logits)
    return (
        loss.rearranged(lambda a: np.where(ignored, 0, a)),
        backprop.rearranged(lambda a: np.where(ignored[..., None], 0, a)),
    )


def sparse_softmax_cross_entropy_with_logits(labels, logits, **options):
    return sparse_softmax_cross_entropy_with_backprop(labels=labels, logits=logits, **options)[0]
