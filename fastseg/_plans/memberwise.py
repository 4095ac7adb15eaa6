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
from .reductions import widened_integers


class MemberwiseCall(GroupedCall):
    __slots__ = ("fill", "out")
    argument = "data"
    reads_segments = False
    """Whether that argument has one row per segment."""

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
            gaps = self.gaps()  # first, so that `out` is untouched if there is no memory for them
            with np.errstate(all="ignore"):
                self.write(self.to_block(result, self.grouping.size))
            if gaps is not None:
                self._fill_rows(result, gaps)
        return self.deliver(result, self.out)

    def inputs(self) -> dict[str, Any]:
        return {self.argument: self.data}

    def gradients(self, names: Collection[str], cotangent: Array) -> dict[str, Array]:
        if not (self.data.size and cotangent.size):
            return self.zero_gradients(names)
        with np.errstate(all="ignore"):
            return dict.fromkeys(names, self.pull(self.to_block(cotangent, self.grouping.size)))

    @staticmethod
    def result_dtype(dtype: DType) -> DType:
        """Check the data's dtype, and return the result's."""
        raise NotImplementedError

    def write(self, out: Array) -> None:
        raise NotImplementedError

    def gaps(self) -> Array | None:
        """The members that need `fill` after `write`, as `Grouping.rows_without` gives them."""
        return None

    def pull(self, cotangent: Array) -> Array:
        raise NotImplementedError

    def _fill_rows(self, result: Array, chosen: Array) -> None:
        if self.grouping.backend is CPU:
            result[(*(slice(None),) * self.start, chosen)] = self.fill
        else:
            mask = chosen.reshape(-1, *(1,) * (result.ndim - self.stop))
            self.grouping.backend.xp.copyto(result, self.fill[0], where=mask)

    def segment_sums(self, members: Array) -> Array:
        sums = self.new_block(members, self.grouping.num_segments, working_dtype(members.dtype))
        self.grouping.fold(total_recipe(sums.dtype), members, sums, gather=False)
        return sums


class Softmax(MemberwiseCall):
    _statistics: tuple[Array, Array] | None = None

    @staticmethod
    def result_dtype(dtype: DType) -> DType:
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


class Cumsum(MemberwiseCall):
    @staticmethod
    def result_dtype(dtype: DType) -> DType:
        require_kind(dtype, "biufc", "cumsum")
        return widened_integers(dtype)

    def write(self, out: Array) -> None:
        block = self.data_block()
        # Bools are read as uint8 and summed as such; the bits of the sum are the same in int64.
        out = out.view("uint64") if block.dtype.kind == "u" else out
        self._scan(block, out, gather=True, reverse=False)

    def pull(self, cotangent: Array) -> Array:
        cotangent = self.for_shares(cotangent)
        shares = self.new_block(cotangent, self.grouping.size, cotangent.dtype)
        self._scan(cotangent, shares, gather=False, reverse=True)
        return self.gradient_from_members(shares)

    def _scan(self, block: Array, out: Array, gather: bool, reverse: bool) -> None:
        runs = self.grouping.runs(gather)
        if not self.grouping.ordered:
            out[...] = 0  # dropped members are in no run
        self.grouping.backend.cumsum(block, runs, out, reverse)


class Broadcast(MemberwiseCall):
    argument = "values"
    reads_segments = True

    @staticmethod
    def result_dtype(dtype: DType) -> DType:
        return dtype

    def write(self, out: Array) -> None:
        table = self.to_block(self.data, self.grouping.num_segments)
        ids = self.grouping.member_ids()
        if not table.dtype.hasobject:
            self.grouping.backend.take(table, ids, out)
        elif table.size:
            table.take(ids, axis=1, out=out, mode="clip")

    def gaps(self) -> Array | None:
        has_fill = self.fill.dtype.hasobject or any(self.fill.tobytes())  # `take` writes zeros
        return self.grouping.dropped() if has_fill else None

    def pull(self, cotangent: Array) -> Array:
        gradient, out = self.new_gradient()
        self.grouping.fold(total_recipe(out.dtype), cotangent, out, gather=False)
        return gradient


class MemberRows(MemberwiseCall):
    @staticmethod
    def result_dtype(dtype: DType) -> DType:
        require_kind(dtype, "f", "a backward rule")
        return dtype

    def write(self, out: Array) -> None:
        grouping = self.grouping
        ids = grouping.member_ids()
        grouping.backend.spread(
            Rule.DEVIATION, Terms(), self.data_block(), ids, grouping.indices, out
        )

    def pull(self, cotangent: Array) -> Array:
        return self.spread_gradient(Rule.SCALE, Terms(factor=cotangent), self.data_block())
