"""Gradients written in fastseg's own calls, so that they have gradients too: `Traits.backward`."""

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
