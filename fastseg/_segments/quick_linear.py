"""Quick ways through the linear methods, as a graph network calls them, and their gradients.

Like those of `_plans/quick.pyx`, they give the plan's bits for float32 and float64 rows on axis 0,
and None for anything else.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, Finish
from fastseg._inputs.devices import CPU, backend_of
from fastseg._inputs.dtypes import FLOAT32, FLOAT64
from fastseg._plans.gradients import apply_scale, inverse_counts, rows_of
from fastseg._plans.grouping import total_recipe
from fastseg._plans.quick import BySegments
from fastseg._plans.reductions import Reduction
from fastseg._registry import Arguments

_OPTIONS = frozenset({"axis", "weights", "fill_value"})
_ARGUMENTS = _OPTIONS | {"self", "data"}
_MOST_VALUES = 2**48


def _has_float_rows(array: Array, axis: Any) -> bool:
    is_float = array.dtype is FLOAT32 or array.dtype is FLOAT64
    return is_float and type(axis) is int and axis in (0, -array.ndim) and array.size > 0


def _is_ready(array: Any, axis: Any = 0) -> bool:
    if type(array) is not np.ndarray or not array.ndim:
        return False
    return array.flags.c_contiguous and array.flags.aligned and _has_float_rows(array, axis)


def _as_block(array: Array) -> Array:
    return array.reshape(1, len(array), -1)


class QuickSum:
    """For sum, mean and sqrt_n. `without_options` takes the calls that have only data."""

    def __init__(self, reduction: Reduction, without_options: BySegments) -> None:
        self.finish = reduction.finish
        self.without_options = without_options
        self.recipes = {
            (dtype, fill): reduction.recipe(dtype, fill)
            for dtype in (FLOAT32, FLOAT64)
            for fill in (None, 0)
        }

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array | None:
        if not kwargs:
            return self.without_options.run(args, kwargs)
        if len(args) != 2 or not kwargs.keys() <= _OPTIONS:
            return None
        data, weights, fill = args[1], kwargs.get("weights"), kwargs.get("fill_value")
        is_usual_fill = fill is None or (type(fill) is int and not fill)
        if not (is_usual_fill and _is_ready(data, kwargs.get("axis", 0))):
            return None
        membership = args[0]._membership
        grouping = membership.host
        if weights is not None:
            is_alike = _is_ready(weights) and weights.dtype is data.dtype
            if not is_alike or weights.shape != (grouping.size,):
                return None
            weights = _as_block(weights)
        if not 0 < grouping.num_segments * data.size < _MOST_VALUES:
            return None
        membership.check_rows(len(data), 0, "data")
        result = CPU.empty((grouping.num_segments, *data.shape[1:]), data.dtype)
        grouping.fold(self.recipes[data.dtype, fill], _as_block(data), _as_block(result), weights)
        return result

    def gradient(self, arguments: Arguments, cotangent: Array) -> Array | None:
        data, weights = arguments["data"], arguments.get("weights")
        is_usual = arguments.keys() <= _ARGUMENTS and _has_float_rows(
            data, arguments.get("axis", 0)
        )
        if not (is_usual and cotangent.size):
            return None
        backend = backend_of(cotangent)
        grouping = arguments["self"]._membership.on(backend)
        scale = _as_block(cotangent)
        if weights is not None:
            is_alike = type(weights) is type(data) and weights.dtype is data.dtype
            if not is_alike or weights.ndim != 1 or self.finish is not Finish.TOTAL:
                return None
            weights = weights.reshape(1, -1, 1)
        elif self.finish is not Finish.TOTAL:
            with np.errstate(all="ignore"):
                inverse = inverse_counts(grouping, self.finish)
                scale, weights = apply_scale(grouping, scale, inverse, None)
        gradient = backend.empty(data.shape, data.dtype)
        grouping.send_to_rows(scale, weights, _as_block(gradient))
        return gradient


def broadcast(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array | None:
    if kwargs or len(args) != 2 or not _is_ready(args[1]):
        return None
    grouping, values = args[0]._membership.host, args[1]
    if len(values) != grouping.num_segments or not 0 < grouping.size * values.size < _MOST_VALUES:
        return None
    return rows_of(values, grouping.member_ids(), (grouping.size,))


def broadcast_gradient(arguments: Arguments, cotangent: Array) -> Array | None:
    if not _has_float_rows(cotangent, arguments.get("axis", 0)) or not arguments["values"].size:
        return None
    backend = backend_of(cotangent)
    gradient = backend.empty(arguments["values"].shape, cotangent.dtype)
    grouping, recipe = arguments["self"]._membership.on(backend), total_recipe(cotangent.dtype)
    grouping.fold(recipe, _as_block(cotangent), _as_block(gradient), gather=False)
    return gradient
