"""The plans of the order statistics, each of which asks the `order` primitive one `Question`.

They compute into new arrays, and only then copy to `out`, which an error must leave as it was.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, DType, Finish, Method, Question, Statistic
from fastseg._inputs.arrays import cast
from fastseg._inputs.dtypes import FLOAT64, INT64, KINDS, nearest_value, require_kind

from .grouped import GroupedCall, check_result
from .grouping import Grouping, total_recipe
from .memberwise import MemberwiseCall

ORDERED_KINDS = "biufMm"


def quantile_dtype(dtype: DType, method: Method) -> DType:
    interpolates = method in (Method.LINEAR, Method.MIDPOINT)
    return FLOAT64 if interpolates and KINDS[dtype] in "biu" else dtype


class OrderCall(GroupedCall):
    """`question.empty` holds the value of an empty element, in the result's dtype."""

    def __init__(
        self, question: Question, data: Array, grouping: Grouping, axis: int, out: Any
    ) -> None:
        super().__init__(data, grouping, axis, axis + 1, paired=False)
        self.question = question
        self.empty: Array = question.empty
        self.out = out

    def inputs(self) -> dict[str, Any]:
        return {"data": self.data}

    def gradients(self, names: Collection[str], cotangent: Array) -> dict[str, Array]:
        if not (self.data.size and cotangent.size):
            return self.zero_gradients(names)
        with np.errstate(all="ignore"):
            return {"data": self.pull(cotangent)}

    def pull(self, cotangent: Array) -> Array:
        raise NotImplementedError

    def ask(self, question: Question, rows: int, dtype: DType = INT64, answers: int = 1) -> Array:
        """A block of `rows` rows, with the data's outer slices once for each of the `answers`."""
        backend = self.grouping.backend
        block = backend.empty((answers * self.outer, rows, self.inner), dtype)
        if block.size:
            out = block.view("uint8") if dtype.kind == "b" else block
            backend.order(question, self.data_block(), self.grouping.runs(), out)
        return block

    def one_per(self, rows: int, dtype: DType) -> tuple[int, ...]:
        """The shape of a result of `rows` rows, which `out` must have."""
        check_result(self.shape_with(rows), dtype, self.out)
        return self.shape_with(rows)

    def selected(self, positions: Array) -> Array:
        values = self.grouping.backend.empty(positions.shape, self.data.dtype)
        self.select(positions, values, self.empty)
        return values


class Argsort(OrderCall):
    def result(self) -> Array:
        kept = self.grouping.kept()
        shape = self.one_per(kept, INT64)
        return self.deliver(self.ask(self.question, kept).reshape(shape), self.out)


class Distinct(OrderCall):
    def result(self) -> Array:
        shape = self.one_per(self.grouping.num_segments, INT64)
        counts = self.ask(self.question, self.grouping.num_segments).reshape(shape)
        if self.empty[0]:
            counts = self.grouping.backend.xp.where(counts == 0, self.empty[0], counts)
        return self.deliver(counts, self.out)


class Mode(OrderCall):
    def result(self) -> Array:
        shape = self.one_per(self.grouping.num_segments, self.data.dtype)
        positions = self.ask(self.question, self.grouping.num_segments)
        return self.deliver(self.selected(positions).reshape(shape), self.out)


class Top(OrderCall):
    def __init__(self, *arguments: Any, k: int) -> None:
        super().__init__(*arguments)
        self.k = k

    def result(self) -> tuple[Array, Array]:
        before, segments = self.data.shape[: self.start], self.grouping.num_segments
        shape = (*before, segments, self.k, *self.data.shape[self.stop :])
        values_out, positions_out = self.out or (None, None)
        check_result(shape, self.data.dtype, values_out)
        check_result(shape, INT64, positions_out)
        positions = self._positions()
        values = self.deliver(self.selected(positions).reshape(shape), values_out)
        return values, self.deliver(positions.reshape(shape), positions_out)

    def pull(self, cotangent: Array) -> Array:
        return self.gradient_of_selection(self._positions(), cotangent)

    def _positions(self) -> Array:
        return self.ask(self.question, self.grouping.num_segments * self.k)


class Quantile(OrderCall):
    def __init__(self, *arguments: Any, leading: tuple[int, ...]) -> None:
        """`leading` is the shape of `q`."""
        super().__init__(*arguments)
        self.leading = leading

    def result(self) -> Array:
        segments, dtype = self.grouping.num_segments, self.empty.dtype
        shape = (*self.leading, *self.shape_with(segments))
        check_result(shape, dtype, self.out)
        values = self.ask(self.question, segments, dtype, len(self.question.q))
        return self.deliver(values.reshape(shape), self.out)

    def pull(self, cotangent: Array) -> Array:
        """A quantile's two neighbours share its cotangent. If it is NaN, the first NaN gets it."""
        grouping, xp, question = self.grouping, self.grouping.backend.xp, self.question
        in_order = self.ask(Question(Statistic.SORT), grouping.size)  # `kept` would wait for a GPU
        offsets: Array = grouping.runs().offsets
        starts, stops = offsets[:-1].reshape(-1, 1), offsets[1:].reshape(-1, 1)
        counts = self.new_block(in_order, grouping.num_segments, INT64)
        grouping.fold(total_recipe(INT64, Finish.COUNT, skipna=True), self.data_block(), counts)
        is_nan = (counts < stops - starts) & (not question.skipna)
        cotangents = cast(cotangent, FLOAT64).reshape(len(question.q), *counts.shape)
        shape = (self.outer, len(question.q), 2, *counts.shape[1:])
        slots, shares = xp.empty(shape, INT64), xp.empty(shape, FLOAT64)
        for number, q in enumerate(question.q):
            place = _moved(xp, xp.where(is_nan, counts, q * (counts - 1)), question.method)
            lower = xp.floor(place)
            for side, share in enumerate([1 - (place - lower), place - lower]):
                is_used = (share > 0) & (is_nan | (counts > 0))
                slots[:, number, side] = xp.where(is_used, starts + lower.astype(INT64) + side, -1)
                shares[:, number, side] = share * cotangents[number]
        slots = slots.reshape(self.outer, -1, self.inner)
        positions = grouping.backend.empty(slots.shape, INT64)
        grouping.backend.take(in_order, slots, positions, nearest_value(-1, INT64))
        return self.gradient_of_selection(positions, shares)


def _moved(xp: Any, place: Array, method: Method) -> Array:
    """The place at which LINEAR gives what `method` does."""
    if method is Method.MIDPOINT:
        return (xp.floor(place) + xp.ceil(place)) / 2
    rounding = {Method.LOWER: xp.floor, Method.HIGHER: xp.ceil, Method.NEAREST: xp.rint}
    return rounding[method](place) if method in rounding else place


class Rank(MemberwiseCall):
    skips_dropped = compares = True

    def __init__(self, *arguments: Any, question: Question) -> None:
        super().__init__(*arguments)
        self.question = question

    @classmethod
    def result_dtype(cls, dtype: DType) -> DType:
        require_kind(dtype, ORDERED_KINDS, "rank")
        return FLOAT64

    def new_result(self, rows: int, dtype: DType, out: Array | None) -> Array:
        check_result(self.shape_with(rows), dtype, out)
        return super().new_result(rows, dtype, None)

    def write(self, out: Array) -> None:
        self.grouping.backend.order(self.question, self.data_block(), self.grouping.runs(), out)
