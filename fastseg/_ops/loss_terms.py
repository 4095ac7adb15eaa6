"""The private operations behind `fastseg.torch.cross_entropy`: each row's loss and logsumexp."""

from __future__ import annotations

from typing import Any

from fastseg._backend.primitives import Array
from fastseg._dispatch import operation
from fastseg._inputs.arrays import as_axis
from fastseg._inputs.dtypes import working_dtype
from fastseg._plans.call import Call, Layout
from fastseg._plans.loss_terms import DenseTerms, SparseTerms
from fastseg._registry import Arguments, Traits

from . import formulas


def _outputs(arguments: Arguments) -> list[Layout]:
    shape, dtype = arguments["logits"].shape, arguments["logits"].dtype
    axis = as_axis(arguments["axis"], len(shape))
    return 2 * [Layout(shape[:axis] + shape[axis + 1 :], working_dtype(dtype))]


_SHARED: dict[str, Any] = {"kinds": "f", "outputs": _outputs, "data": ("logits",), "pack": tuple}


@operation(
    Traits(
        family="dense loss terms",
        weights=("labels",),
        differentiable=("logits", "labels"),
        formula=formulas.dense_loss_terms,
        **_SHARED,
    )
)
def _dense_loss_terms(labels: Array, logits: Array, axis: int) -> Call[tuple[Array, Array]]:
    """For real labels that broadcast to the logits' shape. Halves give float32."""
    return DenseTerms(labels, logits, axis)


@operation(
    Traits(
        family="sparse loss terms",
        ids=("labels",),
        differentiable=("logits",),
        formula=formulas.sparse_loss_terms,
        **_SHARED,
    )
)
def _sparse_loss_terms(
    labels: Array, logits: Array, axis: int, ignore_index: int, label_smoothing: float
) -> Call[tuple[Array, Array]]:
    """For one class per row. Halves give float32, and an ignored row gives two zeros."""
    return SparseTerms(labels, logits, axis, ignore_index, label_smoothing)
