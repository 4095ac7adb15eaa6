"""The functions restated in calls that can be differentiated to any order: `Traits.formula`."""

from __future__ import annotations

import math
from typing import Any

from fastseg._backend.primitives import Array
from fastseg._inputs.arrays import as_axes
from fastseg._plans.reductions import Reduction
from fastseg._registry import Formula
from fastseg._segments import Segments
from fastseg._segments.formulas import OF_REDUCTIONS


def by_ids(reduction: Reduction) -> Formula:
    def formula(
        xp: Any, data: Array, segment_ids: Array, num_segments: Any, indices: Array = None, **_: Any
    ) -> Array:
        groups = Segments.from_ids(segment_ids.reshape(-1), num_segments, indices=indices)
        rows = data[None].flatten(0, segment_ids.ndim)
        return OF_REDUCTIONS[reduction](xp, self=groups, data=rows, axis=0)

    return formula


def along_axes(reduction: Reduction) -> Formula:
    def formula(xp: Any, input_tensor: Array, axis: Any, keepdims: bool) -> Array:
        axes = as_axes(axis, input_tensor.ndim)
        moved = input_tensor.movedim(axes, list(range(len(axes))))
        whole = Segments.from_lengths([math.prod(moved.shape[: len(axes)])])
        rows = moved[None].flatten(0, len(axes))
        result = OF_REDUCTIONS[reduction](xp, self=whole, data=rows, axis=0)[0]
        kept = [1 if each in axes else extent for each, extent in enumerate(input_tensor.shape)]
        return result.reshape(kept) if keepdims else result

    return formula


def dense_loss_terms(xp: Any, labels: Array, logits: Array, axis: int) -> tuple[Array, Array]:
    """Each row's loss and logsumexp."""
    labels, logits = xp.broadcast_tensors(labels, logits)
    return -(labels * logits.log_softmax(axis)).sum(axis), logits.logsumexp(axis)


def sparse_loss_terms(
    xp: Any, labels: Array, logits: Array, axis: int, ignore_index: Any, label_smoothing: float
) -> tuple[Array, Array]:
    """An ignored row's logits are replaced, so that even a NaN there has no derivative."""
    labels, logits = labels.long()[..., None], logits.movedim(axis, -1)
    if ignore_index is not None:
        logits = xp.where(labels == ignore_index, 0, logits)
    classes = logits.shape[-1]
    one_hot = (labels == xp.arange(classes, device=labels.device)).to(logits.dtype)
    smoothed = one_hot * (1 - label_smoothing) + label_smoothing / classes
    return dense_loss_terms(xp, smoothed, logits, -1)


def dense_loss(xp: Any, **arguments: Any) -> Array:
    return dense_loss_terms(xp, **arguments)[0]


def sparse_loss(xp: Any, **arguments: Any) -> Array:
    return sparse_loss_terms(xp, axis=-1, **arguments)[0]
