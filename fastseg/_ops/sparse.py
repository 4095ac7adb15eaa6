"""Sorted reductions of gathered rows, and their gradients under TensorFlow's names."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, Finish
from fastseg._dispatch import Decorator, operation
from fastseg._inputs.arrays import as_array, as_count, kernel_ids, require_rows, to_host
from fastseg._inputs.devices import backend_of
from fastseg._inputs.dtypes import require_kind
from fastseg._inputs.explain import explain_sparse_gradient
from fastseg._plans.call import Call, Layout, with_rows
from fastseg._plans.gradients import apply_scale, inverse_counts
from fastseg._plans.grouped import GroupedCall
from fastseg._plans.grouping import Grouping, total_recipe
from fastseg._plans.reductions import MEAN, SQRT_N, SUM, Reduction
from fastseg._registry import Arguments, Traits

from .sorted import plan_sorted, sorted_traits, sparse_ids


class SparseGradient(GroupedCall):
    """A sum over the transposed grouping: members go together by index, and gather by segment."""

    def __init__(
        self, reduction: Reduction, grad: Any, indices: Any, segment_ids: Any, output_dim0: Any
    ) -> None:
        grad = as_array(grad)
        backend = backend_of(grad)
        require_kind(grad.dtype, "f", f"sparse_segment_{reduction.name}_grad")
        require_rows(grad, "grad")
        indices, ids = sparse_ids(indices, segment_ids)
        rows = as_count(output_dim0, "output_dim0")

        def explain() -> None:
            explain_sparse_gradient(to_host(ids), len(grad), to_host(indices), rows)

        by_row = Grouping(
            backend,
            len(ids),
            rows,
            kernel_ids(indices, backend),
            explain,
            indices=kernel_ids(ids, backend),
        )
        super().__init__(grad, by_row, 0, 1, paired=False)
        self.finish = reduction.finish
        self.explain = explain

    def result(self) -> Array:
        by_row = self.grouping
        backend = by_row.backend
        result = self.new_result(by_row.num_segments, self.data.dtype, None)
        if not (result.size and self.data.size):
            self.explain()
            result[...] = 0
            return result
        by_segment = Grouping(backend, by_row.size, len(self.data), by_row.indices)
        inverse = None if self.finish is Finish.TOTAL else inverse_counts(by_segment, self.finish)
        with np.errstate(all="ignore"):
            block, weights = apply_scale(by_segment, self.data_block(), inverse, None)
        out = self.to_block(result, by_row.num_segments)
        # A fold drops negative ids, and here they are errors.
        fault = backend.check_range(by_row.ids, by_row.num_segments)
        by_row.check(fault | by_row.fold(total_recipe(out.dtype), block, out, weights))
        return result


def _gradient_outputs(arguments: Arguments) -> list[Layout]:
    grad = arguments["grad"]
    return [Layout(with_rows(grad.shape, 0, 1, arguments["output_dim0"]), grad.dtype)]


_GRADIENT = Traits(
    family="sparse gradient",
    kinds="f",
    outputs=_gradient_outputs,
    data=("grad",),
    ids=("indices", "segment_ids"),
    size="output_dim0",
)


def _sized(reduction: Reduction) -> Decorator:
    # The quick way would let the number of segments be left out.
    return operation(dataclasses.replace(sorted_traits(reduction, gathers=True), quick=None))


@operation(sorted_traits(SUM, gathers=True))
def sparse_segment_sum(
    data: Array,
    indices: Array,
    segment_ids: Array,
    num_segments: int | None = None,
    *,
    sparse_gradient: bool = False,
) -> Call[Array]:
    """Sum the rows ``data[indices]`` of each sorted segment.

    Parameters
    ----------
    data : array_like
        Integers, floats or complex numbers, of rank 1 or more.
    indices : array_like of int
        The rows of `data` to gather, which may repeat. They are not copied.
    segment_ids : array_like of int
        A non-decreasing vector with one id per index.
    num_segments : int, optional
        The number of output rows; by default the last id + 1.
    sparse_gradient : bool, optional
        Give the data's gradient only the gathered rows: as a tuple ``(rows, values)`` from `vjp`,
        and as a sparse tensor in torch.

    Returns
    -------
    array
        One row per segment, in the data's dtype. An empty segment is 0.

    Examples
    --------
    >>> fastseg.sparse_segment_sum([1.0, 2.0, 4.0], [2, 0, 1], [0, 0, 1])
    array([5., 2.])
    """
    return plan_sorted(
        SUM, data, segment_ids, num_segments, indices, sparse_gradient=sparse_gradient
    )


@operation(sorted_traits(MEAN, gathers=True))
def sparse_segment_mean(
    data: Array,
    indices: Array,
    segment_ids: Array,
    num_segments: int | None = None,
    *,
    sparse_gradient: bool = False,
) -> Call[Array]:
    """Average the rows ``data[indices]`` of each sorted segment.

    Parameters
    ----------
    data : array_like
        Integers, floats or complex numbers, of rank 1 or more.
    indices : array_like of int
        The rows of `data` to gather, which may repeat. They are not copied.
    segment_ids : array_like of int
        A non-decreasing vector with one id per index.
    num_segments : int, optional
        The number of output rows; by default the last id + 1.
    sparse_gradient : bool, optional
        Give the data's gradient only the gathered rows: as a tuple ``(rows, values)`` from `vjp`,
        and as a sparse tensor in torch.

    Returns
    -------
    array
        One row per segment, in the data's dtype. An empty segment is 0.

    Examples
    --------
    >>> fastseg.sparse_segment_mean([1.0, 2.0, 4.0], [2, 0, 1], [0, 0, 1])
    array([2.5, 2. ])
    """
    return plan_sorted(
        MEAN, data, segment_ids, num_segments, indices, sparse_gradient=sparse_gradient
    )


@operation(sorted_traits(SQRT_N, gathers=True))
def sparse_segment_sqrt_n(
    data: Array,
    indices: Array,
    segment_ids: Array,
    num_segments: int | None = None,
    *,
    sparse_gradient: bool = False,
) -> Call[Array]:
    """Sum, over the square root of their count, the rows ``data[indices]`` of each sorted segment.

    Parameters
    ----------
    data : array_like
        Floats, of rank 1 or more.
    indices : array_like of int
        The rows of `data` to gather, which may repeat. They are not copied.
    segment_ids : array_like of int
        A non-decreasing vector with one id per index.
    num_segments : int, optional
        The number of output rows; by default the last id + 1.
    sparse_gradient : bool, optional
        Give the data's gradient only the gathered rows: as a tuple ``(rows, values)`` from `vjp`,
        and as a sparse tensor in torch.

    Returns
    -------
    array
        One row per segment, in the data's dtype. An empty segment is 0.

    Examples
    --------
    >>> fastseg.sparse_segment_sqrt_n([1.0, 2.0, 4.0], [2, 0, 1], [0, 0, 1])
    array([3.53553391, 2.        ])
    """
    return plan_sorted(
        SQRT_N, data, segment_ids, num_segments, indices, sparse_gradient=sparse_gradient
    )


@_sized(SUM)
def sparse_segment_sum_with_num_segments(
    data: Array,
    indices: Array,
    segment_ids: Array,
    num_segments: int,
    *,
    sparse_gradient: bool = False,
) -> Call[Array]:
    """Do as `sparse_segment_sum` does, with a required number of segments.

    Parameters
    ----------
    data, indices, segment_ids : array_like
        As in `sparse_segment_sum`.
    num_segments : int
        The number of output rows.
    sparse_gradient : bool, optional
        As in `sparse_segment_sum`.

    Returns
    -------
    array
        One row per segment, in the data's dtype. An empty segment is 0.

    Examples
    --------
    >>> table = [1.0, 2.0, 4.0]
    >>> fastseg.sparse_segment_sum_with_num_segments(table, [2, 0, 1], [0, 0, 1], 3)
    array([5., 2., 0.])
    """
    return plan_sorted(
        SUM, data, segment_ids, num_segments, indices, sparse_gradient=sparse_gradient
    )


@_sized(MEAN)
def sparse_segment_mean_with_num_segments(
    data: Array,
    indices: Array,
    segment_ids: Array,
    num_segments: int,
    *,
    sparse_gradient: bool = False,
) -> Call[Array]:
    """Do as `sparse_segment_mean` does, with a required number of segments.

    Parameters
    ----------
    data, indices, segment_ids : array_like
        As in `sparse_segment_mean`.
    num_segments : int
        The number of output rows.
    sparse_gradient : bool, optional
        As in `sparse_segment_sum`.

    Returns
    -------
    array
        One row per segment, in the data's dtype. An empty segment is 0.

    Examples
    --------
    >>> table = [1.0, 2.0, 4.0]
    >>> fastseg.sparse_segment_mean_with_num_segments(table, [2, 0, 1], [0, 0, 1], 3)
    array([2.5, 2. , 0. ])
    """
    return plan_sorted(
        MEAN, data, segment_ids, num_segments, indices, sparse_gradient=sparse_gradient
    )


@_sized(SQRT_N)
def sparse_segment_sqrt_n_with_num_segments(
    data: Array,
    indices: Array,
    segment_ids: Array,
    num_segments: int,
    *,
    sparse_gradient: bool = False,
) -> Call[Array]:
    """Do as `sparse_segment_sqrt_n` does, with a required number of segments.

    Parameters
    ----------
    data, indices, segment_ids : array_like
        As in `sparse_segment_sqrt_n`.
    num_segments : int
        The number of output rows.
    sparse_gradient : bool, optional
        As in `sparse_segment_sum`.

    Returns
    -------
    array
        One row per segment, in the data's dtype. An empty segment is 0.

    Examples
    --------
    >>> table = [1.0, 2.0, 4.0]
    >>> fastseg.sparse_segment_sqrt_n_with_num_segments(table, [2, 0, 1], [0, 0, 1], 3)
    array([3.53553391, 2.        , 0.        ])
    """
    return plan_sorted(
        SQRT_N, data, segment_ids, num_segments, indices, sparse_gradient=sparse_gradient
    )


@operation(_GRADIENT)
def sparse_segment_sum_grad(
    grad: Array, indices: Array, segment_ids: Array, output_dim0: int
) -> Call[Array]:
    """Compute the gradient of `sparse_segment_sum` with respect to its data.

    Parameters
    ----------
    grad : array_like
        Floats, with one row per segment.
    indices, segment_ids : array_like of int
        Vectors of one length. The ids need not be sorted.
    output_dim0 : int
        The number of rows of the data.

    Returns
    -------
    array
        `output_dim0` rows, of which row ``indices[j]`` gains ``grad[segment_ids[j]]``.

    Examples
    --------
    >>> fastseg.sparse_segment_sum_grad([2.0, 1.0], [2, 0, 1], [0, 0, 1], 3)
    array([2., 1., 2.])
    """
    return SparseGradient(SUM, grad, indices, segment_ids, output_dim0)


@operation(_GRADIENT)
def sparse_segment_mean_grad(
    grad: Array, indices: Array, segment_ids: Array, output_dim0: int
) -> Call[Array]:
    """Compute the gradient of `sparse_segment_mean` with respect to its data.

    Parameters
    ----------
    grad : array_like
        Floats, with one row per segment.
    indices, segment_ids : array_like of int
        Vectors of one length. The ids need not be sorted.
    output_dim0 : int
        The number of rows of the data.

    Returns
    -------
    array
        `output_dim0` rows, of which row ``indices[j]`` gains ``grad[segment_ids[j]]`` over its
        segment's count.

    Examples
    --------
    >>> fastseg.sparse_segment_mean_grad([2.0, 1.0], [2, 0, 1], [0, 0, 1], 3)
    array([1., 1., 1.])
    """
    return SparseGradient(MEAN, grad, indices, segment_ids, output_dim0)


@operation(_GRADIENT)
def sparse_segment_sqrt_n_grad(
    grad: Array, indices: Array, segment_ids: Array, output_dim0: int
) -> Call[Array]:
    """Compute the gradient of `sparse_segment_sqrt_n` with respect to its data.

    Parameters
    ----------
    grad : array_like
        Floats, with one row per segment.
    indices, segment_ids : array_like of int
        Vectors of one length. The ids need not be sorted.
    output_dim0 : int
        The number of rows of the data.

    Returns
    -------
    array
        `output_dim0` rows, of which row ``indices[j]`` gains ``grad[segment_ids[j]]`` over the
        square root of its segment's count.

    Examples
    --------
    >>> fastseg.sparse_segment_sqrt_n_grad([2.0, 1.0], [2, 0, 1], [0, 0, 1], 3)
    array([1.41421356, 1.        , 1.41421356])
    """
    return SparseGradient(SQRT_N, grad, indices, segment_ids, output_dim0)
