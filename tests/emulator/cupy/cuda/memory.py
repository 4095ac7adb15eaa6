"""Memory outside arrays, and the error for a failed allocation."""

import contextlib as _contextlib
import threading as _threading

from ... import memory as _memory
from ...errors import OutOfMemoryError

__all__ = ["MemoryPointer", "OutOfMemoryError", "UnownedMemory", "alloc"]

_chosen = _threading.local()


class UnownedMemory:
    """A second wrapper around device memory, as each array that views a tensor has."""

    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr = ptr
        self._allocation = _memory.allocation_at(ptr)


class MemoryPointer:
    """An address in some memory."""

    def __init__(self, mem, offset):
        self.mem = mem
        self.ptr = mem.ptr + offset
        self._allocation = getattr(mem, "_allocation", mem)
        self.device_id = self._allocation.device_id


def _allocate(size):
    return MemoryPointer(_memory.Allocation(size), 0)


def get_allocator():
    return getattr(_chosen, "allocator", _allocate)


@_contextlib.contextmanager
def _using_allocator(allocator):
    before, _chosen.allocator = get_allocator(), allocator
    try:
        yield
    finally:
        _chosen.allocator = before


def alloc(size):
    return get_allocator()(size)
