"""The `Segments` methods whose result has one row per member."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, DType, Finish, Fold, Recipe, Rule, Terms
from fastseg._inputs.devices import CPU
from fastseg._inputs.dtypes import nearest_value, require_kind, working_dtype

from .grouped import GroupedCall
from .grouping import Grouping, total_recipe


class MemberwiseCall(GroupedCall):
    __slots__ = ("fill", "out")
    argument = "data"
    reads_segments = False
    """Whether that argument has one row per segment."""
    skips_dropped = False
    """Whether `write` leaves the dropped members to be filled."""
    compares = False
    """Whether the result depends on the order of the values."""

    def __init__(
        self, data: Array, grouping: Grouping, axis: int, out: Array | None, fill: Array
    ) -> None:
        """`fill` is a NumPy vector that holds the value of a dropped member."""
        super().__init__(data, grouping, axis, axis + 1, paired=data.dtype.kind == "c")
        self.out = out
        self.fill = fill

    def result(self) -> Array:
        result = self.new_result(self.grouping.size, self.result_dtype(self.data.dtype), self.out)
        if result.size:
            # These come first, so that `out` is untouched if there is no memory for them.
            dropped = self.grouping.dropped() if self.skips_dropped else None
            with np.errstate(all="ignore"):
                self.write(self.to_block(result, self.grouping.size))
            self.fill_rows(result, self.start, dropped, self.fill)
        return self.deliver(result, self.out)

    def inputs(self) -> dict[str, Any]:
        return {self.argument: self.data}

    def gradients(self, names: Collection[str], cotangent: Array) -> dict[str, Array]:
        if not (self.data.size and cotangent.size):
            return self.zero_gradients(names)
        with np.errstate(all="ignore"):
            return dict.fromkeys(names, self.pull(self.to_block(cotangent, self.grouping.size)))

    @classmethod
    def result_dtype(cls, dtype: DType) -> DType:
        """Check the data's dtype, and return the result's."""
        raise NotImplementedError

    def write(self, out: Array) -> None:
        raise NotImplementedError

    def pull(self, cotangent: Array) -> Array:
        raise NotImplementedError

    def fill_rows(self, array: Array, axis: int, dropped: Array | None, fill: Array) -> None:
        """Write a NumPy vector's one value to the rows that `Grouping.dropped` gave."""
        if dropped is None:
            return
        if self.grouping.backend is CPU:
            array[(*(slice(None),) * axis, dropped)] = fill
        else:
            mask = dropped.reshape(-1, *(1,) * (array.ndim - axis - 1))
            self.grouping.backend.xp.copyto(array, fill[0], where=mask)

    def segment_sums(self, members: Array) -> Array:
        sums = self.new_block(members, self.grouping.num_segments, working_dtype(members.dtype))
        self.grouping.fold(total_recipe(sums.dtype), members, sums, gather=False)
        return sums


class Softmax(MemberwiseCall):
    _statistics: tuple[Array, Array] | None = None

    @classmethod
    def result_dtype(cls, dtype: DType) -> DType:
        require_kind(dtype, "f", "softmax")
        return dtype

    def write(self, out: Array) -> None:
        peak, total = self.statistics()
        self.spread(Rule.SOFTMAX, Terms(center=peak, scale=1 / total), out)

    def pull(self, cotangent: Array) -> Array:
        peak, total = self.statistics()
        terms = Terms(center=peak, scale=1 / total, factor=cotangent)
        # One buffer holds softmax * cotangent until that is summed, and then the members' shares.
        shares = self.new_block(cotangent, self.grouping.size, total.dtype)
        self.spread(Rule.SOFTMAX, terms, shares)
        self.spread(Rule.SOFTMAX, terms._replace(shift=self.segment_sums(shares)), shares)
        return self.gradient_from_members(shares)

    def statistics(self) -> tuple[Array, Array]:
        """Each segment's largest value, and its sum of exp(x - largest)."""
        if self._statistics is None:
            block = self.data_block()
            working = working_dtype(block.dtype)
            peak = self.new_block(block, self.grouping.num_segments, working)
            total = self.new_block(block, self.grouping.num_segments, working)
            recipe = Recipe(Fold.LOGSUMEXP, Finish.PEAK, nearest_value(0, working))
            self.grouping.fold(recipe, block, peak, side=total)
            self._statistics = peak, total
        return self._statistics

    def spread(self, rule: Rule, terms: Terms, out: Array, dropped: float = 0.0) -> None:
        grouping = self.grouping
        ids = grouping.member_ids()
        grouping.backend.spread(
            rule, terms, self.data_block(), ids, grouping.indices, out, dropped=dropped
        )


class LogSoftmax(Softmax):
    def write(self, out: Array) -> None:
        peak, total = self.statistics()
        terms = Terms(center=peak, shift=self.grouping.backend.xp.log(total))
        self.spread(Rule.DEVIATION, terms, out, dropped=-math.inf)

    def pull(self, cotangent: Array) -> Array:
        peak, total = self.statistics()
        terms = Terms(center=peak, scale=self.segment_sums(cotangent) / total, factor=cotangent)
        return self.spread_gradient(Rule.RESIDUAL, terms, self.data_block())


class Broadcast(MemberwiseCall):
    argument = "values"
    reads_segments = True

    @classmethod
    def result_dtype(cls, dtype: DType) -> DType:
        return dtype

    def write(self, out: Array) -> None:
        table = self.data.reshape(self.outer, self.grouping.num_segments, self.inner)
        self.grouping.backend.take(
            table, self.grouping.member_ids(), out.view(table.dtype), self.fill
        )

    def pull(self, cotangent: Array) -> Array:
        gradient, out = self.new_gradient()
        self.grouping.fold(total_recipe(out.dtype), cotangent, out, gather=False)
        return gradient


class Shift(MemberwiseCall):
    def __init__(self, *arguments: Any, periods: int) -> None:
        super().__init__(*arguments)
        self.periods = max(-self.grouping.size, min(periods, self.grouping.size))

    @classmethod
    def result_dtype(cls, dtype: DType) -> DType:
        return dtype

    def write(self, out: Array) -> None:
        self.select(self.grouping.shifted(self.periods), out.view(self.data.dtype), self.fill)

    def pull(self, cotangent: Array) -> Array:
        sources = self.grouping.shifted(self.periods)
        return self.gradient_of_selection(sources, cotangent.view(self.data.dtype))
