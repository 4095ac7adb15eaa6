"""Reductions of rows whose ids are sorted."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, DType, Recipe
from fastseg._dispatch import operation
from fastseg._errors import InvalidArgumentError, overflows
from fastseg._inputs.arrays import (
    as_array,
    as_count,
    as_ids,
    kernel_ids,
    require_rows,
    require_vector,
    to_host,
)
from fastseg._inputs.devices import backend_of
from fastseg._inputs.explain import explain_sorted, segments_for_last_id
from fastseg._plans import quick
from fastseg._plans.call import Call, Layout, with_rows
from fastseg._plans.gradients import quick_sum_gradient
from fastseg._plans.grouping import Grouping
from fastseg._plans.reduce import Reduce
from fastseg._plans.reductions import MAX, MEAN, MIN, PROD, SQRT_N, SUM, Reduction
from fastseg._plans.row_sparse import RowSparseReduce
from fastseg._registry import Arguments, Traits

from . import formulas


@functools.cache
def sorted_recipe(reduction: Reduction, dtype: DType) -> Recipe:
    reduction.check_dtype(dtype)
    return reduction.recipe(dtype, empty=1 if reduction is PROD else 0)


def sparse_ids(indices: Any, segment_ids: Any) -> tuple[Array, Array]:
    """Indices and ids as two vectors of one length."""
    indices = as_ids(indices, "indices")
    ids = as_ids(segment_ids, "segment_ids")
    require_vector(ids, "segment_ids")
    require_vector(indices, "indices")
    if len(ids) != len(indices):
        raise InvalidArgumentError(
            "segment_ids and indices should have same size, "
            f"but have {len(ids)} and {len(indices)} values"
        )
    return indices, ids


def plan_sorted(
    reduction: Reduction,
    data: Any,
    segment_ids: Any,
    num_segments: Any,
    *gather: Any,
    sparse_gradient: bool = False,
) -> Reduce:
    """Plan a sorted reduction: of `data` itself, or of its rows at the one argument in `gather`."""
    data = as_array(data, reduction.fold)
    backend = backend_of(data)
    recipe = sorted_recipe(reduction, data.dtype)
    require_rows(data)
    if gather:
        indices, ids = sparse_ids(gather[0], segment_ids)
    else:
        indices, ids = None, as_ids(segment_ids, "segment_ids")
        require_vector(ids, "segment_ids")
        if len(ids) != len(data):
            raise InvalidArgumentError(
                "segment_ids should be the same size as dimension 0 of input, "
                f"but the sizes are {len(ids)} and {len(data)}"
            )
    given = None if num_segments is None else as_count(num_segments, "num_segments")
    segments = given or 0
    # Reading an id waits for a GPU, so leave the last id to the kernel unless it is needed first.
    if len(ids) and (
        given is None
        or type(ids) is np.ndarray
        or overflows((given, *data.shape[1:]), data.itemsize)
    ):
        segments = segments_for_last_id(int(ids[-1]), given)

    def explain() -> None:
        rows = None if indices is None else to_host(indices)
        explain_sorted(to_host(ids), segments, rows, len(data))

    grouping = Grouping(
        backend,
        len(ids),
        segments,
        kernel_ids(ids, backend),
        explain,
        ordered=True,
        indices=None if indices is None else kernel_ids(indices, backend),
    )
    return (RowSparseReduce if sparse_gradient else Reduce)(reduction, recipe, data, grouping)


def sorted_traits(reduction: Reduction, gathers: bool = False) -> Traits:
    def outputs(arguments: Arguments) -> list[Layout]:
        data = arguments["data"]
        return [Layout(with_rows(data.shape, 0, 1, arguments["num_segments"]), data.dtype)]

    return Traits(
        family="sparse" if gathers else "sorted",
        kinds=reduction.kinds,
        outputs=outputs,
        ids=("indices", "segment_ids") if gathers else ("segment_ids",),
        size="num_segments",
        size_from="segment_ids",
        quick=quick.ByIds(functools.partial(sorted_recipe, reduction), True, gathers).run,
        formula=formulas.by_ids(reduction),
        quick_gradient=quick_sum_gradient if reduction is SUM and not gathers else None,
        **reduction.traits(),
    )


@operation(sorted_traits(SUM))
def segment_sum(data: Array, segment_ids: Array, num_segments: int | None = None) -> Call[Array]:
    """Sum the rows of each sorted segment.

    Parameters
    ----------
    data : array_like
        Integers, floats or complex numbers, of rank 1 or more.
    segment_ids : array_like of int
        A non-decreasing vector with one id per row.
    num_segments : int, optional
        The number of output rows; by default the last id + 1.

    Returns
    -------
    array
        One row per segment, in the data's dtype. An empty segment is 0.

    Examples
    --------
    >>> fastseg.segment_sum([1, 2, 4], [0, 0, 2])
    array([3, 0, 4])
    """
    return plan_sorted(SUM, data, segment_ids, num_segments)


@operation(sorted_traits(MEAN))
def segment_mean(data: Array, segment_ids: Array, num_segments: int | None = None) -> Call[Array]:
    """Average the rows of each sorted segment.

    Parameters
    ----------
    data : array_like
        Integers, floats or complex numbers, of rank 1 or more.
    segment_ids : array_like of int
        A non-decreasing vector with one id per row.
    num_segments : int, optional
        The number of output rows; by default the last id + 1.

    Returns
    -------
    array
        One row per segment, in the data's dtype. An empty segment is 0. An integer mean truncates
        toward zero.

    Examples
    --------
    >>> fastseg.segment_mean([1.0, 2.0, 4.0], [0, 0, 2])
    array([1.5, 0. , 4. ])
    """
    return plan_sorted(MEAN, data, segment_ids, num_segments)


@operation(sorted_traits(SQRT_N))
def segment_sqrt_n(data: Array, segment_ids: Array, num_segments: int | None = None) -> Call[Array]:
    """Sum, over the square root of their count, the rows of each sorted segment.

    Parameters
    ----------
    data : array_like
        Floats, of rank 1 or more.
    segment_ids : array_like of int
        A non-decreasing vector with one id per row.
    num_segments : int, optional
        The number of output rows; by default the last id + 1.

    Returns
    -------
    array
        One row per segment, in the data's dtype. An empty segment is 0.

    Examples
    --------
    >>> fastseg.segment_sqrt_n([1.0, 2.0, 4.0], [0, 0, 2])
    array([2.12132034, 0.        , 4.        ])
    """
    return plan_sorted(SQRT_N, data, segment_ids, num_segments)


@operation(sorted_traits(PROD))
def segment_prod(data: Array, segment_ids: Array, num_segments: int | None = None) -> Call[Array]:
    """Multiply the rows of each sorted segment.

    Parameters
    ----------
    data : array_like
        Integers, floats or complex numbers, of rank 1 or more.
    segment_ids : array_like of int
        A non-decreasing vector with one id per row.
    num_segments : int, optional
        The number of output rows; by default the last id + 1.

    Returns
    -------
    array
        One row per segment, in the data's dtype. An empty segment is 1.

    Examples
    --------
    >>> fastseg.segment_prod([2, 3, 4], [0, 0, 2])
    array([6, 1, 4])
    """
    return plan_sorted(PROD, data, segment_ids, num_segments)


@operation(sorted_traits(MIN))
def segment_min(data: Array, segment_ids: Array, num_segments: int | None = None) -> Call[Array]:
    """Find the minimum of the rows of each sorted segment.

    Parameters
    ----------
    data : array_like
        Integers or floats, of rank 1 or more.
    segment_ids : array_like of int
        A non-decreasing vector with one id per row.
    num_segments : int, optional
        The number of output rows; by default the last id + 1.

    Returns
    -------
    array
        One row per segment, in the data's dtype. An empty segment is 0.

    Examples
    --------
    >>> fastseg.segment_min([1, 2, 4], [0, 0, 2])
    array([1, 0, 4])
    """
    return plan_sorted(MIN, data, segment_ids, num_segments)


@operation(sorted_traits(MAX))
def segment_max(data: Array, segment_ids: Array, num_segments: int | None = None) -> Call[Array]:
    """Find the maximum of the rows of each sorted segment.

    Parameters
    ----------
    data : array_like
        Integers or floats, of rank 1 or more.
    segment_ids : array_like of int
        A non-decreasing vector with one id per row.
    num_segments : int, optional
        The number of output rows; by default the last id + 1.

    Returns
    -------
    array
        One row per segment, in the data's dtype. An empty segment is 0.

    Examples
    --------
    >>> fastseg.segment_max([1, 2, 4], [0, 0, 2])
    array([2, 0, 4])
    """
    return plan_sorted(MAX, data, segment_ids, num_segments)
