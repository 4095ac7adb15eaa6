"""Device memory: poisoned when fresh, between guard pages, and aware of who wrote it last."""

import bisect
import ctypes
import mmap
import random
import weakref

import numpy as np

from . import timeline
from .errors import KernelError, OutOfMemoryError

DEVICE_BYTES = 4 * 2**30
ALIGNMENT = 16  # less than CUDA gives, to bring an array's end close to the guard page
POISONS = (0xFF, 0x7B)  # NaN or -1, and a huge number

chance = random.Random(0)
_mprotect = ctypes.PyDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_live = weakref.WeakValueDictionary()  # allocations by address
_addresses = []  # sorted; a freed allocation's address is dropped when a search meets it


def reseed(seed):
    """Restart the choices of poison, placement, and the order of threads and thread blocks."""
    chance.seed(seed)


def _round_up(size, multiple):
    return -(-size // multiple) * multiple


def _check_reuse(queue):
    """CuPy's pool hands freed memory straight back to the stream that first asked for it."""
    while queue.freed:
        queue.catch_up()
        if not queue.clock.covers(queue.freed.pop()):
            raise KernelError("freed memory may be reused while another stream still uses it")


class Allocation:
    """The bytes behind an array and its views, on the current device."""

    _visits = None
    is_pinned = False
    """Whether it is host memory instead, which any device and stream may use."""

    def __init__(self, size):
        self.device_id = timeline.current.device_id
        self._home = timeline.current_queue(self.device_id)
        _check_reuse(self._home)
        if size > DEVICE_BYTES:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        page = mmap.PAGESIZE
        usable = _round_up(size, page)
        mapping = np.frombuffer(mmap.mmap(-1, usable + 2 * page, mmap.MAP_PRIVATE), np.uint8)
        base = mapping.ctypes.data
        if _mprotect(base, page, 0) or _mprotect(base + page + usable, page, 0):
            raise OutOfMemoryError("Too many live arrays to give each its guard pages")
        pages = mapping[page : page + usable]
        self._poison = chance.choice(POISONS)
        pages.fill(self._poison)
        # Only one end can touch a guard page, and overruns are commoner than underruns.
        start = 0 if chance.random() < 0.25 else usable - _round_up(size, ALIGNMENT)
        self._margins = pages[:start], pages[start + size :]
        self.bytes = pages[start : start + size]
        self.address = base + page + start
        self.ptr = self.address if size else 0  # CuPy allocates nothing for no bytes
        self._last_write = timeline.Clock()
        self._visits = timeline.Clock()
        _live[self.address] = self
        place = bisect.bisect_left(_addresses, self.address)
        if _addresses[place : place + 1] != [self.address]:
            _addresses.insert(place, self.address)

    def __del__(self):
        if self._visits:
            self._home.freed.append(self._visits)

    def margins_are_intact(self):
        """Say whether the bytes between this memory and its guard pages still hold poison."""
        poison = bytes([self._poison])
        return all(margin.tobytes() == poison * margin.size for margin in self._margins)


def allocation_at(address):
    """Return the live allocation that holds an address, or ends at it, or None."""
    while place := bisect.bisect_right(_addresses, address):
        allocation = _live.get(_addresses[place - 1])
        if allocation is not None:
            return allocation if address <= allocation.address + allocation.bytes.size else None
        del _addresses[place - 1]
    return None


def enqueue(queue, reads=(), writes=()):
    """Put work on a queue, after checking that the writes it depends on must have finished."""
    number = queue.enqueue()
    for allocation in (*reads, *writes):
        if allocation.bytes.size == 0:
            continue
        if not queue.clock.covers(allocation._last_write):
            raise KernelError("memory is used while another stream may still be writing it")
        if queue is not allocation._home:
            allocation._visits[queue] = number
    for allocation in writes:
        allocation._last_write = timeline.Clock({queue: number})
