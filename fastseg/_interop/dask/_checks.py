"""Finding the first bad id of an array that is seen a chunk at a time.

Each chunk gives a few witnesses: its first id that is wrong in each way and, if ids must be sorted,
its two ends. The witnesses of all chunks, in order, have the same first fault as the whole array,
so the usual `explain_` functions give the usual message for them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from dask.base import tokenize
from dask.core import flatten

from fastseg._inputs.explain import HostIds, explain_sorted, explain_unsorted, first_true

from ._chunks import Lazy, Window, blockwise, from_tasks, windows_of


class Witness(NamedTuple):
    place: tuple[int, ...]
    id: int
    row: int = 0
    """For a gathered member, its index."""


def testify(
    positions: Iterable[int | None], window: Window, ids: HostIds, indices: HostIds | None = None
) -> list[Witness]:
    """The witnesses at some flat positions of a chunk."""
    witnesses = []
    for position in {each for each in positions if each is not None}:
        steps = np.unravel_index(position, ids.shape)
        place = tuple(span.start + int(step) for span, step in zip(window, steps, strict=True))
        row = 0 if indices is None else int(indices[position])
        witnesses.append(Witness(place, int(ids.flat[position]), row))
    return witnesses


def first_outside(ids: HostIds, limit: int, ignored: int | None = None) -> int | None:
    if not ids.size or (int(ids.min()) >= 0 and int(ids.max()) < limit):
        return None
    outside = (ids < 0) | (ids >= limit)
    return first_true(np.asarray(outside if ignored is None else outside & (ids != ignored)))


@dataclass(frozen=True)
class IdRule:
    """What the ids of a segment reduction, and its indices into `rows` rows, must be."""

    num_segments: int
    ordered: bool
    rows: int
    scalar: bool = False
    """Whether the ids have rank 0, and were given an axis only to be chunked."""

    def examine(
        self, ids: HostIds, indices: HostIds | None, window: Window
    ) -> tuple[list[Witness], bool]:
        """A chunk's witnesses, and whether the chunk itself is sound."""
        if not ids.size:
            return [], True
        faults: list[int | None] = []
        if not self.ordered:
            if int(ids.max()) >= self.num_segments:
                faults.append(first_true(ids >= self.num_segments))
            return testify(faults, window, ids), not faults
        falls = first_true(ids[1:] < ids[:-1])
        if falls is not None:
            faults += [falls, falls + 1]
        if faults or int(ids[0]) < 0 or int(ids[-1]) >= self.num_segments:
            faults.append(first_outside(ids, self.num_segments))
        if indices is not None and (bad := first_outside(indices, self.rows)) is not None:
            faults.append(bad)
        return testify([0, len(ids) - 1, *faults], window, ids, indices), not faults

    def judge(self, witnesses: Iterable[Witness], gathered: bool) -> None:
        """Raise the whole array's error, if it has one."""
        in_order = sorted(set(witnesses))
        places = [() if self.scalar else each.place for each in in_order]
        ids = np.array([each.id for each in in_order], object)
        if self.ordered:
            indices = np.array([each.row for each in in_order], object) if gathered else None
            explain_sorted(ids, self.num_segments, indices, self.rows, places)
        else:
            explain_unsorted(ids, self.num_segments, places)


def verdicts(ids: Lazy, limit: int, ignored: int | None, explain: Callable[..., None]) -> Lazy:
    """One block for each chunk along the first axis, which raises for a bad id up to its end.

    Each waits for the one before. So the first bad id is always the one reported, and yet a result
    can stream out before the last ids are computed. `explain` takes ids and their `places`.
    """
    axes = range(ids.ndim)
    found = blockwise(
        "check-ids",
        _examine_range,
        axes,
        (ids, axes),
        (windows_of(ids), axes),
        (limit, None),
        (ignored, None),
    )
    name = f"verdict-{tokenize(found, explain)}"
    tasks: dict[Any, Any] = {}
    before = None
    for number, keys in enumerate(found.__dask_keys__()):
        key = (name, number)[: 1 + min(ids.ndim, 1)]
        tasks[key] = (_judge_range, explain, list(flatten([keys])), before)
        before = key
    return from_tasks(name, tasks, ids.chunks[:1], found)


def _examine_range(ids: Any, window: Window, limit: int, ignored: int | None) -> list[Witness]:
    ids = np.asarray(ids)
    return testify([first_outside(ids, limit, ignored)], window, ids)


def _judge_range(explain: Callable[..., None], found: list[list[Witness]], before: None) -> None:
    first = min((each for witnesses in found for each in witnesses), default=None)
    if first is not None:
        explain(np.array([first.id], object), places=[first.place])
