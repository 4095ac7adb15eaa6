"""What a `Segments` holds: its own checked copy of the ids, and the groupings made from that."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastseg._backend.cpu import copy_ids
from fastseg._backend.primitives import Backend
from fastseg._errors import InvalidArgumentError, check_size
from fastseg._inputs.arrays import INT64_MAX, as_count, as_ids, kernel_ids, require_vector, to_host
from fastseg._inputs.devices import CPU
from fastseg._inputs.dtypes import INT64
from fastseg._inputs.explain import (
    HostIds,
    describe,
    explain_indices,
    explain_unsorted,
    first_true,
    ids_changed,
)
from fastseg._plans.grouping import Grouping

Keys: TypeAlias = tuple[np.ndarray[Any, Any], ...]

STATE_VERSION = 1
_STATE_ENTRIES = ("version", "num_segments", "ids", "offsets", "indices", "keys")


class Membership:
    """A grouping on the host, and a copy of it on each GPU that has used it."""

    def __init__(self, host: Grouping, table_rows: int = 0) -> None:
        self.host = host
        self.table_rows = table_rows
        """The fewest rows that a gathered table can have."""
        self.keys: Keys | None = None
        self._counts: np.ndarray[Any, Any] | None = None
        self._on_gpu: dict[object, Callable[[], Grouping]] = {}

    def on(self, backend: Backend) -> Grouping:
        if backend is CPU:
            return self.host
        location = backend.location()
        if location not in self._on_gpu:
            self._on_gpu.setdefault(location, backend.share(self._upload(backend)))
        return self._on_gpu[location]()

    def check_rows(self, rows: int, axis: int, by_segment: bool = False) -> None:
        """Check that an axis has one row per member or, with `by_segment`, one row per segment."""
        host = self.host
        if by_segment:
            if rows != host.num_segments:
                raise InvalidArgumentError(
                    f"values has {rows} rows along axis {axis}, "
                    f"but there are {host.num_segments} segments"
                )
        elif host.indices is not None:
            if rows < self.table_rows:
                explain_indices(host.indices, rows, kept=host.indices >= 0)
        elif rows != host.size:
            cause = f"there are {host.size} members"
            if host.offsets is not None:
                cause = _offsets_end(host.size, rows)
            raise InvalidArgumentError(f"data has {rows} rows along axis {axis}, but {cause}")

    def counts(self) -> np.ndarray[Any, Any]:
        """Callers share a copy, as kernels trust the grouping's own and torch ignores read-only."""
        if self._counts is None:
            self._counts = self.host.counts().copy()
        return frozen(self._counts)

    def describe(self) -> str:
        host = self.host
        facts = [f"{_counted(host.num_segments, 'segment')} of {_counted(host.size, 'member')}"]
        if host.ids is not None and (dropped := np.count_nonzero(host.ids < 0)):
            facts.append(f"{dropped} dropped")
        if host.indices is not None:
            facts.append(f"gathered from at least {_counted(self.table_rows, 'row')}")
        if self.keys is not None:
            facts.append(f"keys of {' and '.join(str(key.dtype) for key in self.keys)}")
        return ", ".join(facts)

    def state(self) -> dict[str, Any]:
        """The pickled form, version 1: new NumPy vectors, with one of ids and offsets None."""
        host = self.host
        ids, offsets, indices = (
            None if array is None else array.copy()
            for array in (host.ids, host.offsets, host.indices)
        )
        return {
            "version": STATE_VERSION,
            "num_segments": host.num_segments,
            "ids": ids,
            "offsets": offsets,
            "indices": indices,
            "keys": self.keys and tuple(key.copy() for key in self.keys),
        }

    def _upload(self, backend: Backend) -> Grouping:
        host = self.host
        ids, indices, offsets = (
            None if array is None else backend.xp.asarray(array)
            for array in (host.member_ids(), host.indices, host.offsets)
        )
        return Grouping(
            backend, host.size, host.num_segments, ids, None, host.ordered, indices, offsets
        )


def frozen(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A view that cannot be written, nor made writeable."""
    array.flags.writeable = False
    if isinstance(array.base, np.ndarray):
        array.base.flags.writeable = False
    return array.view()


def from_ids(segment_ids: Any, num_segments: Any, indices: Any) -> Membership:
    given = _host_vector(segment_ids, "segment_ids")
    ids, least, greatest, rising = copy_ids(kernel_ids(given, CPU))
    segments = max(greatest + 1, 0)
    if num_segments is not None:
        segments = as_count(num_segments, "num_segments")
    check_size((segments + 1,), INT64.itemsize)
    if greatest >= segments:
        explain_unsorted(given, segments)
        raise ids_changed()
    host = Grouping(CPU, len(ids), segments, ids, ordered=rising and least >= 0)
    if indices is None:
        return Membership(host)
    rows = _host_vector(indices, "indices")
    if len(rows) != len(ids):
        raise InvalidArgumentError(
            "segment_ids and indices should have same size, "
            f"but have {len(ids)} and {len(rows)} values"
        )
    return _with_indices(host, rows, ids >= 0 if least < 0 else None)


def from_offsets(offsets: Any, indices: Any) -> Membership:
    given = _host_vector(offsets, "offsets")
    bounds = kernel_ids(given, CPU).astype(INT64)
    if not len(bounds) or bounds[0]:
        found = describe("offsets", given, 0) if len(bounds) else "there are none"
        raise InvalidArgumentError(f"offsets must start at 0, but {found}")
    falls = first_true(bounds[1:] < bounds[:-1])
    if falls is not None:
        raise InvalidArgumentError(
            f"offsets must not decrease, but {describe('offsets', given, falls + 1)} "
            f"follows {given[falls]}"
        )
    if bounds[-1] == INT64_MAX:
        check_size((int(given[-1]),), INT64.itemsize)
    host = Grouping(CPU, int(bounds[-1]), len(bounds) - 1, offsets=bounds)
    if indices is None:
        return Membership(host)
    rows = _host_vector(indices, "indices")
    if len(rows) != host.size:
        raise InvalidArgumentError(
            f"there are {len(rows)} indices, but {_offsets_end(host.size, len(rows))}"
        )
    return _with_indices(host, rows, None)


def from_lengths(lengths: Any, indices: Any) -> Membership:
    given = _host_vector(lengths, "lengths")
    counts = kernel_ids(given, CPU)
    negative = first_true(counts < 0)
    if negative is not None:
        raise InvalidArgumentError(
            f"lengths cannot be negative, but {describe('lengths', given, negative)}"
        )
    offsets = np.zeros(len(counts) + 1, INT64)
    np.cumsum(counts, dtype=INT64, out=offsets[1:])
    if offsets.min() < 0:
        check_size((sum(given.tolist()),), 1)
    return from_offsets(offsets, indices)


def from_state(state: Any) -> Membership:
    """Check a pickled form as a constructor would. The result shares no memory with it."""
    if not isinstance(state, dict) or "version" not in state:
        raise _damaged("it has no version")
    if state["version"] != STATE_VERSION:
        raise InvalidArgumentError(
            f"this Segments was pickled with state version {state['version']}, and this fastseg "
            f"reads version {STATE_VERSION}: upgrade fastseg"
        )
    if missing := [name for name in _STATE_ENTRIES if name not in state]:
        raise _damaged(f"it has no {missing[0]}")
    if (state["ids"] is None) == (state["offsets"] is None):
        raise _damaged("it must have either ids or offsets")
    segments = as_count(state["num_segments"], "num_segments")
    keys = state["keys"]
    if keys is not None:
        are_vectors = isinstance(keys, tuple) and all(type(key) is np.ndarray for key in keys)
        if not are_vectors or {key.shape for key in keys} != {(segments,)}:
            raise _damaged(f"its keys must be a tuple of NumPy vectors of {segments} values")
        keys = tuple(key.copy() for key in keys)
    if state["ids"] is not None:
        membership = from_ids(state["ids"], segments, state["indices"])
    else:
        membership = from_offsets(state["offsets"], state["indices"])
        if membership.host.num_segments != segments:
            raise _damaged(f"its offsets are not those of {segments} segments")
    membership.keys = keys
    return membership


def _damaged(cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"the state of this Segments is damaged: {cause}")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _host_vector(value: Any, name: str) -> HostIds:
    vector = as_ids(value, name)
    require_vector(vector, name)
    return to_host(vector)


def _offsets_end(members: int, expected: int) -> str:
    verb = "stop short" if members < expected else "run past them"
    return f"the offsets {verb}: they (or the lengths) cover {members} members"


def _with_indices(host: Grouping, given: HostIds, kept: HostIds | None) -> Membership:
    """Give `host` its own indices. A dropped member's is -1, so the transpose drops it too."""
    indices = kernel_ids(given, CPU)
    indices, least, greatest, _ = copy_ids(indices if kept is None else np.where(kept, indices, 0))
    if least < 0 or greatest == INT64_MAX:
        bad = first_true((indices < 0) | (indices == INT64_MAX))
        raise InvalidArgumentError(
            f"indices[{bad}] == {given[bad]} out of range: no table has such a row"
        )
    if kept is not None:
        indices[~kept] = -1
        greatest = greatest if kept.any() else -1
    host.indices = indices
    return Membership(host, greatest + 1)
