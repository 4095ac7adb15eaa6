"""The sums behind a covariance, a correlation or a weighted variance, and their arithmetic.

The CPU's kernel does the same in `_cpu_kernels/moments/moments.h`, which explains the anchors.
"""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from fastseg._backend.primitives import Array, Finish, Recipe
from fastseg._inputs.devices import backend_of


class Sums(NamedTuple):
    """Of each element of a result, in float64, with one more axis for the *variables*.

    Those are x and y, which have no weights; or weighted data, or its real and imaginary parts.
    The first two fields are shared by the variables, and have the extent 1 on that axis.
    """

    weight: Array
    """The sum of the weights, or the count."""
    extra: Array
    """The sum of the weights' magnitudes, or of the products of x's and y's distances."""
    anchor: Array
    distances: Array
    """The weighted sum of the distances from the anchor."""
    squares: Array

    @property
    def xp(self) -> Any:
        return backend_of(self.weight).xp

    def offset(self) -> Array:
        """How far the mean is from the anchor. One float could round away small distances."""
        return self.distances / self.weight

    def is_empty(self, ddof: float) -> Array:
        return self.weight <= max(ddof, 0)

    def value(self, recipe: Recipe, weighted: bool) -> Array:
        """The result, where it is not empty. Its last axis has the extent 1."""
        is_root = recipe.finish is Finish.ROOT
        if not weighted:
            return self.correlation() if is_root else self._products() / (self.weight - recipe.ddof)
        variance = self.spread(True).sum(axis=-1, keepdims=True) / (self.weight - recipe.ddof)
        return self.xp.sqrt(variance) if is_root else variance

    def spread(self, weighted: bool) -> Array:
        """The sums of squares about the means. Only negative weights can make them negative."""
        squares = self._central(self.squares, self.distances, self.distances)
        is_rounding = (squares < 0) & (self.weight == self._mass(weighted))
        return self.xp.where(is_rounding, 0.0, squares)

    def correlation(self) -> Array:
        xp = self.xp
        of_x, of_y = _halves(self.spread(False))
        # One root makes corr(x, x) exactly 1. Two stay in range where the product does not.
        both = of_x * of_y
        norm = xp.where(_is_normal(both), xp.sqrt(both), xp.sqrt(of_x) * xp.sqrt(of_y))
        ratio = xp.minimum(xp.maximum(self._products() / norm, -1.0), 1.0)
        return xp.where(_is_normal(of_x) & _is_normal(of_y), ratio, xp.nan)

    def merged(self, other: Sums, weighted: bool) -> Sums:
        mass, other_mass = self._mass(weighted), other._mass(weighted)
        base = self.xp.where(other_mass > mass, other.anchor, self.anchor)
        excess = sum(each.distances + each.weight * (each.anchor - base) for each in (self, other))
        mean = finite_or(base + excess / (mass + other_mass), base)
        left, right = self._about(mean, weighted), other._about(mean, weighted)
        return Sums(
            left.weight + right.weight,
            left.extra + right.extra,
            mean,
            left.distances + right.distances,
            left.squares + right.squares,
        )

    def _mass(self, weighted: bool) -> Array:
        return self.extra if weighted else self.weight

    def _products(self) -> Array:
        return self._central(self.extra, *_halves(self.distances))

    def _central(self, products: Array, first: Array, second: Array) -> Array:
        """Products about the means. A NaN or infinite member shows in the sums of distances."""
        zero_or_nan = (first - first) + (second - second)
        return products - finite_or(first * (second / self.weight), zero_or_nan)

    def _about(self, anchor: Array, weighted: bool) -> Sums:
        gap = self.anchor - anchor
        distances = self.distances + self.weight * gap
        squares = self._shifted(self.squares, gap * (self.distances + distances))
        if weighted:
            return Sums(self.weight, self.extra, anchor, distances, squares)
        change = gap[..., :1] * distances[..., 1:] + gap[..., 1:] * self.distances[..., :1]
        return Sums(self.weight, self._shifted(self.extra, change), anchor, distances, squares)

    def _shifted(self, total: Array, change: Array) -> Array:
        """A sum that has overflowed stays infinite, rather than meeting the opposite infinity."""
        return self.xp.where(self.xp.isfinite(total), total + change, total)


def finite_or(value: Array, other: Array) -> Array:
    xp = backend_of(value).xp
    return xp.where(xp.isfinite(value), value, other)


def _halves(pair: Array) -> tuple[Array, Array]:
    return pair[..., :1], pair[..., 1:]


def _is_normal(size: Array) -> Array:
    return (size >= sys.float_info.min) & (size <= sys.float_info.max)
