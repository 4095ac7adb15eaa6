"""Names for a `Segments`, in the one form that a compiled graph can take and save: an array.

A handle is an int64 vector. Its first value is a key, and it keeps the `Segments` of that key
alive. A copy of it does not, so a handle that may be copied or stored also holds the grouping:

    key, form, segments, len(vector), len(indices) or -1, *vector, *indices

The vector is ids for form 1 and offsets for form 2. Form 0 says that no grouping follows.
"""

from __future__ import annotations

import functools
import itertools
import os
import weakref
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from fastseg._errors import InvalidArgumentError

from .membership import Membership, from_ids, from_offsets

Handle: TypeAlias = np.ndarray[Any, Any]

HEADER_LENGTH = 5
_IDS, _OFFSETS = 1, 2

_live: dict[int, tuple[Membership, weakref.ref[Any]]] = {}
_keys: Iterator[int]


def _restart_keys() -> None:
    """Start at random, so that a handle from another process finds nothing, not the wrong thing."""
    global _keys
    _keys = itertools.count(int.from_bytes(os.urandom(8), signed=True) // 2)


_restart_keys()
os.register_at_fork(after_in_child=_restart_keys)


def new_handle(membership: Membership, length: int = 1) -> Handle:
    """A vector that names `membership` and keeps it alive, as does any tensor that views it."""
    handle = np.zeros(length, np.int64)
    handle[0] = key = next(_keys)
    _keep(key, membership, handle)
    return handle


def full_handle(membership: Membership, length: int = 0) -> Handle:
    """A handle that holds the grouping, padded with zeros to at least `length`."""
    host = membership.host
    form, vector = (_IDS, host.ids) if host.offsets is None else (_OFFSETS, host.offsets)
    assert vector is not None
    indices = vector[:0] if host.indices is None else host.indices
    stop = HEADER_LENGTH + len(vector) + len(indices)
    handle = new_handle(membership, max(stop, length))
    gathered = -1 if host.indices is None else len(indices)
    handle[1:HEADER_LENGTH] = form, host.num_segments, len(vector), gathered
    np.concatenate([vector, indices], out=handle[HEADER_LENGTH:stop])
    return handle


def membership_of(handle: Handle, owner: object) -> Membership:
    """What a handle names. If that must be built again, it is kept for as long as `owner` lives."""
    key = handle.item(0)
    if entry := _live.get(key):
        return entry[0]
    membership = _rebuild(handle)
    _keep(key, membership, owner)
    return membership


def _keep(key: int, membership: Membership, owner: object) -> None:
    _live[key] = membership, weakref.ref(owner, functools.partial(_live.pop, key))


def _rebuild(handle: Handle) -> Membership:
    if len(handle) < HEADER_LENGTH or handle[1] not in (_IDS, _OFFSETS):
        raise InvalidArgumentError(
            "this graph refers to a Segments that is gone, or is in another process: "
            "build the Segments from tensors inside the traced function"
        )
    form, segments, length, gathered = handle[1:HEADER_LENGTH].tolist()
    vector, rest = np.split(handle[HEADER_LENGTH:], [length])
    indices = None if gathered < 0 else rest[:gathered]
    return from_ids(vector, segments, indices) if form == _IDS else from_offsets(vector, indices)
