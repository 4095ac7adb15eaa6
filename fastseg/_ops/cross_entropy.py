"""Softmax cross-entropy, for dense and for integer labels."""

from __future__ import annotations

import itertools
from typing import Any

from fastseg._backend.primitives import Array
from fastseg._dispatch import Decorator, operation
from fastseg._inputs.arrays import as_axis
from fastseg._plans import quick
from fastseg._plans.call import Call, Layout
from fastseg._plans.cross_entropy import Dense, Sparse
from fastseg._registry import Arguments, Traits

from . import formulas


def _loss(is_sparse: bool, is_fused: bool) -> Decorator:
    def outputs(arguments: Arguments) -> list[Layout]:
        logits = arguments["logits"]
        labels_shape = () if is_sparse else arguments["labels"].shape
        # By hand, since NumPy cannot broadcast symbolic extents.
        pairs = itertools.zip_longest(logits.shape[::-1], labels_shape[::-1], fillvalue=1)
        shape = tuple(_broadcast_extent(*pair) for pair in pairs)[::-1]
        axis = as_axis(arguments.get("axis", -1), len(shape))
        loss = Layout(shape[:axis] + shape[axis + 1 :], logits.dtype)
        return [loss, Layout(shape, logits.dtype)] if is_fused else [loss]

    differentiable = ("logits",) if is_sparse else ("logits", "labels")
    return operation(
        Traits(
            family="sparse loss" if is_sparse else "dense loss",
            kinds="f",
            outputs=outputs,
            data=("logits",),
            ids=("labels",) if is_sparse else (),
            weights=() if is_sparse else ("labels",),
            pack=tuple if is_fused else None,
            differentiable=() if is_fused else differentiable,
            formula=formulas.sparse_loss if is_sparse else formulas.dense_loss,
            quick=quick.Loss(is_sparse, is_fused).run,
        )
    )


def _broadcast_extent(first: Any, second: Any) -> Any:
    """Only a plain 1 broadcasts: asking whether a symbol is 1 would fix its value."""
    return second if isinstance(first, int) and first == 1 else first


@_loss(is_sparse=False, is_fused=False)
def softmax_cross_entropy_with_logits(labels: Array, logits: Array, axis: int = -1) -> Call[Array]:
    """Compute ``-sum(labels * log_softmax(logits))`` along the class axis.

    Parameters
    ----------
    labels : array_like
        Real numbers, which need not sum to 1. They are cast to the logits' dtype.
    logits : array_like
        Floats that broadcast against the labels. One of -inf under a zero label adds nothing.
    axis : int
        The class axis of the broadcast shape.

    Returns
    -------
    array
        The losses, without the class axis.

    Examples
    --------
    >>> fastseg.softmax_cross_entropy_with_logits([[0, 1, 0]], [[2.0, 2.0, -np.inf]])
    array([0.69314718])
    """
    return Dense(labels, logits, axis)


@_loss(is_sparse=False, is_fused=True)
def softmax_cross_entropy_with_backprop(
    *, labels: Array, logits: Array
) -> Call[tuple[Array, Array]]:
    """Compute the dense cross-entropy and ``softmax - labels`` in one kernel.

    Parameters
    ----------
    labels, logits : array_like
        As in `softmax_cross_entropy_with_logits`, broadcasting to ``(batch, classes)``.

    Returns
    -------
    loss : array
        One value per row.
    backprop : array
        ``softmax(logits) - labels``, which is the loss's gradient where the labels sum to 1.

    Examples
    --------
    >>> fastseg.softmax_cross_entropy_with_backprop(labels=[[0, 1]], logits=[[2.0, 2.0]])
    (array([0.69314718]), array([[ 0.5, -0.5]]))
    """
    return Dense(labels, logits, fused=True)


@_loss(is_sparse=True, is_fused=False)
def sparse_softmax_cross_entropy_with_logits(
    labels: Array, logits: Array, *, ignore_index: int | None = None, label_smoothing: float = 0.0
) -> Call[Array]:
    """Compute the cross-entropy of one true class per row.

    Parameters
    ----------
    labels : array_like of int
        Classes, of shape ``logits.shape[:-1]``.
    logits : array_like
        Floats, with the classes last.
    ignore_index : int, optional
        A label whose rows have loss 0, whatever their logits.
    label_smoothing : float
        s in [0, 1]: the target is ``(1 - s) * one_hot + s / classes``.

    Returns
    -------
    array
        The losses, in the labels' shape.

    Examples
    --------
    >>> logits = [[2.0, 2.0], [0.0, 9.0]]
    >>> fastseg.sparse_softmax_cross_entropy_with_logits([1, -1], logits, ignore_index=-1)
    array([0.69314718, 0.        ])
    """
    return Sparse(labels, logits, ignore_index, label_smoothing)


@_loss(is_sparse=True, is_fused=True)
def sparse_softmax_cross_entropy_with_backprop(
    *, labels: Array, logits: Array, ignore_index: int | None = None, label_smoothing: float = 0.0
) -> Call[tuple[Array, Array]]:
    """Compute the sparse cross-entropy and its gradient in one kernel.

    Parameters
    ----------
    labels, logits, ignore_index, label_smoothing
        As in `sparse_softmax_cross_entropy_with_logits`.

    Returns
    -------
    loss : array
        The losses, in the labels' shape.
    backprop : array
        ``softmax(logits) - target``, and 0 in an ignored row.

    Examples
    --------
    >>> fastseg.sparse_softmax_cross_entropy_with_backprop(labels=[1], logits=[[2.0, 2.0]])
    (array([0.69314718]), array([[ 0.5, -0.5]]))
    """
    return Sparse(labels, logits, ignore_index, label_smoothing, fused=True)
