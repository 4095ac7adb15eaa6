"""Host memory that kernels can address."""

import ctypes as _ctypes

from ... import memory as _memory


def alloc_pinned_memory(size):
    allocation = _memory.Allocation(size)
    allocation.is_pinned = True
    pinned = (_ctypes.c_char * size).from_buffer(allocation.bytes)
    pinned.mem, pinned.ptr = allocation, allocation.address
    return pinned
