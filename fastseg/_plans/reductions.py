"""One record per reduction, shared by the functions and `Segments` methods that compute it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from fastseg._backend.primitives import Array, DType, Finish, Fold, Recipe
from fastseg._inputs.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    KINDS,
    nearest_value,
    real_dtype,
    require_kind,
    widest_dtype,
)

from . import gradients

if TYPE_CHECKING:
    from .reduce import Reduce


def same_dtype(dtype: DType) -> DType:
    return dtype


def widened_integers(dtype: DType) -> DType:
    return widest_dtype(dtype) if KINDS[dtype] in "biu" else dtype


def float_for_integers(dtype: DType) -> DType:
    return FLOAT64 if KINDS[dtype] in "biu" else dtype


def real_float(dtype: DType) -> DType:
    return real_dtype(float_for_integers(dtype))


@dataclass(frozen=True, eq=False)
class Reduction:
    """What a reduction computes, whatever says which rows go together."""

    name: str
    fold: Fold
    finish: Finish = Finish.TOTAL
    empty: float = 0
    """The value of no members, as `nearest_value` fits it to a dtype."""
    kinds: str = "iufc"
    """The kinds of data that the TensorFlow-named functions take."""
    function_dtype: Callable[[DType], DType] = same_dtype
    """The dtype of an axis reduction's result, from the data's."""
    method_kinds: str = "biufc"
    """The kinds of data that the `Segments` method takes."""
    method_dtype: Callable[[DType], DType] = same_dtype
    """The dtype of the `Segments` method's result, from the data's."""
    gradient: Callable[[Reduce, Array], Array] | None = None

    def traits(self, data: str = "data") -> dict[str, Any]:
        """What every operation that computes it shares of its `Traits`."""
        is_linear = self.gradient is gradients.sum_gradient
        return {
            "data": (data,),
            "differentiable": (data,) if self.gradient else (),
            "linear_in": (data,) if is_linear else (),
        }

    def recipe(self, dtype: DType, empty: float | None = None) -> Recipe:
        """The recipe for a result of `dtype`, perhaps with another value for empty segments."""
        value = nearest_value(self.empty if empty is None else empty, dtype)
        return Recipe(self.fold, self.finish, value)

    def check_dtype(self, dtype: DType) -> str:
        """Return the kind of a dtype that the TensorFlow-named functions take."""
        return require_kind(dtype, self.kinds, self.name)


SUM = Reduction(
    "sum",
    Fold.SUM,
    method_kinds="biufcm",
    method_dtype=widened_integers,
    gradient=gradients.sum_gradient,
)
MEAN = Reduction(
    "mean",
    Fold.SUM,
    Finish.MEAN,
    empty=math.nan,
    method_kinds="biufcMm",
    method_dtype=float_for_integers,
    gradient=gradients.sum_gradient,
)
SQRT_N = Reduction(
    "sqrt_n",
    Fold.SUM,
    Finish.SQRT_N,
    kinds="f",
    method_kinds="biuf",
    method_dtype=float_for_integers,
    gradient=gradients.sum_gradient,
)
PROD = Reduction(
    "prod", Fold.PROD, empty=1, method_dtype=widened_integers, gradient=gradients.product_gradient
)
MIN = Reduction(
    "min",
    Fold.MIN,
    empty=math.inf,
    kinds="iuf",
    method_kinds="biufMm",
    gradient=gradients.extreme_gradient,
)
MAX = Reduction(
    "max",
    Fold.MAX,
    empty=-math.inf,
    kinds="iuf",
    method_kinds="biufMm",
    gradient=gradients.extreme_gradient,
)
VAR = Reduction(
    "var",
    Fold.VARIANCE,
    empty=math.nan,
    kinds="fc",
    function_dtype=real_dtype,
    method_dtype=real_float,
    gradient=gradients.variance_gradient,
)
STD = Reduction(
    "std",
    Fold.VARIANCE,
    Finish.ROOT,
    empty=math.nan,
    kinds="fc",
    function_dtype=real_dtype,
    method_dtype=real_float,
    gradient=gradients.variance_gradient,
)
CENTER = Reduction("center", Fold.VARIANCE, Finish.MEAN, empty=math.nan, kinds="fc")
"""The mean about which a variance is taken. Unlike `MEAN`, it is exact for equal members."""
COV = Reduction(
    "cov", Fold.VARIANCE, empty=math.nan, method_kinds="biuf", method_dtype=float_for_integers
)
"""`Covariance` computes it, and uses this record only for dtypes and the empty value."""
CORR = replace(COV, name="corr", finish=Finish.ROOT)
SQUARES = Reduction("squares", Fold.SQUARES)
NORM = Reduction("euclidean_norm", Fold.SQUARES, Finish.ROOT, gradient=gradients.norm_gradient)
ARGMIN = Reduction(
    "argmin", Fold.ARGMIN, empty=-1, method_kinds="biufMm", method_dtype=lambda _: INT64
)
ARGMAX = Reduction(
    "argmax", Fold.ARGMAX, empty=-1, method_kinds="biufMm", method_dtype=lambda _: INT64
)
ANY = Reduction("any", Fold.ANY, kinds="biufc", method_dtype=lambda _: BOOL)
ALL = Reduction("all", Fold.ALL, empty=1, kinds="biufc", method_dtype=lambda _: BOOL)
COUNT = Reduction(
    "count", Fold.SUM, Finish.COUNT, method_kinds="biufcMm", method_dtype=lambda _: INT64
)
LOGSUMEXP = Reduction(
    "logsumexp",
    Fold.LOGSUMEXP,
    empty=-math.inf,
    kinds="f",
    method_kinds="f",
    gradient=gradients.logsumexp_gradient,
)
