"""The keywords that `Segments` methods share."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, Backend, DType, Recipe
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import as_real, as_scalar
from fastseg._inputs.devices import CPU, is_instance
from fastseg._inputs.dtypes import KINDS, as_time, blank, common_dtype, held_value, require_kind
from fastseg._plans.reductions import COUNT, Reduction, float_for_integers

# Interleaved views, such as two columns of one array, take NumPy a few steps to tell apart.
_OVERLAP_WORK: Any = 100_000


def method_recipe(
    reduction: Reduction,
    dtypes: tuple[DType, ...],
    fill_value: Any,
    skipna: bool,
    weighted: bool,
    ddof: Any,
) -> Recipe:
    recipe = default_recipe(reduction, dtypes, bool(skipna), weighted)
    ddof = as_real(ddof, "ddof")
    if not math.isfinite(ddof):
        raise InvalidArgumentError(f"ddof must be finite, but is {ddof}")
    if fill_value is None and not ddof:
        return recipe
    empty = recipe.empty if fill_value is None else as_fill(fill_value, recipe.empty.dtype)
    return Recipe(recipe.fold, recipe.finish, empty, recipe.skipna, ddof)


@functools.cache
def default_recipe(
    reduction: Reduction, dtypes: tuple[DType, ...], skipna: bool, weighted: bool
) -> Recipe:
    """The recipe for one dtype per array of data."""
    kinds = {require_kind(dtype, reduction.method_kinds, reduction.name) for dtype in dtypes}
    if weighted and not kinds.isdisjoint("Mm"):
        raise TypeError(f"{reduction.name} takes no weights with dtype {dtypes[0]}")
    results = map(reduction.method_dtype, map(float_for_integers, dtypes) if weighted else dtypes)
    skips = not kinds.isdisjoint("fcMm") and (skipna or reduction is COUNT)
    return reduction.recipe(common_dtype(results))._replace(skipna=skips)


def as_fill(value: Any, dtype: DType) -> np.ndarray[Any, Any]:
    """A `fill_value` as a one-value vector. None is blank, and 0 is any dtype's zero."""
    if value is None:
        return blank(dtype)
    if type(value) is int and not value:
        return np.zeros(1, dtype)
    if dtype.kind == "O":
        return np.fromiter([value], dtype)
    if KINDS[dtype] in "biufc":
        value = as_scalar(value, "fill_value")
        if not isinstance(value, numbers.Complex):
            raise TypeError(f"fill_value must be a number, not {type(value).__name__}")
        held = held_value(value, dtype)
    else:
        held = _held_time(value, dtype) if dtype.kind in "mM" else _held_item(value, dtype)
    if held is None:
        raise InvalidArgumentError(f"fill_value {value!r} cannot be held by dtype {dtype}")
    return held


def _held_time(value: Any, dtype: DType) -> np.ndarray[Any, Any] | None:
    if np.ndim(value):
        return None
    if value != value or (isinstance(value, str) and value == "NaT"):
        return blank(dtype)
    value = dtype.type(value) if isinstance(value, str) and dtype.kind == "M" else value
    exact = np.array([as_time(value[()] if isinstance(value, np.ndarray) else value, dtype.kind)])
    held = exact.astype(dtype)
    return held if held.astype(exact.dtype) == exact else None


def _held_item(value: Any, dtype: DType) -> np.ndarray[Any, Any] | None:
    """For strings, records and the like, which NumPy would silently cut short."""
    try:
        held = np.array([value], dtype)
    except (TypeError, ValueError):
        return None
    is_whole = dtype.kind not in "SUT" or held[0] == value
    return held if held.shape == (1,) and is_whole else None


def check_one_shape(arrays: Sequence[Any]) -> None:
    """A traced extent is passed over: it is checked when the graph runs."""
    shape = arrays[0].shape
    for other in arrays[1:]:
        extents = zip(shape, other.shape, strict=False)
        differs = any(type(a) is type(b) is int and a != b for a, b in extents)
        if differs or len(other.shape) != len(shape):
            raise InvalidArgumentError(
                f"the arrays must have one shape, but have shapes {shape} and {other.shape}"
            )


def check_weights(weights: Array, members: int, shape: tuple[int, ...], axis: int) -> None:
    require_kind(weights.dtype, "biuf", "weights")
    full = (members, *shape[1:]) if axis == 0 else (members,)
    heads = zip(weights.shape[1:], full[1:], strict=False)
    fits = weights.ndim <= len(full) and all(own in (1, extent) for own, extent in heads)
    if weights.shape[:1] != (members,) or not fits:
        raise InvalidArgumentError(
            f"weights must have one value a member or, at axis 0, a shape that is a prefix of "
            f"the members' {full} with 1 in place of any later extents, "
            f"but have shape {weights.shape}"
        )


def check_out(out: Any, backend: Backend, *inputs: Any) -> None:
    """Refuse an `out` that cannot be written, or whose writing would change one of `inputs`."""
    if out is None:
        return
    xp = backend.xp
    if not isinstance(out, xp.ndarray) or is_instance(out, "numpy.ma", "MaskedArray"):
        raise TypeError(f"out must be a plain {xp.__name__} array, not {type(out).__name__}")
    repeats = any(step == 0 and n > 1 for step, n in zip(out.strides, out.shape, strict=True))
    if (repeats and out.size) or (backend is CPU and not out.flags.writeable):
        raise InvalidArgumentError("out is read-only, or a broadcast view")
    for array in inputs:
        if isinstance(array, xp.ndarray) and out.size and array.size and _overlap(out, array):
            raise InvalidArgumentError("out may not overlap an input")


def check_pair(out: Any, backend: Backend, *inputs: Any) -> None:
    if not isinstance(out, tuple | list) or len(out) != 2 or any(each is None for each in out):
        raise TypeError("out must be a pair of arrays, for the values and their positions")
    check_out(out[0], backend, *inputs)
    check_out(out[1], backend, out[0], *inputs)


def _overlap(first: Array, second: Array) -> bool:
    """CuPy's own test would miss two tensors that view one storage, so NumPy's serves for both."""
    return bool(np.may_share_memory(_addresses(first), _addresses(second), _OVERLAP_WORK))


def _addresses(array: Array) -> np.ndarray[Any, Any]:
    """A NumPy array with the same addresses. For a CuPy array, it must never be read."""
    if isinstance(array, np.ndarray):
        return array
    interface = {
        "shape": array.shape,
        "strides": array.strides,
        "typestr": f"|V{array.itemsize}",
        "data": (array.data.ptr, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
