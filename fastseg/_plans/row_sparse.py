"""A gathered sum, mean or sqrt_n whose data's gradient has only the rows that were gathered."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from fastseg._backend.primitives import Array, Runs
from fastseg._errors import InvalidArgumentError

from .call import RowSparse
from .gradients import rows_of
from .grouping import total_recipe
from .reduce import Reduce


class RowSparseReduce(Reduce):
    __slots__ = ()

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.grouping.indices is None:
            raise InvalidArgumentError(
                "sparse_gradient needs a Segments with indices: without them, every row is a member"
            )
        if self.start:
            raise InvalidArgumentError(f"sparse_gradient needs axis 0, not axis {self.start}")

    def zero_gradients(self, names: Collection[str]) -> dict[str, Array]:
        gradients = super().zero_gradients([name for name in names if name != "data"])
        if "data" in names:
            gradients["data"] = self._new_rows()[0]
            gradients["data"].values[...] = 0
        return gradients

    def scaled_gradient(self, scale: Array, factor: Array | None) -> RowSparse:
        gradient, by_row = self._new_rows()
        rows, values = gradient
        if values.size:
            out = self.to_block(values, len(rows))
            self.grouping.backend.reduce(total_recipe(out.dtype), scale, by_row, out, factor)
            if self.recipe.skipna:
                self.clear_skipped(values, rows_of(self.data, rows, rows.shape))
        return gradient

    def _new_rows(self) -> tuple[RowSparse, Runs]:
        rows, by_row = self.grouping.compacted(len(self.data))
        values = self.grouping.backend.empty(self.shape_with(len(rows)), self.data.dtype)
        return RowSparse(rows.copy(), values), by_row  # the grouping keeps its own rows
