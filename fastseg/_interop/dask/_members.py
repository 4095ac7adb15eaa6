"""The members of one chunk, numbered by the few segments that they fall in."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from dask.base import tokenize
from dask.core import literal

from fastseg._backend.primitives import Array
from fastseg._inputs.arrays import kernel_ids
from fastseg._inputs.devices import CPU
from fastseg._inputs.dtypes import INT64
from fastseg._inputs.explain import HostIds
from fastseg._plans.grouping import Grouping

from ._checks import IdRule, Witness
from ._chunks import Lazy, Window, blockwise, chunked_ids, fitting, from_tasks, spans, windows_of

# Sorting an id costs about as much as keeping this many more elements in a table.
_ELEMENTS_PER_SORTED_ID = 16

NO_SEGMENTS = np.empty(0, INT64)


class Members(NamedTuple):
    """Local segment k is `segments[k]` of the whole. They are given by `ids` or by `offsets`."""

    segments: HostIds
    ids: HostIds | None = None
    offsets: HostIds | None = None
    indices: HostIds | None = None
    first: int = 0
    """The position in the whole array of the first member of the chunk of ids."""
    picked: HostIds | None = None
    """Which members of that chunk these are, if they are not all."""
    witnesses: Sequence[Witness] = ()


def from_offsets(offsets: HostIds, start: int, stop: int) -> Members:
    """The members `start:stop`, without making an id for each."""
    if start == stop:
        return Members(NO_SEGMENTS)
    low, high = np.searchsorted(offsets, [start, stop - 1], side="right") - 1
    bounds = np.clip(offsets[low : high + 2], start, stop) - start
    filled = np.flatnonzero(bounds[1:] > bounds[:-1])
    return Members(filled + low, offsets=np.append(bounds[filled], stop - start), first=start)


@dataclass(frozen=True)
class Numbering:
    """Makes `Members` of chunks of ids. `rule` is None for ids that have been checked."""

    rule: IdRule | None
    ordered: bool
    width: int
    """How many elements a row of a chunk of data has."""

    def lazy_members(self, offsets: HostIds | None, ids: Array, chunks: Sequence[Any]) -> Lazy:
        """The `Members` of each chunk: from offsets if there are any, and else from ids."""
        if offsets is not None:
            name = f"members-{tokenize(offsets, chunks)}"
            pieces = enumerate(from_offsets(offsets, *span) for span in spans(chunks[0]))
            return from_tasks(name, {(name, n): (literal(piece),) for n, piece in pieces}, chunks)
        axes, ids = range(len(chunks)), chunked_ids(ids, chunks)
        return blockwise("members", self.members, axes, (ids, axes), (windows_of(ids), axes))

    def reached(self, grouping: Grouping, lengths: Sequence[int]) -> Iterator[HostIds]:
        """The `segments` that each chunk's `Members` will have, for a grouping in memory."""
        ids: Any = grouping.ids
        for start, stop in spans(lengths):
            if grouping.offsets is None:
                yield self._number(ids[start:stop]).segments
            else:
                yield from_offsets(grouping.offsets, start, stop).segments

    def members(self, ids: Array, window: Window) -> Members:
        ids = fitting(ids, window, "segment_ids")
        witnesses, is_sound = self.rule.examine(ids, None, window) if self.rule else ([], True)
        members = self._number(kernel_ids(ids, CPU)) if is_sound else Members(NO_SEGMENTS)
        return members._replace(first=window[0].start, witnesses=witnesses)

    def route(
        self, bounds: HostIds, ids: Array, indices: Array, window: Window
    ) -> dict[int | None, Members]:
        """Deal members out to the chunks of a table, by the first row of each; None has no rows."""
        ids, indices = fitting(ids, window, "segment_ids"), fitting(indices, window, "indices")
        witnesses, is_sound = self.rule.examine(ids, indices, window) if self.rule else ([], True)
        routed: dict[int | None, Members] = {None: Members(NO_SEGMENTS, witnesses=witnesses)}
        if not is_sound:
            return routed
        ids, indices = kernel_ids(ids, CPU), kernel_ids(indices, CPU)
        # A dropped member has the index -1, and so goes to no chunk.
        homes = np.searchsorted(bounds, indices, side="right") - 1
        offsets, order, _ = CPU.sort_members(homes, len(bounds) - 1)
        for row, (start, stop) in zip(bounds.tolist(), itertools.pairwise(offsets), strict=False):
            if start < stop:
                picked = order[start:stop]
                routed[row] = self._number(ids[picked])._replace(
                    indices=indices[picked] - row,
                    first=window[0].start,
                    picked=picked,
                    witnesses=witnesses,
                )
        return routed

    def _number(self, ids: HostIds) -> Members:
        """Number segments so that their table is never much larger than the chunk."""
        least, greatest = CPU.id_range([ids[[0, -1]] if self.ordered and ids.size else ids])
        if greatest < 0:
            return Members(NO_SEGMENTS)
        if least < greatest // 8:
            least = 0  # a few more rows cost less than a pass over the ids
        spare_rows = greatest + 1 - least - len(ids)
        if spare_rows * self.width <= len(ids) * _ELEMENTS_PER_SORTED_ID:
            return Members(np.arange(least, greatest + 1), ids - least if least else ids)
        segments, local = np.unique(ids, return_inverse=True)
        dropped = int(np.searchsorted(segments, 0))
        return Members(segments[dropped:].astype(INT64), local - dropped)


def pick_route(routed: dict[int | None, Members], window: Window) -> Members:
    (rows,) = window
    return routed.get(rows.start if rows.stop > rows.start else None, routed[None])


def grouping_of(members: Members, rows: Sequence[int], ordered: bool) -> Grouping:
    """The grouping of a chunk of data whose row axes have the extents `rows`."""
    size = math.prod(rows) if members.ids is None else len(members.ids)
    segments = len(members.segments)
    if not segments:
        return Grouping(CPU, size, 0, np.full(size, -1))
    return Grouping(
        CPU, size, segments, members.ids, None, ordered, members.indices, members.offsets
    )


def places_in(segments: HostIds, some: HostIds) -> HostIds:
    """Where some of the rising `segments` are among them."""
    return some - segments[0] if _has_no_gap(segments) else np.searchsorted(segments, some)


def rows_at(axis: int, rising: HostIds) -> tuple[Any, ...]:
    """An index of some rows: a slice, which copies nothing, if they are consecutive."""
    rows = slice(rising[0], rising[-1] + 1) if _has_no_gap(rising) else rising
    return (*(slice(None),) * axis, rows)


def _has_no_gap(rising: HostIds) -> bool:
    return bool(len(rising) and rising[-1] - rising[0] + 1 == len(rising))
