"""Which members belong to which segment, and folding data by that."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from fastseg._backend import cpu
from fastseg._backend.primitives import (
    Array,
    Backend,
    DType,
    Fault,
    Finish,
    Fold,
    Recipe,
    Rule,
    Runs,
    Scan,
    Terms,
)
from fastseg._inputs.devices import CPU
from fastseg._inputs.dtypes import INT32, INT64, nearest_value
from fastseg._inputs.explain import ids_changed

from .panels import fold_by_panels, panel_width

T = TypeVar("T")

# `compacted` sorts by digits of at least this many bits, and more if there are as many members.
_LEAST_DIGIT_BITS = 11


def total_recipe(dtype: DType, finish: Finish = Finish.TOTAL, skipna: bool = False) -> Recipe:
    """A sum, or a last step on one, in which an empty segment is 0."""
    return Recipe(Fold.SUM, finish, nearest_value(0, dtype), skipna)


def _negatives(ids: Array) -> Array | None:
    return np.flatnonzero(ids < 0) if CPU.id_range([ids])[0] < 0 else None


class Grouping:
    """The segments of `size` members, on one backend. It orders them only when a fold needs that.

    It is made from ids (`ordered` if they must be sorted), from offsets, from both, or from neither
    for one segment of all rows. `explain` raises the error for bad ids; it is None for ids that
    have been checked, and then nothing here waits for a GPU. Threads may share a grouping: two that
    build the same thing at once both use the one that is finished first.
    """

    __slots__ = (
        "__weakref__",
        "_kept",
        "backend",
        "explain",
        "ids",
        "indices",
        "num_segments",
        "offsets",
        "ordered",
        "size",
    )

    def __init__(
        self,
        backend: Backend,
        size: int,
        num_segments: int = 1,
        ids: Array | None = None,
        explain: Callable[[], None] | None = None,
        ordered: bool = False,
        indices: Array | None = None,
        offsets: Array | None = None,
    ) -> None:
        self.backend = backend
        self.size = size
        self.num_segments = num_segments
        self.ids = ids
        self.explain = explain
        self.ordered = ordered or ids is None
        self.indices = indices
        self.offsets = offsets
        self._kept: dict[Hashable, Callable[[], Any]] = {}

    def fold(
        self,
        recipe: Recipe,
        data: Array,
        out: Array,
        weights: Array | None = None,
        side: Array | None = None,
        gather: bool = True,
    ) -> Fault:
        """Reduce a block into `out`. Without `gather`, the block has one row per member.

        It chooses between scattering the rows and ordering them, as `quick.OneFold` does.
        """
        backend = self.backend
        if data.ndim == 3 and out.size:
            width = panel_width(self, recipe, data, weights, side is not None, gather)
            if width:
                fold_panel = functools.partial(self.fold, recipe, weights=weights, gather=gather)
                return fold_by_panels(fold_panel, width, data, out, side)
        rows = self.indices if gather else None
        # A grouping of checked ids may belong to a `Segments`, which is reused and takes `out`.
        is_kept = self.explain is None
        # Only the input decides, so that an order kept from an earlier call changes no bits.
        if not self.ordered:
            segments = self.num_segments
            offsets = cpu.runs_if_sorted(self.ids, segments) if backend is CPU else None
            if offsets is not None:
                return backend.reduce(recipe, data, Runs(offsets, None, rows), out, weights, side)
            is_tallied = side is not None or (weights is not None and recipe.finish != Finish.TOTAL)
            is_simple = rows is None and weights is None
            keeps_order = is_kept or not out.flags.c_contiguous  # the other panels use it too
            if backend.prefers_scatter(
                recipe, data, self.size, segments, is_tallied, is_simple, keeps_order
            ):
                return backend.scatter(recipe, data, self.ids, rows, out, weights, side)
        elif backend is CPU and self.ids is not None and not is_kept:
            is_plain = weights is None and side is None
            if is_plain and cpu.scatter_sorted(recipe, data, self.ids, rows, out):
                return False
        runs, fault = self._keep("order", self._order)
        if rows is not None:
            runs = self._gathering(runs)
        return fault | backend.reduce(recipe, data, runs, out, weights, side)

    def dot(self, terms: Terms, data: Array, out: Array, skipna: bool = False) -> None:
        """Run the `dot` primitive on these members."""
        is_scattered = self.backend is CPU and not self.ordered and self.indices is not None
        if not (is_scattered and cpu.prefers_dot_by_runs(terms, data, out, skipna)):
            self.backend.dot(terms, data, self.member_ids(), self.indices, out, skipna)
            return
        offsets, members, rows = self.runs()
        ids = self._keep("slots", lambda: CPU.label_slots(offsets, self.kept()))
        if len(ids) < self.size:
            out[...] = 0
        cpu.plain_dot(terms.scale, data, ids, rows, out, members)

    def send_to_rows(self, scale: Array, factor: Array | None, out: Array) -> None:
        """The transpose of a sum: each member adds its segment's `scale` times its own `factor`."""
        ids = self.member_ids()
        if self.indices is not None:
            self.transposed(out.shape[1]).fold(total_recipe(out.dtype), scale, out, factor)
        elif factor is None and ids is not None and scale.dtype == out.dtype:
            self.backend.take(scale, ids, out)
        else:
            self.backend.spread(Rule.SCALE, Terms(scale=scale, factor=factor), None, ids, None, out)

    def scan(
        self,
        kind: Scan,
        data: Array,
        out: Array,
        reverse: bool = False,
        skipna: bool = False,
        gather: bool = True,
    ) -> None:
        """Write each member's running total. A dropped member's row gets anything."""
        streams = self.backend is CPU and not self.ordered
        if streams and cpu.prefers_scan_by_ids(data, self.size, self.num_segments):
            rows = self.indices if gather else None
            cpu.scan_by_ids(kind, data, self.ids, rows, self.num_segments, out, reverse, skipna)
        else:
            self.backend.scan(kind, data, self.runs(gather), out, reverse, skipna)

    def check(self, fault: Fault) -> None:
        """Raise the error behind a fault, if there was one."""
        if self.explain is not None and fault:
            self.explain()
            raise ids_changed()

    def runs(self, gather: bool = True) -> Runs:
        runs = self._keep("order", self._order)[0]
        return self._gathering(runs) if gather and self.indices is not None else runs

    def member_ids(self) -> Array | None:
        """Each member's segment, or None for the one segment of all rows."""
        if self.ids is not None or self.offsets is None:
            return self.ids
        return self._keep("ids", lambda: self.backend.label_slots(self.offsets, self.size))

    def dropped(self) -> Array | None:
        """The members in no segment. On a GPU they are a mask, as counting them means a wait."""
        ids: Any = self.ids
        if self.ordered:
            return None
        return self._keep("dropped", lambda: _negatives(ids) if self.backend is CPU else ids < 0)

    def kept(self) -> int:
        """The number of members that are in a segment."""
        if self.ordered:
            return self.size
        offsets: Any = self.runs(gather=False).offsets
        return self._keep("kept", lambda: int(offsets[-1]))

    def shifted(self, periods: int) -> Array:
        """For each member, the one that is `periods` before it in its segment, or -1."""
        if self.backend is CPU and not self.ordered and abs(periods) == 1:
            return cpu.neighbours_by_ids(self.ids, self.num_segments, periods < 0)
        return self.backend.shift_members(self.runs(gather=False), periods, self.size)

    def rows_of(self, members: Array) -> Array:
        """The rows of the data for a contiguous array of members' positions. -1 stays."""
        return members if self.indices is None else self._pick(self.indices, members)

    def counts(self) -> Array:
        """The number of members in each segment."""
        return self._keep("counts", self._count)

    def transposed(self, rows: int) -> Grouping:
        """Group the members by their row in a table of `rows`, gathering by their segment."""

        def build() -> Grouping:
            return Grouping(self.backend, self.size, rows, self.indices, indices=self.member_ids())

        return self._keep(("transposed", rows), build)

    def compacted(self, rows: int) -> tuple[Array, Runs]:
        """The rising int64 rows that are gathered from a table, and `transposed` runs for those.

        Its cost does not grow with the table's `rows`. It waits for a GPU.
        """
        return self._keep(("compacted", rows), lambda: self._compact(rows))

    def _keep(self, key: Hashable, build: Callable[[], T]) -> T:
        getter = self._kept.get(key)
        if getter is None:
            if self.backend.is_capturing():
                return build()  # which is not written until the graph runs, so it can't be kept
            # Replacing a racing thread's value would free it under a GPU stream that reads it.
            getter = self._kept.setdefault(key, self.backend.share(build()))
        value: T = getter()
        return value

    def _order(self) -> tuple[Runs, Fault]:
        if self.ids is None or self.offsets is not None:
            return Runs(self.offsets), False
        if self.ordered:
            offsets, fault = self.backend.find_runs(self.ids, self.num_segments)
            return Runs(offsets), fault
        offsets, members, fault = self.backend.sort_members(self.ids, self.num_segments)
        return Runs(offsets, members, members), fault

    def _gathering(self, runs: Runs) -> Runs:
        offsets, members, _ = runs
        if members is None:
            return Runs(offsets, None, self.indices)
        return Runs(offsets, members, self._keep("rows", lambda: self._pick(self.indices, members)))

    def _compact(self, rows: int) -> tuple[Array, Runs]:
        """A radix sort of the indices, whose last digit has the sign that drops a member."""
        if self.backend is CPU and cpu.can_compact(self.size, rows):
            distinct, *runs = cpu.compact(self.indices, self.member_ids(), rows)
            return distinct, Runs(*runs)
        xp, sort_members = self.backend.xp, self.backend.sort_members
        indices: Any = self.indices
        row_bits = max(min(rows - 1, np.iinfo(indices.dtype).max), 1).bit_length()
        passes = -(-row_bits // max(self.size.bit_length(), _LEAST_DIGIT_BITS))
        bits = -(-row_bits // passes)
        members: Any = None
        for number in range(passes):
            digits = indices >> (number * bits)
            if number < passes - 1:
                digits &= (1 << bits) - 1
            offsets, order, _ = sort_members(digits, 1 << bits)
            members = order if members is None else self._pick(members, order)
            indices = self._pick(indices, order)
        kept = int(offsets[-1])
        indices, members = indices[:kept], members[:kept]
        is_edge = xp.ones(kept + 1, bool)
        is_edge[1:-1] = indices[1:] != indices[:-1]
        offsets = xp.flatnonzero(is_edge)
        distinct = self._pick(indices, offsets[:-1]).astype(INT64, copy=False)
        return distinct, Runs(offsets, members, self._pick(self.member_ids(), members))

    def _pick(self, vector: Array, positions: Array) -> Array:
        picked = self.backend.empty((1, positions.size, 1), vector.dtype)
        none = nearest_value(-1, vector.dtype)
        self.backend.take(vector.reshape(1, -1, 1), positions.reshape(-1), picked, none)
        return picked.reshape(positions.shape)

    def _count(self) -> Array:
        xp = self.backend.xp
        if self.ordered:
            offsets = self.runs(gather=False).offsets
            return xp.full(1, self.size, INT64) if offsets is None else offsets[1:] - offsets[:-1]
        counts = xp.empty((1, self.num_segments, 1), INT64)
        anything = xp.broadcast_to(xp.zeros(1, INT32), (1, self.size, 1))
        self.fold(total_recipe(INT64, Finish.COUNT), anything, counts, gather=False)
        return counts.reshape(-1)
