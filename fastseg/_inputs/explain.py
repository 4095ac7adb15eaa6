"""The messages for bad ids.

A kernel only notices that some id is wrong. The slow functions here, which all backends share,
find the first one in NumPy copies of the ids as the caller gave them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fastseg._errors import InvalidArgumentError

HostIds: TypeAlias = np.ndarray[Any, Any]

Places: TypeAlias = Sequence[tuple[int, ...]] | None
"""For ids that are an excerpt of a chunked array, the position of each in that array."""


def first_true(mask: HostIds) -> int | None:
    """The flat position of the first true element."""
    return int(mask.argmax()) if mask.any() else None


def spell_place(ids: HostIds, flat_position: int, places: Places = None) -> str:
    """Spell the place of one element as `[1,0]`."""
    place = places[flat_position] if places else np.unravel_index(flat_position, ids.shape)
    return f"[{','.join(map(str, place))}]" if place else ""


def describe(name: str, ids: HostIds, flat_position: int, places: Places = None) -> str:
    """Spell one element as `name[1,0] = 7`."""
    return f"{name}{spell_place(ids, flat_position, places)} = {int(ids.item(flat_position))}"


def segments_for_last_id(last_id: int, num_segments: int | None) -> int:
    """The number of output rows for sorted ids that end in `last_id`."""
    if num_segments is not None and last_id >= num_segments:
        raise InvalidArgumentError(
            f"segment ids must be < num_segments, but the last id is {last_id} "
            f"and num_segments is {num_segments}"
        )
    rows = last_id + 1 if num_segments is None else num_segments
    if rows <= 0:
        raise InvalidArgumentError(f"segment ids must be >= 0, but the last id is {last_id}")
    return rows


def explain_sorted(
    ids: HostIds,
    num_segments: int,
    indices: HostIds | None = None,
    rows: int = 0,
    places: Places = None,
) -> None:
    """Raise for the first bad run of equal ids, if there is one."""
    if not ids.size:
        return
    segments_for_last_id(int(ids[-1]), num_segments)
    falls = first_true(ids[1:] < ids[:-1])
    # Up to the first fall the ids are sorted, so equal ids there are one run.
    checked = len(ids) if falls is None else int(np.searchsorted(ids[: falls + 1], ids[falls]))
    outside = first_true((ids[:checked] < 0) | (ids[:checked] >= num_segments))
    if indices is not None:
        explain_indices(indices[: checked if outside is None else outside], rows, places=places)
    if outside is not None:
        raise InvalidArgumentError(
            f"Segment id {ids[outside]} out of range [0, {num_segments}), "
            "possibly because 'segment_ids' input is not sorted."
        )
    if falls is not None:
        raise InvalidArgumentError(
            f"segment ids are not increasing: {describe('segment_ids', ids, falls + 1, places)} "
            f"follows {ids[falls]}; unsorted_segment_sum and Segments take ids in any order"
        )


def explain_indices(
    indices: HostIds, rows: int, kept: HostIds | bool = True, places: Places = None
) -> None:
    bad = first_true(((indices < 0) | (indices >= rows)) & kept)
    if bad is not None:
        at = places[bad][0] if places else bad
        raise InvalidArgumentError(f"indices[{at}] == {indices[bad]} out of range [0, {rows})")


def explain_unsorted(ids: HostIds, num_segments: int, places: Places = None) -> None:
    bad = first_true(np.asarray(ids >= num_segments))
    if bad is not None:
        raise InvalidArgumentError(
            f"{describe('segment_ids', ids, bad, places)} is out of range [0, {num_segments})"
        )


def explain_sparse_gradient(ids: HostIds, segments: int, indices: HostIds, rows: int) -> None:
    if ids.size and int(ids[-1]) >= segments:
        raise InvalidArgumentError(
            f"Invalid number of segments: the last id is {ids[-1]}, but grad has {segments} rows"
        )
    bad_indices = (indices < 0) | (indices >= rows)
    bad = first_true(bad_indices | (ids < 0) | (ids >= segments))
    if bad is None:
        return
    if bad_indices[bad]:
        raise InvalidArgumentError(
            f"Index {indices[bad]} out of range [0, {rows}), at indices[{bad}]"
        )
    raise InvalidArgumentError(
        f"Segment id {ids[bad]} out of range [0, {segments}), at segment_ids[{bad}]"
    )


def explain_partitions(partitions: HostIds, parts: int, places: Places = None) -> None:
    bad = first_true(np.asarray((partitions < 0) | (partitions >= parts)))
    if bad is not None:
        raise InvalidArgumentError(
            f"{describe('partitions', partitions, bad, places)} is not in [0, {parts})"
        )


def explain_stitch(indices: list[HostIds]) -> None:
    for number, piece in enumerate(indices):
        bad = first_true(np.asarray(piece < 0))
        if bad is not None:
            raise InvalidArgumentError(
                f"{describe(f'indices[{number}]', piece, bad)} is out of range: "
                "stitch indices cannot be negative"
            )


def explain_labels(
    labels: HostIds, classes: int, ignore_index: int | None, places: Places = None
) -> None:
    outside = (labels < 0) | (labels >= classes)
    bad = first_true(np.asarray(outside & (labels != ignore_index)))
    if bad is not None:
        raise InvalidArgumentError(
            f"Received a label value of {labels.item(bad)} which is outside the valid range "
            f"of [0, {classes}): {describe('labels', labels, bad, places)}"
        )


def ids_changed() -> InvalidArgumentError:
    """The error for a fault that a second look at the ids does not find."""
    return InvalidArgumentError("the ids were changed by another thread during the call")
