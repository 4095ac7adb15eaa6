"""What a `Segments` holds: its own checked copy of the ids, and the groupings made from that."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastseg._backend.primitives import Array, Backend
from fastseg._errors import InvalidArgumentError, check_size
from fastseg._inputs.arrays import (
    INT64_MAX,
    as_count,
    as_ids,
    kernel_ids,
    move,
    require_vector,
    to_host,
)
from fastseg._inputs.devices import CPU, backend_of, device_scope, is_on_gpu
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
from fastseg._plans.quick import grouping_of

from .keys import factorize

Keys: TypeAlias = tuple[np.ndarray[Any, Any], ...]
Builder: TypeAlias = Callable[..., "Membership"]

STATE_VERSION = 1
_STATE_ENTRIES = ("version", "num_segments", "ids", "offsets", "indices", "keys")


class Membership:
    """A grouping where its ids were given (`home`), and a copy wherever else it has been used."""

    def __init__(self, home: Grouping, table_rows: int = 0) -> None:
        self.home = home
        self.table_rows = table_rows
        """The fewest rows that a gathered table can have."""
        self.keys: Keys | None = None
        self._shown: dict[object, np.ndarray[Any, Any]] = {}
        self._on_gpu: dict[object, Callable[[], Grouping]] = {}
        backend = home.backend
        if backend is CPU:
            self.host = home
        else:
            self._on_gpu[backend.location()] = backend.share(home)

    @functools.cached_property
    def host(self) -> Grouping:
        """The grouping in NumPy, which is downloaded on first use if its home is a GPU."""
        with device_scope([self.home.ids, self.home.offsets]):
            return _moved(self.on(self.home.backend), CPU)

    def on(self, backend: Backend) -> Grouping:
        if backend is CPU:
            return self.host
        location = backend.location()
        if location not in self._on_gpu:
            self._on_gpu.setdefault(location, backend.share(_moved(self.host, backend)))
        return self._on_gpu[location]()

    def check_rows(self, rows: int, axis: int, name: str, by_segment: bool = False) -> None:
        """Check that an axis has one row per member or, with `by_segment`, one row per segment."""
        home = self.home
        if by_segment:
            if rows != home.num_segments:
                raise InvalidArgumentError(
                    f"{name} has {rows} rows along axis {axis}, "
                    f"but there are {home.num_segments} segments"
                )
        elif home.indices is not None:
            if rows < self.table_rows:
                indices: Any = self.host.indices
                explain_indices(indices, rows, kept=indices >= 0)
        elif rows != home.size:
            cause = f"there are {home.size} members"
            if home.offsets is not None:
                cause = _offsets_end(home.size, rows)
            raise InvalidArgumentError(f"{name} has {rows} rows along axis {axis}, but {cause}")

    def show(self, make: Callable[[Grouping], Array]) -> np.ndarray[Any, Any]:
        """Callers share a copy, as kernels trust the grouping's own and torch ignores read-only."""
        if make not in self._shown:
            self._shown[make] = make(self.host).astype(INT64)
        return frozen(self._shown[make])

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


def shown_ids(grouping: Grouping) -> Array:
    ids: Any = grouping.member_ids()
    return np.maximum(ids, -1)


def shown_offsets(grouping: Grouping) -> Array:
    return grouping.runs(gather=False).offsets


def shown_order(grouping: Grouping) -> Array:
    kept, members = shown_offsets(grouping)[-1], grouping.runs(gather=False).members
    return np.arange(kept) if members is None else members[:kept]


def _moved(grouping: Grouping, backend: Backend) -> Grouping:
    ids, indices, offsets = (
        None if array is None else move(array, backend)
        for array in (grouping.ids, grouping.indices, grouping.offsets)
    )
    return Grouping(
        backend, grouping.size, grouping.num_segments, ids, None, grouping.ordered, indices, offsets
    )


def frozen(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A view that cannot be written, nor made writeable."""
    array.flags.writeable = False
    if isinstance(array.base, np.ndarray):
        array.base.flags.writeable = False
    return array.view()


def _built_where_given(name: str, droppable: bool = False) -> Callable[[Builder], Builder]:
    """Give a constructor its first argument as a vector of ids, with that vector's GPU current."""

    def decorate(build: Builder) -> Builder:
        @functools.wraps(build)
        def constructor(value: Any, *rest: Any) -> Membership:
            vector = _vector(value, name, droppable)
            if type(vector) is np.ndarray:
                return build(vector, *rest)
            with vector.device:
                return build(vector, *rest)

        return constructor

    return decorate


def from_ids(given: Any, num_segments: Any, indices: Any) -> Membership:
    home = grouping_of(given, num_segments) if indices is None else None
    return Membership(home) if home else _from_any_ids(given, num_segments, indices)


@_built_where_given("segment_ids", droppable=True)
def _from_any_ids(given: Array, num_segments: Any, indices: Any) -> Membership:
    backend = backend_of(given)
    ids, least, greatest, rising = backend.copy_ids(kernel_ids(given, backend))
    segments = max(greatest + 1, 0)
    if num_segments is not None:
        segments = as_count(num_segments, "num_segments")
    check_size((segments + 1,), INT64.itemsize)
    if greatest >= segments:
        explain_unsorted(to_host(given), segments)
        raise ids_changed()
    home = Grouping(backend, len(ids), segments, ids, ordered=rising and least >= 0)
    if indices is None:
        return Membership(home)
    dropped = ids < 0 if least < 0 else False
    rows = _vector(indices, "indices", dropped)
    if len(rows) != len(ids):
        raise InvalidArgumentError(
            "segment_ids and indices should have same size, "
            f"but have {len(ids)} and {len(rows)} values"
        )
    table_rows = _add_indices(home, rows, ~dropped if least < 0 else None)
    return Membership(home, table_rows if greatest >= 0 else 0)


def from_keys(keys: tuple[Any, ...]) -> Membership:
    ids, combinations, is_sorted = factorize(keys)
    membership = Membership(Grouping(CPU, len(ids), len(combinations[0]), ids, ordered=is_sorted))
    membership.keys = combinations
    return membership


@_built_where_given("offsets")
def from_offsets(given: Array, indices: Any) -> Membership:
    return _of_offsets(given, indices, lambda: _explain_offsets(to_host(given)))


@_built_where_given("lengths")
def from_lengths(given: Array, indices: Any) -> Membership:
    backend = backend_of(given)
    offsets = backend.xp.zeros(len(given) + 1, INT64)
    backend.xp.cumsum(kernel_ids(given, backend), dtype=INT64, out=offsets[1:])
    return _of_offsets(offsets, indices, lambda: _explain_lengths(to_host(given)))


def _of_offsets(given: Array, indices: Any, explain: Callable[[], None]) -> Membership:
    backend = backend_of(given)
    offsets, first, last, rising = backend.copy_ids(kernel_ids(given, backend))
    if not rising or first != 0 or not 0 <= last < INT64_MAX:
        explain()
        raise ids_changed()
    home = Grouping(backend, last, len(offsets) - 1, offsets=offsets.astype(INT64, copy=False))
    if indices is None:
        return Membership(home)
    rows = _vector(indices, "indices")
    if len(rows) != home.size:
        raise InvalidArgumentError(
            f"there are {len(rows)} indices, but {_offsets_end(home.size, len(rows))}"
        )
    return Membership(home, _add_indices(home, rows, None))


def _explain_offsets(given: HostIds) -> None:
    offsets = kernel_ids(given, CPU)
    if not len(offsets) or offsets[0]:
        found = describe("offsets", given, 0) if len(offsets) else "there are none"
        raise InvalidArgumentError(f"offsets must start at 0, but {found}")
    falls = first_true(offsets[1:] < offsets[:-1])
    if falls is not None:
        raise InvalidArgumentError(
            f"offsets must not decrease, but {describe('offsets', given, falls + 1)} "
            f"follows {given[falls]}"
        )
    check_size((int(given[-1]),), INT64.itemsize)


def _explain_lengths(given: HostIds) -> None:
    negative = first_true(kernel_ids(given, CPU) < 0)
    if negative is not None:
        raise InvalidArgumentError(
            f"lengths cannot be negative, but {describe('lengths', given, negative)}"
        )
    check_size((sum(given.tolist()),), INT64.itemsize)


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


def _vector(value: Any, name: str, droppable: Array = False) -> Array:
    vector = as_ids(value, name, droppable=droppable)
    require_vector(vector, name)
    return vector


def _offsets_end(members: int, expected: int) -> str:
    verb = "stop short" if members < expected else "run past them"
    return f"the offsets {verb}: they (or the lengths) cover {members} members"


def _add_indices(home: Grouping, given: Array, kept: Array | None) -> int:
    """Give `home` its own indices, and return the fewest rows that a table can have.

    A dropped member's index is -1, so the transpose drops it too.
    """
    backend = home.backend
    if is_on_gpu(given) and (backend is CPU or given.device.id != backend.location()):
        given = to_host(given)
    indices = kernel_ids(given, backend)
    indices = indices if kept is None else backend.xp.where(kept, indices, 0)
    indices, least, greatest, _ = backend.copy_ids(indices)
    if least < 0 or greatest == INT64_MAX:
        bad = first_true(to_host((indices < 0) | (indices == INT64_MAX)))
        raise InvalidArgumentError(
            f"indices[{bad}] == {to_host(given)[bad]} out of range: no table has such a row"
        )
    home.indices = indices if kept is None else backend.xp.where(kept, indices, -1)
    return greatest + 1
