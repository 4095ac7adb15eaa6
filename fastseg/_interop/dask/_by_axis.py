"""Axis reductions: Dask's tree reduction over wide partial results."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.core import flatten

from fastseg._backend.primitives import Array, DType
from fastseg._inputs.arrays import as_array
from fastseg._inputs.dtypes import INT64
from fastseg._plans.axis import AxisReduce
from fastseg._plans.merging import Fields, Merger
from fastseg._plans.reductions import Reduction

from ._chunks import Lazy, as_declared, single_threaded


class AxisChunk(NamedTuple):
    data: Array
    axes: tuple[int, ...]

    def fold(self, reduction: Reduction, dtype: DType, empty: float | None = None) -> Array:
        call = AxisReduce(reduction, self.data, self.axes, keepdims=True)
        call.recipe = reduction.recipe(dtype, empty)
        return np.asarray(call.result())

    def counts(self) -> Array:
        count = math.prod(self.data.shape[axis] for axis in self.axes)
        return np.full((1,) * self.data.ndim, count, INT64)


def reduce(call: AxisReduce, function: Any) -> Lazy:
    data, axes, dtype = call.data.source, tuple(call.axes), call.recipe.empty.dtype
    merger = call.merger()
    start: Callable[..., Any] = functools.partial(_start, merger)
    finish: Callable[..., Any] = functools.partial(_finish, merger)
    if all(data.numblocks[axis] == 1 for axis in axes):
        # With nothing to merge, the kernels' own last step does.
        start, finish = function, _only_block
    return da.reduction(
        data,
        single_threaded(start),
        single_threaded(finish),
        combine=single_threaded(functools.partial(_merge, merger)),
        axis=axes,
        keepdims=bool(call.keepdims),
        dtype=dtype,
        name=function.__name__,
        concatenate=False,
        meta=np.empty((0,) * (data.ndim - (0 if call.keepdims else len(axes))), dtype),
    )


def _start(merger: Merger, data: Array, axis: tuple[int, ...], keepdims: bool) -> Fields:
    return merger.start(
        AxisChunk(as_declared(as_array(data), merger.data_dtype, merger.recipe.fold), axis)
    )


def _merge(merger: Merger, partials: Any, axis: tuple[int, ...], keepdims: bool) -> Fields:
    return functools.reduce(merger.combine, flatten([partials]))


def _finish(merger: Merger, partials: Any, axis: tuple[int, ...], keepdims: bool) -> Array:
    return _only_block(merger.finish(_merge(merger, partials, axis, keepdims)), axis, keepdims)


def _only_block(blocks: Any, axis: tuple[int, ...], keepdims: bool) -> Array:
    (block,) = flatten([blocks])
    return (block if keepdims else block.squeeze(axis))[()]
