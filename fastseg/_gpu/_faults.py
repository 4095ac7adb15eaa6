"""How a kernel tells the host of a bad id.

The flags are in pinned host memory, which kernels write directly, so reading one needs no copy.
Each `Flag` has a new ticket number and a kernel raises it by writing that number, so no flag is
ever cleared. The host waits only for the kernel that checks the ids: the rest of the call runs
while the host goes on to the next one.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any

import cupy
import numpy as np

from ._launch import Fields

FAULT = r"""
struct Fault {
    i64* flag;
    i64 ticket;

    DEVICE void raise() const {
        if (flag) *flag = ticket;
    }

    DEVICE bool is_raised() const { return *flag >= ticket; }
};
"""

NO_FAULT: Fields = (0, 0)

_FLAGS = 2**14
_tickets = itertools.count(1)


@functools.cache
def _flags() -> tuple[np.ndarray[Any, Any], int]:
    memory = cupy.cuda.alloc_pinned_memory(8 * _FLAGS)
    flags = np.frombuffer(memory, np.int64, _FLAGS)
    flags[:] = 0
    return flags, memory.ptr


def is_flag_address(field: int) -> bool:
    """Say whether a launch's field is the first of a `Fault`."""
    return 0 <= field - _flags()[1] < 8 * _FLAGS


class Flag:
    """A `Fault` on the GPU. Pass its `fields` to a kernel, and then call `record`."""

    __slots__ = ("earlier", "event", "fields", "flags", "ticket")

    def __init__(self) -> None:
        self.flags, address = _flags()
        self.ticket = ticket = next(_tickets)
        self.fields: Fields = (address + 8 * (ticket % _FLAGS), ticket)
        self.earlier: list[Flag] = []

    def record(self) -> Flag:
        """Note that every kernel that may raise this flag has been queued."""
        self.event = cupy.cuda.Event(disable_timing=True)
        self.event.record()
        return self

    def __or__(self, other: Flag | bool) -> Flag | bool:
        """Join two faults of one stream. The later one takes over the earlier."""
        if isinstance(other, bool):
            return other or self
        first, last = (self, other) if self.ticket < other.ticket else (other, self)
        if first is not last:
            last.earlier += [first, *first.earlier]
        return last

    __ror__ = __or__

    def __bool__(self) -> bool:
        self.event.synchronize()
        return self._is_raised() or any(map(Flag._is_raised, self.earlier))

    def _is_raised(self) -> bool:
        # A fault _FLAGS tickets later may overwrite this one: a false alarm beats a missed one.
        return bool(self.flags.item(self.ticket % _FLAGS) >= self.ticket)
