"""How the partial results of each fold start, merge and finish, for data that comes in chunks.

A partial result is a tuple of wide arrays, its fields. Only the last step rounds to the result's
dtype and gives empty segments their value, so neither depends on the chunks.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from fastseg._backend.primitives import Array, DType, Finish, Fold, Recipe
from fastseg._inputs.arrays import cast
from fastseg._inputs.dtypes import FLOAT64, INT64, KINDS, widest_dtype

from .reductions import (
    ALL,
    ANY,
    ARGMAX,
    ARGMIN,
    CENTER,
    COUNT,
    LOGSUMEXP,
    MAX,
    MEAN,
    MIN,
    PROD,
    SQUARES,
    SUM,
    VAR,
    Reduction,
)

if TYPE_CHECKING:
    from .member_chunk import MemberChunk

Fields: TypeAlias = tuple[Array, ...]

_PAIRWISE: dict[Fold, tuple[Reduction, np.ufunc]] = {
    Fold.SUM: (SUM, np.add),
    Fold.PROD: (PROD, np.multiply),
    Fold.MIN: (MIN, np.minimum),
    Fold.MAX: (MAX, np.maximum),
    Fold.ANY: (ANY, np.logical_or),
    Fold.ALL: (ALL, np.logical_and),
    Fold.LOGSUMEXP: (LOGSUMEXP, np.logaddexp),
}


class Chunk(Protocol):
    """One chunk of data, with whatever says which of its rows go together."""

    def fold(self, reduction: Reduction, dtype: DType, empty: float | None = None) -> Array:
        """Reduce into `dtype`. An empty element gets `empty`, or else the reduction's own value."""

    def counts(self) -> Array:
        """How many values each element of a fold has, in a shape that broadcasts to it."""


@dataclass(eq=False, repr=False)  # generating more methods, as `frozen` does, slows the import
class Merger(ABC):
    recipe: Recipe
    data_dtype: DType
    weighted: bool

    @abstractmethod
    def start(self, chunk: Array) -> Fields:
        """The partial result of one chunk."""

    @abstractmethod
    def combine(self, left: Fields, right: Fields) -> Fields:
        """The partial result of two together, in new arrays."""

    @abstractmethod
    def value(self, fields: Fields) -> tuple[Array, Array | None]:
        """The wide result, and which of its elements still need the empty value, if any may."""

    def finish(self, fields: Fields) -> Array:
        value, is_empty = self.value(fields)
        result = cast(np.asarray(value), self.recipe.empty.dtype)
        if is_empty is None or not is_empty.any():
            return result
        return np.where(is_empty, self.recipe.empty[0], result)

    def divide(self, total: Array, divisor: Array) -> Array:
        return total / (np.sqrt(divisor) if self.recipe.finish is Finish.SQRT_N else divisor)


class Pairwise(Merger):
    """A fold whose totals merge by a ufunc. It keeps counts if empty differs from its identity."""

    def start(self, chunk: Chunk) -> Fields:
        fold, dtype = self.recipe.fold, self.recipe.empty.dtype
        reduction = COUNT if self.recipe.finish is Finish.COUNT else _PAIRWISE[fold][0]
        rounds = fold in (Fold.SUM, Fold.PROD, Fold.LOGSUMEXP)
        total = chunk.fold(reduction, widest_dtype(dtype) if rounds else dtype)
        if reduction.recipe(dtype).empty.tobytes() == self.recipe.empty.tobytes():
            return (total,)
        return total, chunk.counts()

    def combine(self, left: Fields, right: Fields) -> Fields:
        merge = _PAIRWISE[self.recipe.fold][1]
        return merge(left[0], right[0]), *map(np.add, left[1:], right[1:])

    def value(self, fields: Fields) -> tuple[Array, Array | None]:
        return fields[0], fields[1] == 0 if fields[1:] else None


class Additive(Merger):
    def combine(self, left: Fields, right: Fields) -> Fields:
        return tuple(map(np.add, left, right))


class Quotient(Additive):
    """A mean or sqrt_n of floats: the sum, and the count or what the weights add up to."""

    def start(self, chunk: MemberChunk) -> Fields:
        if self.weighted:
            return chunk.tally(self.recipe.finish)
        if self.recipe.skipna:
            return chunk.tally(Finish.MEAN)
        return chunk.fold(SUM, widest_dtype(self.recipe.empty.dtype)), chunk.counts()

    def value(self, fields: Fields) -> tuple[Array, Array]:
        total, divisor = fields
        return self.divide(total, divisor), divisor == 0


class IntegerQuotient(Additive):
    """The same for integers, whose sum may pass 64 bits.

    The sum is kept twice: wrapped, which has its low bits, and in float64, which has its high ones.
    """

    def start(self, chunk: Chunk) -> Fields:
        wrapped, count = chunk.fold(SUM, widest_dtype(self.data_dtype)), chunk.counts()
        if self.data_dtype.itemsize < 8:
            return wrapped, wrapped.astype(FLOAT64), count
        return wrapped, chunk.fold(MEAN, FLOAT64, empty=0) * count, count

    def value(self, fields: Fields) -> tuple[Array, Array]:
        wrapped, rounded, count = fields
        divisor = np.maximum(count, 1)
        limits = np.iinfo(wrapped.dtype)
        near = np.clip(rounded / divisor, limits.min, np.nextafter(float(limits.max), 0))
        mean = near.astype(wrapped.dtype)
        # What a near mean leaves of the sum is small, so wrapping arithmetic gets it right.
        left_over = (wrapped - mean * divisor.astype(wrapped.dtype)).astype(INT64)
        correction, remainder = np.divmod(left_over, divisor)
        mean = mean + correction.astype(wrapped.dtype)
        toward_zero = (mean < 0) & (remainder != 0)
        mean = mean + toward_zero
        if KINDS[self.recipe.empty.dtype] == "f":
            mean = mean + (remainder - toward_zero * divisor) / divisor
        return mean * np.sqrt(count) if self.recipe.finish is Finish.SQRT_N else mean, count == 0


class Moments(Merger):
    """A variance: count, mean and sum of squared deviations, merged by Chan's update."""

    def start(self, chunk: Chunk) -> Fields:
        count = chunk.counts()
        # The distance between two chunks' means is lost unless they are far finer than the data.
        mean = chunk.fold(CENTER, np.result_type(widest_dtype(self.data_dtype), FLOAT64), empty=0)
        return count, mean, chunk.fold(VAR, FLOAT64, empty=0) * count

    def combine(self, left: Fields, right: Fields) -> Fields:
        count = left[0] + right[0]
        share = right[0] / np.maximum(count, 1)
        step = right[1] - left[1]
        between = abs(step) * (abs(step) * (left[0] * share))
        return count, left[1] + step * share, left[2] + right[2] + between

    def value(self, fields: Fields) -> tuple[Array, Array]:
        count, _, squares = fields
        variance = squares / (count - self.recipe.ddof)
        value = np.sqrt(variance) if self.recipe.finish is Finish.ROOT else variance
        return value, count <= max(self.recipe.ddof, 0)


class Norm(Additive):
    """A Euclidean norm: the sum of squares."""

    def start(self, chunk: Chunk) -> Fields:
        return (chunk.fold(SQUARES, FLOAT64),)

    def value(self, fields: Fields) -> tuple[Array, None]:
        return np.sqrt(fields[0]), None


class Position(Merger):
    """An argmin or argmax: the extreme value, and the first member that has it."""

    def start(self, chunk: MemberChunk) -> Fields:
        extreme, finder = (MIN, ARGMIN) if self.recipe.fold is Fold.ARGMIN else (MAX, ARGMAX)
        positions = chunk.whole_positions(chunk.fold(finder, INT64))
        return chunk.fold(extreme, self.data_dtype), positions

    def combine(self, left: Fields, right: Fields) -> Fields:
        merge = _PAIRWISE[Fold.MIN if self.recipe.fold is Fold.ARGMIN else Fold.MAX][1]
        best = merge(left[0], right[0])
        first, second = (
            np.where((value == best) | np.isnan(value), position, -1)
            for value, position in (left, right)
        )
        return best, np.where((first < 0) | ((second >= 0) & (second < first)), second, first)

    def value(self, fields: Fields) -> tuple[Array, Array]:
        return fields[1], fields[1] < 0


def merger_for(recipe: Recipe, data_dtype: DType, weighted: bool = False) -> Merger:
    kind: type[Merger] = Pairwise
    if recipe.fold is Fold.VARIANCE:
        kind = Moments
    elif recipe.fold is Fold.SQUARES:
        kind = Norm
    elif recipe.fold in (Fold.ARGMIN, Fold.ARGMAX):
        kind = Position
    elif recipe.finish in (Finish.MEAN, Finish.SQRT_N):
        kind = Quotient if weighted or KINDS[data_dtype] in "fc" else IntegerQuotient
    return kind(recipe, data_dtype, weighted)
