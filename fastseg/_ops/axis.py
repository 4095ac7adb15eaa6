"""Reductions along axes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from fastseg._backend.cpu import kernels
from fastseg._backend.primitives import Array, DType, Recipe
from fastseg._dispatch import Call, operation
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import Outline, as_array, as_axis, cast
from fastseg._inputs.devices import CPU, backend_of
from fastseg._inputs.dtypes import BOOL, KINDS, widest_dtype
from fastseg._plans.grouping import Grouping
from fastseg._plans.reduce import Reduce
from fastseg._plans.reductions import ALL, ANY, LOGSUMEXP, MAX, MEAN, MIN, PROD, SUM, Reduction
from fastseg._plans.tiles import SMALL_BYTES, can_merge

Axes: TypeAlias = int | Sequence[int] | np.ndarray[Any, Any] | None


@functools.cache
def axis_recipe(reduction: Reduction, dtype: DType) -> Recipe:
    if reduction in (ANY, ALL):
        return reduction.recipe(BOOL)
    reduction.check_dtype(dtype)
    return reduction.recipe(dtype)


def _shortcut(reduction: Reduction) -> Any:
    return kernels.AxisShortcut(functools.partial(axis_recipe, reduction))


def as_axes(axis: Any, rank: int) -> list[int]:
    if axis is None:
        return list(range(rank))
    if getattr(axis, "ndim", 0):
        axis = axis.tolist()
    is_several = isinstance(axis, Sequence) and not isinstance(axis, str | bytes)
    axes = [as_axis(each, rank) for each in (axis if is_several else [axis])]
    if len(set(axes)) < len(axes):
        raise InvalidArgumentError(f"Invalid reduction arguments: duplicate dimension in {axis}")
    return axes


def _truth(data: Array) -> Array:
    if data.dtype.kind == "O" and not data.ndim:
        # NumPy wraps a generator or a set whole, and the wrapper's truth is not its elements'.
        raise TypeError(f"all and any take an array, not {type(data.item()).__name__}")
    return data.astype(BOOL)


class AxisReduce(Call[Array]):
    """Reduce the axes in the order in which they lie in memory, so that nothing is transposed."""

    def __init__(self, reduction: Reduction, data: Any, axis: Any, keepdims: bool) -> None:
        self.reduction = reduction
        data = as_array(data)
        self.backend = backend_of(data)
        self.recipe = axis_recipe(reduction, data.dtype)
        if data.dtype not in KINDS and type(data) is not Outline:
            data = _truth(data)  # the others have refused such a dtype
        self.data = data
        self.axes = as_axes(axis, data.ndim)
        self.keepdims = keepdims
        self.order = list(range(data.ndim))
        if not data.flags.c_contiguous:
            self.order.sort(key=lambda each: -abs(data.strides[each]))

    def result(self) -> Array:
        spans = self._reduced_spans()
        if not self.data.flags.c_contiguous and self.data.nbytes > SMALL_BYTES:
            spans = [part for span in spans for part in self._mergeable_parts(*span)]
        # The mean of 64-bit integers has no partial result that an array could hold.
        needs_128_bits = self._is_integer_mean() and self.data.itemsize == 8
        if len(spans) > 1 and self.data.size and not needs_128_bits:
            order, result = self.order, self._in_passes(spans)
        else:
            order, call = self._in_one_pass()
            result = call.result()
        result = self._restore(result.reshape(self._kept_shape(order)), order)
        if not self.keepdims:
            result = result.squeeze(tuple(self.axes))
        return result[()] if self.backend is CPU and not result.ndim else result

    def inputs(self) -> dict[str, Any]:
        return {} if self.reduction.gradient is None else {"input_tensor": self.data}

    def gradient(self, name: str, cotangent: Array) -> Array:
        order, call = self._in_one_pass()
        cotangent = cotangent.reshape(self._kept_shape(range(self.data.ndim))).transpose(order)
        return self._restore(call.gradient("data", cotangent), order)

    def _kept_shape(self, order: Sequence[int]) -> list[int]:
        return [1 if axis in self.axes else self.data.shape[axis] for axis in order]

    @staticmethod
    def _restore(array: Array, order: list[int]) -> Array:
        return array.transpose(sorted(range(len(order)), key=order.__getitem__))

    def _is_integer_mean(self) -> bool:
        return self.reduction is MEAN and self.data.dtype.kind in "iu"

    def _reduced_spans(self) -> list[tuple[int, int]]:
        """The stretches of `order` that are reduced. An axis of one element parts none."""
        places = [place for place, axis in enumerate(self.order) if self.data.shape[axis] != 1]
        spans = []
        for reduced, group in itertools.groupby(places, lambda at: self.order[at] in self.axes):
            if reduced:
                span = list(group)
                spans.append((span[0], span[-1] + 1))
        return spans

    def _mergeable_parts(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Split a span wherever seeing it as one axis would copy the data."""
        data = self.data.transpose(self.order)
        for place in range(start + 1, stop):
            if not can_merge(data, start, place + 1):
                yield start, place
                start = place
        yield start, stop

    def _in_one_pass(self) -> tuple[list[int], Reduce]:
        """An order of the axes with the reduced ones side by side, and the call that folds them."""
        order = self.order
        spans = self._reduced_spans() or [(0, 0)]
        if len(spans) > 1:
            order = sorted(order, key=lambda axis: axis not in self.axes)
            spans = [(0, len(self.axes))]
        return order, self._fold(self.reduction, self.recipe, self.data.transpose(order), *spans[0])

    def _in_passes(self, spans: list[tuple[int, int]]) -> Array:
        """Fold one span at a time, the longest first, keeping wide results in between."""
        dtype = self.recipe.empty.dtype
        reduction = SUM if self._is_integer_mean() else self.reduction
        is_exact = reduction in (MIN, MAX, ANY, ALL)
        recipe = reduction.recipe(dtype if is_exact else widest_dtype(dtype))
        partial = self.data.transpose(self.order)
        shape = list(partial.shape)
        for start, stop in sorted(spans, key=lambda span: -math.prod(shape[slice(*span)])):
            shape[start:stop] = [1] * (stop - start)
            partial = self._fold(reduction, recipe, partial, start, stop).result().reshape(shape)
        if self._is_integer_mean():
            count = partial.dtype.type(self.data.size // partial.size)
            partial = self.backend.xp.sign(partial) * (abs(partial) // count)
        return cast(partial, dtype)

    def _fold(
        self, reduction: Reduction, recipe: Recipe, data: Array, start: int, stop: int
    ) -> Reduce:
        all_rows = Grouping(self.backend, math.prod(data.shape[start:stop]))
        return Reduce(reduction, recipe, data, all_rows, start, stop)


@operation
def reduce_sum(input_tensor: Array, axis: Axes = None, keepdims: bool = False) -> Call[Array]:
    """Sum the elements along some axes.

    Parameters
    ----------
    input_tensor : array_like
        Integers, floats or complex numbers.
    axis : int or sequence of int, optional
        The axes to reduce: by default all, and none for ``[]``. Negative ones count from the end.
    keepdims : bool
        Whether the reduced axes stay, with length 1.

    Returns
    -------
    array
        In the input's dtype. Reducing no elements gives 0.

    Examples
    --------
    >>> fastseg.reduce_sum([[1, 2], [3, 4]], axis=1)
    array([3, 7])
    """
    return AxisReduce(SUM, input_tensor, axis, keepdims)


@operation
def reduce_prod(input_tensor: Array, axis: Axes = None, keepdims: bool = False) -> Call[Array]:
    """Multiply the elements along some axes.

    Parameters
    ----------
    input_tensor : array_like
        Integers, floats or complex numbers.
    axis : int or sequence of int, optional
        The axes to reduce: by default all, and none for ``[]``. Negative ones count from the end.
    keepdims : bool
        Whether the reduced axes stay, with length 1.

    Returns
    -------
    array
        In the input's dtype. Reducing no elements gives 1.

    Examples
    --------
    >>> fastseg.reduce_prod([[1, 2], [3, 4]], axis=1)
    array([ 2, 12])
    """
    return AxisReduce(PROD, input_tensor, axis, keepdims)


@operation
def reduce_min(input_tensor: Array, axis: Axes = None, keepdims: bool = False) -> Call[Array]:
    """Find the minimum of the elements along some axes.

    Parameters
    ----------
    input_tensor : array_like
        Integers or floats.
    axis : int or sequence of int, optional
        The axes to reduce: by default all, and none for ``[]``. Negative ones count from the end.
    keepdims : bool
        Whether the reduced axes stay, with length 1.

    Returns
    -------
    array
        In the input's dtype. Reducing no elements gives +inf, or an integer dtype's largest value.

    Examples
    --------
    >>> fastseg.reduce_min([[1, 2], [3, 4]], axis=1)
    array([1, 3])
    """
    return AxisReduce(MIN, input_tensor, axis, keepdims)


@operation
def reduce_max(input_tensor: Array, axis: Axes = None, keepdims: bool = False) -> Call[Array]:
    """Find the maximum of the elements along some axes.

    Parameters
    ----------
    input_tensor : array_like
        Integers or floats.
    axis : int or sequence of int, optional
        The axes to reduce: by default all, and none for ``[]``. Negative ones count from the end.
    keepdims : bool
        Whether the reduced axes stay, with length 1.

    Returns
    -------
    array
        In the input's dtype. Reducing no elements gives -inf, or an integer dtype's lowest value.

    Examples
    --------
    >>> fastseg.reduce_max([[1, 2], [3, 4]], axis=1)
    array([2, 4])
    """
    return AxisReduce(MAX, input_tensor, axis, keepdims)


@operation
def reduce_mean(input_tensor: Array, axis: Axes = None, keepdims: bool = False) -> Call[Array]:
    """Average the elements along some axes.

    Parameters
    ----------
    input_tensor : array_like
        Integers, floats or complex numbers.
    axis : int or sequence of int, optional
        The axes to reduce: by default all, and none for ``[]``. Negative ones count from the end.
    keepdims : bool
        Whether the reduced axes stay, with length 1.

    Returns
    -------
    array
        In the input's dtype. Reducing no elements gives NaN, or 0 for integers, whose mean
        truncates toward zero.

    Examples
    --------
    >>> fastseg.reduce_mean([[1.0, 2.0], [3.0, 4.0]], axis=1)
    array([1.5, 3.5])
    """
    return AxisReduce(MEAN, input_tensor, axis, keepdims)


@operation
def reduce_all(input_tensor: Array, axis: Axes = None, keepdims: bool = False) -> Call[Array]:
    """Test whether all are true among the elements along some axes.

    Parameters
    ----------
    input_tensor : array_like
        Of any dtype.
    axis : int or sequence of int, optional
        The axes to reduce: by default all, and none for ``[]``. Negative ones count from the end.
    keepdims : bool
        Whether the reduced axes stay, with length 1.

    Returns
    -------
    array
        Bools. Reducing no elements gives True.

    Examples
    --------
    >>> fastseg.reduce_all([[1, 0], [3, 4]], axis=1)
    array([False,  True])
    """
    return AxisReduce(ALL, input_tensor, axis, keepdims)


@operation
def reduce_any(input_tensor: Array, axis: Axes = None, keepdims: bool = False) -> Call[Array]:
    """Test whether any is true among the elements along some axes.

    Parameters
    ----------
    input_tensor : array_like
        Of any dtype.
    axis : int or sequence of int, optional
        The axes to reduce: by default all, and none for ``[]``. Negative ones count from the end.
    keepdims : bool
        Whether the reduced axes stay, with length 1.

    Returns
    -------
    array
        Bools. Reducing no elements gives False.

    Examples
    --------
    >>> fastseg.reduce_any([[0, 0], [3, 0]], axis=1)
    array([False,  True])
    """
    return AxisReduce(ANY, input_tensor, axis, keepdims)


@operation
def reduce_logsumexp(input_tensor: Array, axis: Axes = None, keepdims: bool = False) -> Call[Array]:
    """Compute, without overflow, log(sum(exp(x))) of the elements along some axes.

    Parameters
    ----------
    input_tensor : array_like
        Floats.
    axis : int or sequence of int, optional
        The axes to reduce: by default all, and none for ``[]``. Negative ones count from the end.
    keepdims : bool
        Whether the reduced axes stay, with length 1.

    Returns
    -------
    array
        In the input's dtype. Reducing no elements gives -inf.

    Examples
    --------
    >>> fastseg.reduce_logsumexp([[0.0, 0.0], [800.0, 800.0]], axis=1)
    array([6.93147181e-01, 8.00693147e+02])
    """
    return AxisReduce(LOGSUMEXP, input_tensor, axis, keepdims)
