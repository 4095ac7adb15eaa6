"""Gradients written in fastseg's own calls, so that they have gradients too: `Traits.backward`.

Whatever is left out is replaced before any arithmetic, where its NaN would reach those gradients.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from fastseg._backend.primitives import Array
from fastseg._vjp import vjp

if TYPE_CHECKING:
    from .segments import Segments


def covariance(
    xp: Any,
    names: Collection[str],
    cotangent: Array,
    *,
    self: Segments,
    x: Array,
    y: Array,
    axis: int,
    ddof: float,
    skipna: bool,
    **_: Any,
) -> dict[str, Array]:
    is_kept = ~(xp.isnan(x) | xp.isnan(y)) | (not skipna)
    count = self.sum(xp.where(is_kept, xp.ones_like(x), 0), axis=axis)
    is_live = count > max(ddof, 0)
    slope = xp.where(is_live, cotangent, 0) / xp.where(is_live, count - ddof, 1)
    slopes = self.broadcast(slope, axis=axis)
    gradients = {}
    for name in names:
        other = xp.where(is_kept, y if name == "x" else x, 0)
        mean = self.sum(other, axis=axis) / xp.where(count > 0, count, 1)
        members, add_to_rows = vjp(self._member_rows, other, axis=axis)
        shares = slopes * (members - self.broadcast(mean, axis=axis))
        gradients[name] = xp.where(is_kept, add_to_rows(shares), 0)
    return gradients


def correlation(
    xp: Any,
    names: Collection[str],
    cotangent: Array,
    *,
    self: Segments,
    x: Array,
    y: Array,
    axis: int,
    skipna: bool,
    **_: Any,
) -> dict[str, Array]:
    """The chain rule through cov(x, y) / sqrt(cov(x, x) * cov(y, y))."""
    if skipna:
        x, y = xp.where(xp.isnan(y), xp.nan, x), xp.where(xp.isnan(x), xp.nan, y)
    options: dict[str, Any] = {"axis": axis, "skipna": skipna, "ddof": 0, "fill_value": 0}
    arrays = {"x": x, "y": y}
    variances = {name: self.cov(each, each, **options) for name, each in arrays.items()}
    is_flat = (variances["x"] == 0) | (variances["y"] == 0)
    variances = {name: xp.where(is_flat, 1, each) for name, each in variances.items()}
    slope = xp.where(is_flat, 0, cotangent) / xp.sqrt(variances["x"]) / xp.sqrt(variances["y"])
    gradients = covariance(xp, names, slope, self=self, x=x, y=y, **options)
    product = self.cov(x, y, **options)
    for name in names:
        own, own_slope = arrays[name], slope * (product / variances[name])
        along_own = covariance(xp, ["x"], own_slope, self=self, x=own, y=own, **options)
        gradients[name] = gradients[name] - along_own["x"]
    return gradients


def variance(
    xp: Any,
    names: Collection[str],
    cotangent: Array,
    *,
    self: Segments,
    data: Array,
    weights: Array | None,
    axis: int,
    ddof: float,
    skipna: bool,
    **_: Any,
) -> dict[str, Array]:
    """For a distance d from the mean: 2 w d, and |d|**2 - variance, over the divisor."""
    parts = [data.real, data.imag] if data.is_complex() else [data]
    is_kept = xp.where(xp.isnan(data) & bool(skipna), 0, xp.ones_like(parts[0]))
    is_kept, add_to_rows = vjp(self._member_rows, is_kept, axis=axis)
    _, total = vjp(self.broadcast, xp.zeros_like(cotangent), axis=axis)
    # Weights line up with the axes from `axis` on.
    spare_axes = 0 if weights is None else data.ndim - axis % data.ndim - weights.ndim
    factors = is_kept if weights is None else weights[(..., *[None] * spare_axes)]
    is_empty = total(xp.where(is_kept != 0, factors, 0)) <= max(ddof, 0)
    takes_part = (is_kept != 0) & (self.broadcast(is_empty.to(is_kept.dtype), axis=axis) == 0)
    factors = xp.where(takes_part, factors, 0)
    weight = xp.where(is_empty, abs(ddof) + 1, total(factors))
    slopes = self.broadcast(xp.where(is_empty, 0, cotangent) / (weight - ddof), axis=axis)

    distances = []
    for part in parts:
        members = xp.where(takes_part, self._member_rows(part, axis=axis), 0)
        for _round in range(2):  # the second takes away the rounding of the first mean
            members = members - self.broadcast(total(factors * members) / weight, axis=axis)
        distances.append(members)
    gradients = {}
    if "data" in names:
        by_part = [add_to_rows(2 * slopes * factors * each) for each in distances]
        gradients["data"] = xp.complex(*by_part) if data.is_complex() else by_part[0]
    if weights is not None and "weights" in names:
        squares = sum(each * each for each in distances)
        value = self.broadcast(total(factors * squares) / (weight - ddof), axis=axis)
        shares = xp.where(takes_part, slopes * (squares - value), 0)
        by_weight = shares.sum_to_size(*weights.shape, *[1] * spare_axes)
        gradients["weights"] = by_weight.reshape(weights.shape)
    return gradients


def standard_deviation(
    xp: Any, names: Collection[str], cotangent: Array, *, self: Segments, **arguments: Any
) -> dict[str, Array]:
    arguments["fill_value"] = 0
    squared = self.var(**arguments)
    is_flat = squared == 0
    slope = xp.where(is_flat, 0, cotangent) / (2 * xp.sqrt(xp.where(is_flat, 1, squared)))
    return variance(xp, names, slope, self=self, **arguments)
