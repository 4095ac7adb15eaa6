"""Names for live `Segments`, in the one form that a compiled graph can take and save: an array."""

from __future__ import annotations

import os
import weakref
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._errors import InvalidArgumentError

if TYPE_CHECKING:
    from .._membership import Membership

Handle: TypeAlias = np.ndarray[Any, Any]

_live: dict[int, Membership] = {}


def new_handle(membership: Membership) -> Handle:
    """A vector that names `membership` and keeps it alive, as does any tensor that views it."""
    # Random, so that a handle from another process finds nothing instead of the wrong thing.
    key = int.from_bytes(os.urandom(8), signed=True)
    handle = np.array([key], np.int64)
    _live[key] = membership
    weakref.finalize(handle, _live.pop, key)
    return handle


def membership_of(handle: Handle) -> Membership:
    membership = _live.get(handle.item())
    if membership is None:
        raise InvalidArgumentError(
            "this graph refers to a Segments that is gone, or is in another process: "
            "build the Segments from tensors inside the traced function"
        )
    return membership
