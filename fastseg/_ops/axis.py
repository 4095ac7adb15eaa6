"""Reductions along axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fastseg._backend.primitives import Array
from fastseg._dispatch import Decorator, operation
from fastseg._inputs.arrays import as_axes
from fastseg._plans import quick
from fastseg._plans.axis import AxisReduce, axis_recipe
from fastseg._plans.call import Call, Layout
from fastseg._plans.reductions import (
    ALL,
    ANY,
    LOGSUMEXP,
    MAX,
    MEAN,
    MIN,
    NORM,
    PROD,
    STD,
    SUM,
    VAR,
    Reduction,
)
from fastseg._registry import Arguments, Traits

from . import formulas

Axes: TypeAlias = int | Sequence[int] | np.ndarray[Any, Any] | None


def _along_axes(reduction: Reduction) -> Decorator:
    recipe_for = functools.partial(axis_recipe, reduction)

    def outputs(arguments: Arguments) -> list[Layout]:
        data = arguments["input_tensor"]
        axes = as_axes(arguments["axis"], len(data.shape))
        shape = tuple(
            1 if axis in axes else extent
            for axis, extent in enumerate(data.shape)
            if arguments["keepdims"] or axis not in axes
        )
        return [Layout(shape, recipe_for(data.dtype).empty.dtype)]

    return operation(
        Traits(
            family="axis",
            kinds=reduction.kinds,
            outputs=outputs,
            formula=formulas.along_axes(reduction) if reduction.gradient else None,
            quick=quick.ByAxes(recipe_for).run,
            **reduction.traits("input_tensor"),
        )
    )


@_along_axes(SUM)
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


@_along_axes(PROD)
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


@_along_axes(MIN)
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


@_along_axes(MAX)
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


@_along_axes(MEAN)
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


@_along_axes(ALL)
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


@_along_axes(ANY)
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


@_along_axes(LOGSUMEXP)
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


@_along_axes(VAR)
def reduce_variance(input_tensor: Array, axis: Axes = None, keepdims: bool = False) -> Call[Array]:
    """Compute the variance of the elements along some axes, dividing by their count.

    Parameters
    ----------
    input_tensor : array_like
        Floats or complex numbers.
    axis : int or sequence of int, optional
        The axes to reduce: by default all, and none for ``[]``. Negative ones count from the end.
    keepdims : bool
        Whether the reduced axes stay, with length 1.

    Returns
    -------
    array
        In the input's dtype, or its real one if that is complex. Reducing no elements gives NaN.

    Examples
    --------
    >>> fastseg.reduce_variance([[1.0, 2.0], [3.0, 7.0]], axis=1)
    array([0.25, 4.  ])
    """
    return AxisReduce(VAR, input_tensor, axis, keepdims)


@_along_axes(STD)
def reduce_std(input_tensor: Array, axis: Axes = None, keepdims: bool = False) -> Call[Array]:
    """Compute the square root of `reduce_variance`.

    Parameters
    ----------
    input_tensor : array_like
        Floats or complex numbers.
    axis : int or sequence of int, optional
        The axes to reduce: by default all, and none for ``[]``. Negative ones count from the end.
    keepdims : bool
        Whether the reduced axes stay, with length 1.

    Returns
    -------
    array
        In the input's dtype, or its real one if that is complex. Reducing no elements gives NaN.

    Examples
    --------
    >>> fastseg.reduce_std([[1.0, 2.0], [3.0, 7.0]], axis=1)
    array([0.5, 2. ])
    """
    return AxisReduce(STD, input_tensor, axis, keepdims)


@_along_axes(NORM)
def reduce_euclidean_norm(
    input_tensor: Array, axis: Axes = None, keepdims: bool = False
) -> Call[Array]:
    """Compute ``sqrt(sum(abs(x)**2))`` of the elements along some axes.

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
        In the input's dtype. Reducing no elements gives 0. An integer norm is truncated, and is at
        most the dtype's largest value.

    Examples
    --------
    >>> fastseg.reduce_euclidean_norm([[3.0, 4.0], [5.0, -12.0]], axis=1)
    array([ 5., 13.])
    """
    return AxisReduce(NORM, input_tensor, axis, keepdims)
