"""The keywords that `Segments` methods share."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ._arrays import as_real
from ._backend import CPU, is_on_gpu
from ._dtypes import exact_value, require_kind
from ._errors import InvalidArgumentError
from ._primitives import Array, Backend, DType, Recipe
from ._reductions import COUNT, Reduction, float_for_integers

# Interleaved views, such as two columns of one array, take NumPy a few steps to tell apart.
_OVERLAP_WORK = 100_000


def method_recipe(
    reduction: Reduction, dtype: DType, fill_value: Any, skipna: bool, weighted: bool, ddof: Any
) -> Recipe:
    kind = require_kind(dtype, reduction.method_kinds, reduction.name)
    result_dtype = float_for_integers(dtype) if weighted else reduction.method_dtype(dtype)
    ddof = as_real(ddof, "ddof")
    if not math.isfinite(ddof):
        raise InvalidArgumentError(f"ddof must be finite, but is {ddof}")
    recipe = reduction.recipe(result_dtype)
    empty = recipe.empty if fill_value is None else exact_value(fill_value, result_dtype)
    skips = kind in "fc" and (bool(skipna) or reduction is COUNT)
    return Recipe(recipe.fold, recipe.finish, empty, skips, ddof)


def check_weights(weights: Array, members: int, shape: tuple[int, ...], axis: int) -> None:
    require_kind(weights.dtype, "biuf", "weights")
    full = (members, *shape[1:]) if axis == 0 else (members,)
    if not weights.ndim or weights.shape != full[: weights.ndim]:
        raise InvalidArgumentError(
            f"weights must have one value a member or, at axis 0, a shape that is a prefix of "
            f"the members' {full}, but have shape {weights.shape}"
        )


def check_out(out: Any, backend: Backend, *inputs: Any) -> None:
    """Refuse an `out` that cannot be written, or whose writing would change one of `inputs`."""
    if out is None:
        return
    xp = backend.xp
    if not isinstance(out, xp.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out must be a plain {xp.__name__} array, not {type(out).__name__}")
    repeats = any(step == 0 and n > 1 for step, n in zip(out.strides, out.shape, strict=True))
    if (repeats and out.size) or (backend is CPU and not out.flags.writeable):
        raise InvalidArgumentError("out is read-only, or a broadcast view")
    for array in inputs:
        if backend is CPU and isinstance(array, np.ndarray):
            overlaps = xp.may_share_memory(out, array, max_work=_OVERLAP_WORK)
        else:
            overlaps = is_on_gpu(array) and backend is not CPU and xp.may_share_memory(out, array)
        if overlaps:
            raise InvalidArgumentError("out may not overlap an input")
