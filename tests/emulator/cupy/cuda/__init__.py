"""Devices, streams and events."""

import itertools as _itertools

from ... import timeline as _timeline
from . import compiler, memory, runtime
from .memory import MemoryPointer, UnownedMemory, alloc, get_allocator
from .memory import _using_allocator as using_allocator
from .pinned_memory import alloc_pinned_memory

__all__ = [
    "Device",
    "Event",
    "MemoryPointer",
    "Stream",
    "UnownedMemory",
    "alloc",
    "alloc_pinned_memory",
    "compiler",
    "get_allocator",
    "get_current_stream",
    "get_device_id",
    "memory",
    "runtime",
    "using_allocator",
]

_current = _timeline.current
_stream_handles = _itertools.count(0x1000, 0x10)


class Device:
    """One of the two emulated GPUs."""

    def __init__(self, device=None):
        self.id = _current.device_id if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        _current.entered_devices.append(_current.device_id)
        return self.use()

    def __exit__(self, *args):
        runtime.setDevice(_current.entered_devices.pop())

    def use(self):
        runtime.setDevice(self.id)
        return self

    def synchronize(self):
        _timeline.wait_for(*(queue.clock for queue in _timeline.queues_of(self.id)))


class Event:
    """A point in a stream's work."""

    def __init__(self, block=False, disable_timing=False):
        self._device_id = _current.device_id
        self._clock = _timeline.Clock()

    def record(self, stream=None):
        queue = (stream or get_current_stream())._queue
        if queue.device_id != self._device_id:
            raise runtime.CUDARuntimeError("cudaErrorInvalidResourceHandle")
        queue.catch_up()
        self._clock = _timeline.Clock(queue.clock)

    def synchronize(self):
        get_current_stream()._refuse_if_capturing()
        _timeline.wait_for(self._clock)


class Stream:
    """A queue of work on one device; the null stream stands for each device's default one."""

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else next(_stream_handles)
        self._capturing = False
        self.device_id = -1 if null else _current.device_id
        self._own_queue = None if null else _timeline.Queue(self.device_id, not non_blocking)

    def __del__(self):
        """CuPy destroys the handle, after which any use of it may crash."""
        if self.ptr:
            del self._own_queue

    @classmethod
    def from_external(cls, obj):
        """Return the stream itself: in the emulator, every external stream is one of these."""
        return obj

    @property
    def _queue(self):
        return self._own_queue or _timeline.default_queues[_current.device_id]

    def __eq__(self, other):
        return isinstance(other, Stream) and self.ptr == other.ptr

    def __hash__(self):
        return self.ptr

    def __enter__(self):
        self.use()
        _current.entered_streams.append((_current.device_id, self))
        return self

    def __exit__(self, *args):
        """Go back to the stream of the enclosing `with`, whatever `use` has chosen since."""
        device_id, _ = _current.entered_streams.pop()
        enclosing = dict(_current.entered_streams).get(device_id, Stream.null)
        _current.streams[device_id] = enclosing

    def use(self):
        if self.device_id not in (-1, _current.device_id):
            raise RuntimeError("The stream's device does not match with the current device")
        _current.streams[_current.device_id] = self
        return self

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def is_capturing(self):
        return self._capturing

    def begin_capture(self):
        """Work still runs at once, but what a capture forbids is an error."""
        self._capturing = True

    def end_capture(self):
        self._capturing = False

    def _refuse_if_capturing(self):
        if self._capturing:
            raise runtime.CUDARuntimeError("cudaErrorStreamCaptureIsolation")

    def wait_event(self, event):
        self._refuse_if_capturing()
        self._queue.clock.absorb(event._clock)

    def synchronize(self):
        self._refuse_if_capturing()
        self._queue.catch_up()
        _timeline.wait_for(self._queue.clock)


Stream.null = Stream(null=True)


def get_device_id():
    return _current.device_id


def get_current_stream(device_id=-1):
    return _current.streams.get(_current.device_id if device_id == -1 else device_id, Stream.null)
