"""Recipes for seeded random inputs, which NumPy or CuPy (`xp`) carries out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np

Array: TypeAlias = Any
Spread: TypeAlias = Literal["even", "skew", "mostly empty"]


def resize(count: int, scale: float) -> int:
    """Scale a number of rows or segments, keeping a few."""
    return max(min(count, 4), round(count * scale))


@dataclass(frozen=True)
class Values:
    """Uniform values: floats in [low, 1), or integers below 100."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -1.0
    nan_share: float = 0.0
    order: Literal["C", "F"] = "C"

    def scaled(self, scale: float) -> Values:
        return replace(self, shape=(resize(self.shape[0], scale), *self.shape[1:]))

    def make(self, xp: Any, seed: int) -> Array:
        rng = xp.random.default_rng(seed)
        dtype = np.dtype(self.dtype)
        if dtype.kind in "iu":
            values = rng.integers(0, 100, self.shape, dtype=np.int32)
        elif dtype.kind == "c":
            pairs = self._floats(rng, (*self.shape, 2), np.finfo(dtype).dtype)
            values = pairs.view(dtype).reshape(self.shape)
        else:
            values = self._floats(rng, self.shape, dtype)
        return values.astype(dtype, order=self.order, copy=False)

    def _floats(self, rng: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        values = rng.random(shape, dtype=np.float64 if dtype == np.float64 else np.float32)
        values *= 1 - self.low
        values += self.low
        if self.nan_share:
            values[rng.random(shape, dtype=np.float32) < self.nan_share] = np.nan
        return values


@dataclass(frozen=True)
class Ids:
    """Ids in [0, limit).

    "skew" is Zipf with exponent 1, and "mostly empty" uses one id in a hundred. In both, the
    favoured ids lie anywhere in the range.
    """

    count: int
    limit: int
    spread: Spread = "even"
    is_sorted: bool = False
    dtype: str = "int32"
    fixed_limit: bool = False

    def scaled(self, scale: float) -> Ids:
        limit = self.limit if self.fixed_limit else resize(self.limit, scale)
        return replace(self, count=resize(self.count, scale), limit=limit)

    def make(self, xp: Any, seed: int) -> Array:
        rng = xp.random.default_rng(seed)
        if self.spread == "even":
            ids = rng.integers(0, self.limit, self.count, dtype=np.int32)
        else:
            by_rank = xp.argsort(rng.random(self.limit))
            ids = by_rank[self._ranks(xp, rng)]
        ids = ids.astype(self.dtype, copy=False)
        if self.is_sorted:
            ids.sort()
            ids[-1] = self.limit - 1  # TensorFlow takes the number of segments from the last id
        return ids

    def _ranks(self, xp: Any, rng: Any) -> Array:
        if self.spread == "mostly empty":
            return rng.integers(0, max(1, self.limit // 100), self.count)
        # Summed on the host: a GPU's float scan may round differently in each process.
        cumulative = np.cumsum(1 / np.arange(1, self.limit + 1))
        return xp.searchsorted(xp.asarray(cumulative / cumulative[-1]), rng.random(self.count))
