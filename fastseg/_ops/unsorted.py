"""Reductions of rows whose ids are in any order."""

from __future__ import annotations

import functools
from typing import Any

from fastseg._backend.primitives import Array, DType, Recipe
from fastseg._dispatch import Decorator, operation
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import as_array, as_count, as_ids, kernel_ids, to_host
from fastseg._inputs.devices import backend_of
from fastseg._inputs.dtypes import FLOAT32, FLOAT64, largest_finite
from fastseg._inputs.explain import explain_unsorted
from fastseg._plans import quick
from fastseg._plans.call import Call, Layout, with_rows
from fastseg._plans.gradients import quick_sum_gradient
from fastseg._plans.grouping import Grouping
from fastseg._plans.reduce import Reduce
from fastseg._plans.reductions import MAX, MEAN, MIN, PROD, SQRT_N, SUM, Reduction
from fastseg._registry import Arguments, Traits

from . import formulas


@functools.cache
def unsorted_recipe(reduction: Reduction, dtype: DType) -> Recipe:
    kind = reduction.check_dtype(dtype)
    if reduction is MEAN:
        integer_mean = FLOAT32 if dtype.itemsize <= 2 else FLOAT64
        return MEAN.recipe(integer_mean if kind in "iu" else dtype, empty=0)
    if kind == "f" and reduction in (MIN, MAX):
        largest = float(largest_finite(dtype))
        return reduction.recipe(dtype, empty=largest if reduction is MIN else -largest)
    return reduction.recipe(dtype)


def plan_unsorted(reduction: Reduction, data: Any, segment_ids: Any, num_segments: Any) -> Reduce:
    data = as_array(data, reduction.fold)
    backend = backend_of(data)
    recipe = unsorted_recipe(reduction, data.dtype)
    ids = as_ids(segment_ids, "segment_ids", droppable=True)
    if data.shape[: ids.ndim] != ids.shape:
        raise InvalidArgumentError(
            f"data.shape = {data.shape} does not start with segment_ids.shape = {ids.shape}"
        )
    segments = as_count(num_segments, "num_segments")

    def explain() -> None:
        explain_unsorted(to_host(ids), segments)

    grouping = Grouping(backend, ids.size, segments, kernel_ids(ids, backend), explain)
    return Reduce(reduction, recipe, data, grouping, 0, ids.ndim)


def _unsorted(reduction: Reduction) -> Decorator:
    recipe_for = functools.partial(unsorted_recipe, reduction)

    def outputs(arguments: Arguments) -> list[Layout]:
        data, ids = arguments["data"], arguments["segment_ids"]
        shape = with_rows(data.shape, 0, len(ids.shape), arguments["num_segments"])
        return [Layout(shape, recipe_for(data.dtype).empty.dtype)]

    return operation(
        Traits(
            family="unsorted",
            kinds=reduction.kinds,
            outputs=outputs,
            ids=("segment_ids",),
            size="num_segments",
            size_from="segment_ids",
            quick=quick.ByIds(recipe_for, is_sorted=False).run,
            formula=formulas.by_ids(reduction),
            quick_gradient=quick_sum_gradient if reduction is SUM else None,
            **reduction.traits(),
        )
    )


@_unsorted(SUM)
def unsorted_segment_sum(data: Array, segment_ids: Array, num_segments: int) -> Call[Array]:
    """Sum the rows of each segment, in any order.

    Parameters
    ----------
    data : array_like
        Integers, floats or complex numbers.
    segment_ids : array_like of int
        Of any rank; its shape is a prefix of the data's. Rows with a negative id are dropped.
    num_segments : int
        The number of output rows.

    Returns
    -------
    array
        One row per segment. An empty segment is 0.

    Examples
    --------
    >>> fastseg.unsorted_segment_sum([1, 2, 4, 8], [1, 0, 1, -1], 2)
    array([2, 5])
    """
    return plan_unsorted(SUM, data, segment_ids, num_segments)


@_unsorted(MEAN)
def unsorted_segment_mean(data: Array, segment_ids: Array, num_segments: int) -> Call[Array]:
    """Average the rows of each segment, in any order.

    Parameters
    ----------
    data : array_like
        Integers, floats or complex numbers.
    segment_ids : array_like of int
        Of any rank; its shape is a prefix of the data's. Rows with a negative id are dropped.
    num_segments : int
        The number of output rows.

    Returns
    -------
    array
        One row per segment. An empty segment is 0. Integers give float32 for 8 and 16 bits, and
        float64 for 32 and 64.

    Examples
    --------
    >>> fastseg.unsorted_segment_mean([1, 2, 4, 8], [1, 0, 1, -1], 2)
    array([2. , 2.5])
    """
    return plan_unsorted(MEAN, data, segment_ids, num_segments)


@_unsorted(SQRT_N)
def unsorted_segment_sqrt_n(data: Array, segment_ids: Array, num_segments: int) -> Call[Array]:
    """Sum, over the square root of their count, the rows of each segment, in any order.

    Parameters
    ----------
    data : array_like
        Floats.
    segment_ids : array_like of int
        Of any rank; its shape is a prefix of the data's. Rows with a negative id are dropped.
    num_segments : int
        The number of output rows.

    Returns
    -------
    array
        One row per segment. An empty segment is 0.

    Examples
    --------
    >>> fastseg.unsorted_segment_sqrt_n([1.0, 2.0, 4.0, 8.0], [1, 0, 1, -1], 2)
    array([2.        , 3.53553391])
    """
    return plan_unsorted(SQRT_N, data, segment_ids, num_segments)


@_unsorted(PROD)
def unsorted_segment_prod(data: Array, segment_ids: Array, num_segments: int) -> Call[Array]:
    """Multiply the rows of each segment, in any order.

    Parameters
    ----------
    data : array_like
        Integers, floats or complex numbers.
    segment_ids : array_like of int
        Of any rank; its shape is a prefix of the data's. Rows with a negative id are dropped.
    num_segments : int
        The number of output rows.

    Returns
    -------
    array
        One row per segment. An empty segment is 1.

    Examples
    --------
    >>> fastseg.unsorted_segment_prod([3, 2, 4, 8], [1, 0, 1, -1], 2)
    array([ 2, 12])
    """
    return plan_unsorted(PROD, data, segment_ids, num_segments)


@_unsorted(MIN)
def unsorted_segment_min(data: Array, segment_ids: Array, num_segments: int) -> Call[Array]:
    """Find the minimum of the rows of each segment, in any order.

    Parameters
    ----------
    data : array_like
        Integers or floats.
    segment_ids : array_like of int
        Of any rank; its shape is a prefix of the data's. Rows with a negative id are dropped.
    num_segments : int
        The number of output rows.

    Returns
    -------
    array
        One row per segment. An empty segment is the dtype's largest finite value.

    Examples
    --------
    >>> fastseg.unsorted_segment_min([1, 2, 4, 8], [1, 0, 1, -1], 2)
    array([2, 1])
    """
    return plan_unsorted(MIN, data, segment_ids, num_segments)


@_unsorted(MAX)
def unsorted_segment_max(data: Array, segment_ids: Array, num_segments: int) -> Call[Array]:
    """Find the maximum of the rows of each segment, in any order.

    Parameters
    ----------
    data : array_like
        Integers or floats.
    segment_ids : array_like of int
        Of any rank; its shape is a prefix of the data's. Rows with a negative id are dropped.
    num_segments : int
        The number of output rows.

    Returns
    -------
    array
        One row per segment. An empty segment is the dtype's lowest finite value.

    Examples
    --------
    >>> fastseg.unsorted_segment_max([1, 2, 4, 8], [1, 0, 1, -1], 2)
    array([2, 4])
    """
    return plan_unsorted(MAX, data, segment_ids, num_segments)
